"""The one tiler: cut an array of any dimension into pieces, and run a pure function on each."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import dask.config
import dask.system

from .arrays import Box, new_array, within
from .clusters import CLUSTER, cluster_threads, remote
from .errors import InputError
from .progress import progress_bar
from .resuming import JOURNAL

__all__ = ["Tile", "new_array", "run_pieces", "tiles", "worker_count"]

_MOST_REMOTE = 1024  # A thread here waits for each piece that is on a cluster.


@dataclass(frozen=True)
class Tile:
    """``core`` is the part of the array that a tile answers for; ``outer`` adds its halo."""

    core: Box
    outer: Box

    @property
    def inner(self) -> Box:
        """The core's place within the outer block."""
        return within(self.core, self.outer)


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


def run_pieces[Piece, Result](
    function: Callable[[Piece], Result],
    pieces: Iterable[Piece],
    *,
    label: str | None = None,
    workers: int | None = None,
    local: bool = False,
    ahead: int = 1,
) -> Iterator[Result]:
    """Yield ``function(piece)`` for each piece, in order, with a progress bar if labelled.

    The function must be pure. Within `on_cluster` it runs on the cluster, and within an open
    `Journal` a stored result may take its place.

    Parameters
    ----------
    workers : int, optional
        The threads to use when there is no cluster.
    local : bool
        Always call the function, and in this process: for pieces that fill a shared array, or that
        cost less to compute than to store.
    ahead : int
        How many more pieces than workers may be waiting or finished, which bounds the memory.
    """
    pieces = list(pieces)
    workers = workers or worker_count()
    client, journal = (None, None) if local else (CLUSTER.get(), JOURNAL.get())
    call = function if client is None else remote(client, function)

    def at(index: int) -> Result:
        return call(pieces[index])

    compute = at if journal is None else journal.next_pass(at, pieces)
    waiting = iter(range(len(pieces)))
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers if client is None else _MOST_REMOTE)
    try:
        with progress_bar(
            desc=label, total=len(pieces), disable=not label or len(pieces) < 2
        ) as bar:
            for _ in pieces:
                busy = workers if client is None else 2 * cluster_threads(client)
                more = itertools.islice(waiting, max(busy + ahead - len(running), 0))
                running.extend(pool.submit(compute, index) for index in more)
                yield running.popleft().result()
                bar.update()
    finally:
        pool.shutdown(wait=client is None, cancel_futures=True)
