"""Writing the results of a search."""

from pathlib import Path
from typing import Any

from astropy.table import QTable

from ..cubes import Cube
from ..files import PathLike, atomic_path, refuse_overwrite
from .boxes import input_files, label_array
from .moments import Moments, moment_maps

PRODUCT_NAMES = ("sources.ecsv", "labels.fits", "mom0.fits", "mom1.fits", "mom2.fits")


def write_products(
    cube: Cube, labels: Any, catalog: QTable, folder: PathLike, *, moments: Moments | None = None
) -> list[Path]:
    """Write ``sources.ecsv``, ``labels.fits`` and ``mom0.fits`` to ``mom2.fits``.

    Parameters
    ----------
    cube, labels, catalog
        The arguments and the result of `measure`.
    folder : path
    moments : Moments, optional
        Their `moment_maps`, if these exist already.
    """
    paths = [Path(folder).expanduser() / name for name in PRODUCT_NAMES]
    for path in paths:
        refuse_overwrite(path, input_files(cube, labels))
    labels = label_array(cube, labels)
    moments = moments or moment_maps(cube, labels)
    with atomic_path(paths[0]) as partial:
        catalog.write(partial, format="ascii.ecsv")
    images = (cube.label_cube(labels), moments.mom0, moments.mom1, moments.mom2)
    for path, image in zip(paths[1:], images, strict=True):
        image.write(path)
    return paths
