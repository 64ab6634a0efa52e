import numpy as np
import pytest
from astropy.io import fits

import skysift
from skysift import filaments, hi
from skysift.exploring import ExploreParameters
from skysift.runs import SIMULATED

from .browser import chromium, find_chromium


@pytest.fixture(scope="package", autouse=True)
def folder(tmp_path_factory):
    """Where the inputs are, with the cache of this process and of the kernels that it starts."""
    folder = tmp_path_factory.mktemp("explorer")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKYSIFT_CACHE", str(folder / "cache"))
        yield folder


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None:
        pytest.skip("the browser tests need chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def ring(folder, sky_header):
    """A noisy full circle whose seam is at l = 0, with a marker just to each side of it.

    A turn is not a whole number of its pixels, and some columns repeat past 360 degrees.
    """
    step, (height, width) = 0.02499, (200, 14_500)
    cards = {"CRVAL1": 180.0, "CRPIX1": 180 / step + 0.5, "CRPIX2": 100.5}
    header = sky_header(CDELT1=-step, CDELT2=step, BMAJ=0.08, BMIN=0.08, **cards)
    values = np.random.default_rng(0).normal(10, 1, (height, width)).astype("f4")
    markers = {}
    for value, (row, column) in {777.0: (130, 14_390), 555.0: (60, 110)}.items():
        values[row, column] = value
        markers[value] = (360 - (column + 0.5) * step, (row - 99.5) * step)
    fits.writeto(path := folder / "ring.fits", values, header)
    return path, markers


def save_run(path, products):
    run = skysift.start_run(
        ExploreParameters,
        dict.fromkeys(ExploreParameters.model_fields) | {"output_dir": path, "seed": 0},
    )
    run.save(products)
    return run.finish(seed=len(products[SIMULATED].shape))


@pytest.fixture(scope="package")
def map_runs(folder):
    """Two run folders on one simulated map; the second is of dark lanes, so that they differ."""
    sky, runs = filaments.simulate((160, 260), seed=3).sky, []
    for name, polarity in (("ridges", "emission"), ("lanes", "absorption")):
        seg = filaments.segment(sky, model="hessian", polarity=polarity)
        found = filaments.catalog(sky, seg)
        products = {SIMULATED: sky, "normalized.fits": filaments.normalize(sky)}
        products |= {"probability.fits": seg.probability, "mask.fits": seg.mask}
        products |= {"filament_ids.fits": found.ids, "filaments.ecsv": found.table}
        runs.append(save_run(folder / name, products | {"spines.ecsv": found.spines}))
    return runs


@pytest.fixture(scope="package")
def galaxies():
    return hi.simulate_cube((90, 70, 100), galaxies=3)


@pytest.fixture(scope="package")
def cube_run(folder, galaxies):
    products = {SIMULATED: galaxies.cube, "labels.fits": galaxies.labels}
    catalog = hi.measure(galaxies.cube, galaxies.labels)
    return save_run(folder / "galaxies", products | {"sources.ecsv": catalog})
