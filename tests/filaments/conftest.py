import numpy as np
import pytest

from skysift import filaments
from skysift.filaments.shapes import draw

BEAM = 36 / 11.5


@pytest.fixture(scope="session")
def simulated():
    return filaments.simulate((240, 330), seed=4)


@pytest.fixture(scope="session")
def segmented(simulated):
    return filaments.segment(simulated.sky)


@pytest.fixture(scope="session")
def dice():
    def score(a, b):
        a, b = np.asarray(a) > 0, np.asarray(b) > 0
        return 2 * (a & b).sum() / (a.sum() + b.sum())

    return score


@pytest.fixture(scope="session")
def lines():
    """Draw straight filaments, each given by its ends (y, x), on a faintly noisy level of 1."""

    def make(shape, *ends, contrast=1.0, width=4.0, beam=BEAM, noise=0.01):
        spines = [np.linspace(a, b, round(np.hypot(*np.subtract(a, b))) + 1) for a, b in ends]
        models = [filaments.Filament(s, np.full(len(s), contrast), width, beam) for s in spines]
        return 1 + draw(models, shape)[0] + np.random.default_rng(0).normal(0, noise, shape)

    return make
