import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skysift import SkyMap, filaments


def brute_force(values, patch):
    total, count = np.zeros(values.shape), np.zeros(values.shape)
    tall, wide = np.minimum(patch, values.shape)
    for y, x in np.ndindex(values.shape[0] - tall + 1, values.shape[1] - wide + 1):
        box = np.s_[y : y + tall, x : x + wide]
        seen = values[box][np.isfinite(values[box])]
        if seen.size and np.ptp(seen):
            total[box] += (values[box] - seen.min()) / np.ptp(seen)
            count[box] += 1
    return np.where(np.isnan(values), np.nan, total / np.maximum(count, 1))


def test_the_papers_map_equals_the_mean_over_all_patches():
    values = 1e22 * np.random.default_rng(0).lognormal(0, 1, (70, 95)).astype(np.float32)
    values[20, 30] *= 1000
    found = filaments.normalize(SkyMap(values), tile_size=40).data
    np.testing.assert_allclose(found, brute_force(values.astype(float), 32), atol=1e-6)


@given(st.integers(0, 999), st.integers(2, 9), st.integers(3, 30), st.integers(2, 24))
def test_blanks_flat_areas_edges_and_tiles(seed, patch, tile_size, height):
    rng = np.random.default_rng(seed)
    values = rng.normal(-5, 2, (height, 27))
    values[:, 5:17] = 3.0
    values[rng.random(values.shape) < 0.2] = np.nan
    values[height // 2 :, 15:] = np.nan
    found = filaments.normalize(SkyMap(values), patch=patch, tile_size=tile_size).data
    np.testing.assert_allclose(found, brute_force(values, patch), atol=1e-6)


def test_patches_wrap_round_a_full_circle(map_of):
    values = np.random.default_rng(1).normal(size=(12, 90))
    sky = map_of(np.hstack([values, values[:, :3]]), CDELT1=-4.0, CDELT2=4.0, CRPIX1=47.0)
    expected = brute_force(np.tile(values, 3), 8)[:, 90:183]
    np.testing.assert_allclose(filaments.normalize(sky, patch=8).data, expected, atol=1e-6)
