"""A map with its labels and folds, and the folder in which notebook 01 leaves them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ...arrays import Box, slabs
from ...errors import InputError
from ...files import PathLike
from ...images import Summarised
from ...maps import ONLY_NAN_CARD, SkyMap, read_map
from ..cutouts import cut_out

UNKNOWN, BACKGROUND, FILAMENT = 0, 1, 2
#: The side, in pixels, of the squares that are dealt out to the folds.
AREA = 64
FILES = ("mosaic.fits", "classes.fits", "folds.fits")


@dataclass(frozen=True, eq=False, repr=False)
class TrainingData(Summarised):
    """Three maps on one grid.

    Attributes
    ----------
    sky : SkyMap
        What the networks see.
    classes : SkyMap
        `UNKNOWN`, `BACKGROUND` or `FILAMENT`.
    folds : SkyMap
        The fold, from 1 to `k`, in which each pixel is test data.
    """

    sky: SkyMap
    classes: SkyMap
    folds: SkyMap

    def __post_init__(self) -> None:
        for name, part in (("classes", self.classes), ("folds", self.folds)):
            if part.shape != self.sky.shape:
                raise InputError(
                    f"The {name} have shape {part.shape} and the map {self.sky.shape}; "
                    "they must be on one grid."
                )

    @cached_property
    def k(self) -> int:
        """The number of folds."""
        return max(int(np.max(self.folds.data[box])) for box in slabs(self.folds.shape))

    def summary(self) -> dict[str, object]:
        labels = self.classes.facts.get("labelled", "filament, background or unknown")
        return {**self.sky.summary(), "labels": labels, "folds": self.k}

    def cut_out(self, box: Box) -> TrainingData:
        """Return a box of all three maps, in memory and with its own WCS."""
        return TrainingData(*(cut_out(item, box) for item in (self.sky, self.classes, self.folds)))

    def products(self) -> dict[str, SkyMap]:
        """Return the maps by the file names under which `read_training_data` finds them."""
        sky = replace(self.sky, cards=self.sky.cards | ONLY_NAN_CARD)
        return dict(zip(FILES, (sky, self.classes, self.folds), strict=True))


def read_training_data(data_dir: PathLike) -> TrainingData:
    """Open the products of notebook 01 without loading them."""
    folder = Path(data_dir).expanduser().absolute()
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise InputError(
            f"data_dir {folder} has no {', '.join(missing)}; give the output_dir of 01_data_prep."
        )
    sky, classes, folds = (folder / name for name in FILES)
    return TrainingData(read_map(sky), read_map(classes, blank=None), read_map(folds, blank=None))
