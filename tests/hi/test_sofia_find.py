"""hi.find from end to end, on simulated cubes."""

import tracemalloc

import dask
import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits

from skysift import InputError, hi, read_cube
from skysift.arrays import ScratchArray
from skysift.hi import sofia

EVERYTHING = {
    "contsub.enable": True,
    "pixelNoise.enable": True,
    "flag.auto": True,
    "scaleNoise.enable": True,
    "scaleNoise.mode": "local",
    "scaleNoise.interpolate": True,
    "rippleFilter.enable": True,
    "scfind.kernelsXY": [0, 3],
    "scfind.kernelsZ": [0, 7],
    "scfind.threshold": 3,
    "linker.minSizeXY": 2,
    "linker.minSizeZ": 2,
    "reliability.enable": True,
    "dilation.enable": True,
}
RESCALED = {"scaleNoise.enable": True, "scaleNoise.scfind": True, "scfind.kernelsXY": [0, 3]}


@pytest.fixture(scope="module")
def simulated():
    return hi.simulate_cube((70, 60, 90), galaxies=3, seed=3)


@pytest.fixture(scope="module")
def cube(simulated):
    return simulated.cube


def find(cube, settings=None, **options):
    return hi.find(cube, method="sofia", settings=settings, **options)


def assert_same(a, b):
    assert len(a) == len(b) > 0
    np.testing.assert_array_equal(np.asarray(a.labels.data), np.asarray(b.labels.data))
    for name in a.catalog.colnames:
        np.testing.assert_array_equal(a.catalog[name], b.catalog[name], name)


def test_the_galaxies_are_found_and_measured_on_the_unscaled_cube(simulated, cube):
    before = cube.data.copy()
    found = find(cube, {"scaleNoise.enable": True})
    labels = np.asarray(found.labels.data)
    assert set(simulated.labels.data[labels > 0]) >= {1, 2, 3}
    sums = np.bincount(labels.ravel(), cube.data.ravel())[1:]
    np.testing.assert_allclose(found.catalog["f_sum"].to_value(u.Jy / u.beam), sums)
    np.testing.assert_array_equal(cube.data, before)


def test_the_stages_give_what_find_does(cube):
    settings = hi.SofiaSettings(EVERYTHING)
    working = cube
    for stage in (
        *(sofia.select_region, sofia.flag, sofia.weigh, sofia.subtract_continuum),
        *(sofia.normalize_pixels, sofia.scale_noise, sofia.auto_flag, sofia.filter_ripples),
    ):
        working = stage(working, settings)
    linked = sofia.link(working, sofia.find_voxels(working, settings), settings)
    reliability = sofia.assess_reliability(linked, settings)
    grown = sofia.dilate(working, reliability.kept, settings)
    assert_same(sofia.measure_detections(cube, working, grown, settings), find(cube, settings))


@pytest.mark.parametrize("settings", [{}, EVERYTHING, RESCALED])
def test_memory_and_threads_do_not_change_the_result(cube, settings):
    limit = cube.data.nbytes // 4
    assert isinstance(sofia.precondition(cube, memory_limit=limit).data.values, ScratchArray)
    with dask.config.set(num_workers=3):
        limited = find(cube, settings, memory_limit=limit)
    assert_same(limited, find(cube, settings | {"pipeline.threads": 1}))


def test_the_search_keeps_within_its_memory(cube, tmp_path):
    settings = {"scaleNoise.enable": True, "scaleNoise.mode": "local", "scfind.kernelsZ": [0, 7]}
    find(cube, settings)
    data = np.random.default_rng(0).standard_normal((200, 400, 400), np.float32)
    fits.writeto(tmp_path / "a.fits", data)
    big = read_cube(tmp_path / "a.fits")
    tracemalloc.start()
    try:
        find(big, settings, memory_limit="64 MB")
        assert tracemalloc.get_traced_memory()[1] < 64e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "settings", [{"dilation.enable": True, "dilation.threshold": 1e-6}, RESCALED]
)
def test_a_cube_in_millijansky_gives_the_same_sources(cube, settings):
    ours = find(cube.with_data(cube.data * 1000, u.mJy / u.beam), settings).catalog
    assert u.allclose(ours["f_sum"], find(cube, settings).catalog["f_sum"], rtol=1e-3)


def test_a_region_is_searched_alone_and_offset_on_request(cube):
    settings = {"input.region": [10, 999, 5, 50, 3, 60]}
    alone = find(cube, settings)
    assert_same(alone, find(cube.cutout(np.s_[3:61, 5:51, 10:])))
    offset = find(cube, settings | {"parameter.offset": True})
    np.testing.assert_array_equal(offset.labels.data[3:61, 5:51, 10:], alone.labels.data[...])
    np.testing.assert_array_equal(
        offset.cube.data[1:9:2, 7, 12], [np.nan, *cube.data[3:9:2, 7, 12]]
    )
    again = hi.measure(cube, offset.labels)
    for name in ("x", "y_min", "z_peak", "ra", "freq"):
        np.testing.assert_allclose(offset.catalog[name], again[name])


