import warnings

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

import skysift
from skysift import InputError

VALUES = np.random.default_rng(0).normal(size=(6, 10, 12)).astype(np.float32)
C_KMS, HI_HZ = 299792.458, 1420405751.768
AXES = {
    "x": {"CTYPE": "RA---SIN", "CRVAL": 308.0, "CDELT": -0.001, "CRPIX": 3.0},
    "y": {"CTYPE": "DEC--SIN", "CRVAL": 60.0, "CDELT": 0.001, "CRPIX": 4.0},
    "z": {"CTYPE": "FREQ", "CRVAL": 1.4e9, "CDELT": 2e4, "CRPIX": 1.0},
    "s": {"CTYPE": "STOKES", "CRVAL": 1.0, "CDELT": 1.0, "CRPIX": 1.0},
}


def save(folder, cards=(), *, order="xyz", values=VALUES, extra=(), name="cube.fits"):
    """Write (stokes, z, y, x) values with FITS axes in this order; a card of None is left out."""
    header = {"BUNIT": "Jy/beam", "BMAJ": 0.004, "BMIN": 0.003, "BPA": 10.0, "RESTFRQ": HI_HZ}
    for number, axis in enumerate(order, 1):
        header |= {f"{key}{number}": value for key, value in AXES[axis].items()}
    header = {key: value for key, value in (header | dict(cards)).items() if value is not None}
    data = np.einsum(f"szyx->{order[::-1]}", values.reshape(-1, *VALUES.shape))
    primary = fits.PrimaryHDU(data)
    primary.header.update(header)
    with warnings.catch_warnings(action="ignore"):
        fits.HDUList([primary, *extra]).writeto(folder / name, overwrite=True)
    return folder / name


def velocity_axis(ctype, **cards):
    return {"CTYPE3": ctype, "CRVAL3": 3e6, "CDELT3": -5e3, **cards}


@given(order=st.permutations("xyzs").map("".join))
def test_axes_may_come_in_any_order(tmp_path_factory, order):
    cube = skysift.read_cube(save(tmp_path_factory.mktemp("order"), order=order))
    np.testing.assert_array_equal(cube.data, VALUES)
    np.testing.assert_array_equal(cube.data[2, 1:7:2, ::-1], VALUES[2, 1:7:2, ::-1])
    np.testing.assert_allclose(cube.wcs.pixel_to_world_values(2, 3, 1), (308, 60, 1.40002e9))


def test_stokes_i_is_chosen_wherever_it_lies(tmp_path):
    cards = {"CRVAL3": 2.0, "CDELT3": -1.0}
    path = save(tmp_path, cards, order="xysz", values=np.stack([-VALUES, VALUES]))
    np.testing.assert_array_equal(skysift.read_cube(path).data, VALUES)
    np.testing.assert_array_equal(skysift.read_cube(path, stokes="q").data, -VALUES)
    with pytest.raises(InputError, match="no Stokes V; pass stokes= as one of Q, I"):
        skysift.read_cube(path, stokes="V")


@pytest.mark.parametrize(
    ("bunit", "unit", "written"),
    [
        ("JY/BEAM", u.Jy / u.beam, "Jy/beam"),
        ("Jy/Beam", u.Jy / u.beam, "Jy/beam"),
        ("beam-1 Jy", u.Jy / u.beam, "Jy/beam"),
        ("mJy/beam", u.mJy / u.beam, "mJy/beam"),
        ("K (T_MB)", u.K, "K"),
    ],
)
def test_units_are_understood_and_written_back(tmp_path, bunit, unit, written):
    cards = {"BUNIT": bunit, "CUNIT1": "DEGREE", "CUNIT2": "DEGREE", "CUNIT3": "HZ"}
    cube = skysift.read_cube(save(tmp_path, cards))
    assert cube.unit == unit
    header = fits.getheader(cube.write(tmp_path / "again.fits"))
    assert (header["BUNIT"], header["CUNIT1"], header["CUNIT3"]) == (written, "deg", "Hz")


