"""Reading a part of a map: a box with its own WCS, or scattered pixels."""

from dataclasses import replace

import numpy as np

from ..arrays import Box
from ..maps import SkyMap, centre_reference


def cut_out(sky: SkyMap, box: Box) -> SkyMap:
    """Return a box of the map, which may have steps or, if it has none, cross the seam."""
    rows, columns = box
    data = sky.data[box] if columns.step else sky.block(box)
    if sky.wcs is None:
        return replace(sky, data=data)
    wcs, step = sky.wcs.deepcopy(), columns.step or 1
    wcs.wcs.crpix = (wcs.wcs.crpix - 1 - [columns.start, rows.start]) / step + 1
    wcs.wcs.pc = sky.wcs.pixel_scale_matrix * step
    wcs.wcs.cdelt = [1, 1]
    centre_reference(wcs, data.shape[1])
    return replace(sky, data=data, wcs=wcs)


def values_at(sky: SkyMap, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the pixel nearest to each place, or NaN off the map."""
    y, x = (np.round(np.nan_to_num(at, nan=-1)).astype(int) for at in (y, x))
    values = np.full(len(x), np.nan)
    for tile in sky.tiles():
        rows, columns = tile.core
        here = (y >= rows.start) & (y < rows.stop) & (x >= columns.start) & (x < columns.stop)
        if here.any():
            values[here] = sky.block(tile.core)[y[here] - rows.start, x[here] - columns.start]
    return values
