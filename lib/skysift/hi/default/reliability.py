"""From the scorer's odds to reliabilities that hold for this cube, and the cut that follows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from skysift.images import Summarised

from .candidates import Candidates
from .networks import Networks
from .working import Working

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Candidates are listed down to the first of these reliabilities, and on down to the second for
#: as long as their mean, which is the catalogue's expected purity, stays at `PURITY` or more.
ALWAYS, NEVER, PURITY = 0.5, 0.15, 0.93
_LOWEST_SCORE = -6.0
_GRID = np.linspace(-8, 16, 97)


@dataclass(frozen=True, eq=False, repr=False)
class Scored(Summarised):
    """Distinct candidates of both signs, from the highest score down.

    Attributes
    ----------
    scores : numpy.ndarray
        The network's log odds.
    reliability : numpy.ndarray
        The chance that each is a galaxy; 0 for those of the flipped cube.
    """

    candidates: Candidates
    scores: np.ndarray
    reliability: np.ndarray

    def summary(self) -> dict[str, object]:
        sides = {"cube": self.candidates.sign > 0, "flipped cube": self.candidates.sign < 0}
        return {
            name: f"{side.sum():,} candidates, {np.sum(self.scores[side] > 0):,} above even odds"
            for name, side in sides.items()
        }

    def plot(self) -> "Figure":
        """Draw the scores of both signs, and the reliability that each score earns."""
        from skysift.hi.plots import plot_scores

        return plot_scores(self.scores, self.candidates.sign, self.reliability)


def _distinct(candidates: Candidates, beam: np.ndarray) -> np.ndarray:
    """Return the rows that do not overlap an earlier one of the same sign."""
    kept = np.ones(len(candidates), bool)
    spread = candidates.covariance + beam
    tree = KDTree(candidates.centre)
    for row, centre in enumerate(candidates.centre):
        if kept[row]:
            near = np.array(tree.query_ball_point(centre, 4 * np.sqrt(np.trace(spread[row]))))
            near = near[(near > row) & (candidates.sign[near] == candidates.sign[row])]
            apart = candidates.centre[near] - centre
            scaled = np.linalg.solve(spread[near] + spread[row], apart[..., None])[..., 0]
            kept[near[np.vecdot(apart, scaled) < 2.5]] = False
    return kept


def calibrate(positive: np.ndarray, negative: np.ndarray, expected: float) -> np.ndarray:
    """Return the reliability of each positive candidate, from the scores of both signs.

    The odds are first scaled from the number of galaxies that training would lead one to have
    ``expected`` in this volume to the number that it seems to hold. Noise and artefacts are as
    often negative as positive, so where the flipped cube then has more candidates of some score
    than the odds allow for, as many more positive ones are taken to be false.
    """
    shift = 0.0
    for _ in range(20):
        shift = np.log(min((expit(positive + shift).sum() + 1) / (expected + 1), 4))
    chances = expit(positive + shift)

    def near(scores: np.ndarray) -> np.ndarray:
        places = np.clip(scores + shift, _GRID[0], _GRID[-1])
        return np.exp(-0.5 * ((_GRID[:, None] - places) / 1.5) ** 2)

    weights = near(positive)
    allowed = weights @ (1 - chances)
    excess = np.maximum(near(negative).sum(axis=1) - allowed - np.sqrt(allowed + 1), 0)
    spoilt = np.minimum(excess / (weights @ chances + 2), 1)
    # A higher score is never made less reliable than a lower one.
    spoilt = np.minimum.accumulate(np.where(_GRID < 0, np.interp(0, _GRID, spoilt), spoilt))
    return chances * (1 - np.interp(positive + shift, _GRID, spoilt))


def score_candidates(working: Working, candidates: Candidates, networks: Networks) -> Scored:
    """Score candidates, keep the best of those that overlap, and give each a reliability."""
    scores = networks.score(candidates.features)
    order = np.argsort(-scores, kind="stable")[: np.sum(scores > _LOWEST_SCORE)]
    order = order[_distinct(candidates[order], working.beam)]
    candidates, scores = candidates[order], scores[order]
    positive, reliability = candidates.sign > 0, np.zeros(len(scores))
    expected = networks.density * working.voxels
    reliability[positive] = calibrate(scores[positive], scores[~positive], expected)
    return Scored(candidates, scores, reliability)


def automatic_cut(reliability: np.ndarray) -> float:
    """Return the lowest reliability to list, out of sources with these."""
    ranked = np.sort(reliability[reliability >= NEVER])[::-1]
    pure = np.cumsum(ranked) >= PURITY * np.arange(1, len(ranked) + 1)
    return float(ranked[pure].min(initial=ALWAYS))
