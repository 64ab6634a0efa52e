"""The flux-density test, calibrated on simulated noise that is correlated as the cube's is."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft

from skysift.hi.levelling import Levelled
from skysift.hi.noise_correlation import NoiseCorrelation, noise_level

from .smoothing import Smoother
from .tree import Tree, Voxels

_SIDE = 144
#: The share of the simulated islands, those that score highest, to which the tail is fitted.
_TAIL = 0.2
_VOLUMES = np.geomspace(1, 1e9, 46)


@dataclass(frozen=True)
class FluxTest:
    """The tree's floor, and the score above which a node is significant."""

    floor: float
    threshold: float
    inflations: np.ndarray

    def errors(self, volumes: np.ndarray) -> np.ndarray:
        """Return the noise of the sum over compact regions of these volumes."""
        return _errors(self.inflations, volumes)


def _errors(inflations: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    return np.sqrt(volumes * np.interp(np.log(volumes), np.log(_VOLUMES), inflations))


def _inflations(correlation: NoiseCorrelation) -> np.ndarray:
    """Return the variance of the sum over cubic boxes of `_VOLUMES`, per voxel."""
    sides = _VOLUMES[:, None] ** (1 / 3)
    overlaps = [np.maximum(1 - np.arange(len(lags)) / sides, 0) @ lags for lags in correlation.lags]
    return np.maximum(np.prod(2 * np.array(overlaps) - 1, axis=0), 1)


def simulate_noise(correlation: NoiseCorrelation, side: int, seed: int) -> np.ndarray:
    """Return a cube of Gaussian noise with an rms of 1 and this correlation along each axis."""
    spectrum = fft.rfftn(np.random.default_rng(seed).standard_normal([side] * 3, np.float32))
    for axis, lags in enumerate(correlation.lags):
        power = 2 * fft.fft(lags, side).real[: spectrum.shape[axis]] - 1
        spectrum *= np.sqrt(power.clip(0), dtype=np.float32).reshape(-1, *[1] * (2 - axis))
    noise = fft.irfftn(spectrum, [side] * 3)
    return noise / noise.std()


def calibrate(
    levelled: Levelled, smoother: Smoother, floor_sigma: float, significance: float
) -> FluxTest:
    """Find the score that an island of pure noise exceeds with the chance ``significance``.

    The squares of the islands' best scores have an exponential tail, which is fitted and followed
    beyond the simulation. Noise that smoothing beats down less than the simulation's, as it does
    ripples and stripes, raises the floor and the threshold in proportion.
    """
    noise = simulate_noise(levelled.correlation, _SIDE, seed=0)
    smooth = smoother(noise)
    expected = float(smooth[8:-8, 8:-8, 8:-8].std())
    positions = np.flatnonzero(above := smooth > floor_sigma * expected)
    tree = Tree.build(Voxels(positions, smooth[above], noise[above]), noise.shape)
    inflations = _inflations(levelled.correlation)
    best = tree.island_maxima(tree.fluxes / _errors(inflations, tree.volumes))
    tail = np.sort(best.clip(0) ** 2)[-max(round(_TAIL * len(best)), 2) :]
    threshold = math.sqrt(tail[0] + (tail.mean() - tail[0]) * math.log(_TAIL / significance))

    seen = np.concatenate([smoother(block)[free] for block, free in levelled.samples])
    excess = max(noise_level(seen[seen < 0]) / expected, 1)
    return FluxTest(floor_sigma * expected * excess, threshold * excess, inflations)
