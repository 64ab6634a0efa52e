import gzip

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table

from skysift import InputError, SkyMap, read_map

VALUES = np.random.default_rng(0).integers(1, 3000, (40, 56)).astype(np.float32)
VALUES[5:9, 10:20] = np.nan
STEP = 11.5 / 3600


def scaled_integers(path, header):
    hdu = fits.PrimaryHDU(np.where(np.isnan(VALUES), -7, 2 * VALUES - 20).astype(np.int16), header)
    hdu.header.update(BSCALE=0.5, BZERO=10, BLANK=-7)
    hdu.writeto(path)


def blank_on_floats(path, header):
    fits.writeto(path, np.nan_to_num(VALUES, nan=-7), header)
    text = path.read_bytes()
    path.write_bytes(
        text.replace(b"END" + b" " * 157, b"BLANK   = -7".ljust(80) + b"END".ljust(80))
    )


def in_extensions(*names):
    def write(path, header):
        images = [fits.ImageHDU(VALUES if n == "SCI" else 0 * VALUES, header, n) for n in names]
        fits.HDUList([fits.PrimaryHDU(), *images]).writeto(path)

    return write


def tile_compressed(path, header):
    image = fits.CompImageHDU(VALUES, header, compression_type="GZIP_1", quantize_level=0)
    fits.HDUList([fits.PrimaryHDU(), image]).writeto(path)


def plain(values, **cards):
    return lambda path, header: fits.writeto(path, values, fits.Header({**header, **cards}))


