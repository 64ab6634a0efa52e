import numpy as np
import pytest
from astropy.io import fits

from skysift import hi
from skysift.cubes import make_cube


@pytest.fixture(scope="session")
def simulated():
    """Three bright discs, with the truth."""
    return hi.simulate_cube((96, 72, 88), galaxies=3, noise_mjy=0.2, seed=1)


@pytest.fixture(scope="session")
def cube_of(simulated):
    """Make a cube of any values with the simulation's header; a card of None is left out."""

    def make(values, **cards):
        merged = dict(simulated.cube.make_header()) | cards
        header = fits.Header({key: value for key, value in merged.items() if value is not None})
        return make_cube(np.asarray(values), header, facts={})

    return make
