from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from scipy import ndimage

from skysift import filaments, read_map
from skysift.filaments import scoring


@pytest.fixture(scope="module")
def sample(shared_data):
    return read_map(shared_data / "maps" / "higal_sample_image.fits")


def labels(shared_data, kind):
    return fits.getdata(shared_data / "maps" / f"higal_sample_{kind}.fits") > 0


def test_default_model_keeps_the_hi_gal_catalogue(sample, shared_data):
    mask = filaments.segment(sample).mask.data
    regions, count = ndimage.label(labels(shared_data, "filaments"), np.ones((3, 3)))
    assert count == 120
    assert (ndimage.mean(mask, regions, range(1, count + 1)) >= 0.5).mean() >= 0.9
    assert mask[labels(shared_data, "background")].mean() <= 0.05
    assert mask.mean() <= 0.25


def test_hessian_method_resembles_the_hi_gal_catalogue(sample, shared_data, dice):
    mask = filaments.segment(sample, model="hessian").mask.data
    assert dice(mask, labels(shared_data, "filaments")) > 0.7


def test_injected_filaments_measure_true(sample, simulated):
    sky = replace(sample, wcs=simulated.sky.wcs, beam=simulated.sky.beam)
    errors = []
    for seed in range(7, 12):
        added = filaments.scatter_filaments(sky, contrast=0.5, width=4, seed=seed)
        changed = filaments.inject(sky, added)
        found = filaments.catalog(changed, filaments.segment(changed))
        matches = scoring.match(found, added)
        assert (matches >= 0).all()
        rows = found.table[matches]
        lengths = rows["length"].value / 11.5 / [len(item.spine) - 1 for item in added]
        errors += zip(lengths - 1, rows["width"].value / 11.5 / 4 - 1, strict=True)
    assert (np.median(np.nan_to_num(np.abs(errors), nan=1), axis=0) < 0.15).all()
