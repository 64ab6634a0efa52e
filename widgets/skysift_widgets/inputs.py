"""Turning what a user passes to a viewer into named things."""

import os
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from skysift.cache import read_table
from skysift.cubes import read_cube
from skysift.fitsio import open_image
from skysift.maps import read_map
from skysift.runs import RECORD, open_run


def opened(items: Iterable[Any], name: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Yield each item with the name that a dict gave it. Lists are flattened and paths opened."""
    for item in items:
        if isinstance(item, Mapping):
            for key, value in item.items():
                yield from opened([value], str(key))
        elif isinstance(item, list | tuple):
            yield from opened(item, name)
        elif isinstance(item, str | os.PathLike):
            yield name, _open(Path(item).expanduser())
        else:
            yield name, item


def _open(path: Path) -> Any:
    if path.is_dir() or path.name == RECORD:
        return open_run(path)
    if path.suffix != ".ecsv":
        axes = sum(size > 1 for size in open_image(path)[0].shape)
        return read_cube(path) if axes > 2 else read_map(path)
    return read_table(path)


def unused(name: str, taken: Container[str]) -> str:
    """Return ``name``, with a number after it if it is taken."""
    number, free = 1, name
    while free in taken:
        number += 1
        free = f"{name} {number}"
    return free
