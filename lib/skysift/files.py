"""Writing files so that they are whole or absent."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary name that replaces ``path`` once the block succeeds.

    The name keeps the suffixes, since writers choose their format by them.
    """
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_overwrite(path: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if ``path`` is one of ``inputs``, under any name."""
    path = Path(path).expanduser()
    if path.exists() and any(Path(item).exists() and path.samefile(item) for item in inputs):
        raise InputError(f"{path} is an input and will not be overwritten; write somewhere else.")
