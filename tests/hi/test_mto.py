import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from skysift import hi, read_cube
from skysift.hi import evaluation, mocks
from skysift.hi.levelling import level
from skysift.hi.mto.calibration import calibrate
from skysift.hi.mto.smoothing import Smoother
from skysift.hi.mto.tree import Tree, Voxels, select_objects


def tree_of(levels, values):
    above = levels > 0
    return Tree.build(Voxels(np.flatnonzero(above), levels[above], values[above]), levels.shape)


@given(st.tuples(*[st.integers(1, 5)] * 3), st.integers(0, 1000))
def test_each_node_is_the_connected_part_above_its_level(shape, seed):
    levels, values = np.random.default_rng(seed).normal(0.5, 1, (2, *shape)).astype(np.float32)
    tree = tree_of(levels, values)
    for node, position in enumerate(np.flatnonzero(levels > 0)[tree.order]):
        parts = ndimage.label(levels >= levels.flat[position])[0]
        own = parts == parts.flat[position]
        assert tree.volumes[node] == own.sum()
        assert tree.fluxes[node] == pytest.approx(values[own].sum(dtype=float))
        assert tree.levels[tree.summits[node]] == levels[own].max()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "aaaaaaa.."),
        ({"saddle": 0.25}, "aaaabbb.."),
        ({"saddle": 0.1}, "aaaaaaa.."),
        ({"move_up": 2.7}, ".aa.aa..."),
        ({"move_up": 99.0}, ".aa..a..."),
        ({"threshold": 99.0}, "........."),
    ],
)
def test_objects_of_a_row_with_two_peaks_and_a_faint_one(options, expected):
    row = np.array([[[2, 9, 5, 1, 3, 8, 2.5, 0, 2]]], np.float32)
    tree = tree_of(row, row)
    options = {"threshold": 3.0, "move_up": 0.0, "saddle": 0.0} | options
    summits, _ = select_objects(tree, np.sqrt(tree.volumes), **options)
    found = np.full(9, ".")
    found[np.flatnonzero(row)[tree.order]] = np.array(list("ab."))[summits]
    assert "".join(found) == expected


def test_diffusion_keeps_flux_and_spares_steep_edges():
    block = np.zeros((31, 33, 35), np.float32)
    block[15, 16, 17] = 1
    weak, steep = (Smoother((0, 0, 0), 2.0, 2.0)(block * height) for height in (1e-3, 1e3))
    assert weak.sum() == pytest.approx(1e-3, rel=1e-4)
    # Far below K it is plain diffusion, whose variance is twice the time.
    assert weak.sum((0, 1)) @ (np.arange(35) - 17) ** 2 / 1e-3 == pytest.approx(4, rel=1e-3)
    assert steep.max() > 990


def test_correlated_noise_passes_the_test_as_often_as_asked():
    survey = mocks.Survey(channel_correlation=mocks.HANNING)
    levelled = level(mocks.simulate((150, 160, 170), galaxies=0, survey=survey, seed=3).cube.data)
    smoother, values = Smoother((1, 1.4, 1.4), 2.0, 2.0), np.asarray(levelled.data)
    test = calibrate(levelled, smoother, 2.5, 0.05)
    tree = tree_of(smoother(values) - np.float32(test.floor), values)
    best = tree.island_maxima(tree.fluxes / test.errors(tree.volumes))
    assert len(best) > 300
    assert 0.025 < np.mean(best > test.threshold) < 0.09


def test_finds_the_galaxies_with_their_fluxes_whatever_the_windows(simulated):
    found = hi.find(simulated.cube, method="mto")
    matches = evaluation.match(found, simulated)
    assert list(matches.detections["type"]) == ["mock"] * 3
    true = simulated.galaxies["voxel_sum"][matches.detections["true_id"] - 1]
    assert np.allclose(found.catalog["voxel_sum"].value, true, rtol=0.1)
    # Windows of at most 32 voxels a side cut through every galaxy.
    cut = hi.find(simulated.cube, method="mto", memory_limit="1 MB")
    assert np.array_equal(cut.labels.data, found.labels.data)
    assert np.array_equal(cut.catalog["score"], found.catalog["score"])


def test_a_real_galaxy_is_one_source_with_the_surveys_flux(shared_data):
    found = hi.find(read_cube(shared_data / "cubes/eridanus_sub_27_cube.fits"), method="mto")
    assert found.catalog["f_sum"].to_value("Jy Hz") == pytest.approx([33_030], rel=0.1)
