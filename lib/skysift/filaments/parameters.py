"""The parameters of the filament notebooks."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, model_validator

from ..errors import InputError
from ..parameters import InputPath, Parameters
from .models import check_device, resolve_model


class SegmentationParameters(Parameters):
    """See the parameters cell of ``03_segmentation.ipynb``."""

    notebook = "segmentation"
    outputs = (
        "normalized.fits",
        "probability.fits",
        "mask.fits",
        "filament_ids.fits",
        "filaments.ecsv",
        "spines.ecsv",
    )

    map_path: InputPath | None
    model: Annotated[str | Path, AfterValidator(resolve_model)]
    polarity: Literal["emission", "absorption"]
    threshold: Annotated[float, Field(gt=0, lt=1)]
    device: Annotated[str, AfterValidator(check_device)]
    hdu: str | None
    beam: str | None
    unit: str | None
    blank: Annotated[float | Literal["auto"] | None, Field(union_mode="left_to_right")]
    distance_kpc: PositiveFloat | None
    distance_path: InputPath | None
    conversion_factor: str | None
    seed: NonNegativeInt

    @model_validator(mode="after")
    def _one_distance(self) -> Self:
        if self.distance_kpc and self.distance_path:
            raise InputError("Give distance_kpc or distance_path, not both.")
        return self
