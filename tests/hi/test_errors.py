"""In pure noise, fluxes over their errors must scatter by 1."""

import numpy as np
import pytest
from scipy import ndimage

import skysift
from skysift import hi
from skysift.arrays import box_between


def scatter(cube, size=(8, 7, 7), gap=(4, 5, 5)):
    labels = np.zeros(cube.shape, np.int32)
    pitch = np.add(size, gap)
    for label, cell in enumerate(np.ndindex(*(cube.shape // pitch)), 1):
        labels[box_between(cell * pitch, cell * pitch + size)] = label
    return np.sqrt(np.nanmean(hi.measure(cube, labels)["snr"] ** 2))


@pytest.fixture(scope="module")
def noise():
    return hi.simulate_cube((96, 96, 96), galaxies=0, edge_noise=1, noise_mjy=1e3).cube


@pytest.mark.parametrize("kind", ["white", "beam", "hanning", "continuum", "ripple"])
def test_errors_allow_for_correlated_noise(noise, kind):
    random, values = np.random.default_rng(1), noise.data
    z, _, x = np.ogrid[:96, :96, :96]
    values = {
        "white": lambda: random.normal(size=values.shape),
        "beam": lambda: values,
        "hanning": lambda: ndimage.convolve1d(values, [0.25, 0.5, 0.25], axis=0),
        "continuum": lambda: values + 0.5 * values[0].T,
        "ripple": lambda: values + 0.4 * np.sin(z / 7 + x / 23),
    }[kind]()
    assert scatter(noise.with_data(values)) == pytest.approx(1, abs=0.15)


def test_errors_in_real_noise(shared_data):
    cube = skysift.read_cube(shared_data / "cubes" / "ngc4036_field.fits")
    assert scatter(cube) == pytest.approx(1, abs=0.15)
