"""The cube and the finders' results that the cube viewer was given."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Table

from skysift import hi
from skysift.arrays import box_between
from skysift.cubes import Cube
from skysift.errors import InputError
from skysift.hi.boxes import label_array
from skysift.hi.moments import spectral_scale
from skysift.maps import SkyMap
from skysift.runs import Run
from skysift.vetting import kind_of

from .inputs import opened, unused


@dataclass(eq=False)
class Finder:
    """One finder's sources. ``corner`` is the (z, y, x) of its ``cube`` in the viewer's."""

    name: str
    cube: Cube
    labels: Any
    corner: tuple[int, int, int]
    table: Any = None
    mom0: SkyMap | None = None


def _corner(part: Cube, whole: Cube, name: str) -> tuple[int, int, int]:
    """Return where a cube that covers all or a region of another begins in it."""
    if whole.same_grid(part):
        return 0, 0, 0
    if whole.celestial and part.celestial and whole.spectral and part.spectral:
        x, y = np.subtract(whole.celestial.wcs.crpix, part.celestial.wcs.crpix)
        z = whole.spectral.reference_channel - part.spectral.reference_channel
        corner = round(z), round(y), round(x)
        ends = np.add(corner, part.shape)
        inside = min(corner) >= 0 and (ends <= whole.shape).all()
        if inside and whole.cutout(box_between(corner, ends)).same_grid(part):
            return corner
    raise InputError(
        f"{name} (shape {part.shape}) is not on the voxels of the first cube (shape "
        f"{whole.shape}); open a viewer for each cube."
    )


def collect(items: Iterable[Any]) -> tuple[Cube, list[Finder]]:
    """Sort the arguments of `view_cube`."""
    cube: Cube | None = None
    finders: list[Finder] = []

    def add(name: str, labels: Any, measured: Cube | None = None, **known: Any) -> None:
        assert cube is not None
        name = unused(name, [finder.name for finder in finders])
        corner = _corner(labels, cube, name) if isinstance(labels, Cube) else (0, 0, 0)
        if measured is None:
            box = box_between(corner, np.add(corner, labels.shape))
            measured = cube.cutout(box) if isinstance(labels, Cube) else cube
        finders.append(Finder(name, measured, label_array(measured, labels), corner, **known))

    for name, item in opened(items):
        if isinstance(item, Run):
            if "labels" not in item or "sources" not in item:
                raise InputError(f"{item.folder} is a {item.notebook} run; use view_plane.")
            cube = item.open_input() if cube is None else cube
            mom0 = getattr(item, "mom0", None)
            add(name or item.folder.name, item["labels"], table=item["sources"], mom0=mom0)
        elif isinstance(item, Cube) and cube is None:
            cube = item
        elif isinstance(item, Table) and finders and kind_of(item) == "galaxy":
            finders[-1].table = item
        elif hasattr(item, "labels") and hasattr(item, "cube"):
            cube = item.cube if cube is None else cube
            name = name or getattr(item, "method", "truth")
            add(name, item.labels, item.cube, table=getattr(item, "catalog", None))
        elif cube is not None and len(getattr(item, "shape", ())) == 3:
            add(name or "mask", item)
        else:
            advice = "; use view_plane" if isinstance(item, SkyMap) else ""
            raise InputError(
                "view_cube takes a cube, then label cubes, results of hi.find and run folders, "
                f"not a {type(item).__name__} there{advice}."
            )
    if cube is None:
        raise InputError("view_cube needs a cube, a result of hi.find or a run folder.")
    for finder in finders:
        if finder.table is None:
            finder.table = hi.measure(finder.cube, finder.labels)
    return cube, finders


def spectral_axis(cube: Cube) -> tuple[np.ndarray, str, str]:
    """Return each channel's coordinate, preferring a velocity, with its name and unit."""
    values, _, name = spectral_scale(cube, np.arange(len(cube), dtype=float), velocity=True)
    values = values.to(u.MHz) if values.unit.is_equivalent(u.Hz) else values
    unit = "" if cube.spectral is None else str(values.unit).replace(" ", "")
    return values.value, name.capitalize(), unit
