"""The one tiler: cut an array of any dimension into pieces, and run a pure function on each."""

import itertools
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import dask.base
import dask.local
import dask.system

from .arrays import Box, new_array
from .errors import InputError
from .progress import progress_bar

__all__ = ["Tile", "new_array", "run_pieces", "tiles", "worker_count"]

Piece = TypeVar("Piece")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Tile:
    """``core`` is the part of the array that a tile answers for; ``outer`` adds its halo."""

    core: Box
    outer: Box

    @property
    def inner(self) -> Box:
        """The core's place within the outer block."""
        return tuple(
            slice(core.start - outer.start, core.stop - outer.start)
            for core, outer in zip(self.core, self.outer, strict=True)
        )


def tiles(
    shape: Sequence[int],
    size: int | Sequence[int],
    halo: int | Sequence[int] = 0,
    *,
    periodic: Sequence[bool] | None = None,
) -> list[Tile]:
    """Cover ``shape`` with cores of at most ``size``, in C order.

    Halos stop at the array's edges, except on ``periodic`` axes, where they run past them.
    """
    sizes, halos = ([n] * len(shape) if isinstance(n, int) else n for n in (size, halo))
    if min(sizes) < 1:
        raise InputError(f"A tile size of {size} is not possible; it must be 1 pixel or more.")
    spans = []
    for length, step, margin, wraps in zip(
        shape, sizes, halos, periodic or [False] * len(shape), strict=True
    ):
        low, high = (-margin, length + margin) if wraps else (0, length)
        cores = [slice(at, min(at + step, length)) for at in range(0, length, step)]
        spans.append(
            [(c, slice(max(c.start - margin, low), min(c.stop + margin, high))) for c in cores]
        )
    return [Tile(*zip(*parts, strict=True)) for parts in itertools.product(*spans)]


def worker_count() -> int:
    """Return how many pieces run at once: Dask's ``num_workers`` setting, else the cores."""
    return int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def run_pieces(
    function: Callable[[Piece], Result],
    pieces: Iterable[Piece],
    *,
    label: str | None = None,
    workers: int | None = None,
    local: bool = False,
) -> Iterator[Result]:
    """Yield ``function(piece)`` for each piece, in order, with a progress bar if labelled.

    Each piece is a Dask task. It runs on the scheduler that Dask is set to use, or else in a
    thread of this process. Only a few more than ``workers`` results exist at any time.
    ``local`` keeps them in this process, for pieces that share a large array.
    """
    pieces = list(pieces)
    workers = workers or worker_count()
    get = (None if local else dask.base.get_scheduler()) or dask.local.get_sync

    def compute(piece: Piece) -> Result:
        key = f"piece-{uuid.uuid4().hex}"
        return get({key: (partial(function, piece),)}, [key])[0]

    waiting = iter(pieces)
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        with progress_bar(
            desc=label, total=len(pieces), disable=not label or len(pieces) < 2
        ) as bar:
            for _ in pieces:
                more = itertools.islice(waiting, workers + 1 - len(running))
                running.extend(pool.submit(compute, piece) for piece in more)
                yield running.popleft().result()
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