@pytest.mark.parametrize(
    ("cards", "ctype", "frame"),
    [
        (velocity_axis("VELO-LSR"), "VRAD", "LSRK"),
        (velocity_axis("VELO-HEL", VELREF=2), "VOPT", "BARYCENT"),
        (velocity_axis("VELO-HEL", VELREF=258), "VRAD", "BARYCENT"),
        (velocity_axis("VELO", VELREF=257), "VRAD", "LSRK"),
        (velocity_axis("VELO", SPECSYS="LSRK"), "VELO", "LSRK"),
        (velocity_axis("VELO", VELDEF="OPTI-HEL"), "VOPT", "BARYCENT"),
        (velocity_axis("VELOCITY"), "VRAD", None),
        (velocity_axis("FELO-HEL"), "VOPT-F2W", "BARYCENT"),
        (velocity_axis("FELO-HEL", RESTFRQ=None), "VOPT-F2W", "BARYCENT"),
        (velocity_axis("VOPT-F2W", SPECSYS="BARYCENT"), "VOPT-F2W", "BARYCENT"),
    ],
)
def test_velocity_dialects_keep_their_meaning_through_a_write(tmp_path, cards, ctype, frame):
    cube = skysift.read_cube(save(tmp_path, cards))
    for axis in (cube.spectral, skysift.read_cube(cube.write(tmp_path / "again.fits")).spectral):
        assert (axis.ctype, axis.frame) == (ctype, frame)
        assert u.allclose(axis.values([0, 1]), [3000, 2995] * u.km / u.s, rtol=1e-7)


def test_radio_velocities_are_converted_by_their_own_formula(tmp_path):
    axis = skysift.read_cube(save(tmp_path, velocity_axis("VELO-LSR"))).spectral
    assert axis.frequencies(0).to_value(u.Hz) == pytest.approx(HI_HZ * (1 - 3000 / C_KMS))
    assert axis.velocities(0).value == pytest.approx(3000 / (1 - 3000 / C_KMS))


def test_felo_channels_are_even_in_frequency(tmp_path):
    axis = skysift.read_cube(save(tmp_path, velocity_axis("FELO-HEL"))).spectral
    steps = np.diff(axis.frequencies([0, 1000, 2000]).value)
    assert steps[0] == pytest.approx(steps[1], rel=1e-9)


def test_km_per_second_stay_km_per_second(tmp_path):
    cards = velocity_axis("VELO-HEL", CUNIT3="KM/S", CRVAL3=-243.0, CDELT3=4.2)
    cube = skysift.read_cube(save(tmp_path, cards))
    assert cube.spectral.values(10).unit == u.km / u.s
    assert cube.spectral.values(10).value == pytest.approx(-201)
    assert cube.wcs.pixel_to_world_values(0, 0, 10)[2] == pytest.approx(-201e3)


@pytest.mark.parametrize(
    ("cards", "advice"),
    [
        (velocity_axis("VRAD", CRVAL3=500.0, CDELT3=4.2), "may be in km/s or m/s"),
        ({"CRVAL3": 1400.0, "CDELT3": 0.02}, "too low to be in Hz"),
        ({"CDELT3": 0.0}, "non-zero CDELT3"),
        ({"CUNIT3": "km/s"}, "does not convert to Hz"),
    ],
)
def test_an_ambiguous_spectral_axis_is_refused(tmp_path, cards, advice):
    with pytest.raises(InputError, match=advice):
        skysift.read_cube(save(tmp_path, cards))


def test_overrides_replace_the_header(tmp_path):
    path = save(tmp_path, velocity_axis("VELO-HEL", CRVAL3=500.0, CDELT3=4.2, RESTFRQ=None))
    options = {"spectral_unit": "km/s", "convention": "optical", "frame": "LSRK"}
    cube = skysift.read_cube(path, rest_frequency="HI", beam="9 arcsec", unit="K", **options)
    assert (cube.spectral.ctype, cube.spectral.frame, cube.unit) == ("VOPT", "LSRK", u.K)
    assert cube.spectral.is_hi
    assert cube.beam_pixels == pytest.approx(np.pi / np.log(16) * 2.5**2)


def test_ncp_and_b1950_positions(tmp_path):
    cards = {"CTYPE1": "RA---NCP", "CTYPE2": "DEC--NCP", "EPOCH": 1950.0, "CRPIX2": -996.0}
    cube = skysift.read_cube(save(tmp_path, cards))
    for sky in (cube, skysift.read_cube(cube.write(tmp_path / "again.fits"))):
        place = sky.celestial.pixel_to_world(2, 3)
        assert place.frame.name == "fk4"
        # In NCP, one degree of y lowers cos(dec) by sin(dec0) in radians.
        expected = np.degrees(np.arccos(0.5 - np.radians(1) * np.sin(np.pi / 3)))
        assert place.dec.deg == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("key", ["RESTFRQ", "RESTFREQ", "FREQ0"])
