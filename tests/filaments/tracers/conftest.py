import numpy as np
import pytest
from astropy.io import fits

from skysift import filaments
from skysift.filaments import tracers
from skysift.filaments.shapes import draw


@pytest.fixture
def cube_file(tmp_path, sky_header):
    """Save a cube in K with 0.5 km/s channels from 0, whose cards may be changed."""

    def make(values, name="cube.fits", **cards):
        usual = {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRPIX3": 1.0, "CRVAL3": 0.0, "CDELT3": 0.5}
        usual |= {"SPECSYS": "LSRK", "BUNIT": "K"}
        fits.writeto(tmp_path / name, np.float32(values), sky_header(**usual | cards))
        return tmp_path / name

    return make


@pytest.fixture(scope="session")
def ridges():
    """Draw straight filaments of height 1, each given by its ends (y, x)."""

    def make(shape, *ends):
        spines = [np.linspace(a, b, round(np.hypot(*np.subtract(a, b))) + 1) for a, b in ends]
        return draw([filaments.Filament(s, np.ones(len(s)), 3, 36 / 11.5) for s in spines], shape)[
            0
        ]

    return make


@pytest.fixture(scope="session")
def given_mask():
    """Make the segmentation that flags these pixels, whatever a model would say."""

    def make(sky, mask):
        probability = sky.derived(np.float32(mask), "probability")
        return filaments.Segmentation(probability, sky.derived(np.uint8(mask), "mask"))

    return make


@pytest.fixture(scope="session")
def only_noise():
    simulated = tracers.simulate(2, (32, 241, 161), filament_count=0, clouds=0, seed=11)
    return simulated, tracers.to_common_grid(simulated.survey.mosaic(), simulated.dust)[0]
