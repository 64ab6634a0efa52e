"""The folder of files that can be made again: coarse levels of maps, and parsed tables."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import QTable

from .ecsv import is_large, read_ecsv
from .files import atomic_path

FORMAT_VERSION = 1
CACHE_BYTES = 10 * 2**30


def cache_folder() -> Path:
    """Return ``$SKYSIFT_CACHE``, or else ``skysift`` in the user's cache folder."""
    if chosen := os.environ.get("SKYSIFT_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "skysift"


def file_state(path: Path) -> tuple[int, ...]:
    """Return numbers that change whenever a file does."""
    status = path.stat()
    # Copying tools can restore a file's modification time, but not its change time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cached[Loaded](
    what: object, state: object, write: Callable[[Path], None], load: Callable[[Path], Loaded]
) -> Loaded | None:
    """Return ``load`` of the file kept for ``what``, after writing it if its ``state`` is new.

    ``load`` raises ValueError for a damaged file. None means that the cache is read-only or full.
    """
    stem, version = (hashlib.sha256(repr(key).encode()).hexdigest()[:20] for key in (what, state))
    path = cache_folder() / f"{stem}-{version}.v{FORMAT_VERSION}.skysift"
    with contextlib.suppress(OSError):
        os.utime(path)
    with contextlib.suppress(OSError, ValueError, EOFError):
        return load(path)
    try:
        for stale in path.parent.glob(f"{stem}-*.skysift"):
            stale.unlink(missing_ok=True)
        with atomic_path(path) as partial:
            write(partial)
        loaded = load(path)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        _evict(path.parent)
    return loaded


def _evict(folder: Path) -> None:
    """Delete the least recently used files, and those of killed builds, beyond `CACHE_BYTES`."""
    files = [(path.stat(), path) for path in folder.glob("*.v*.skysift")]
    total = 0
    for status, path in sorted(files, key=lambda item: -item[0].st_mtime_ns):
        total += status.st_size
        if total > CACHE_BYTES:
            path.unlink(missing_ok=True)


def plain(column: Any) -> np.ndarray:
    """Return a column without its unit, and with NaN or "" where it is masked."""
    values = np.asarray(getattr(column, "unmasked", column))
    mask = np.asarray(getattr(column, "mask", False))
    return (
        np.where(mask, "" if values.dtype.kind == "U" else np.nan, values) if mask.any() else values
    )


def read_table(path: Path) -> QTable:
    """Read an ECSV table. A large one is parsed once, and afterwards mapped from the cache."""

    def write(partial: Path) -> None:
        table = read_ecsv(path)
        for name in table.colnames:
            if np.any(getattr(table[name], "mask", False)):
                table[name] = plain(table[name])
        with partial.open("wb") as file:
            np.save(file, np.ma.filled(table.as_array()), allow_pickle=False)

    def load(kept: Path) -> QTable:
        rows = np.asarray(np.load(kept, mmap_mode="c"))
        with path.open(encoding="utf-8") as file:
            header = [line.rstrip() for line in takewhile(lambda line: line[0] == "#", file)]
        empty = QTable.read([*header, " ".join(rows.dtype.names or ())], format="ascii.ecsv")
        units = {name: empty[name].unit for name in empty.colnames}
        return QTable(rows, units=units, meta=empty.meta, copy=False)

    table = cached(str(path.resolve()), file_state(path), write, load) if is_large(path) else None
    return read_ecsv(path) if table is None else table
