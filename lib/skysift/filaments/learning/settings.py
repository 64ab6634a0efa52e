"""The settings of a training, and their presets."""

from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from ...errors import InputError
from ...parameters import Listed, suggest

PATCH = 32
PAPER_ARCHITECTURES = (
    "unet",
    "unet++",
    "swin-unet",
    "pe-unet-input",
    "pe-unet-latent",
    "pe-unet-decision",
)
DENSE_ARCHITECTURES = ("dense", "fine-tuned")
ARCHITECTURES = (*PAPER_ARCHITECTURES, *DENSE_ARCHITECTURES)
_USUAL_RATES = {"swin-unet": 3e-3, "dense": 1e-3, "fine-tuned": 2e-4}


def _known(name: str) -> str:
    if name.lower() not in ARCHITECTURES:
        raise InputError(
            f"architecture={name!r} is unknown; {suggest(name.lower(), ARCHITECTURES)}"
        )
    return name.lower()


class TrainingSettings(BaseModel):
    """How a model is trained. The defaults are the preset ``"default"``.

    Attributes
    ----------
    width : int
        Channels at a patch network's finest level. Dense networks have the default model's size.
    folds : int, optional
        By default, those of the data. Another number deals the areas anew; 1 trains one network on
        everything.
    learning_rates : tuple of float, optional
        Each fold keeps the one with the lowest validation loss. By default, one that suits the
        architecture.
    steps_per_epoch : int
        0 is one pass over the training patches.
    decay_every, patience : int
        Epochs after which the rate is divided by 10, and epochs without gain before stopping.
    train_stride : int
        Pixels between the corners of training patches.
    validation_share : float
        Of the areas that are not test data.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    architecture: Annotated[str, AfterValidator(_known)] = "pe-unet-latent"
    width: Annotated[int, Field(ge=1, le=256)] = 8
    folds: Annotated[int, Field(ge=1, le=255)] | None = None
    learning_rates: Annotated[
        Annotated[tuple[Annotated[float, Field(gt=0)], ...], Field(min_length=1)] | None, Listed
    ] = None
    batch_size: Annotated[int, Field(ge=1, le=8192)] = 32
    epochs: PositiveInt = 8
    steps_per_epoch: NonNegativeInt = 25
    decay_every: PositiveInt = 6
    patience: PositiveInt = 10
    train_stride: Annotated[int, Field(ge=1, le=PATCH)] = 8
    validation_share: Annotated[float, Field(ge=0, le=0.5)] = 0.15
    augment: bool = True
    mixed_precision: bool = True
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _can_choose(self) -> Self:
        if len(self.rates) > 1 and not self.validation_share:
            raise InputError(
                "Several learning_rates need validation data to choose by; give one rate, or a "
                "validation_share above 0."
            )
        return self

    @property
    def rates(self) -> tuple[float, ...]:
        """The learning rates to try."""
        usual = _USUAL_RATES.get(self.architecture, 5e-3)
        return tuple(dict.fromkeys(self.learning_rates or [usual]))

    @property
    def dense(self) -> bool:
        """Whether the network runs once over a map, instead of once per patch."""
        return self.architecture in DENSE_ARCHITECTURES

    @property
    def uses_position(self) -> bool:
        """Whether the network is told where each patch lies."""
        return self.architecture.startswith("pe-")


_PAPER = {
    "width": 64,
    "folds": 5,
    "learning_rates": (5e-3, 5e-4, 5e-5),
    "batch_size": 256,
    "epochs": 100,
    "steps_per_epoch": 0,
    "decay_every": 10,
    "train_stride": 16,
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "smoke": {"width": 4, "batch_size": 16, "epochs": 2, "steps_per_epoch": 4},
    "paper": _PAPER,
    "paper-map": _PAPER | {"folds": 10, "learning_rates": (5e-4,), "validation_share": 0},
}


def preset(name: str = "default", **changes: Any) -> TrainingSettings:
    """Return the settings of a preset, with those ``changes`` that are not None.

    ``"paper"`` is how Berthelot et al. (2024) train for their scores, and ``"paper-map"`` for
    their map of the plane. ``"smoke"`` only shows that everything runs.
    """
    if name not in PRESETS:
        raise InputError(f"preset={name!r} is unknown; {suggest(str(name), PRESETS)}")
    for key in changes.keys() - TrainingSettings.model_fields.keys():
        raise InputError(f"{key!r} is not a setting; {suggest(key, TrainingSettings.model_fields)}")
    given = {key: value for key, value in changes.items() if value is not None}
    try:
        return TrainingSettings(**PRESETS[name] | given)
    except ValidationError as failure:
        error = failure.errors()[0]
    if isinstance(own := error.get("ctx", {}).get("error"), InputError):
        raise own
    raise InputError(f"{error['loc'][0]}={error['input']!r}: {error['msg']}.")
