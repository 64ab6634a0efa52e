"""Whatever a settings file or a header holds, it is read or refused in one clear line."""

# ruff: noqa: SIM905

import gzip
from contextlib import contextmanager

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st

import skysift
from skysift import InputError, fitsio, hi
from skysift.units import format_unit, parse_unit

SKY = {"CTYPE1": "'RA---SIN'", "CTYPE2": "'DEC--SIN'", "CRVAL1": "150.0", "CRVAL2": "30.0"}
SKY |= {"CRPIX1": "4.0", "CRPIX2": "3.0", "CDELT1": "-0.002", "CDELT2": "0.002"}
SKY |= {"BUNIT": "'Jy/beam'", "BMAJ": "0.01", "BMIN": "0.008", "BPA": "10.0"}
PLANE = SKY | {"CTYPE1": "'GLON-CAR'", "CTYPE2": "'GLAT-CAR'", "CRVAL2": "0.0"}
FREQUENCY = {"CTYPE3": "'FREQ'", "CRVAL3": "1.4E9", "CDELT3": "2.0E4", "CRPIX3": "1.0"}
FREQUENCY |= {"CUNIT3": "'Hz'", "RESTFRQ": "1420405751.768"}
VELOCITY = FREQUENCY | {"CTYPE3": "'FELO-HEL'", "CUNIT3": "'m/s'", "CRVAL3": "1.0E6"}
STOKES = {"CTYPE4": "'STOKES'", "CRVAL4": "1.0", "CDELT4": "1.0", "CRPIX4": "1.0"}
IMAGES = [
    ((6, 8), SKY),
    ((6, 8), PLANE),
    ((2, 4, 6, 8), SKY | FREQUENCY | STOKES),
    ((4, 6, 8), PLANE | VELOCITY),
]

AXIS_KEYS = ("NAXIS", "CTYPE", "CUNIT", "CRVAL", "CRPIX", "CDELT", "CROTA")
KEYS = [f"{key}{axis}" for key in AXIS_KEYS for axis in range(1, 5)]
KEYS += (
    "SIMPLE BITPIX NAXIS EXTEND GROUPS PCOUNT GCOUNT BSCALE BZERO BLANK BUNIT BMAJ BMIN BPA "
    "WCSAXES CD1_1 CD1_2 CD2_2 CD3_3 PC1_1 PC2_1 PC1_3 PC3_3 PV1_1 PV2_1 PV2_2 LONPOLE LATPOLE "
    "EQUINOX EPOCH RADESYS DATE-OBS MJD-OBS OBSGEO-X A_ORDER CPDIS1 D2IMDIS1 RESTFRQ RESTFREQ "
    "RESTWAV FREQ0 SPECSYS VELREF VELDEF CELLSCAL OBJECT EXTNAME NANBLANK"
).split()
NUMBERS = "0 -1 2 1.5 91.0 -400.0 1E-320 1E-30 1E30 1E308 1E999 99999999999999999999".split()
# None leaves the card out. The rest are a card's text, of any type or of none.
VALUES = [None, "", "T", "''", "'x'", "'3'", "'nan'", "NAN", "(1, 2)", "'open", "1,5", "'\xe9'"]
VALUES += NUMBERS
WORDS = (
    "RA---TAN DEC--TAN RA---NCP DEC--NCP GLON-CAR GLAT-AIT GLAT-CAR ELON-SIN ELAT-SIN RA DEC "
    "RA---XYZ RA---TAN-SIP RA---TAB XLON-SIN XLAT-SIN HPLN-TAN HPLT-TAN FREQ FREQ-LOG FREQ-W2F "
    "FREQ-F2W VELO VELO-LSR VELO-F2V VRAD VOPT-F2W VOPT-V2V WAVE WAVE-TAB FELOCITY STOKES deg "
    "DEGREE rad arcsec Hz km/s m K log(K) 0 1e999 FK4 FK5 FK4-NO-E GAPPT ICRS LSRK SOURCE J2000"
).split()
_texts = [f"'{word}'" for word in WORDS]
CHANGES = st.dictionaries(
    st.sampled_from(KEYS), st.sampled_from(VALUES) | st.sampled_from(_texts), min_size=1, max_size=3
) | st.dictionaries(
    st.sampled_from([key for key in KEYS if key.startswith(("CTYPE", "CUNIT", "RADESYS"))]),
    st.sampled_from(_texts),
    min_size=1,
    max_size=2,
)


