"""Writing results under SoFiA's file names, for the programs and scripts that read SoFiA's."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import astropy.units as u
from astropy.table import QTable, Row, Table

from ..cubes import Cube
from ..errors import InputError
from ..files import PathLike, refuse_overwrite
from ..images import Image
from . import sofia_tables
from .boxes import input_files, label_array
from .cubelets import source_products
from .moments import Moments, moment_maps
from .sofia.parfile import SettingsLike, as_settings
from .sofia.settings import SofiaSettings

_CATALOGS = {
    "CatASCII": ("cat.txt", sofia_tables.write_text_catalog),
    "CatXML": ("cat.xml", sofia_tables.write_votable),
    "CatSQL": ("cat.sql", sofia_tables.write_sql),
    "Karma": ("cat.ann", sofia_tables.write_annotations),
}
_MOMENTS = ("mom0", "mom1", "mom2", "chan")
_CUBELETS = ("cube.fits", "mask.fits", "snr.fits", "spec.txt", "spec_aperture.txt")
_CUTS = ("pv", "pv_mask", "pv_min", "pv_min_mask")
#: What SoFiA-image-pipeline reads.
FOR_IMAGE_PIPELINE = {
    f"output.write{name}": True
    for name in ("CatXML", "Mask", "Mask2d", "Moments", "Cubelets", "PV")
}


def write_sofia_products(
    cube: Cube,
    labels: Any,
    catalog: QTable,
    folder: PathLike,
    base: str | None = None,
    *,
    settings: SettingsLike = None,
    diagnostics: Mapping[str, Callable[[Path], Any]] | None = None,
) -> list[Path]:
    """Write catalogues, masks, moments and cubelets as SoFiA names them, and return the paths.

    Spectral values are in Hz or m/s, and fluxes in Jy, as SoFiA's readers assume.

    Parameters
    ----------
    cube, labels, catalog
        The arguments and the result of `measure`.
    folder : path
    base : str, optional
        Starts each name. The default is ``output.filename``, else the name of the cube's file.
    settings : SofiaSettings, dict or path, optional
        Its ``output`` section chooses the files. The default is all that SoFiA-image-pipeline
        reads.
    diagnostics : mapping, optional
        ``found.diagnostics``: the end of each further name, and a function that writes to a path.
    """
    settings = as_settings(FOR_IMAGE_PIPELINE if settings is None else settings)
    base = _base_name(base or settings["output.filename"], cube)
    folder, inputs = Path(folder).expanduser(), [*input_files(cube, labels), *settings.files]
    labels, catalog = label_array(cube, labels), QTable(catalog)
    table = sofia_tables.sofia_catalog(catalog, cube.spectral)
    cube = _as_sofia_reads_it(cube)
    moments = cache(lambda: moment_maps(cube, labels, velocity=False))

    writers = dict(diagnostics or {})
    for switch, (ending, write) in _CATALOGS.items():
        if settings[f"output.write{switch}"]:
            writers[ending] = partial(write, table=table)
    if settings["output.writeMask"]:
        writers["mask.fits"] = cube.label_cube(labels).write
    if settings["output.writeMask2d"]:
        writers["mask-2d.fits"] = lambda path: moments().ids.write(path)
    for name in _MOMENTS if settings["output.writeMoments"] else ():
        writers[f"{name}.fits"] = partial(lambda k, path: _maps(moments())[k].write(path), name)

    endings = []
    if settings["output.writeCubelets"]:
        images = _MOMENTS + (_CUTS if settings["output.writePV"] else ())
        endings = [*_CUBELETS, *(f"{name}.fits" for name in images)]
    stems = [folder / f"{base}_cubelets" / f"{base}_{label}" for label in catalog["id"]]
    paths = [folder / f"{base}_{ending}" for ending in writers]
    paths += [Path(f"{stem}_{ending}") for stem in stems for ending in endings]
    for path in paths:
        refuse_overwrite(path, inputs)
        if not settings["output.overwrite"] and path.exists():
            raise InputError(f"{path} exists and output.overwrite is false; nothing was written.")

    for path, writer in zip(paths, writers.values(), strict=False):
        writer(path)
    if endings:
        (folder / f"{base}_cubelets").mkdir(parents=True, exist_ok=True)
        for row, stem in zip(catalog, stems, strict=True):
            _write_cubelet(cube, labels, row, stem, settings)
    return paths


def _base_name(given: str, cube: Cube) -> str:
    name = Path(given).name or (cube.sources[0].name if cube.sources else "cube")
    for suffix in (".gz", ".fz", ".fits", ".fit"):
        name = name[: -len(suffix)] if name.lower().endswith(suffix) else name
    return name


def _as_sofia_reads_it(cube: Cube) -> Cube:
    if cube.spectral is None:
        return cube
    axis = cube.spectral.in_si()
    if axis.ctype == "FREQ":  # SoFiA-image-pipeline takes CRVAL3 for the catalogue's channel 0.
        axis = replace(axis, reference_channel=0.0, reference=axis.values(0))
    return replace(cube, spectral=axis)


def _maps(moments: Moments) -> dict[str, Image]:
    mom0 = moments.mom0
    bunit = "" if mom0.unit is None else sofia_tables.unit_label(mom0.unit)
    mom0 = replace(mom0, cards=mom0.cards | {"BUNIT": bunit})
    return dict(zip(_MOMENTS, (mom0, moments.mom1, moments.mom2, moments.channels), strict=True))


def _write_cubelet(cube: Cube, labels: Any, row: Row, stem: Path, settings: SofiaSettings) -> None:
    margin, cut = settings["output.marginCubelets"], settings["output.thresholdMom12"]
    source = source_products(cube, labels, row, margin=margin, cut=cut, velocity=False)
    images = {"cube": source.cube, "mask": source.mask, "snr": source.snr, **_maps(source.moments)}
    if settings["output.writePV"]:
        for name, pv in (("pv", source.pv), ("pv_min", source.pv_minor)):
            images |= {name: pv, f"{name}_mask": replace(pv, data=pv.mask, unit=None)}
    for name, image in images.items():
        image.write(f"{stem}_{name}.fits")

    physical = row["w20"].unit != u.pix
    spectrum = Table(source.sum_channels(physical=physical))
    axes = spectrum.colnames[:-4]
    title = "The sum over the source's mask in each channel"
    sofia_tables.write_spectrum(Path(f"{stem}_spec.txt"), spectrum[*axes, "f_sum", "n_pix"], title)
    if (beside := settings["output.marginAperSpec"]) != margin:
        source = source_products(cube, labels, row, margin=(beside, 0, 0))
        spectrum = Table(source.sum_channels(physical=physical))
    spectrum = Table(spectrum[*axes, "f_aperture", "n_aperture"], names=[*axes, "f_sum", "n_pix"])
    title = "The sum over the source's outline on the sky in each channel"
    sofia_tables.write_spectrum(Path(f"{stem}_spec_aperture.txt"), spectrum, title)