def test_companion_cubes_are_applied(cube, tmp_path):
    four = str(cube.with_data(np.full(cube.shape, 4, np.float32)).write(tmp_path / "four.fits"))
    plain = find(cube).catalog["f_sum"]
    for key, factor in (("input.noise", 0.25), ("input.weights", 2)):
        np.testing.assert_array_equal(sofia.weigh(cube, {key: four}).data, cube.data * factor)
        assert u.allclose(find(cube, {key: four}).catalog["f_sum"], plain)
    assert u.allclose(find(cube, {"input.gain": four}).catalog["f_sum"], plain / 4)
    mask = str(find(cube).labels.write(tmp_path / "mask.fits"))
    assert_same(find(cube, {"input.mask": mask, "scfind.enable": False}), find(cube))
    with pytest.raises(InputError, match=r"input\.gain: .* must be on the data's grid"):
        find(cube.cutout(np.s_[:50, :, :]), {"input.gain": four})


def test_listed_positions_are_blanked(cube, tmp_path):
    np.savetxt(tmp_path / "at.txt", [cube.celestial.pixel_to_world_values(30.2, 39.7)])
    flagged = sofia.flag(cube, {"flag.catalog": tmp_path / "at.txt", "flag.radius": 1})
    blanks = np.argwhere(np.isnan(flagged.data[9])).tolist()
    assert blanks == [[39, 30], [40, 29], [40, 30], [40, 31], [41, 30]]


def test_fluxes_exclude_the_continuum_with_noise_scaling_too(cube):
    settings = {"contsub.enable": True, "scaleNoise.enable": True}
    raised = find(cube.with_data(cube.data + np.float32(0.01)), settings)
    assert u.allclose(raised.catalog["f_sum"], find(cube, settings).catalog["f_sum"], rtol=0.01)


def test_finding_nothing_gives_an_empty_catalogue(cube):
    found = find(cube, EVERYTHING | {"scfind.threshold": 1000})
    assert len(found) == 0
    assert found.catalog.colnames == find(cube).catalog.colnames
    assert not np.asarray(found.labels.data).any()
    assert found.reliability.plot().texts


@pytest.mark.parametrize(("mode", "noise"), [("local", "noise.fits"), ("spectral", "noise.txt")])
def test_diagnostic_files_are_written(cube, tmp_path, mode, noise):
    switches = ["flag.log", "reliability.debug"]
    switches += [f"output.write{name}" for name in ("Noise", "Filtered", "RawMask")]
    found = find(cube, EVERYTHING | dict.fromkeys(switches, True) | {"scaleNoise.mode": mode})
    for ending, write in found.diagnostics.items():
        write(tmp_path / ending)
    assert {path.name for path in tmp_path.iterdir()} == {
        *(noise, "filtered.fits", "mask-raw.fits", "flags.log"),
        *("rel.pdf", "rel_cat_pos.xml", "rel_cat_neg.xml"),
    }
    assert fits.getdata(tmp_path / "mask-raw.fits").sum() >= found.reliability.table["n_pix"].sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_limit": "lots"}, "memory_limit='lots' should be a size"),
        ({"memory_limit": 4}, "memory_limit=4 should be a size"),
        ({"settings": ["scfind.threshold=4"]}, "settings must be SofiaSettings, a dict or a path"),
        ({"settings": {"scfind.kernelsZ": [70]}}, "kernelsZ goes up to 70"),
        ({"settings": {"scfind.enable": False}}, "Nothing marks voxels"),
        ({"settings": {"linker.enable": False}}, "linker.enable = false"),
        ({"settings": {"input.region": [90, 99, 0, 9, 0, 9]}}, "lies outside the cube"),
        ({"settings": {"input.noise": "absent.fits"}}, "input.noise: .*absent.fits does not exist"),
        ({"settings": {"flag.region": [0, 99] * 3}}, "the cube is blank"),
    ],
)
def test_bad_input_is_named(cube, options, message):
    with pytest.raises(InputError, match=message):
        find(cube, **options)


def test_the_method_and_the_cube_are_checked(cube):
    with pytest.raises(InputError, match="method='sophia' is not known"):
        hi.find(cube, method="sophia")
    with pytest.raises(InputError, match="Expected a Cube"):
        find(cube.data)
    with pytest.raises(InputError, match="has no negative values"):
        find(cube.with_data(abs(cube.data)))
