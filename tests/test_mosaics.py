import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st
from reproject import reproject_interp

import skysift
from skysift import InputError, SkyMap, arrays, mosaics

PIXEL = 11.5 / 3600


def grid(shape, lon=30.0, lat=0.0, *, pixel=PIXEL, kind="CAR", frame="G", angle=0.0, flip=1):
    wcs = WCS(naxis=2)
    names = ("GLON", "GLAT") if frame == "G" else ("RA--", "DEC-")
    wcs.wcs.ctype = [f"{name}-{kind}" for name in names]
    wcs.wcs.crval, wcs.wcs.crpix = [lon, lat], (np.array(shape[::-1]) + 1) / 2
    c, s = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    wcs.wcs.cd = flip * pixel * np.array([[-c, s], [s, c]])
    return SkyMap(np.zeros(shape), WCS(wcs.to_header()))


def places(sky):
    return sky.pixel_to_world(*np.indices(sky.shape)[::-1]).galactic


def waves(sky, degrees=0.1):
    """A smooth sky whose waves are about ``degrees`` long."""
    x, y, z = places(sky).cartesian.xyz.value * 360 / degrees
    return 3 + np.sin(x + 0.3 * z) * np.cos(y) + np.sin(0.7 * z)


def observe(sky, degrees=0.1, **facts):
    return SkyMap(waves(sky, degrees), sky.wcs, **facts)


def point(sky, fwhm, **facts):
    offset = places(sky).separation(SkyCoord(30.001, 0.002, unit="deg", frame="galactic")).arcsec
    return SkyMap(np.exp(-4 * np.log(2) * (offset / fwhm) ** 2), sky.wcs, **facts)


def width_of(sky):
    values, x = np.nan_to_num(sky.data), np.arange(sky.shape[1])
    spread = np.cov(x, aweights=np.maximum(values.sum(axis=0), 0), ddof=0) ** 0.5
    return 2.3548 * spread * sky.pixel_size[1].to_value(u.arcsec)


def assert_is_sky(sky, degrees=0.1, tolerance=0.01):
    """Outermost pixels are extrapolated, so they get less of a test."""
    error = np.abs(np.asarray(sky.data) - waves(sky, degrees))
    assert np.nanpercentile(error, 80) < tolerance
    assert np.nanmax(error) < 0.35


def test_cut_outs_join_to_the_map_they_came_from(map_of):
    values = np.random.default_rng(0).normal(size=(40, 130)).astype("f4")
    values[5:9, 60:64] = np.nan
    tiles = [map_of(values[:, a:b], CRPIX1=1.0 - a) for a, b in [(50, 130), (0, 70)]]
    sky = skysift.mosaic([tile.sources[0] for tile in tiles])
    np.testing.assert_array_equal(sky.data, values)
    assert sky.pixel_to_world(0, 0).separation(tiles[1].pixel_to_world(0, 0)).arcsec < 1e-4
    assert (sky.unit, sky.beam, sky.data.dtype) == (u.cm**-2, tiles[0].beam, np.float32)
    count = mosaics.footprint(tiles, sky).data
    assert count[6, [0, 49, 50, 61, 69, 70]].tolist() == [1, 1, 2, 0, 2, 1]
    with pytest.raises(InputError, match="is an input"):
        sky.write(tiles[1].sources[0])


@pytest.mark.parametrize(
    "second",
    [
        {"lon": 30.2, "lat": -0.0054},
        {"lon": 30.2, "lat": 0.05, "kind": "TAN", "angle": 25},
        {"lon": 30.2, "flip": -1},
        {"lon": 281.61, "lat": -2.43, "kind": "SIN", "frame": "E"},
        {"lon": 30.2, "pixel": 1.5 * PIXEL},
    ],
)
def test_tiles_on_any_grid_land_in_the_right_place(second):
    tiles = [observe(grid((60, 90), lat=0.004)), observe(grid((50, 80), **second))]
    sky = skysift.mosaic(tiles)
    assert_is_sky(sky)
    assert sky.facts["area"] == "every tile arrived whole"
    for tile in tiles:
        x, y = sky.world_to_pixel(places(tile)[1:-1, 1:-1])
        assert np.isfinite(sky.data[np.round(y).astype(int), np.round(x).astype(int)]).all()


def test_it_agrees_with_reproject_on_sky_coordinates():
    tile = SkyMap(np.random.default_rng(1).normal(size=(70, 90)), grid((70, 90), lat=0.7).wcs)
    like = grid((30, 40), 30.01, 0.69, kind="TAN", angle=10)
    expected = reproject_interp((tile.data, tile.wcs), like.wcs, like.shape, order=3)[0]
    np.testing.assert_allclose(skysift.regrid(tile, like).data, expected, atol=0.01)


