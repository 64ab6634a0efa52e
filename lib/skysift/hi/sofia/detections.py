"""Groups of voxels as they pass from the linker to the catalogue."""

from dataclasses import dataclass

import numpy as np
from astropy.table import Table

from skysift.cubes import Cube
from skysift.hi.labels import SparseLabels
from skysift.images import Summarised


@dataclass(frozen=True, eq=False, repr=False)
class Detections(Summarised):
    """Labelled groups of voxels, before they are measured.

    Attributes
    ----------
    labels : Cube
        Each group's ``id`` in its voxels, on the working cube's grid.
    table : Table
        The linker's values: ``id``, ``n_pix``, ``chan``, ``fill``, and ``f_min``, ``f_max``,
        ``f_sum``, ``mean`` and ``std`` in units of the working cube's noise, ``skew`` and ``kurt``;
        then ``rel`` and dilation's ``flag`` bits.
    mask : Cube
        The voxels from which they were linked.
    linked : SparseLabels
        The labels before dilation.
    """

    labels: Cube
    table: Table
    mask: Cube
    linked: SparseLabels

    def __len__(self) -> int:
        return len(self.table)

    def select(self, wanted: np.ndarray) -> Detections:
        """Keep the groups where ``wanted`` is true, renumbered in order."""
        wanted = np.asarray(wanted, bool)
        table = self.table[wanted]
        table["id"] = np.arange(1, len(table) + 1)
        labels = self.labels.with_data(self.labels.data.select(wanted))
        return Detections(labels, table, self.mask, self.linked.select(wanted))

    def summary(self) -> dict[str, object]:
        negative = np.count_nonzero(self.table["f_sum"] < 0)
        return {
            "detections": f"{len(self) - negative:,} positive, {negative:,} negative",
            "voxels": f"{self.labels.data.lengths.sum():,}",
        }
