"""Each stage against a plain NumPy statement of its rule, or a case worked by hand."""

import itertools

import numpy as np
import pytest
from astropy import units as u
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from skysift import InputError
from skysift.cubes import Cube
from skysift.hi import sofia
from skysift.hi.noise_correlation import MAD_TO_SIGMA
from skysift.hi.sofia import clipping, memory

ANY_SIZE = {"linker.minSizeXY": 1, "linker.minSizeZ": 1, "linker.keepNegative": True}
BOX_PASSES = {0: (0, 0), 3: (3, 1), 6.6: (4, 2)}
seeds = st.integers(0, 2**32 - 1)


def noise(shape, seed=0, blanks=0.0):
    random = np.random.default_rng(seed)
    data = random.standard_normal(shape, np.float32)
    data[random.random(shape) < blanks] = np.nan
    return data


def values(cube):
    return np.asarray(cube.data)


def mad(data, side="negative", stride=1):
    sample = data.ravel()[data.size - stride : 0 : -stride]
    wanted = {"negative": sample < 0, "positive": sample > 0, "full": ~np.isnan(sample)}[side]
    most = data.size // stride // (1 if side == "full" else 2)
    return MAD_TO_SIGMA * np.median(abs(sample[wanted][:most]).astype(float))


@given(seeds, st.integers(4, 300), st.sampled_from(["negative", "positive", "full"]), st.booleans())
def test_the_median_is_exact(seed, width, side, ties):
    data = noise((3, 7, width), seed, blanks=0.1)
    data = data.round(1) if ties else data
    assert sofia.measure_noise(Cube(data), flux_range=side) == pytest.approx(mad(data, side), 1e-6)


@pytest.mark.parametrize("statistic", ["std", "gauss"])
def test_other_statistics_recover_the_spread(statistic):
    cube = Cube(3 * noise((30, 100, 120), blanks=0.01))
    assert sofia.measure_noise(cube, statistic=statistic) == pytest.approx(3, rel=0.02)


def plain_smooth_and_clip(data, kernels_xy, kernels_z, threshold, stride):
    sigma, mask = mad(data, stride=stride), np.zeros(data.shape, bool)
    for xy, z in itertools.product(kernels_xy, kernels_z):
        copy = np.nan_to_num(np.where(mask, 2 * sigma * np.sign(data), data)).astype(float)
        passes, radius = BOX_PASSES[xy]
        for axis, width in [(2, 2 * radius + 1), (1, 2 * radius + 1)] * passes + [(0, z | 1)]:
            copy = ndimage.uniform_filter1d(copy, width, axis, mode="constant")
        copy[np.isnan(data)] = np.nan
        mask |= abs(copy) > threshold * mad(copy, stride=stride)
    return mask


