"""The parameters of the CO notebook."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from ...errors import InputError
from ...header import given_beam
from ...parameters import Blank, InputPath, InputPaths, Listed, PiecewiseParameters
from ..models import STRIDE
from ..parameters import Device, Model, Probability, SegmentationParameters, Stride

#: What each preset gives the parameters that are left at None, and the size that it simulates.
PRESETS: dict[str, dict[str, Any]] = {
    "default": {"stride": STRIDE, "simulated": (3, (80, 401, 301))},
    "paper": {"stride": 1, "target_beam": "36 arcsec", "simulated": (3, (160, 601, 301))},
    "smoke": {"stride": 16, "simulated": (2, (48, 201, 151))},
}


def _checked_beam(text: str) -> str:
    given_beam(text)
    return text


def _split_pair(value: Any) -> Any:
    """Read ``10, 40`` as well as ``[10, 40]``."""
    return f"[{value.strip('()[] ')}]" if isinstance(value, str) else value


BeamText = Annotated[str, AfterValidator(_checked_beam)]
Pair = Annotated[
    list[float], Field(min_length=2, max_length=2), Listed, BeforeValidator(_split_pair)
]


class TracerParameters(PiecewiseParameters):
    """See the parameters cell of ``05_cohrs_generalization.ipynb``."""

    notebook = "cohrs_generalization"
    outputs = (*SegmentationParameters.outputs, "co.fits", "noise.fits")

    cohrs_paths: InputPaths | None
    map_path: InputPath | None
    preset: Literal["default", "paper", "smoke"]
    velocity_range_kms: Pair | None
    target_beam: BeamText | None
    model: Model
    stride: Stride | None
    threshold: Probability
    min_snr: NonNegativeFloat
    device: Device
    hdu: str | None
    beam: BeamText | None
    unit: str | None
    blank: Blank
    rest_frequency: str | None
    spectral_unit: str | None
    dust_beam: BeamText | None
    distance_kpc: PositiveFloat | None
    distance_path: InputPath | None
    conversion_factor: str | None
    seed: NonNegativeInt

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.map_path and not self.cohrs_paths:
            raise InputError(
                "map_path is the dust map that the CO is compared with; give the CO's cubes or "
                "maps as cohrs_paths."
            )
        if self.distance_kpc and self.distance_path:
            raise InputError("Give distance_kpc or distance_path, not both.")
        self.stride = self.stride or PRESETS[self.preset]["stride"]
        self.target_beam = self.target_beam or PRESETS[self.preset].get("target_beam")
        return self

    @property
    def simulated_size(self) -> tuple[int, tuple[int, int, int]]:
        """The number of simulated tiles, and their shape."""
        return PRESETS[self.preset]["simulated"]

    @property
    def reading(self) -> dict[str, Any]:
        """The options of `read_survey`."""
        names = ("hdu", "beam", "unit", "blank", "rest_frequency", "spectral_unit")
        return {name: getattr(self, name) for name in (*names, "velocity_range_kms")}
