"""One call from a cube to labelled, measured sources."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from astropy.table import QTable

from ..cubes import Cube
from ..errors import InputError
from ..images import Summarised
from .boxes import check_cube
from .distances import check_cosmology, read_distances

if TYPE_CHECKING:
    from .default.reliability import Scored
    from .sofia.memory import MemoryLimit
    from .sofia.reliability import Reliability

#: Each is a subpackage whose ``pipeline.run`` does the whole search.
METHODS = ("default", "sofia", "mto", "vnet")


@dataclass(frozen=True, eq=False, repr=False)
class Found(Summarised):
    """The sources of a cube. ``catalog``, ``labels`` and ``cube`` share one pixel grid.

    Attributes
    ----------
    catalog : QTable
        One row a source; see `measure`.
    labels : Cube
        Each source's ``id`` in its voxels, and 0 elsewhere.
    cube : Cube
        What was measured: the input after flagging, baseline subtraction and gain correction, but
        not noise scaling. It is only the searched region unless ``parameter.offset`` is set.
    reliability : Scored, Reliability or None
        The candidates of both signs, and a ``plot()`` of how they compare.
    diagnostics : dict
        For `write_sofia_products`: a writer of each diagnostic file that the settings ask for.
    notes : tuple of str
        What a reader of the catalogue should know about the search.
    timings : dict
        Seconds taken by each stage.
    """

    catalog: QTable
    labels: Cube
    cube: Cube
    method: str
    settings: Mapping[str, Any]
    reliability: Reliability | Scored | None = None
    diagnostics: dict[str, Callable[[Path], Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    timings: dict[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.catalog)

    def summary(self) -> dict[str, object]:
        rows: dict[str, object] = {
            "method": self.method,
            "sources": f"{len(self):,}",
            "voxels in sources": f"{self.catalog['n_pix'].sum():,}",
        }
        if self.timings:
            stages = ", ".join(f"{name} {seconds:.1f}" for name, seconds in self.timings.items())
            rows["time"] = f"{sum(self.timings.values()):.1f} s ({stages})"
        return rows | ({"notes": " ".join(self.notes)} if self.notes else {})


class Stopwatch:
    """Gathers `Found.timings` from stages that follow one another."""

    def __init__(self) -> None:
        self.timings: dict[str, float] = {}
        self._start = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Record the stage that has just ended, and start the next."""
        now = time.perf_counter()
        self.timings[stage], self._start = now - self._start, now


def find(
    cube: Cube,
    *,
    method: str = "default",
    settings: Any = None,
    memory_limit: MemoryLimit = None,
    distances: Any = None,
    cosmology: Any = None,
) -> Found:
    """Find, label and measure the sources of a cube.

    Parameters
    ----------
    cube : Cube
        From `skysift.read_cube`. It is read piece by piece and never changed.
    method : {"default", "sofia", "mto", "vnet"}
        The default needs no settings: matched filters propose candidates, and trained networks
        give each a reliability and a mask. The others are SoFiA 2's algorithm, whose stages are
        the functions of `skysift.hi.sofia`, MTObjects' max-tree, and a V-Net.
    settings : dict or the method's own settings, optional
        Those that differ from the method's defaults. For SoFiA, also a parameter file's path.
    memory_limit : int, str or Quantity, optional
        The memory for the search's arrays, in bytes or such as ``"4 GB"``; 1.5 GB by default.
        What does not fit goes to scratch files in TMPDIR. The result does not depend on it.
    distances, cosmology : optional
        As for `measure`.
    """
    check_cube(cube)
    if method not in METHODS:
        known = ", ".join(map(repr, METHODS))
        raise InputError(f"method={method!r} is not known; use one of {known}.")
    # What cannot be used should stop the run now, not after the search.
    distances = read_distances(distances)
    check_cosmology(cosmology)
    run = import_module(f"{__package__}.{method}.pipeline").run
    return run(cube, settings, memory_limit=memory_limit, distances=distances, cosmology=cosmology)
