import numpy as np
import pytest
from astropy import units as u
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st
from radio_beam import Beam

from skysift import InputError, SkyMap, match_beam
from skysift.beams import common_beam


def beam(major, minor=None, angle=0):
    return Beam(major * u.arcsec, (minor or major) * u.arcsec, angle * u.deg)


def grid(shape, *, pixel=6.0, latitude=0.0, turn=0.0, longitude=30.0):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["GLON-CAR", "GLAT-CAR"], [longitude, 0]
    wcs.wcs.cdelt = np.array([-1, 1]) * pixel / 3600
    wcs.wcs.crpix = [shape[1] / 2, shape[0] / 2 - latitude * 3600 / pixel]
    wcs.wcs.pc = [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
    return wcs


def source(wcs, shape, seen, at=None):
    """A point source of peak 1, computed from positions on the sky."""
    centre = wcs.pixel_to_world(*(at or (shape[1] / 2, shape[0] / 2)))
    places = wcs.pixel_to_world(*np.indices(shape)[::-1])
    radius, angle = centre.separation(places), centre.position_angle(places) - seen.pa
    square = (radius * np.cos(angle) / seen.major) ** 2 + (radius * np.sin(angle) / seen.minor) ** 2
    return 0.5 ** (4 * square.to_value(u.one))


@pytest.mark.parametrize("unit, peak", [("K", (16.6 / 36) ** 2), ("Jy/beam", 1), (None, 0.2126)])
def test_a_point_source_gets_the_target_beam_and_keeps_its_flux(unit, peak):
    shape = (61, 75)
    wcs = grid(shape)
    sky = SkyMap(source(wcs, shape, beam(16.6)), wcs, unit, beam(16.6))
    matched = match_beam(sky, "36 arcsec", tile_size=37)
    np.testing.assert_allclose(matched.data, peak * source(wcs, shape, beam(36)), atol=1e-4)
    assert matched.beam == beam(36)
    assert sky.beam == beam(16.6)


@given(
    angles=st.tuples(st.floats(0, 180), st.floats(0, 180)),
    turn=st.floats(0, 6.3),
    latitude=st.sampled_from([0, 55]),
    target=st.floats(31, 45),
)
def test_elliptical_beams_on_turned_and_stretched_pixels(angles, turn, latitude, target):
    shape, own, wanted = (64, 80), beam(30, 20, angles[0]), beam(50, target, angles[1])
    wcs = grid(shape, latitude=latitude, turn=0 if latitude else turn)
    matched = match_beam(SkyMap(source(wcs, shape, own), wcs, "Jy/beam", own), wanted)
    np.testing.assert_allclose(matched.data, source(wcs, shape, wanted), atol=1e-3)


def test_a_kernel_under_a_pixel_wide_still_widens():
    shape = (41, 45)
    wcs = grid(shape, pixel=11.5)
    sky = SkyMap(source(wcs, shape, beam(35)), wcs, "Jy/beam", beam(35))
    wanted = source(wcs, shape, beam(36))
    np.testing.assert_allclose(match_beam(sky, beam(36)).data, wanted, atol=1e-3)


def test_the_kernel_follows_the_projection_across_a_map():
    shape = (500, 90)
    wcs = grid(shape, pixel=120, latitude=55)

    def pair(seen):
        return sum(source(wcs, shape, seen, (45, y)) for y in (40, 460))

    matched = match_beam(SkyMap(pair(beam(360)), wcs, "Jy/beam", beam(360)), beam(900))
    np.testing.assert_allclose(matched.data, pair(beam(900)), atol=0.02)


def test_blanks_stay_blank_and_do_not_darken_their_rim():
    values = np.full((50, 70), 3e22, np.float32)
    values[10:30, 20:45] = values[0, 0] = np.nan
    matched = match_beam(SkyMap(values, grid(values.shape), "cm-2", beam(16.6)), beam(36))
    np.testing.assert_allclose(matched.data, values, rtol=1e-6)


def test_a_source_on_the_longitude_seam_spreads_to_both_ends():
    values = np.zeros((21, 720))
    values[10, 0] = 1
    sky = SkyMap(values, grid(values.shape, pixel=1800, longitude=180), "Jy/pixel", "1 deg")
    matched = match_beam(sky, "2 deg").data
    assert matched[10, -1] == pytest.approx(matched[10, 1])
    assert matched.sum() == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    "own, target, message",
    [
        (beam(54.8), "36 arcsec", "54.8 arcsec and cannot be sharpened to 36 arcsec"),
        (beam(40, 10), "36 arcsec", "cannot be sharpened"),
        (None, "36 arcsec", "has no beam.*give beam="),
        (beam(16.6), 36, "is not a beam"),
        (beam(16.6), "36 deg", "the limit is 1,500"),
    ],
)
def test_what_cannot_be_matched_is_refused(own, target, message):
    with pytest.raises(InputError, match=message):
        match_beam(SkyMap(np.ones((20, 30)), grid((20, 30)), "K", own), target)


def test_a_beam_that_differs_by_rounding_is_left_alone():
    sky = SkyMap(np.ones((20, 30)), grid((20, 30)), "K", beam(36.01))
    assert match_beam(sky, "36 arcsec") is sky


def test_the_common_beam_holds_all_the_others():
    assert common_beam([beam(16.6), beam(40, 20, 30)]) == beam(40, 20, 30)
    assert common_beam([beam(36), beam(40, 20, 30)]) == beam(40)
