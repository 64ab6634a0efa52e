"""The parameters of the model-comparison notebook, and what its presets stand for."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from ...errors import InputError
from ...parameters import InputPath, Listed, Parameters, suggest
from ..labelling.data import FILES
from ..learning import settings as training
from ..parameters import Device, Stride
from .names import title

#: The paper trains these two without augmentation too.
ABLATED = ("unet", "pe-unet-latent")


@dataclass(frozen=True)
class Effort:
    """How much work each step gets. ``training`` changes the training preset of the same name."""

    shape: tuple[int, int]  #: of the simulated plane
    k: int  #: its folds
    stride: int
    injection_pixels: int
    contrasts: tuple[float, ...]
    copies: int
    regression_steps: int
    architectures: tuple[str, ...] = training.PAPER_ARCHITECTURES
    training: dict[str, Any] = field(default_factory=dict)


EFFORTS = {
    "smoke": Effort((128, 256), 2, 32, 20_000, (0.4,), 1, 4, ABLATED),
    "default": Effort(
        (256, 768),
        3,
        11,
        65_000,
        (0.05, 0.1, 0.2, 0.5),
        5,
        150,
        training={"epochs": 4, "decay_every": 3, "batch_size": 16},
    ),
    "paper": Effort((1792, 8192), 5, 1, 4_000_000, (0.025, 0.05, 0.1, 0.2, 0.4, 0.8), 100, 20_000),
}


def _model(entry: str | Path) -> str | Path:
    """Return an architecture's name, ``"default"``, or the absolute path of a folder."""
    names = (*training.ARCHITECTURES, "default")
    if isinstance(entry, str) and entry.lower() in (*names, "hessian", "threshold"):
        return entry.lower()
    if (folder := Path(entry).expanduser().absolute()).is_dir():
        return folder
    raise InputError(
        f"{str(entry)!r} is neither an architecture nor a model folder; "
        + suggest(str(entry).lower(), names)
    )


def _distinct(pair: tuple[str, str] | None) -> tuple[str, str] | None:
    if pair and pair[0] == pair[1]:
        raise InputError(f"pair names {pair[0]!r} twice; give two different models.")
    return pair


class ComparisonParameters(Parameters):
    """See the parameters cell of ``04_model_comparison.ipynb``."""

    notebook = "model_comparison"
    outputs = (
        "scores.ecsv",
        "mean_scores.ecsv",
        "p_values.ecsv",
        "augmentation.ecsv",
        "false_positions.ecsv",
        "completeness.ecsv",
        "difference.fits",
        "difference_profile.ecsv",
        "catalogue_comparison.ecsv",
        "position_regression.ecsv",
        "mssim_test.ecsv",
    )

    data_dir: InputPath | None
    models: Annotated[list[Annotated[str | Path, AfterValidator(_model)]] | None, Listed]
    preset: Literal["default", "paper", "smoke"]
    simulation: Literal["plane", "position"]
    folds: Annotated[int, Field(ge=2, le=255)] | None
    width: Annotated[int, Field(ge=1, le=256)] | None
    epochs: PositiveInt | None
    stride: Stride | None
    ablation: bool
    false_positions: bool
    regression: bool
    pair: Annotated[tuple[str, str] | None, Listed, AfterValidator(_distinct)]
    contrasts: Annotated[tuple[Annotated[float, Field(gt=0, le=100)], ...] | None, Listed]
    injection_pixels: Annotated[int, Field(ge=10_000, le=2**25)] | None
    copies: Annotated[int, Field(ge=1, le=10_000)] | None
    device: Device
    seed: NonNegativeInt

    @property
    def effort(self) -> Effort:
        """The preset, with the parameters that were given in place of its values."""
        names = ("stride", "contrasts", "injection_pixels", "copies")
        given = {name: value for name in names if (value := getattr(self, name))}
        return replace(EFFORTS[self.preset], **given)

    @property
    def settings(self) -> training.TrainingSettings:
        """How the networks that are trained here are trained."""
        changes = self.effort.training | {"width": self.width, "seed": self.seed}
        if self.epochs:
            changes["epochs"] = self.epochs
            if self.preset != "paper":
                changes["decay_every"] = max(3 * self.epochs // 4, 1)
        return training.preset(self.preset, **changes)

    @property
    def plan(self) -> list[training.TrainingSettings]:
        """The settings of each model that is to be trained here."""
        entries = self.effort.architectures if self.models is None else self.models
        names = [name for name in dict.fromkeys(entries) if name in training.ARCHITECTURES]
        wanted = [(name, True) for name in names]
        wanted += [(name, False) for name in names if self.ablation and name in ABLATED]
        return [
            self.settings.model_copy(update={"architecture": name, "augment": augment})
            for name, augment in wanted
        ]

    @property
    def planned_names(self) -> list[str]:
        """What the tables call the models of `plan`."""
        return [title(item.architecture, item.augment) for item in self.plan]

    @property
    def folders(self) -> list[str | Path]:
        """The models that are trained already."""
        return [item for item in self.models or [] if isinstance(item, Path) or item == "default"]

    def inputs(self) -> list[Path]:
        """Return the model folders, and the maps in ``data_dir``."""
        files = [self.data_dir / name for name in FILES] if self.data_dir else []
        return super().inputs() + [path for path in files if path.is_file()]
