"""The hidden folder in ``output_dir`` that holds a run's lock and its unfinished work."""

import json
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock, Timeout

from .errors import InputError
from .files import atomic_path


class Workspace:
    """Nothing in it is a product, and it may be deleted when no run is going on."""

    def __init__(self, output_dir: Path) -> None:
        self.output_dir, self.path = output_dir, output_dir / ".skysift"
        self.staging = self.path / f"staging-{uuid.uuid4().hex[:8]}"
        self._placing = self.path / "placing.json"

    def claim(self) -> None:
        """Keep other processes out of ``output_dir`` until `release`, or until this one ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # One lock for the process, so that running a notebook's cell again takes it over.
            self._lock = FileLock(
                self.path.resolve() / "lock", thread_local=False, is_singleton=True
            )
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.output_dir}. Wait for it, shut down its kernel, "
                "or give another output_dir."
            ) from None
        except OSError as error:
            raise InputError(
                f"output_dir {self.output_dir} cannot be written: {error.strerror}."
            ) from None

    def release(self) -> None:
        """Let other runs in."""
        self._lock.release(force=True)

    def clear(self, prefix: str = "") -> None:
        """Delete staged products, pieces and checkpoints, or the folders with this prefix."""
        for folder in self.path.glob(f"{prefix}*/"):
            shutil.rmtree(folder)

    def placing(self) -> list[str]:
        """Return the files in ``output_dir`` that a run was replacing when it was killed."""
        names = json.loads(self._placing.read_bytes()) if self._placing.exists() else []
        return [name for name in names if ".." not in Path(name).parts and not Path(name).anchor]

    def note_placing(self, names: Iterable[str]) -> None:
        """Record that these files are skysift's, for as long as ``run.json`` does not say so."""
        with atomic_path(self._placing) as partial:
            partial.write_text(json.dumps(sorted(names)))

    def placed(self) -> None:
        """Forget `note_placing`."""
        self._placing.unlink()
