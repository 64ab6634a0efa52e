"""Recording a notebook's run: its products, and how they were made."""

import hashlib
import json
import platform
import shutil
import tempfile
import time
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, TypeVar

from .errors import InputError
from .files import atomic_path, refuse_overwrite
from .images import Summarised
from .parameters import Parameters
from .progress import announce
from .runs import FORMAT_VERSION, RECORD, REPORTS, Run, open_run, refuse_foreign

Checked = TypeVar("Checked", bound=Parameters)
_LIBRARIES = ("skysift", "numpy", "scipy", "astropy", "numba", "scikit-image", "torch", "dask")


def start_run(kind: type[Checked], namespace: Mapping[str, Any]) -> "Recorder[Checked]":
    """Check the parameters in a notebook's ``globals()`` and begin its record."""
    return Recorder(kind.from_notebook(namespace))


class Recorder(Summarised, Generic[Checked]):
    """Collects products beside ``output_dir``'s files; `finish` puts them all in place.

    A run that fails therefore leaves an earlier run in the same folder as it was.
    """

    def __init__(self, parameters: Checked) -> None:
        self.parameters, self.folder = parameters, parameters.output_dir
        self.timings: dict[str, float] = {}
        self._started, self._clock = datetime.now(UTC), time.perf_counter()
        self._inputs = parameters.inputs()
        self._staging = self.folder / f".partial-{uuid.uuid4().hex[:8]}"
        weakref.finalize(self, shutil.rmtree, self._staging, ignore_errors=True)
        self._products: set[str] = set()
        self._earlier = self._earlier_products()
        self._refuse_others(parameters.outputs)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise InputError(
                f"output_dir {self.folder} cannot be written: {error.strerror}."
            ) from None
        pool = ThreadPoolExecutor(1)
        self._checksums = pool.submit(_checksums, self._inputs)
        pool.shutdown(wait=False)

    def _earlier_products(self) -> list[str]:
        if not (self.folder / RECORD).exists():
            return []
        earlier = open_run(self.folder)
        if earlier.notebook != self.parameters.notebook:
            raise InputError(
                f"{self.folder} holds a run of {earlier.notebook}; give another output_dir."
            )
        names = [*earlier.products, *REPORTS]
        for name in names:
            refuse_overwrite(self.folder / name, self._inputs)
        return names

    def _refuse_others(self, names: Iterable[str]) -> None:
        """Raise if one of these files is there, and is not a product of a run."""
        for name in sorted(set(names).difference(self._earlier, self._products)):
            refuse_overwrite(self.folder / name, self._inputs)
            refuse_foreign(self.folder / name)

    def summary(self) -> dict[str, object]:
        return dict(self.parameters)

    @contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """Record how long the block takes."""
        announce(step)
        start = time.perf_counter()
        yield
        self.timings[step] = round(time.perf_counter() - start, 3)

    @property
    def staging(self) -> Path:
        """Whatever is written in this folder, at any depth, becomes a product."""
        self._staging.mkdir(exist_ok=True)
        return self._staging

    def save(self, products: Mapping[str, Any]) -> None:
        """Write maps, cubes and tables under these file names."""
        for name, product in products.items():
            (self.staging / name).unlink(missing_ok=True)
            product.write(self.staging / name)

    def finish(self, *, device: str = "cpu", seed: int | None = None, **notes: Any) -> Run:
        """Replace the folder's earlier run by this one. ``notes`` go into ``run.json``."""
        staging = self.staging
        names = [p.relative_to(staging).as_posix() for p in staging.rglob("*") if p.is_file()]
        self._refuse_others(names)
        self._products.update(names)
        record = {
            "format_version": FORMAT_VERSION,
            "notebook": self.parameters.notebook,
            "started": self._started.isoformat(timespec="seconds"),
            "parameters": self.parameters.model_dump(mode="json"),
            "input_checksums": self._checksums.result(),
            "versions": {
                "python": platform.python_version(),
                **{n: version(n) for n in _LIBRARIES},
            },
            "seed": seed,
            "device": device,
            "timings": self.timings | {"total": round(time.perf_counter() - self._clock, 3)},
            "products": sorted(self._products),
            **notes,
        }
        text = json.dumps(record, indent=2) + "\n"
        for name in (RECORD, *(set(self._earlier) - self._products)):
            (self.folder / name).unlink(missing_ok=True)
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(self.folder / name)
        with atomic_path(self.folder / RECORD) as partial:
            partial.write_text(text)
        shutil.rmtree(staging)
        return open_run(self.folder)


def _checksums(paths: list[Path]) -> dict[str, str]:
    """Return the SHA-256 of each file. Of a folder, its JSON files and weights are taken."""
    sums = {}
    for path in paths:
        inside = [*path.glob("*.json"), *path.glob("*.safetensors")] if path.is_dir() else [path]
        for item in sorted(inside):
            with item.open("rb") as file:
                sums[str(item)] = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
    return sums
