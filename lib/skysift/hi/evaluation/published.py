"""The catalogues that Barkai et al. (2023) published, from github.com/Jbarkai/HISourceFinder."""

from pathlib import Path

import numpy as np
from astropy.table import QTable, Table

from ...errors import InputError
from ...files import PathLike
from ..features import FEATURES
from .matching import detection_table
from .scores import Matches
from .trials import Trial

_FINDERS = {"sofia": "SOFIA", "vnet": "VNET", "mto": "MTO"}
_POINTINGS = ("1353", "1245")
# The published names of `FEATURES`, in order.
_COLUMNS = ("area", "tot_flux", "peak_flux", "n_vel", "nx_kpc", "ny_kpc", "hi_mass", "elongation")


def read_published(folder: PathLike) -> tuple[list[Trial], list[Trial]]:
    """Return the trials of the paper's training pointing and those of its test pointing.

    `folder` holds ``MASK_catalog.txt``, the truth, and those of ``SOFIA``, ``VNET`` and ``MTO``.
    The authors' matches are kept. Their fluxes are not on the scale of `hi.measure`.
    """
    truth = _read(folder, "MASK")
    trials: dict[str, list[Trial]] = {pointing: [] for pointing in _POINTINGS}
    for method, prefix in _FINDERS.items():
        table = _read(folder, prefix)
        for name in np.unique(truth["mos_name"]).tolist():
            pointing, window = name.split("mos")
            rows = table[table["mos_name"] == name]
            matches = _matches(rows, truth[truth["mos_name"] == name])
            features = Table([rows[column] for column in _COLUMNS], names=list(FEATURES))
            trials[pointing].append(Trial(method, window, matches, features.filled(np.nan)))
    return trials[_POINTINGS[0]], trials[_POINTINGS[1]]


def _read(folder: PathLike, prefix: str) -> Table:
    path = Path(folder) / f"{prefix}_catalog.txt"
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    return Table.read(path, format="ascii.csv")


def _matches(rows: Table, truth: Table) -> Matches:
    ours, theirs = (np.column_stack([t[f"centroid-{n}"] for n in range(3)]) for t in (rows, truth))
    kinds = np.ma.filled(rows["type"].astype("U8"), "false")
    # The files do not name a detection's partner. It is the nearest source of its type.
    gaps = np.linalg.norm(ours[:, None] - theirs, axis=2)
    gaps[np.asarray(kinds)[:, None] != np.asarray(truth["type"])] = np.inf
    partners = np.where(kinds == "false", 0, gaps.argmin(axis=1) + 1)
    names = ("area_gt", "overlap_area", "area", "detection_size")
    volumes = [np.ma.filled(rows[name], 0) for name in names]
    detections = list(zip(range(1, len(rows) + 1), kinds, partners, *volumes, strict=True))
    sources = QTable({"id": np.arange(1, len(truth) + 1), "type": np.asarray(truth["type"])})
    return Matches(detection_table(detections), sources)