FORMS = {
    "double.fits": plain(VALUES.astype(">f8")),
    "short.fit": plain(VALUES),
    "zipped.fits.gz": plain(VALUES),
    "tiles.fits.fz": tile_compressed,
    "scaled.fits": scaled_integers,
    "blank.fits": blank_on_floats,
    "zeros.fits": plain(np.nan_to_num(VALUES)),
    "minus_one.fits": plain(np.nan_to_num(VALUES, nan=-1)),
    "infinite.fits": plain(np.nan_to_num(VALUES, nan=np.inf)),
    "logarithm.fits": plain(np.log10(VALUES.astype(float)), BUNIT="log(cm-2)"),
    "error_second.fits": in_extensions("SCI", "ERROR"),
    "error_first.fits": in_extensions("ERROR", "SCI"),
    "four_axes.fits": plain(VALUES[None, None], CTYPE3="FREQ", CTYPE4="STOKES"),
    "third_wcs_axis.fits": plain(VALUES, WCSAXES=3, CTYPE3="VRAD", CDELT3=1000.0),
    "degree.fits": plain(VALUES, CUNIT1="DEGREE", CUNIT2="Degrees"),
    "cd_wins.fits": plain(VALUES, CD1_1=-STEP, CD2_2=STEP, CDELT1=1.0, CDELT2=1.0),
    "pc.fits": plain(VALUES, PC1_1=-STEP, PC2_2=STEP, CDELT1=1.0, CDELT2=1.0),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_way_of_saving_gives_the_same_map(name, tmp_path, sky_header):
    FORMS[name](tmp_path / name, sky_header())
    first = read_map(tmp_path / name)
    for sky in (first, read_map(first.write(tmp_path / "again.fits"))):
        np.testing.assert_allclose(sky.data, VALUES, rtol=1e-12)
        np.testing.assert_allclose(sky.data[3:30:4, ::-3], VALUES[3:30:4, ::-3], rtol=1e-12)
        assert sky.unit == u.cm**-2
        assert u.isclose(sky.beam.major, 36 * u.arcsec)
        assert u.allclose(sky.pixel_size, 11.5 * u.arcsec)
        place = sky.pixel_to_world(10, 20)
        assert (place.l.deg, place.b.deg) == pytest.approx((30 - 10 * STEP, 20 * STEP))


def test_zeros_stay_values_in_counts_masks_and_when_asked(map_of):
    counts = np.random.default_rng(1).poisson(0.5, (60, 70)).astype(np.float32)
    np.testing.assert_array_equal(map_of(counts).data, counts)
    mask = np.isfinite(VALUES).astype(np.uint8)
    np.testing.assert_array_equal(map_of(mask).data, mask)
    zeros = map_of(np.nan_to_num(VALUES))
    assert np.isfinite(read_map(zeros.sources[0], blank=None).data).all()


def test_missing_facts_stay_missing_and_name_their_override(tmp_path):
    fits.writeto(tmp_path / "bare.fits", VALUES, fits.Header({"BMAJ": -1.0}))
    sky = read_map(tmp_path / "bare.fits")
    assert (sky.wcs, sky.unit, sky.beam) == (None, None, None)
    assert all(words in repr(sky) for words in ("in pixels", "give unit=", "give beam="))
    given = read_map(tmp_path / "bare.fits", beam="18 arcsec", unit="K km/s")
    assert u.isclose(given.beam.major, 18 * u.arcsec)
    assert given.unit == u.K * u.km / u.s


def test_maps_made_by_hand_are_like_those_read(sky_header):
    masked = np.ma.array(np.nan_to_num(VALUES, nan=1e24).astype(">f4"), mask=np.isnan(VALUES))
    forms = [
        (masked, "cm-2"),
        (VALUES.astype(">f4") / u.cm**2, None),
        (np.log10(VALUES), u.dex(u.cm**-2)),
    ]
    for data, unit in forms:
        sky = SkyMap(data, sky_header(), unit, "36 arcsec")
        np.testing.assert_allclose(sky.block(np.s_[0:40, 0:56]), VALUES, rtol=1e-5)
        assert sky.data.dtype.isnative
        assert sky.unit == u.cm**-2
        np.testing.assert_allclose(sky.pixels_per_beam, 36 / 11.5)


def test_header_text_stays_text_in_a_notebook(map_of):
    page = map_of(VALUES, BUNIT="<script>x</script>")._repr_html_()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


@pytest.mark.parametrize("crpix", [1.0, 182.5, 364.0])
def test_a_map_wider_than_the_circle_has_each_place_once(crpix, map_of):
    values = np.tile(np.arange(364, dtype=np.float32) % 360 + 1, (5, 1))
    values[:, :2] = np.nan
    sky = map_of(values, CDELT1=-1.0, CDELT2=1.0, CRPIX1=crpix, CRVAL1=(361 - crpix) % 360)
    assert sky.unique_shape == (5, 360)
    np.testing.assert_array_equal(sky.block(np.s_[0:1, -2:3])[0], [359, 360, 1, 2, 3])
    np.testing.assert_allclose(
        sky.pixel_to_world(np.array([1, 200, 363]), 0).l.deg, [359, 160, 357]
    )
    x, _ = sky.world_to_pixel(SkyCoord([357, 2] * u.deg, 0 * u.deg, frame="galactic"))
    np.testing.assert_allclose(x, [3, 358])


def test_bad_files_get_one_line_that_names_the_cause(tmp_path, map_of):
    whole = map_of(VALUES).sources[0].read_bytes()
    (tmp_path / "cut.fits").write_bytes(whole[:5000])
    (tmp_path / "cut.fits.gz").write_bytes(gzip.compress(whole)[:2000])
    (tmp_path / "text.fits").write_text("not an image")
    Table({"a": [1]}).write(tmp_path / "table.fits")
    fits.writeto(tmp_path / "cube.fits", np.ones((3, 4, 5)))
    causes = {"cut.fits": "truncated", "cut.fits.gz": "truncated", "text.fits": "not a FITS"}
    causes |= {"table.fits": "a table", "cube.fits": "a cube", "absent.fits": "does not exist"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause) as error:
            read_map(tmp_path / name)
        assert "\n" not in str(error.value)
    with pytest.raises(InputError, match="all blank"):
        map_of(np.nan * VALUES).require_values()


def test_an_input_is_never_overwritten(map_of, tmp_path):
    sky = map_of(VALUES)
    (tmp_path / "link.fits").symlink_to(sky.sources[0])
    with pytest.raises(InputError, match="is an input"):
        sky.derived(0 * VALUES, "zeros").write(tmp_path / "link.fits")


def test_a_failed_write_leaves_the_old_file(map_of, tmp_path):
    source = map_of(VALUES)
    target = source.write(tmp_path / "out" / "copy.fits")
    source.sources[0].write_bytes(b"gone")
    with pytest.raises(InputError):
        source.write(target)
    assert list(target.parent.iterdir()) == [target]
    np.testing.assert_array_equal(fits.getdata(target), VALUES)


def test_real_maps_have_astropys_pixels_and_positions(shared_data):
    from astropy.wcs import WCS

    for name in ("perseus_extinction.fits", "gc_msx_e.fits.gz", "taurus_b213_N.fits"):
        sky = read_map(shared_data / "maps" / name, blank=None)
        values, header = fits.getdata(shared_data / "maps" / name, header=True)
        np.testing.assert_array_equal(sky.data, values)
        expected = WCS(header, fix=False).celestial.pixel_to_world(17, 90)
        assert sky.pixel_to_world(17, 90).separation(expected) < 1 * u.mas


def test_a_frame_that_a_filter_left_is_blank(map_of):
    y, x = np.indices((40, 56))
    smooth = 9 + np.sin(x / 5) * np.cos(y / 7) + y / 40
    framed = smooth.copy()
    framed[:2], framed[:, -1] = -2 * smooth[:2], -2 * smooth[:, -1]
    sky = map_of(framed)
    np.testing.assert_array_equal(sky.data, np.where((y < 2) | (x == 55), np.nan, smooth))
    assert np.isnan(sky.data[1:4, 53:]).sum() == 5
    assert np.isfinite(read_map(sky.sources[0], blank=None).data).all()
    assert np.isfinite(map_of(smooth).data).all()
