"""Recording a notebook's run: its products, and how they were made."""

import contextlib
import json
import os
import shutil
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from .clusters import on_cluster
from .errors import InputError
from .files import atomic_path, refuse_overwrite
from .images import Summarised
from .notebook_files import Notebook
from .parameters import Parameters, PiecewiseParameters
from .progress import HEADLESS, announce
from .provenance import checksums, fingerprint, versions
from .resuming import Journal
from .runs import FORMAT_VERSION, RECORD, REPORTS, Run, open_run, refuse_foreign
from .workspace import Workspace


def start_run[Checked: Parameters](
    kind: type[Checked], namespace: Mapping[str, Any]
) -> Recorder[Checked]:
    """Check the parameters in a notebook's ``globals()`` and begin its record."""
    return Recorder(kind.from_notebook(namespace), namespace.get("In", []))


class Recorder[Checked: Parameters](Summarised):
    """Collects products beside ``output_dir``'s files; `finish` puts them all in place.

    A run that fails therefore leaves an earlier run in the same folder as it was. ``history`` is
    the list to which the kernel adds each cell that it runs.

    Attributes
    ----------
    checkpoints : Path
        A folder that outlasts a kill, and is deleted once a run is done.
    """

    def __init__(self, parameters: Checked, history: list[str]) -> None:
        self.parameters, self.folder = parameters, parameters.output_dir
        self.timings: dict[str, float] = {}
        self._started, self._clock = datetime.now(UTC), time.perf_counter()
        self._inputs, self._history = parameters.inputs(), history
        self._workspace = workspace = Workspace(self.folder)
        self.checkpoints = workspace.path / "checkpoints"
        # `skysift run` itself holds the folder and clears it, since it has a report to add.
        self._holds_folder = HEADLESS not in os.environ
        if self._holds_folder:
            workspace.claim()
        workspace.clear("staging")
        weakref.finalize(self, shutil.rmtree, workspace.staging, ignore_errors=True)
        self._products: set[str] = set()
        self._earlier = self._earlier_products()
        self._refuse_others(parameters.outputs)
        self._journal = Journal(workspace.path / f"pieces-{fingerprint(parameters)}")
        pool = ThreadPoolExecutor(1)
        self._checksums = pool.submit(checksums, self._inputs)
        pool.shutdown(wait=False)

    def _earlier_products(self) -> list[str]:
        names = self._workspace.placing()
        if (self.folder / RECORD).exists():
            earlier = open_run(self.folder)
            if earlier.notebook != self.parameters.notebook:
                raise InputError(
                    f"{self.folder} holds a run of {earlier.notebook}; give another output_dir."
                )
            names += [*earlier.products, *REPORTS]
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

    @contextlib.contextmanager
    def timed(self, step: str) -> Iterator[None]:
        """Record how long the block takes. Its pieces go to the run's ``scheduler``, and are kept.

        Edited or repeated cells could depend on anything, so their pieces are not kept.
        """
        announce(step)
        start = time.perf_counter()
        with contextlib.ExitStack() as stack:
            if isinstance(self.parameters, PiecewiseParameters):
                stack.enter_context(on_cluster(self.parameters.scheduler))
                if Notebook(self.parameters.notebook).has_run(self._history):
                    stack.enter_context(self._journal.open())
            yield
        self.timings[step] = round(time.perf_counter() - start, 3)

    @property
    def staging(self) -> Path:
        """Whatever is written in this folder, at any depth, becomes a product."""
        self._workspace.staging.mkdir(exist_ok=True)
        return self._workspace.staging

    def save(self, products: Mapping[str, Any]) -> None:
        """Write maps, cubes and tables under these file names."""
        for name, product in products.items():
            (self.staging / name).unlink(missing_ok=True)
            product.write(self.staging / name)

    def finish(self, *, device: str = "cpu", seed: int | None = None, **notes: Any) -> Run:
        """Replace the folder's earlier run by this one. ``notes`` go into ``run.json``."""
        if self._holds_folder:
            self._workspace.claim()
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
            "versions": versions(),
            "seed": seed,
            "device": device,
            "timings": self.timings | {"total": round(time.perf_counter() - self._clock, 3)},
            "resumed_pieces": len(self._journal.reused),
            "products": sorted(self._products),
            **notes,
        }
        self._place(names, json.dumps(record, indent=2) + "\n")
        if self._holds_folder:
            self._workspace.clear()
            self._workspace.release()
        return open_run(self.folder)

    def _place(self, names: list[str], record: str) -> None:
        """Move the staged files in. ``run.json`` is absent for as long as they are mixed."""
        self._workspace.note_placing({*self._earlier, *self._products})
        for name in (RECORD, *(set(self._earlier) - self._products)):
            (self.folder / name).unlink(missing_ok=True)
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.staging / name).replace(self.folder / name)
        with atomic_path(self.folder / RECORD) as partial:
            partial.write_text(record)
        self._workspace.placed()