def fits_bytes(shape, cards):
    """Write cards as they are given: astropy would refuse most of them."""
    sizes = {f"NAXIS{axis}": str(size) for axis, size in enumerate(shape[::-1], 1)}
    cards = {"SIMPLE": "T", "BITPIX": "-32", "NAXIS": str(len(shape))} | sizes | cards
    lines = [
        f"{key:<8}= {text if text.startswith(chr(39)) else text.rjust(20)}"
        for key, text in cards.items()
        if text is not None
    ]
    head = "".join(line.ljust(80) for line in [*lines, "END"]).encode("latin-1")
    pixels = np.random.default_rng(0).normal(size=shape).astype(">f4").tobytes()
    return head + b" " * (-len(head) % 2880) + pixels + bytes(-len(pixels) % 2880)


@contextmanager
def clear_errors_only():
    try:
        yield
    except InputError as error:
        assert len(str(error).splitlines()) == 1 and 15 < len(str(error)) < 1500


def check_header(folder, image, changes):
    """An image that is accepted must be usable: it shows, has positions and can be written."""
    shape, cards = image
    (folder / "in.fits").write_bytes(fits_bytes(shape, cards | changes))
    read = skysift.read_map if len(shape) == 2 else skysift.read_cube
    found = None
    with clear_errors_only():
        found = read(folder / "in.fits")
    if found is None:
        return
    assert "size" in repr(found) and np.asarray(found.data).shape == found.shape
    if (wcs := found.wcs if len(shape) == 2 else found.celestial) is not None:
        assert len(wcs.pixel_to_world_values(0, 0)) == 2
    if getattr(found, "spectral", None) is not None:
        assert np.isfinite(found.spectral.rest_widths(np.arange(len(found)))).all()
    found.write(folder / "out.fits")


SETTINGS = [*hi.SofiaSettings(), "flag.radiusSpatial", "background.enable", "filter.minSNR"]
_values = st.sampled_from(
    [*NUMBERS, "", "true", "nan", "0,9,0,9,0,9", "~nobody-here/a", "a" * 5000]
)
LINES = st.lists(
    st.tuples(st.sampled_from(SETTINGS) | st.text(), _values | st.text()).map(" = ".join)
    | st.tuples(st.sampled_from(["input.data", "input.mask"]), _values).map("=".join),
    max_size=4,
)
PAR_FILES = LINES.map(lambda lines: "\n".join(lines).encode()) | st.binary()


def check_settings(folder, content):
    (folder / "a.par").write_bytes(content)
    with clear_errors_only():
        read = hi.read_sofia_settings(folder / "a.par")
        assert hi.SofiaSettings(read.changed) == read and read._repr_html_()
        assert all(path.is_absolute() for path in read.files)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzing")


@settings(max_examples=80)
@given(st.sampled_from(IMAGES), CHANGES)
def test_any_header_is_read_or_refused(folder, image, changes):
    check_header(folder, image, changes)


@settings(max_examples=80)
@given(PAR_FILES)
def test_any_settings_file_is_read_or_refused(folder, content):
    check_settings(folder, content)


@pytest.mark.slow
@settings(max_examples=1500)
@given(st.sampled_from(IMAGES), CHANGES, PAR_FILES)
def test_many_more_headers_and_settings_files(folder, image, changes, content):
    check_header(folder, image, changes)
    check_settings(folder, content)


_parts = "Jy beam K cm s log 10 0 2 -2 999 1e400 ^ ** / ( ) [ ] . - H2 mag dex %".split()


@settings(max_examples=100)
@given(st.lists(st.sampled_from([*_parts, " "]), max_size=7).map("".join))
def test_any_unit_is_refused_or_can_be_written(text):
    try:
        unit = parse_unit(text)[0]
    except ValueError:
        return
    assert 0 < unit.scale < np.inf and parse_unit(format_unit(unit))[0].is_equivalent(unit)


@pytest.mark.parametrize(
    ("image", "changes", "cause"),
    [
        (0, {"NAXIS": "99999999999999999999"}, "damaged header: NAXIS = 9+"),
        (0, {"NAXIS1": "-8"}, "damaged header: NAXIS1 = -8"),
        (0, {"NAXIS2": None}, "NAXIS2 is missing"),
        (0, {"BITPIX": "12"}, "BITPIX = 12"),
        (0, {"BSCALE": "1E999"}, "BSCALE = inf must be a number"),
        (0, {"CRVAL1": "150,5"}, "CRVAL1 = '150,5' must be a number"),
        (0, {"CDELT2": "1E30"}, "pixels of 0.002 x 1e.30 degrees"),
        (2, {"CRPIX3": "'x'"}, "CRPIX3 = 'x' must be a number"),
        (2, {"CRVAL4": "'x'"}, "CRVAL4 = 'x' must be a number"),
        (2, {"CTYPE3": "'FREQ-F2W'"}, "not a spectral axis of the FITS standard"),
        (2, {"CDELT3": "-1E9"}, "not physical"),
    ],
)
def test_a_damaged_card_is_named(folder, image, changes, cause):
    shape, cards = IMAGES[image]
    (folder / "in.fits").write_bytes(fits_bytes(shape, cards | changes))
    with pytest.raises(InputError, match=cause):
        (skysift.read_map if image < 2 else skysift.read_cube)(folder / "in.fits")


