"""The parameters of the filament notebooks."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from ..errors import InputError
from ..parameters import Blank, InputPath, InputPaths, Listed, Parameters, PiecewiseParameters
from .learning.settings import PATCH, TrainingSettings, preset
from .models import STRIDE, check_device, resolve_model

Device = Annotated[str, AfterValidator(check_device)]
Model = Annotated[str | Path, AfterValidator(resolve_model)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Stride = Annotated[int, Field(ge=1, le=PATCH)]

_STRIDES = {"default": STRIDE, "paper": 1, "smoke": 16}
_DISTILL_STEPS = {"default": 1000, "paper": 20_000, "paper-map": 20_000, "smoke": 4}


class TrainingParameters(Parameters):
    """See the parameters cell of ``02_training.ipynb``."""

    notebook = "training"
    outputs = (
        "model.json",
        "weights.safetensors",
        "distilled/model.json",
        "distilled/weights.safetensors",
    )

    data_dir: InputPath | None
    architecture: str
    preset: str
    folds: int | None
    fold: PositiveInt | None
    fold_dirs: InputPaths | None
    width: int | None
    learning_rates: Annotated[list[float] | None, Listed]
    batch_size: int | None
    epochs: int | None
    steps_per_epoch: int | None
    decay_every: int | None
    patience: int | None
    train_stride: int | None
    validation_share: float | None
    augment: bool
    mixed_precision: bool
    distill_steps: NonNegativeInt | None
    device: Device
    seed: NonNegativeInt

    @model_validator(mode="after")
    def _fill_from_preset(self) -> Self:
        chosen = self.settings()
        for name, value in chosen:
            setattr(self, name, list(chosen.rates) if name == "learning_rates" else value)
        if self.fold and self.fold_dirs:
            raise InputError("Give fold to train one fold, or fold_dirs to join them; not both.")
        if self.distill_steps is None:
            needless = self.fold or (chosen.dense and chosen.folds == 1)
            self.distill_steps = 0 if needless else _DISTILL_STEPS[self.preset]
        return self

    def settings(self) -> TrainingSettings:
        """Return the preset's settings, changed by the parameters that were given."""
        names = set(TrainingSettings.model_fields)
        return preset(self.preset, **self.model_dump(include=names))


class SegmentationParameters(PiecewiseParameters):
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
    model: Model
    preset: Literal["default", "paper", "smoke"]
    stride: Stride | None
    polarity: Literal["emission", "absorption"]
    threshold: Probability
    device: Device
    hdu: str | None
    beam: str | None
    unit: str | None
    blank: Blank
    distance_kpc: PositiveFloat | None
    distance_path: InputPath | None
    conversion_factor: str | None
    seed: NonNegativeInt

    @model_validator(mode="after")
    def _stride_from_preset(self) -> Self:
        self.stride = self.stride or _STRIDES[self.preset]
        return self

    @model_validator(mode="after")
    def _one_distance(self) -> Self:
        if self.distance_kpc and self.distance_path:
            raise InputError("Give distance_kpc or distance_path, not both.")
        return self
