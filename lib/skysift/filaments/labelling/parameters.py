"""The parameters of the data preparation notebook."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    field_validator,
    model_validator,
)

from ...errors import InputError
from ...parameters import Blank, InputPath, InputPaths, Listed, PiecewiseParameters
from .masks import check_box

#: The simulated survey of each preset.
SURVEYS: dict[str, dict[str, Any]] = {
    "default": {"shape": (384, 2048), "count": 4},
    "paper": {"shape": (384, 16384), "count": 37},
    "smoke": {"shape": (192, 640), "count": 2},
}
_FITS = (".fits", ".fit", ".fts", ".fits.gz", ".fit.gz", ".fz")


class _Files(list[Path]):
    """Shows as a count when it is long, since there may be a mask for each of 32,000 filaments."""

    def __str__(self) -> str:
        if len(self) > 4:
            return f"{len(self):,} files, from {self[0]} to {self[-1]}"
        return ", ".join(map(str, self)) or "none"


def _open_folders(paths: list[Path] | None) -> list[Path]:
    """Replace each folder by its FITS files, in sorted order."""
    files = []
    for path in paths or []:
        inside = (item for item in path.glob("[!.]*") if item.name.lower().endswith(_FITS))
        if not (found := sorted(inside) if path.is_dir() else [path]):
            raise InputError(f"{path} holds no FITS file.")
        files += found
    return _Files(dict.fromkeys(files))


#: Files, folders or patterns. None becomes an empty list.
InputFiles = Annotated[InputPaths | None, AfterValidator(_open_folders)]


def _as_boxes(value: Any) -> Any:
    """Take a lone box for a list of one."""
    return [value] if value and not isinstance(value[0], list | tuple) else value or []


class DataPrepParameters(PiecewiseParameters):
    """See the parameters cell of ``01_data_prep.ipynb``."""

    notebook = "data_prep"
    outputs = ("mosaic.fits", "normalized.fits", "classes.fits", "folds.fits", "zones.fits")

    tile_paths: InputFiles
    mosaic_path: InputPath | None
    preset: Literal["default", "paper", "smoke"]
    labels: Literal["auto", "catalogue", "hessian"]
    mask_paths: InputFiles
    thresholds: Annotated[list[float] | None, Listed]
    thresholds_path: InputPath | None
    background_paths: InputFiles
    edge_pixels: NonNegativeInt
    exclude_overlaps: bool | None
    exclude_paths: InputFiles
    exclude_boxes_deg: Annotated[list[list[float]], BeforeValidator(_as_boxes), Listed]
    k: Annotated[int, Field(ge=2, le=255)]
    split: Literal["balanced", "bands"]
    level_reference: NonNegativeInt | None
    hdu: str | None
    beam: str | None
    unit: str | None
    blank: Blank
    seed: NonNegativeInt

    @property
    def simulated(self) -> bool:
        """Whether no map is given."""
        return not self.tile_paths and self.mosaic_path is None

    @property
    def survey(self) -> dict[str, Any]:
        """The options of `simulate_survey`."""
        return SURVEYS[self.preset] | {"seed": self.seed}

    @property
    def reading(self) -> dict[str, Any]:
        """The options of `read_map`."""
        return {"hdu": self.hdu, "beam": self.beam, "unit": self.unit, "blank": self.blank}

    @field_validator("exclude_boxes_deg")
    @classmethod
    def _check_boxes(cls, boxes: list[list[float]]) -> list[list[float]]:
        for box in boxes:
            check_box(box)
        return boxes

    @model_validator(mode="after")
    def _settle(self) -> Self:
        """Refuse what would be ignored, and fill in what was left to the preset."""
        files = ("mask_paths", "background_paths", "exclude_paths", "thresholds_path")
        if self.simulated and (name := next((n for n in files if getattr(self, n)), None)):
            raise InputError(f"{name} needs a map; give tile_paths or mosaic_path.")
        ways = ("thresholds", "thresholds_path", "background_paths")
        if len(given := [name for name in ways if getattr(self, name)]) > 1:
            raise InputError(f"Give {given[0]} or {given[1]}, not both.")
        count = len(self.tile_paths or [])
        if count and self.thresholds and len(self.thresholds) not in (1, count):
            raise InputError(f"thresholds has {len(self.thresholds)} values for {count} tiles.")
        if self.mosaic_path and self.level_reference is not None:
            raise InputError("level_reference is for joining tiles; mosaic_path is joined already.")
        catalogue = self.simulated or bool(self.mask_paths)
        if self.labels == "auto":
            self.labels = "catalogue" if catalogue else "hessian"
        if self.labels == "catalogue" and not catalogue:
            raise InputError("labels='catalogue' needs mask_paths.")
        if self.labels == "hessian" and self.mask_paths:
            raise InputError("Give mask_paths or labels='hessian', not both.")
        tiled = self.simulated or bool(count)
        if self.exclude_overlaps and not tiled:
            raise InputError("exclude_overlaps needs the tiles of the mosaic; give tile_paths too.")
        if self.exclude_overlaps is None:
            self.exclude_overlaps = self.preset == "paper" and tiled
        return self
