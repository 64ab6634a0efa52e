"""The one FITS reader and writer. Astropy parses headers; pixels are converted by the slice."""

import gzip
import lzma
import math
import shutil
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.io.fits.file import _File
from astropy.io.fits.hdu.compressed._compression import CfitsioException

from .arrays import Box, FileArray, LazyArray, new_array, slabs
from .errors import InputError
from .files import PathLike, atomic_path
from .header import read_number
from .scratch import ScratchFile

BLOCK = 2880
_STORED = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_BITPIX = {"b1": 8, "u1": 8, "i1": 16, "i2": 16, "u2": 32, "i4": 32, "f2": -32, "f4": -32}
_BITPIX |= {"u4": 64, "i8": 64, "u8": 64, "f8": -64}
_ANCILLARY = ("ERR", "UNC", "VAR", "IVAR", "SIGMA", "WEIGHT", "WHT", "COV", "MASK", "DQ", "RMS")
_HOLE_PIXELS = 2**16
_DEFLATE_RATIO = 1032  # No gzip stream unpacks to more than this many times its size.
_TILE_RATIO = 100_000  # Pixels a byte. Rice and gzip tiles stay a hundred times below it.


class FitsArray(LazyArray):
    """The pixels of one HDU: in native byte order, scaled, with BLANK as NaN.

    Attributes
    ----------
    path : Path
        The user's file.
    hdu : int
        Which of its HDUs this is.
    beams : numpy.ndarray or None
        Rows of (major, minor, angle) in degrees, from the file's BEAMS table.
    """

    def __init__(self, raw: Any, header: fits.Header, path: Path, hdu: int) -> None:
        self.raw, self.shape, self.path, self.hdu = raw, raw.shape, path, hdu
        self.beams: np.ndarray | None = None
        self.scratch: ScratchFile | None = None
        self.scale, self.zero = read_number(header, "BSCALE", 1), read_number(header, "BZERO", 0)
        blank = header.get("BLANK")
        self.blank = blank if isinstance(blank, int | float) and abs(blank) < 1e38 else None
        self.dtype = raw.dtype
        if raw.dtype.kind != "f" and ((self.scale, self.zero) != (1, 0) or self.blank is not None):
            exact = raw.dtype.itemsize <= 2 and abs(self.zero) <= 2**20 * abs(self.scale)
            self.dtype = np.dtype(np.float32 if exact else np.float64)

    def _read(self, box: Box) -> np.ndarray:
        raw = self.raw[box]
        if (self.scale, self.zero) != (1, 0):
            with np.errstate(over="ignore"):
                values = (raw * np.float64(self.scale) + self.zero).astype(self.dtype, copy=False)
        else:
            values = raw.astype(self.dtype, copy=isinstance(self.raw, np.ndarray))
        if self.blank is not None:
            values[raw == self.blank] = np.nan
        return values


def open_image(path: PathLike, hdu: int | str | None = None) -> tuple[FitsArray, fits.Header]:
    """Return the lazy pixels and the header of an image HDU.

    By default that is the first image not named as errors, weights or a mask. A compressed file
    is unpacked once, to a scratch file, since it cannot be read by the slice.
    """
    path = Path(path).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            scratch = _unpack(path)
            plain = scratch.path if scratch else path
            with fits.open(plain, memmap=False, do_not_scale_image_data=True) as hdus:
                array, header = _open_hdu(hdus, _choose(hdus, hdu, path), plain, path)
    except InputError:
        raise
    except EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, CfitsioException:
        raise InputError(f"{path} is truncated or damaged: it cannot be unpacked.") from None
    except (OSError, ValueError, TypeError, KeyError, OverflowError, fits.VerifyError) as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise InputError(f"{path} is not a FITS file, or is truncated: {reason}") from None
    array.scratch = scratch
    return array, header


def _unpack(path: Path) -> ScratchFile | None:
    """Check what a file's headers claim, and unpack it if it is compressed."""
    size = path.stat().st_size
    with path.open("rb") as handle, _File(handle, memmap=False) as file:
        if not file.compression:
            _require_bytes(path, size, _check_headers(file, path, size))
            return None
        claimed = _check_headers(file, path, 0)
        if file.compression in ("gzip", "zip"):
            _refuse_absurd(path, claimed, _DEFLATE_RATIO)
        scratch = ScratchFile(claimed)
        file.seek(0)
        with scratch.path.open("wb") as out:
            shutil.copyfileobj(file, out)
    with scratch.path.open("rb") as plain:
        _check_headers(plain, path, scratch.path.stat().st_size)
    return scratch


def _check_headers(file: Any, path: Path, limit: int) -> int:
    """Check sizes up to the first data that pass byte ``limit``. Return where the first data end.

    Astropy trusts these cards: it would count up to any NAXIS, and step back over a negative size.
    """
    start = first_end = 0
    while file.read(8) in (b"SIMPLE  ", b"XTENSION"):
        file.seek(start)
        try:
            header = fits.Header.fromfile(file)
        except OSError, ValueError:  # Astropy says what is wrong, or does without this HDU.
            break
        axes = _count(header, "NAXIS", path, most=999)
        shape = [_count(header, f"NAXIS{axis + 1}", path) for axis in range(axes)]
        if (bitpix := header.get("BITPIX")) not in _STORED:
            raise InputError(f"{path} has a damaged header: BITPIX = {bitpix!r}.")
        extra, groups = _count(header, "PCOUNT", path, 0), _count(header, "GCOUNT", path, 1)
        if header.get("ZIMAGE") is True:
            _check_tiles(header, path)
        size = (math.prod(shape) + extra) * groups * abs(bitpix) // 8 if shape else 0
        start = file.tell() + size + -size % BLOCK
        if size:
            first_end = first_end or file.tell() + size
            if start > limit:
                break
        file.seek(start)
    return first_end


