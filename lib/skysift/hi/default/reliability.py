"""From the scorer's odds to reliabilities that hold for this cube, and the cut that follows."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, softmax
from scipy.stats import norm

from skysift.images import Summarised

from .candidates import Candidates
from .networks import Networks
from .working import Working

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Candidates are listed down to the first of these reliabilities, and on down to the second for
#: as long as their mean, which is the catalogue's expected purity, stays at `PURITY` or more.
ALWAYS, NEVER, PURITY = 0.6, 0.3, 0.95
_LOWEST_SCORE = -6.0
_GRID = np.linspace(-12, 16, 113)
#: The corrections to the log odds that are tried, and the mean and spread expected of them.
_OFFSETS, _OFFSET_PRIOR = np.linspace(-4, 2, 31), (-0.25, 0.6)
_SLOPES, _SLOPE_PRIOR = np.linspace(0.5, 1.4, 10), (1.0, 0.12)
_LOWEST_FITTED = -3.0  # The many candidates below would magnify any slight skew of the noise.
_DOUBTFUL = 4.0  # Up to this score, an excess in the flipped cube is taken for artefacts.


@dataclass(frozen=True, eq=False, repr=False)
class Scored(Summarised):
    """Distinct candidates of both signs, from the highest score down.

    Attributes
    ----------
    scores : numpy.ndarray
        The network's log odds.
    expected : float
        The number of galaxies in a cube of this size at which those odds hold.
    """

    candidates: Candidates
    scores: np.ndarray
    expected: float

    @cached_property
    def reliability(self) -> np.ndarray:
        """The chance that each is a galaxy; 0 for those of the flipped cube."""
        positive, chances = self.candidates.sign > 0, np.zeros(len(self.scores))
        chances[positive] = calibrate(self.scores[positive], self.scores[~positive], self.expected)
        return chances

    def only(self, rows: np.ndarray) -> Scored:
        """Return some of the candidates, whose reliabilities then follow from them alone."""
        return Scored(self.candidates[rows], self.scores[rows], self.expected)

    def summary(self) -> dict[str, object]:
        sides = {"cube": self.candidates.sign > 0, "flipped cube": self.candidates.sign < 0}
        return {
            name: f"{side.sum():,} candidates, {np.sum(self.scores[side] > 0):,} above even odds"
            for name, side in sides.items()
        }

    def plot(self) -> Figure:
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


def _fitted_chances(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Average the chances over the offsets and slopes of the log odds that the signs allow.

    False candidates are as often negative as positive, so at odds r a candidate is negative one
    time in r + 2.
    """
    offsets, slopes = (part.reshape(-1, 1) for part in np.meshgrid(_OFFSETS, _SLOPES))
    fits = (norm.logpdf(offsets, *_OFFSET_PRIOR) + norm.logpdf(slopes, *_SLOPE_PRIOR)).ravel()
    # Absorption is negative whatever its score.
    negatives = 0.995 / (2 + np.exp(offsets + slopes * _GRID)) + 0.0025
    for scores, chances in ((positive, 1 - negatives), (negative, negatives)):
        counts = np.histogram(scores, np.append(_GRID, np.inf) - np.diff(_GRID)[0] / 2)[0]
        fits += np.log(chances) @ (counts * (_GRID >= _LOWEST_FITTED))
    return softmax(fits) @ expit(offsets + slopes * _GRID)


def calibrate(positive: np.ndarray, negative: np.ndarray, expected: float) -> np.ndarray:
    """Return the reliability of each positive candidate, from the scores of both signs.

    The odds are first scaled from the number of galaxies that training would lead one to have
    ``expected`` in this volume to the number that it seems to hold, and then fitted to the balance
    of signs. Where the flipped cube still has more candidates of some score than the odds allow
    for, as many more positive ones are taken to be false.
    """
    shift = 0.0
    for _ in range(20):
        shift = np.log(min((expit(positive + shift).sum() + 1) / (expected + 1), 4))
    positive, negative = positive + shift, negative + shift
    curve = _fitted_chances(positive, negative)
    chances = np.interp(positive, _GRID, curve)

    def near(scores: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * ((_GRID[:, None] - np.clip(scores, _GRID[0], _GRID[-1])) / 1.5) ** 2)

    weights = near(positive)
    allowed = weights @ (1 - chances)
    excess = np.maximum(near(negative).sum(axis=1) - allowed - np.sqrt(allowed + 1), 0)
    spoilt = np.minimum(excess / (weights @ chances + 2), 1)
    # A higher score is never made less reliable than a lower one, so that an excess among the
    # highest alone, which absorption gives, costs nothing.
    worst = np.argmax(spoilt * (_GRID >= 0) * (_GRID <= _DOUBTFUL))
    spoilt[:worst] = spoilt[worst]
    spoilt = np.minimum.accumulate(spoilt)
    return np.interp(positive, _GRID, curve * (1 - spoilt))


def score_candidates(working: Working, candidates: Candidates, networks: Networks) -> Scored:
    """Score candidates, and keep the best of those that overlap."""
    scores = networks.score(candidates.features)
    order = np.argsort(-scores, kind="stable")[: np.sum(scores > _LOWEST_SCORE)]
    order = order[_distinct(candidates[order], working.beam)]
    return Scored(candidates[order], scores[order], networks.density * working.voxels)


def automatic_cut(reliability: np.ndarray) -> float:
    """Return the lowest reliability to list, out of sources with these."""
    ranked = np.sort(reliability[reliability >= NEVER])[::-1]
    pure = np.cumsum(ranked) >= PURITY * np.arange(1, len(ranked) + 1)
    return float(ranked[pure].min(initial=ALWAYS))
