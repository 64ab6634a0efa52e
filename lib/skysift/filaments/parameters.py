"""The parameters of the filament notebooks."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from ..parameters import InputPath, Parameters

#: The models that come with skysift.
MODELS = ("default", "hessian")


class SegmentationParameters(Parameters):
    """See the parameters cell of ``03_segmentation.ipynb``."""

    notebook = "segmentation"

    map_path: InputPath | None
    model: str | Path
    polarity: Literal["emission", "absorption"]
    threshold: Annotated[float, Field(gt=0, lt=1)]
    device: str
    hdu: str | None
    beam: str | None
    unit: str | None
    blank: Annotated[float | Literal["auto"] | None, Field(union_mode="left_to_right")]
    distance_kpc: PositiveFloat | None
    distance_path: InputPath | None
    conversion_factor: str | None
    seed: NonNegativeInt

    @field_validator("model")
    @classmethod
    def _known_model(cls, model: str | Path) -> str | Path:
        return model