def test_quoted_numbers_and_an_epoch_for_a_frame_keep_their_meaning(folder):
    changes = {"CRVAL1": "'150.5'", "CDELT2": "'0.002'", "RADESYS": "'J2000'"}
    (folder / "in.fits").write_bytes(fits_bytes((6, 8), SKY | changes))
    place = skysift.read_map(folder / "in.fits").pixel_to_world(3, 3)
    assert place.frame.name == "fk5"
    assert (place.ra.deg, place.dec.deg) == pytest.approx((150.5, 30.002))


def test_molecules_are_not_henries_and_a_lost_home_folder_is_named():
    assert format_unit(parse_unit("10^20H2cm-2")[0]) == "10**20 cm-2"
    with pytest.raises(InputError, match=r"input\.mask .* home folder"):
        hi.SofiaSettings({"input.mask": "~nobody-here/mask.fits"})


@pytest.mark.parametrize("side", [10**5, 10**9, 10**19])
@pytest.mark.parametrize("suffix", ["fits", "fits.gz", "fits.fz", "one-tile.fz", "extension.gz"])
def test_an_absurd_size_is_refused_before_anything_is_unpacked(folder, monkeypatch, suffix, side):
    path, pixels = folder / f"absurd.{suffix}", np.ones((6, 8), np.float32)
    keys = ("ZNAXIS1", "ZNAXIS2") if suffix.endswith("fz") else ("NAXIS1", "NAXIS2")
    keys += ("ZTILE1", "ZTILE2") * (suffix == "one-tile.fz")
    hdus = [fits.PrimaryHDU(pixels)]
    if suffix.endswith("fz"):
        hdus = [fits.PrimaryHDU(), fits.CompImageHDU(pixels, tile_shape=(6, 8))]
    elif suffix == "extension.gz":
        hdus = [fits.PrimaryHDU(), fits.ImageHDU(pixels)]
    fits.HDUList(hdus).writeto(folder / "whole.fits", overwrite=True)
    content = bytearray((folder / "whole.fits").read_bytes())
    for key in keys:
        at = content.index(f"{key:<8}=".encode())
        content[at + 10 : at + 30] = f"{side:>20}".encode()
    path.write_bytes(gzip.compress(content) if suffix.endswith("gz") else content)
    for name in ("ScratchFile", "new_array"):
        monkeypatch.setattr(fitsio, name, lambda *_: pytest.fail("It was unpacked."))
    with pytest.raises(InputError, match=r"truncated.* [\d,]{14,} bytes"):
        skysift.read_map(path)


def test_a_compressed_image_must_have_the_tiles_that_it_claims(folder):
    path = folder / "tiles.fits.fz"
    fits.CompImageHDU(np.ones((6, 8), np.int16)).writeto(path)
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"ZNAXIS2 =" + b"6".rjust(21), b"ZNAXIS2 =" + b"6000".rjust(21)))
    with pytest.raises(InputError, match="claims 6,000 tiles and has 6"):
        skysift.read_map(path)
    path.write_bytes(whole.replace(b"ZNAXIS1 =" + b"8".rjust(21), b"ZNAXIS1 =" + b"900".rjust(21)))
    with pytest.raises(InputError, match="damaged"):
        skysift.read_map(path)


@settings(max_examples=40)
@given(st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\ufeff"]), st.text(" \t", max_size=3))
def test_line_ends_a_bom_and_tabs_change_no_setting(folder, end, bom, gap):
    lines = ["scfind.kernelsZ = 0, 5", "# faint", "", "parameter.prefix = A_B ", "flag.auto = true"]
    text = bom + "".join(gap + line.replace(" ", gap) + end for line in lines)
    (folder / "a.par").write_bytes(text.encode())
    changed = {"scfind.kernelsZ": (0, 5), "parameter.prefix": "A_B", "flag.auto": "true"}
    assert hi.read_sofia_settings(folder / "a.par").changed == changed