def _count(
    header: fits.Header, key: str, path: Path, default: int | None = None, most: float = math.inf
) -> int:
    value = header.get(key, default)
    if type(value) is not int or not 0 <= value <= most:
        found = f"{key} is missing" if value is None else f"{key} = {value!r}"
        raise InputError(f"{path} has a damaged header: {found}.")
    return value


def _require_bytes(path: Path, size: int, needed: int) -> None:
    if size < needed:
        raise InputError(f"{path} is truncated: it has {size:,} of its {needed:,} bytes.")


def _refuse_absurd(path: Path, claimed: int, ratio: int) -> None:
    if claimed > ratio * (size := path.stat().st_size):
        raise InputError(
            f"{path} is truncated or has a damaged header: it claims {claimed:,} bytes, "
            f"and {size:,} cannot unpack to that."
        )


def _check_tiles(header: fits.Header, path: Path) -> None:
    """Raise unless a tile-compressed image's table can hold what its header claims."""
    axes = range(1, _count(header, "ZNAXIS", path, most=999) + 1)
    shape = [_count(header, f"ZNAXIS{axis}", path) for axis in axes]
    if not (shape and all(shape)):
        return
    _refuse_absurd(path, math.prod(shape), _TILE_RATIO)
    tile = [_count(header, f"ZTILE{k}", path, shape[0] if k == 1 else 1) or 1 for k in axes]
    tiles = math.prod(-(-size // side) for size, side in zip(shape, tile, strict=True))
    if tiles != header["NAXIS2"]:
        raise InputError(
            f"{path} has a damaged header: it claims {tiles:,} tiles and has {header['NAXIS2']:,}."
        )


def _choose(hdus: fits.HDUList, wanted: int | str | None, path: Path) -> int:
    images = [k for k, item in enumerate(hdus) if item.is_image and item.shape and all(item.shape)]
    if not images:
        tables = any(isinstance(item, fits.BinTableHDU | fits.TableHDU) for item in hdus)
        found = "a table, not an image" if tables else "no image: it is empty or truncated"
        raise InputError(f"{path} holds {found}.")
    if wanted is None:
        return next((k for k in images if not hdus[k].name.startswith(_ANCILLARY)), images[0])
    for k in images:
        if str(wanted).upper() in (str(k), hdus[k].name.upper()):
            return k
    choices = ", ".join(f"{k} ({hdus[k].name or 'unnamed'})" for k in images)
    raise InputError(f"hdu={wanted!r} is not an image in {path}; its images are {choices}.")


def _open_hdu(
    hdus: fits.HDUList, index: int, plain: Path, path: Path
) -> tuple[FitsArray, fits.Header]:
    item = hdus[index]
    item.verify("silentfix+ignore")
    header, stored = item.header.copy(), np.dtype(_STORED[item.header["BITPIX"]])
    place = item.fileinfo()
    tiled = isinstance(item, fits.CompImageHDU)
    needed = place["datLoc"] + (place["datSpan"] - BLOCK if tiled else item.size)
    _require_bytes(path, plain.stat().st_size, needed)
    raw: Any
    if tiled:
        raw = new_array(item.shape, stored.newbyteorder("="))
        for box in slabs(item.shape):
            raw[box] = item.section[box]
    else:
        raw = FileArray(plain, item.shape, stored, place["datLoc"])
    array = FitsArray(raw, header, path, index)
    if index:  # Pipelines often leave the beam and unit in the primary header.
        for key in ("BUNIT", "BMAJ", "BMIN", "BPA", "RESTFRQ", "RESTFREQ", "OBJECT", "TELESCOP"):
            if key not in header and key in hdus[0].header and not hdus[0].shape:
                header[key] = hdus[0].header[key]
    if "BEAMS" in hdus:
        table = hdus["BEAMS"]
        per_degree = {"arcsec": 3600, "arcmin": 60, "deg": 1, "rad": np.pi / 180}
        array.beams = np.column_stack(
            [
                table.data[name] / per_degree[(table.columns[name].unit or unit).lower()]
                for name, unit in (("BMAJ", "arcsec"), ("BMIN", "arcsec"), ("BPA", "deg"))
            ]
        )
    return array, header


def write_image(path: PathLike, data: Any, header: fits.Header) -> None:
    """Write any sliceable array as a FITS image, slab by slab and atomically."""
    bitpix = _BITPIX[np.dtype(data.dtype).str[1:]]
    axes = [(f"NAXIS{k}", size) for k, size in enumerate(reversed(data.shape), start=1)]
    full = fits.Header([("SIMPLE", True), ("BITPIX", bitpix), ("NAXIS", len(axes)), *axes])
    full.extend(header, strip=True)
    full.remove("BLANK", ignore_missing=True)
    opener: Any = gzip.open if Path(path).suffix == ".gz" else open
    with atomic_path(path) as partial, opener(partial, "wb") as file:
        file.write(full.tostring().encode("ascii"))
        end = file.tell()
        for box in slabs(data.shape):
            block = np.ascontiguousarray(data[box]).ravel()
            # Label images are nearly all zeros: skipping them leaves holes that read as zeros.
            step = _HOLE_PIXELS if block.dtype.kind != "f" else block.size
            for start in range(0, block.size, step):
                part = block[start : start + step]
                if part.view(np.uint8).max():
                    file.seek(end)
                    file.write(part.astype(_STORED[bitpix]).data)
                end += part.size * abs(bitpix) // 8
        if file.tell() < (end := end + -end % BLOCK):
            file.seek(end - 1)
            file.write(b"\0")