@pytest.mark.parametrize("margin", [1.15, 1.00001], ids=["good guess", "bad guess"])
@pytest.mark.parametrize(("shape", "limit"), [((20, 33, 150), None), ((41, 29, 64), 40_000)])
def test_smooth_and_clip_follows_the_rule(monkeypatch, shape, limit, margin):
    monkeypatch.setattr(clipping, "_PILOT_FROM_VOXELS", 0)
    monkeypatch.setattr(clipping, "_MARGIN", margin)
    monkeypatch.setattr(memory, "_SAMPLE_SIZE", np.prod(shape) // 7)
    data = noise(shape, blanks=0.01)
    data[5:12, :9, 55:70] += 2
    settings = {
        "scfind.kernelsXY": [6.6, 0, 3],
        "scfind.kernelsZ": [0, 4, 9],
        "scfind.threshold": 3,
    }
    mask = sofia.smooth_and_clip(sofia.precondition(Cube(data), memory_limit=limit), settings)
    expected = plain_smooth_and_clip(data, [0, 3, 6.6], [0, 4, 9], 3, stride=7)
    assert (values(mask) != expected).sum() <= 2  # Single precision may flip one at the threshold.
    assert mask.data.count == values(mask).sum() > 1000


def test_the_threshold_is_strict_and_takes_both_signs():
    data = np.array([[[1, 2, 2.1, -2.1, np.nan, np.inf]]], np.float32)
    mask = sofia.threshold(Cube(data), {"threshold.mode": "absolute", "threshold.threshold": 2})
    assert values(mask).ravel().tolist() == [0, 0, 1, 1, 0, 0]


def test_channels_and_pixels_are_divided_by_their_own_noise():
    data = noise((9, 20, 30))
    expected = data / np.array([mad(plane) for plane in data])[:, None, None]
    np.testing.assert_allclose(values(sofia.scale_noise(Cube(data))), expected, rtol=1e-6)
    data[:, 3, 4] = 0
    with np.errstate(invalid="ignore"):
        expected = data / np.sqrt((data**2).mean(axis=0))
    np.testing.assert_allclose(values(sofia.normalize_pixels(Cube(data))), expected, rtol=1e-5)


def test_local_noise_is_measured_at_nodes_and_interpolated_between():
    data = noise((15, 25, 35)) * np.linspace(1, 3, 35, dtype="f4")
    settings = {"scaleNoise.mode": "local", "scaleNoise.windowXY": 10, "scaleNoise.windowZ": 7}
    blocks = values(sofia.noise_map(Cube(data), settings))  # Nodes: x, y = 2, 7...; z = 1, 4...
    lazy = sofia.noise_map(Cube(data), settings | {"scaleNoise.interpolate": True}).data
    smooth = np.asarray(lazy)
    np.testing.assert_allclose(blocks[3:6, 5:10, 10:15], mad(data[1:8, 2:13, 7:18]), rtol=1e-6)
    np.testing.assert_allclose(blocks[0, 0, 34], mad(data[:5, :8, 27:]), rtol=1e-6)
    corners = blocks[4:8:3, 7:13:5, 12:18:5]
    expected = np.einsum("zyx,z,y,x", corners, [2 / 3, 1 / 3], [0.6, 0.4], [0.2, 0.8])
    assert smooth[5, 9, 16] == pytest.approx(expected, rel=1e-5)
    assert smooth[5, 1, 16] == blocks[5, 1, 16]
    np.testing.assert_array_equal(lazy[2::5, 3:20:2, 9:30:4], smooth[2::5, 3:20:2, 9:30:4])


def test_the_continuum_fit_avoids_the_line():
    line = np.zeros((80, 3, 4), np.float32)
    line[40:44] = 50
    data = line + 0.01 * noise(line.shape) + 2 + 1e-4 * np.arange(80)[:, None, None]
    result = sofia.subtract_continuum(Cube(data), {"contsub.order": 1, "contsub.threshold": 4})
    np.testing.assert_allclose(values(result), line, atol=0.05)


@pytest.mark.parametrize("statistic", ["median", "mean"])
def test_ripples_are_subtracted(statistic):
    data = noise((6, 9, 9)) + np.arange(6, dtype="f4")[:, None, None]
    settings = {"rippleFilter.windowZ": 1, "rippleFilter.statistic": statistic}
    expected = data - getattr(np, statistic)(data, axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(
        values(sofia.filter_ripples(Cube(data), settings)), expected, atol=1e-5
    )


def test_noisy_channels_and_pixels_are_flagged():
    data, expected = noise((200, 20, 25)), np.zeros((200, 20, 25), bool)
    expected[7] = expected[:, 3, 4] = True
    data[expected] *= 5
    np.testing.assert_array_equal(np.isnan(values(sofia.auto_flag(Cube(data)))), expected)


def test_flagged_boxes_include_their_ends_in_any_slice():
    data = noise((6, 8, 10))
    flagged = sofia.flag(Cube(data), {"flag.region": [1, 4, 2, 99, 3, 3], "input.invert": True})
    expected = -data
    expected[3, 2:, 1:5] = np.nan
    for key in (np.s_[:], np.s_[1::2, 1::3, 2::2]):
        np.testing.assert_array_equal(flagged.data[key], expected[key])


@given(seeds, st.integers(0, 3), st.integers(0, 3), st.floats(0.005, 0.2))
def test_linking_joins_exactly_the_neighbours(seed, across, along, share):
    data = noise((6, 7, 70), seed, blanks=0.05)
    mask = np.random.default_rng(seed + 1).random(data.shape) < share
    settings = ANY_SIZE | {"linker.radiusXY": across, "linker.radiusZ": along}
    linked = sofia.link(Cube(data), mask, settings)

    mask &= ~np.isnan(data)
    dz, dy, dx = (abs(at[:, None] - at) for at in np.nonzero(mask))
    near = (dz <= along) & (dy <= across) & (dx <= across)
    if across and along:
        near &= (dx**2 + dy**2) * along**2 + (dz * across) ** 2 <= (across * along) ** 2
    expected = np.zeros(data.shape, int)
    expected[mask] = connected_components(near[::-1, ::-1])[1][::-1] + 1
    np.testing.assert_array_equal(values(linked.labels), expected)
    sums = np.bincount(expected[mask], data[mask])[1:] / mad(data)
    np.testing.assert_allclose(linked.table["f_sum"], sums, rtol=1e-6)
    key = np.s_[1::2, 2:6:3, 5:61:7]
    np.testing.assert_array_equal(linked.labels.data[key], expected[key])
    boxes = [linked.labels.data.box(k) for k in range(len(linked))]
    assert boxes == ndimage.find_objects(expected)


@pytest.mark.parametrize(
    ("limit", "kept"),
    [
        ({}, [24, 8]),
        ({"linker.keepNegative": True}, [1, 24, 8]),
        ({"linker.keepNegative": True, "linker.positivity": True}, [24, 8]),
        ({"linker.minSizeXY": 3}, [24]),
        ({"linker.maxSizeXY": 3}, [8]),
        ({"linker.minSizeZ": 3}, []),
        ({"linker.maxPixels": 8}, [8]),
        ({"linker.maxFill": 0.9}, []),
    ],
)
def test_the_linkers_limits_are_inclusive(limit, kept):
    data = np.zeros((9, 9, 9), np.float32)
    data[:2, :2, :2], data[3:5, :3, :4], data[8, 8, 8] = 1, 1, -1
    settings = ANY_SIZE | {"linker.keepNegative": False} | limit
    assert list(sofia.link(Cube(data), data, settings).table["n_pix"]) == kept


@pytest.fixture(scope="module")
def candidates():
    data = ndimage.gaussian_filter(noise((40, 60, 70)), 1)
    data[10:16, 20:26, 30:36] += 1
    mask = sofia.threshold(Cube(data), {"threshold.threshold": 2})
    return sofia.link(Cube(data), mask, ANY_SIZE | {"linker.minPixels": 3})


def test_reliability_follows_the_formula(candidates):
    result = sofia.assess_reliability(candidates, {"reliability.minSNR": 6})
    table, negative = result.table, candidates.table["f_sum"] < 0
    peak = np.where(negative, table["f_min"], table["f_max"])
    points = np.log10(abs(np.column_stack([peak, table["f_sum"], table["mean"]])))
    offsets = points[:, None] - points
    inverse = np.linalg.inv(np.cov(points[negative].T, bias=True) * 0.4**2)
    weights = np.exp(-0.5 * np.einsum("ijk,kl,ijl->ij", offsets, inverse, offsets))
    bright = table["f_sum"] / np.sqrt(table["n_pix"]) > 6
    expected = np.zeros(len(table))
    expected[bright] = 1 - weights[bright] @ negative / (weights[bright] @ ~negative)
    np.testing.assert_allclose(table["rel"], expected.clip(0), atol=1e-4)
    assert len(result.kept) == (expected >= 0.9).sum() < 20
    assert values(result.kept.labels)[12, 22, 32] > 0
    assert len(result.plot().axes) == 4


def test_the_automatic_kernel_meets_its_tolerance_or_says_so(candidates):
    settings = {"reliability.autoKernel": True, "reliability.tolerance": 0.3}
    result = sofia.assess_reliability(candidates, settings)
    assert result.scale > 0.1
    assert abs(np.median(result.densities.skellam(result.scale))) <= 0.3
    result = sofia.assess_reliability(candidates, settings | {"reliability.iterations": 1})
    assert result.scale == 0.4
    assert "did not converge" in result.notes[-1]


def test_without_negatives_reliability_is_unknown(candidates):
    result = sofia.assess_reliability(candidates.select(candidates.table["f_sum"] > 0))
    assert len(result.kept)
    assert np.isnan(result.kept.table["rel"]).all()
    assert "Reliability unknown" in result.notes[-1]
    assert len(result.plot().axes) == 3


@pytest.mark.parametrize("sign", [1, -1])
def test_dilation_stops_where_the_flux_does(sign):
    data = np.zeros((11, 15, 17), np.float32)
    y, x = np.ogrid[-7:8, -8:9]
    data[3:8, x**2 + y**2 <= 4] = sign
    data[4, 7, 9] = np.nan
    seed = np.zeros(data.shape, bool)
    seed[5, 7, 8] = True
    grown = sofia.dilate(Cube(data), sofia.link(Cube(data), seed, ANY_SIZE))
    np.testing.assert_array_equal(values(grown.labels), abs(data) > 0)
    assert grown.table["flag"][0] == 4


@pytest.mark.parametrize("per", ["", "/beam"])
def test_a_cube_in_mjy_dilates_like_one_in_jy(per):
    z, y, x = np.ogrid[-5:6, -7:8, -8:9]
    data = np.exp(-(x**2 + y**2 + z**2) / 4).astype(np.float32)
    cubes = Cube(data, unit=u.Unit(f"Jy{per}")), Cube(data * 1000, unit=u.Unit(f"mJy{per}"))
    linked = sofia.link(cubes[0], data == 1, ANY_SIZE)
    first, second = (values(sofia.dilate(cube, linked).labels) for cube in cubes)
    np.testing.assert_array_equal(first, second)


def test_the_lower_id_takes_contested_voxels():
    cube, seeds = Cube(np.ones((1, 1, 9), np.float32)), np.array([[[0, 1, 0, 0, 0, 1, 0, 0, 0]]])
    grown = sofia.dilate(
        cube,
        sofia.link(cube, seeds, ANY_SIZE),
        {"dilation.iterationsXY": 2, "dilation.threshold": -1},
    )
    assert values(grown.labels).ravel().tolist() == [2, 2, 2, 1, 1, 1, 1, 1, 0]
    assert list(grown.table["flag"]) == [0, 8]


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(InputError, match="does not fit a cube"):
        sofia.link(Cube(noise((4, 5, 6))), np.ones((4, 5, 5)))
