"""Choosing a finder's settings by how well it recovers mock galaxies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from astropy.table import Table

from ...errors import InputError
from ...images import Summarised
from ..mocks.truth import SimulatedCube
from .fields import Field
from .scores import pool
from .trials import run_trial

#: SoFiA's settings in the paper's Table A.1, with the stages that they imply switched on.
PAPER_SOFIA = {
    "scaleNoise.enable": True,
    "scaleNoise.mode": "local",
    "scaleNoise.fluxRange": "full",
    "scaleNoise.windowXY": 75,
    "scaleNoise.windowZ": 51,
    "scaleNoise.interpolate": True,
    "scfind.kernelsXY": (0, 3.6, 6.6),
    "scfind.kernelsZ": (0, 3, 5, 9, 15),
    "scfind.threshold": 3.5,
    "linker.minSizeXY": 2,
    "linker.minSizeZ": 3,
    "linker.maxSizeZ": 133,
    "reliability.enable": True,
    "reliability.scaleKernel": 0.5,
    "reliability.threshold": 0.9,
    "reliability.minSNR": 3,
    "reliability.plot": False,
}
#: The values that `tune` tries unless it is given others. It starts from the first of each.
GRIDS: dict[str, dict[str, list[Any]]] = {
    "sofia": {
        "scfind.threshold": [3.5, 4.0, 4.5],
        "reliability.threshold": [0.9, 0.7, 0.4],
        "scfind.kernelsZ": [(0, 3, 5, 9, 15), (0, 3, 7, 15, 31)],
    },
    "mto": {"significance": [1e-5, 1e-7, 1e-10, 1e-14], "floor_sigma": [2.5, 2.0, 3.0]},
    "vnet": {"min_score": [9.0, 7.0, 5.0, 11.0, 3.0], "threshold": [0.5, 0.2, 0.8]},
}

# The combined score also rewards masks that shrink to a few voxels, so settings must keep this
# share of the first one's IoU. That is summed over the matches, lest faint finds count against it.
_LEAST_OVERLAP = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Summarised):
    """The outcome of `tune`.

    Attributes
    ----------
    settings : dict
        The best ones, ready for `hi.find`; `chosen` holds only those that were varied.
    tried : Table
        Every combination with its scores, the best first.
    """

    method: str
    settings: dict[str, Any]
    chosen: dict[str, Any]
    tried: Table

    def summary(self) -> dict[str, object]:
        best = {name: self.tried[name][0] for name in self.tried.colnames}
        shown = {k: f"{v:.3g}" if isinstance(v, float) else v for k, v in best.items()}
        return {"method": self.method, "settings tried": len(self.tried), **shown}


def tune(
    fields: Sequence[Field | SimulatedCube],
    method: str,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    settings: Mapping[str, Any] | None = None,
    purity: float | None = None,
    most_trials: int = 30,
) -> Tuning:
    """Vary one setting at a time, keeping each gain, until no single change helps.

    A gain in the combined score is refused if the masks lose half of their summed IoU.

    Parameters
    ----------
    fields : list of Field or SimulatedCube
        Every unmatched detection in them should be false, as in `mirrored_field`.
    grid : dict of lists, optional
        The values to try for each setting, starting from the first; by default from `GRIDS`.
    settings : dict, optional
        Those to start from. Any that the grid lacks stay fixed.
    purity : float, optional
        Seek the most sources at this purity or more, and not the best combined score.
    most_trials : int
        The most combinations to try.
    """
    grid = GRIDS.get(method) if grid is None else grid
    if not grid or not all(isinstance(v, list | tuple) and v for v in grid.values()):
        raise InputError(f"Tuning {method!r} needs a grid that lists values for each setting.")
    if not fields or most_trials < 1:
        raise InputError("Tuning needs at least one field and one trial.")
    cubes = [field if isinstance(field, Field) else Field("", field) for field in fields]
    fixed, scores = dict(settings or {}), dict[tuple[int, ...], dict[str, float]]()
    grid = {
        key: [fixed[key], *(v for v in values if v != fixed[key])] if key in fixed else values
        for key, values in grid.items()
    }

    def chosen(place: tuple[int, ...]) -> dict[str, Any]:
        return {key: values[at] for (key, values), at in zip(grid.items(), place, strict=True)}

    def merit(place: tuple[int, ...]) -> tuple[float, ...]:
        own = scores[place]
        if purity is None:
            return (own["overlap"] >= _LEAST_OVERLAP * scores[start]["overlap"], own["combined"])
        return (min(own["purity"], purity) if own["found"] else 0, own["found"], own["purity"])

    start = best = (0,) * len(grid)
    last = None
    while best != last:
        last = best
        for axis, values in enumerate(grid.values()):
            for at in range(len(values)):
                place = (*best[:axis], at, *best[axis + 1 :])
                if place not in scores and len(scores) < most_trials:
                    trials = [run_trial(cube, method, fixed | chosen(place)) for cube in cubes]
                    matches = pool([trial.matches for trial in trials])
                    overlap = float(matches.detections["iou"][matches.is_true].sum())
                    scores[place] = matches.scores() | {"overlap": overlap}
            best = max(scores, key=merit)
    names = ("found", "false", "completeness", "purity", "iou", "combined")
    rows = [
        {key: str(value) for key, value in chosen(place).items()}
        | {name: round(scores[place][name], 3) for name in names}
        for place in sorted(scores, key=merit, reverse=True)
    ]
    return Tuning(method, fixed | chosen(best), chosen(best), Table(rows))
