"""Keeping the result of each finished piece on disk, so that a killed job can go on."""

import contextlib
import dataclasses
import json
import pkgutil
import zipfile
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from dask.base import tokenize

from .files import atomic_path

#: The journal of the step that this thread is in. The threads that run pieces do not inherit it.
JOURNAL: ContextVar[Journal | None] = ContextVar("journal", default=None)


class Journal:
    """The finished pieces of one job, which must make the same passes in the same order each time.

    Whoever chooses ``folder`` answers for the job's code and inputs being the same.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self._passes = folder, 0
        self.reused: list[Path] = []

    def open(self) -> contextlib.AbstractContextManager:
        """Keep and reuse the pieces of `run_pieces` within the block."""
        return JOURNAL.set(self)

    def next_pass(self, compute: Callable[[int], Any], pieces: Sequence) -> Callable[[int], Any]:
        """Return ``compute``, which takes an index into ``pieces``, backed by files."""
        self._passes += 1
        return partial(self._result, compute, f"{self._passes}-{tokenize(pieces)}")

    def _result(self, compute: Callable[[int], Any], name: str, index: int) -> Any:
        path = self.folder / name / f"{index}.npz"
        # A zip file's checksums reveal a piece that a crash of the machine left damaged.
        with contextlib.suppress(FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            result = read_result(path)
            self.reused.append(path)
            return result
        write_result(path, result := compute(index))
        return result


def write_result(path: Path, result: Any) -> None:
    """Store arrays, slices, numbers and text, nested in sequences and in skysift's own records."""
    arrays: list[Any] = []

    def describe(item: Any) -> Any:
        kind = type(item)
        if kind is np.ndarray or isinstance(item, np.generic):
            arrays.append(item)
            return ["array" if kind is np.ndarray else "scalar", len(arrays) - 1]
        if item is None or kind in (bool, int, float, str):
            return ["plain", item]
        if kind is slice:
            return ["slice", [describe(part) for part in (item.start, item.stop, item.step)]]
        if kind in (tuple, list):
            return [kind.__name__, [describe(part) for part in item]]
        fields = {name: describe(getattr(item, name)) for name in _fields(kind)}
        return [f"{kind.__module__}:{kind.__qualname__}", fields]

    layout = json.dumps(describe(result))
    with atomic_path(path) as temporary:
        np.savez(temporary, *arrays, layout=layout, allow_pickle=False)


def read_result(path: Path) -> Any:
    """Return what `write_result` stored."""

    def build(kind: str, content: Any) -> Any:
        if kind in ("array", "scalar"):
            array = stored[f"arr_{content}"]
            return array if kind == "array" else array[()]
        if kind == "plain":
            return content
        if kind == "slice":
            return slice(*(build(*part) for part in content))
        if kind in ("tuple", "list"):
            return (tuple if kind == "tuple" else list)(build(*part) for part in content)
        if not kind.startswith("skysift."):
            raise ValueError(f"{kind} is not one of skysift's records.")
        record = pkgutil.resolve_name(kind)
        return record(**{name: build(*content[name]) for name in _fields(record)})

    with path.open("rb") as file, np.load(file) as stored:
        return build(*json.loads(stored["layout"].item()))


def _fields(kind: Any) -> Sequence[str]:
    if isinstance(kind, type) and kind.__module__.startswith("skysift."):
        if dataclasses.is_dataclass(kind):
            return [field.name for field in dataclasses.fields(kind)]
        if issubclass(kind, tuple):
            return kind._fields  # type: ignore[attr-defined]
    raise TypeError(f"A piece cannot return a {kind}: it could not be stored.")