@given(st.floats(-1, 1), st.floats(-0.3, 0.3))
def test_a_tile_across_longitude_zero_arrives_whole(lon, lat):
    tiles = [observe(grid((12, 200), x % 360, lat, pixel=0.02), 1) for x in (lon, lon + 3.5)]
    sky = skysift.mosaic(tiles)
    assert sky.shape[1] in (375, 376)
    assert np.isfinite(sky.data).sum() == pytest.approx(12 * 375, rel=0.01)
    assert_is_sky(sky, 1)


@pytest.fixture(scope="module")
def ring():
    lons = np.arange(9) * 40 + 7.0
    return [observe(grid((14, 150), lon, 0.4, pixel=0.31), 12) for lon in lons]


def test_a_full_circle_wraps_and_loses_nothing_at_its_seam(ring):
    sky = skysift.mosaic(ring)
    assert sky.period == sky.shape[1] == 1161
    assert sky.wcs.wcs.crval[0] == 180
    assert (np.isfinite(sky.data).sum(axis=0) >= 13).all()
    assert_is_sky(sky, 12)


@pytest.mark.parametrize("crpix", [1.0, 590.5])
def test_a_grid_of_over_360_degrees_is_filled_and_can_be_regridded(ring, map_of, crpix):
    cards = {"CDELT1": -0.31, "CDELT2": 0.31, "CRPIX1": crpix, "CRPIX2": 3.0, "CRVAL1": 180.0}
    like = map_of(np.full((8, 1180), np.nan), **cards)
    sky = skysift.mosaic(ring, like=like)
    assert np.isfinite(sky.data).all()
    seam = sky.pixel_to_world(0, 4)
    assert_is_sky(skysift.regrid(sky, grid((5, 60), seam.l.deg, 0.4, pixel=0.2, kind="TAN")), 12)


def test_a_field_far_from_the_equator_keeps_its_projection():
    tiles = [observe(grid((40, 60), lon, 62, kind="TAN", frame="E")) for lon in (359.9, 0.2)]
    sky = skysift.mosaic(tiles)
    assert list(sky.wcs.wcs.ctype) == ["RA---TAN", "DEC--TAN"]
    assert sky.shape[1] < 110
    assert_is_sky(sky)


def test_an_all_sky_map_with_corners_off_the_sky_can_be_regridded():
    whole = grid((85, 170), 0, pixel=2, kind="AIT")
    moved = skysift.regrid(observe(whole, 90), grid((30, 100), 20, pixel=2))
    assert np.isfinite(moved.data).all()
    assert_is_sky(moved, 90)


def test_blocks_and_scratch_files_do_not_change_the_result(monkeypatch):
    rng = np.random.default_rng(2)
    tiles = [
        SkyMap(rng.normal(size=(70, 110)), grid((70, 110), *at).wcs)
        for at in [(30, 0.01), (30.201, 0.031)]
    ]
    tiles[0].data[20:30, 20:45] = np.nan
    whole = skysift.mosaic(tiles)
    monkeypatch.setattr(mosaics, "BLOCK", 48)
    monkeypatch.setattr(arrays, "IN_MEMORY_BYTES", 0)
    pieces = skysift.mosaic(tiles)
    assert isinstance(pieces.data, arrays.ScratchArray)
    np.testing.assert_allclose(pieces.data, whole.data, atol=1e-3)


def test_blanks_and_failed_fits_harm_no_neighbour():
    tile = observe(grid((50, 70)))
    tile.data[10:16, 10:20], tile.data[30, 40] = np.nan, 3000
    moved = skysift.regrid(tile, grid((40, 60), 30 + 0.4 * PIXEL, 0.3 * PIXEL))
    assert np.isnan(moved.data).sum() == 60
    assert (moved.data > 100).sum() == 1
    moved.data[moved.data > 100] = np.nan
    assert_is_sky(moved)
    assert np.nanmax(skysift.mosaic([tile, observe(grid((50, 70), 30.02))]).data) < 5.1


@pytest.mark.parametrize(("scale", "offset"), [(1e22, 0), (1e-6, 0), (1, -1e9)])
def test_scale_and_offset_pass_through(scale, offset):
    tile, like = observe(grid((30, 40))), grid((20, 30), 30.001, 0.001)
    moved = skysift.regrid(SkyMap(tile.data * scale + offset, tile.wcs), like)
    expected = skysift.regrid(tile, like).data
    np.testing.assert_allclose((moved.data - offset) / scale, expected, atol=1e-5)


def test_an_all_blank_tile_leaves_blanks():
    blank = SkyMap(np.full((30, 40), np.nan), grid((30, 40), 30.1).wcs)
    assert np.isfinite(skysift.mosaic([observe(grid((30, 40))), blank]).data).sum() == 1200


@pytest.mark.parametrize("reference", [0, 2])
def test_levels_are_matched_to_the_reference_tile(reference):
    shifts = [0.0, 5.0, -2.0]
    clean = [observe(grid((40, 90), 30 + 0.2 * n)) for n in range(3)]
    tiles = [SkyMap(t.data + shift, t.wcs) for t, shift in zip(clean, shifts, strict=True)]
    sky = skysift.mosaic(tiles, level_reference=reference)
    assert_is_sky(SkyMap(sky.data - shifts[reference], sky.wcs))


