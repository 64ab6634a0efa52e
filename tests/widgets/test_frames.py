"""What frames hold, and where: without a viewer around them."""

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st

import skysift
from skysift import InputError, SkyMap
from skysift_widgets.grid import Grid
from skysift_widgets.layers import Layers
from skysift_widgets.panels import OutlinePanel, Panel, SignedPanel, Style
from skysift_widgets.positions import read_position
from skysift_widgets.table import matching

SIZE = (300, 200)


def sky_at(values, lon, lat, step, kinds=("GLON-CAR", "GLAT-CAR"), turn=0.0, signs=(-1, 1)):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = list(kinds), [lon, lat]
    wcs.wcs.crpix, wcs.wcs.cdelt = (np.array(values.shape[::-1]) + 1) / 2, np.multiply(signs, step)
    wcs.wcs.pc = [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
    wcs.wcs.set()
    return SkyMap(values, wcs)


def layer_of(sky, base=None):
    return Layers(Grid(base or sky), stored=True)(sky, "map")


def offset_in_frame(layer, value, place, scale):
    """Return how many frame pixels from ``place`` a value is drawn."""
    grid = layer.placement.grid
    window = grid.window(
        grid.around(place[0] + 9 * grid.step[0] * scale, place[1], scale, SIZE), SIZE
    )
    rows, columns = np.nonzero(layer.sample(window, "max") == value)
    x, y = window.centres()
    offsets = np.array([x[columns].mean(), y[rows].mean()]) - place
    return abs(offsets / grid.step / 2.0**window.level).max()


@pytest.fixture(scope="module")
def ring_layer(ring):
    return layer_of(skysift.read_map(ring[0]))


@given(st.floats(-3, 5), st.integers(-2, 2), st.sampled_from([777.0, 555.0]))
def test_a_marker_is_drawn_at_its_place_at_any_zoom_and_turn(ring, ring_layer, zoom, turn, value):
    lon, lat = ring[1][value]
    assert offset_in_frame(ring_layer, value, (360 * turn - lon, lat), 2**zoom) < 1.5
    assert ring_layer.value(360 * turn - lon, lat) == value


GRIDS = {
    "ascending longitude": {"lon": 0.05, "lat": 0, "signs": (1, 1)},
    "both flipped": {"lon": 0.05, "lat": 0, "signs": (1, -1)},
    "oblique CAR": {"lon": 359.9, "lat": 0.2},
    "equatorial": {"lon": 266.4, "lat": -29, "kinds": ("RA---TAN", "DEC--TAN"), "turn": 0.4},
    "latitude first": {"lon": -29, "lat": 266.4, "kinds": ("DEC--SIN", "RA---SIN")},
}


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("over_ring", [False, True])
def test_maps_on_other_grids_land_at_their_galactic_positions(ring_layer, grid, over_ring):
    values = np.zeros((90, 140), "f4")
    values[19:22, 99:102] = 5
    sky = sky_at(values, step=0.004, **GRIDS[grid])
    layer = layer_of(sky, ring_layer.sky if over_ring else None)
    marker = sky.wcs.pixel_to_world(100, 20).galactic
    place = (-marker.l.deg, marker.b.deg)
    assert layer.value(*place) == 5 and np.isnan(layer.value(place[0] + 180, 0))
    for scale in (0.05, 0.7, 6):
        assert offset_in_frame(layer, 5, place, scale) < 1.3


def test_a_full_circle_is_reprojected_across_its_seam(ring, ring_layer):
    layer = layer_of(ring_layer.sky, sky_at(np.zeros((50, 60)), 0, 0, 0.03))
    for value, (lon, lat) in ring[1].items():
        for scale in (0.2, 1, 5):
            assert offset_in_frame(layer, value, (-lon, lat), scale) < 1.5


def test_a_map_of_a_pole_keeps_its_own_pixels():
    grid = Grid(sky_at(np.zeros((41, 61)), 0, 90, 0.1, ("GLON-TAN", "GLAT-TAN")))
    assert grid.labels == ("x (pixel)", "y (pixel)")
    assert grid.describe(30, 30).endswith("b +89.00°")


def test_a_map_without_coordinates_needs_the_first_maps_shape():
    base = sky_at(np.zeros((21, 31)), 30, 0, 0.1)
    assert layer_of(SkyMap(np.arange(651.0).reshape(21, 31)), base).value(-30, 0) == 325
    with pytest.raises(InputError, match="has no sky coordinates"):
        layer_of(SkyMap(np.zeros((5, 5))), base)


@pytest.mark.parametrize("scale", [0.25, 1, 2, 4, 30])
def test_a_frame_reads_little_more_than_it_shows(ring_layer, monkeypatch, scale):
    read, block, grid = [0], SkyMap.block, ring_layer.placement.grid
    ring_layer.pyramid.build("max")
    monkeypatch.setattr(SkyMap, "block", lambda *a: (read.append(block(*a).size), block(*a))[1])
    window = grid.window(grid.around(-100, 0, scale, (100, 40)), (100, 40))
    assert np.isfinite(ring_layer.sample(window, "max")).any()
    assert sum(read) <= (0 if scale > 1 else 1.2 * 100 * 40 * scale**2)


def colours_zoomed_out(panel):
    grid = panel.layer.placement.grid
    window = grid.window(grid.bounds, (40, 40))
    assert window.level == 5
    return panel.palette()[panel.render(window).codes][..., :3].astype(int)


def test_one_pixel_lines_stay_visible_zoomed_out():
    noise = np.random.default_rng(0).normal(size=(1024, 1024)).astype("f4")
    line = np.zeros(noise.shape, np.uint8)
    line[:, 333] = 1
    layers = Layers(Grid(SkyMap(noise)), stored=False)
    shown = colours_zoomed_out(Panel("map", layers(SkyMap(noise + 6 * line), "map"))).sum(axis=2)
    assert (shown.argmax(axis=1) == 333 // 32).all()
    backdrop, mask = layers(SkyMap(noise), "map"), layers(SkyMap(line), "mask")
    shown = colours_zoomed_out(OutlinePanel("mask", mask, Style(colours="gray"), backdrop=backdrop))
    tint = shown[..., 1] - shown[..., 0]
    assert (tint[:, 333 // 32] > 60).all() and np.count_nonzero(tint) == 32


def test_differences_of_both_signs_stay_visible_even_in_one_pixel():
    values = np.zeros((1024, 1024), "f4")
    values[:, [40, 300]], values[:, [150, 302]] = 1, -1
    layer = Layers(Grid(SkyMap(values)), stored=False)(SkyMap(values), "difference")
    red, _, blue = colours_zoomed_out(SignedPanel("d", layer, Style("linear", limits=(-1, 1))))[5].T
    assert np.flatnonzero(red > 200).tolist() == [40 // 32, 300 // 32]
    assert np.flatnonzero(blue > 200).tolist() == [150 // 32, 302 // 32]


@pytest.mark.parametrize(("scale", "offset"), [(1e22, 0), (1e-6, 0), (1, 1e10), (1, -50)])
def test_the_picture_does_not_depend_on_scale_or_offset(scale, offset):
    values = np.random.default_rng(0).normal(size=(60, 80))
    values[:5] = np.nan
    codes = []
    for sky in (SkyMap(values), SkyMap(values * scale + offset)):
        grid = Grid(sky)
        codes.append(Panel("map", layer_of(sky)).render(grid.window_at(grid.bounds, 1)).codes)
    assert abs(codes[0].astype(int) - codes[1]).max() <= 1
    assert not codes[0][:2].any() and codes[0][2:].all()


@pytest.mark.parametrize("value", [np.nan, 3.0])
def test_blank_and_flat_maps_are_drawn(value):
    layer = layer_of(SkyMap(np.full((20, 30), value)))
    grid = layer.placement.grid
    assert (Panel("map", layer).render(grid.window_at(grid.bounds, 0)).codes == (value == 3)).all()


@pytest.mark.parametrize(
    "text",
    [
        *(
            "30.5 -0.25",
            " 30.5,\t\u22120.25 ",
            "l=30.5, b=-0.25",
            "L 30.5° B -0.25°",
            "G030.50-0.25",
        ),
        *("(30.5; -.25)", "30.5deg -0.25deg", "-329.5 -2.5e-1", "ra 281.9726 dec -2.2783"),
        *("18h47m53.4s -02d16m42s", "18:47:53.4, -02:16:42", "18 47 53.4 -02 16 42"),
    ],
)
def test_positions_as_people_write_them(ring_layer, text):
    found = read_position(text, ring_layer.placement.grid)
    assert found.separation(SkyCoord(30.5, -0.25, unit="deg", frame="galactic")) < 3 * u.arcsec


@pytest.mark.parametrize(
    "text", ["", "Orion", "30.5", "30 95", "30,5 0,2", "1 2 3", "b=1 l=30", "25h0m 0d", "nan nan"]
)
def test_other_text_is_not_taken_for_a_position(ring_layer, text):
    with pytest.raises(InputError, match=r"not a position|longitude first"):
        read_position(text, ring_layer.placement.grid)


COLUMNS = {
    "id": np.array([1, 2, 3]),
    "snr": np.array([9.0, np.nan, 3.0]),
    "edge": np.array([True, False, False]),
    "note": np.array(["Tidal tail", "", "RFI"]),
}


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        *[("", [1, 2, 3]), ("snr>5", [1]), ("SNR ≤ 3e0", [3]), ("id > 1 AND snr < 5", [3])],
        *[("id != 2, edge = false", [3]), ("id>1,id<3", [2]), ("tail", [1]), ("note = 'rfi'", [3])],
    ],
)
def test_filters(text, ids):
    assert COLUMNS["id"][matching(COLUMNS, text)].tolist() == ids


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *[("snrr > 1", "did you mean 'snr'"), ("snr > 1,5", "plain number")],
        *[("1 < snr < 5", "no column"), ("snr >", "not a filter"), ("id < 2 or id > 2", "plain")],
    ],
)
def test_filters_that_are_not_understood(text, message):
    with pytest.raises(InputError, match=message):
        matching(COLUMNS, text)