def test_rest_frequency_is_found_under_each_name(tmp_path, key):
    assert skysift.read_cube(save(tmp_path, {"RESTFRQ": None} | {key: HI_HZ})).spectral.is_hi


@pytest.mark.parametrize("value", [0.0, -1.0, None])
def test_a_bad_beam_or_line_is_missing_and_not_made_up(tmp_path, value):
    cube = skysift.read_cube(save(tmp_path, {"BMAJ": value, "BMIN": value, "RESTFRQ": value}))
    assert cube.beam is cube.beam_pixels is cube.spectral.rest_frequency is None
    assert "beam=" in repr(cube)
    assert "rest_frequency=" in repr(cube)


def test_beam_in_aips_history(tmp_path):
    history = "AIPS   CLEAN BMAJ=  5.0000E-03 BMIN=  2.0000E-03 BPA=  30.00"
    cube = skysift.read_cube(save(tmp_path, {"BMAJ": None, "BMIN": None, "HISTORY": history}))
    assert cube.beam.major.to_value(u.deg) == pytest.approx(0.005)


def test_each_channel_keeps_its_beam_from_a_table(tmp_path):
    major = np.linspace(10, 20, 6)
    rows = np.rec.fromarrays([major, np.full(6, 7.2), np.zeros(6)], names="BMAJ,BMIN,BPA")
    extra = [fits.BinTableHDU(rows, name="BEAMS")]
    cube = skysift.read_cube(save(tmp_path, {"BMAJ": None, "BMIN": None}, extra=extra))
    expected = np.pi / np.log(16) * major / 3.6 * 2
    np.testing.assert_allclose(cube.beam_areas(range(6)), expected)
    np.testing.assert_allclose(cube.cutout(np.s_[2:4, :, :]).beam_areas([0, 1]), expected[2:4])


def test_zero_padding_is_blank_but_a_masks_zeros_are_not(tmp_path):
    padded = VALUES.copy()
    padded[:, :4] = 0
    cube = skysift.read_cube(save(tmp_path, values=padded))
    np.testing.assert_array_equal(cube.data, np.where(padded == 0, np.nan, padded))
    mask = (padded > 1) * np.arange(1, 13, dtype=np.float32)
    np.testing.assert_array_equal(skysift.read_cube(save(tmp_path, values=mask)).data, mask)


def test_a_cube_without_coordinates_works_in_pixels(tmp_path):
    fits.writeto(tmp_path / "bare.fits", VALUES)
    cube = skysift.read_cube(tmp_path / "bare.fits")
    assert cube.wcs is cube.spectral is cube.unit is None
    np.testing.assert_array_equal(fits.getdata(cube.write(tmp_path / "again.fits")), VALUES)


def test_a_map_is_refused(tmp_path):
    fits.writeto(tmp_path / "map.fits", VALUES[:1])
    with pytest.raises(InputError, match="a map, not a cube; use read_map"):
        skysift.read_cube(tmp_path / "map.fits")


def test_a_cutout_keeps_its_coordinates(tmp_path):
    cube = skysift.read_cube(save(tmp_path, name="cube.fits.gz"))
    part = skysift.read_cube(cube.cutout(np.s_[1:4, 2:9, 5:]).write(tmp_path / "part.fits"))
    np.testing.assert_array_equal(part.data, VALUES[1:4, 2:9, 5:])
    here, there = part.wcs.pixel_to_world_values(0, 0, 0), cube.wcs.pixel_to_world_values(5, 2, 1)
    np.testing.assert_allclose(here, there, rtol=1e-12)


def test_the_cohrs_header(shared_data, tmp_path):
    text = (shared_data / "cubes" / "cohrs_10p50_cube_R2.hdr").read_text()
    with warnings.catch_warnings(action="ignore"):
        lines = (line.ljust(80) for line in text.splitlines())
        header = fits.Header.fromstring("".join(lines))
        fits.writeto(tmp_path / "cohrs.fit", VALUES, header, output_verify="ignore")
    cube = skysift.read_cube(tmp_path / "cohrs.fit")
    assert (cube.unit, cube.beam, cube.spectral.frame) == (u.K, None, "LSRK")
    assert cube.celestial.wcs.lngtyp == "GLON"
    assert not cube.spectral.is_hi