@given(st.floats(-0.01, 0.01))
def test_no_line_opens_between_abutting_tiles(shift):
    lons = (30 + 15.004 * PIXEL, 30 - 15.004 * PIXEL)
    tiles = [SkyMap(np.ones((8, 30)), grid((8, 30), lon, kind="TAN").wcs) for lon in lons]
    sky = skysift.mosaic(tiles, like=grid((6, 21), 30 + shift * PIXEL))
    np.testing.assert_allclose(sky.data, 1)


def test_unequal_levels_fade_into_each_other():
    tiles = [SkyMap(np.full((90, 120), n), grid((90, 120), 30 + 0.2 * n).wcs) for n in (0, 1)]
    assert np.abs(np.diff(skysift.mosaic(tiles).data[45])).max() < 0.04


def test_a_half_pixel_shift_does_not_widen_the_beam():
    moved = skysift.regrid(point(grid((41, 41)), 36, beam="36 arcsec"), grid((30, 30)))
    assert width_of(moved) == pytest.approx(36, rel=0.015)


@pytest.mark.parametrize("arcsec", [4, 6, 11.5, 25])
@pytest.mark.parametrize("unit", ["Jy/beam", "Jy/pixel", "K"])
def test_flux_is_kept_and_the_beam_is_true(unit, arcsec):
    def flux(sky):
        area = sky.pixel_size[0] ** 2
        factor = {"Jy/beam": (area / sky.beam.sr).decompose(), "Jy/pixel": 1, "K": area}[unit]
        return np.nansum(sky.data) * factor

    sky = point(grid((80, 80), pixel=6 / 3600, kind="TAN"), 16.6, unit=unit, beam="16.6 arcsec")
    side = int(300 / arcsec)
    moved = skysift.regrid(sky, grid((side, side), pixel=arcsec / 3600, angle=20))
    assert u.isclose(flux(moved), flux(sky), rtol=0.005)
    assert width_of(moved) == pytest.approx(moved.beam.major.to_value(u.arcsec), rel=0.03)


@pytest.mark.parametrize("step", [0.6, 1.05, 2.7])
def test_a_single_pixel_keeps_its_flux(step):
    sky = SkyMap(np.zeros((60, 60)), grid((60, 60)).wcs, "Jy/pixel")
    sky.data[29, 31] = 2
    side = int(40 / step)
    moved = skysift.regrid(sky, grid((side, side), pixel=step * PIXEL, angle=30))
    assert moved.data.sum() == pytest.approx(2, rel=0.01)


def test_units_are_converted_to_the_first(map_of):
    tiles = [
        map_of(np.full((9, 12), 2e21)),
        map_of(np.full((9, 12), 20.0), BUNIT="10^20 cm^-2", CRPIX1=-5.0),
    ]
    np.testing.assert_allclose(skysift.mosaic(tiles).data, np.full((9, 18), 2e21))


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ({"BUNIT": "K"}, "has cm-2 and map-1.fits has K"),
        ({"BUNIT": None}, "map-1.fits has no unit"),
        ({"BMAJ": 0.02, "BMIN": 0.02}, "36 arcsec and map-1.fits has a beam of 72 arcsec"),
        ({"BMAJ": None}, "has no beam"),
        ({"CTYPE1": None, "CTYPE2": None}, "map-1.fits has no sky coordinates"),
        ({"CRVAL1": 200.0, "CRVAL2": 60.0}, "lie far apart"),
    ],
)
def test_tiles_that_do_not_fit_together_are_named(map_of, cards, message):
    tiles = [map_of(np.ones((9, 12))), map_of(np.ones((9, 12)), **cards)]
    with pytest.raises(InputError, match=message):
        skysift.mosaic(tiles)


def test_a_grid_that_misses_the_map_is_reported():
    tile = observe(grid((20, 40)))
    assert "50.0% of tile 1" in skysift.regrid(tile, grid((20, 20))).facts["area"]
    with pytest.raises(InputError, match="outside the grid"):
        skysift.regrid(tile, grid((20, 20), 210))
    with pytest.raises(InputError, match="No tiles"):
        skysift.mosaic([])


def test_tiles_with_the_real_higal_header(shared_data, tmp_path):
    text = (shared_data / "maps" / "higal_mosaic_002011.hdr").read_text()
    header = fits.Header.fromstring(text, sep="\n")
    paths = [tmp_path / "left.fits", tmp_path / "right.fits"]
    for path, crpix in zip(paths, (1935.0, 1864.6), strict=True):
        header["CRPIX1"] = crpix
        fits.writeto(path, waves(SkyMap(np.zeros((40, 100)), header)), header)
    assert_is_sky(skysift.mosaic(paths))
