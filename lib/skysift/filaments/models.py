"""The detectors that `segment` can use, and finding one by name or path."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ..errors import InputError
from ..files import PathLike
from ..parameters import suggest

if TYPE_CHECKING:
    import numpy as np

    from ..maps import SkyMap
    from ..tiling import Tile

NAMES = ("default", "hessian")
DEFAULT_FOLDER = Path(__file__).parent / "default_model"
#: Pixels between the patches of a patch model. An odd stride visits every phase of its pooling.
STRIDE = 5
#: Turns true position codes, shaped ``(..., 2)``, into false ones.
Falsifier = Callable[["np.ndarray"], "np.ndarray"]


@dataclass(frozen=True)
class Window:
    """Where a block lies: it is ``tile.outer`` of ``grid``, which is ``sky`` resampled."""

    sky: SkyMap
    grid: SkyMap
    tile: Tile

    def on_map(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return where these pixels of the block lie on ``sky``."""
        sizes = zip(self.sky.unique_shape, self.grid.unique_shape, strict=True)
        return tuple(
            (at + part.start + 0.5) * (size / resampled) - 0.5
            for at, part, (size, resampled) in zip((y, x), self.tile.outer, sizes, strict=True)
        )


class Detector(Protocol):
    """Scores the pixels of a block from 0 to 1."""

    name: str
    device: str
    min_area: int  #: Masks drop smaller pieces.
    reach: int  #: The halo that a block needs.
    alignment: int  #: Blocks must start at multiples of this.

    def model_pixel(self, sky: SkyMap) -> np.ndarray:
        """Return the size along ``(y, x)``, in the map's pixels, of those that it works on."""

    def __call__(self, block: np.ndarray, rounding: float, window: Window) -> np.ndarray:
        """Score a float64 block whose stored pixels have the relative precision ``rounding``."""

    def facts(self, sky: SkyMap) -> dict[str, str]:
        """Return what a user should know of how it treats this map."""

    def shared_by(self, workers: int) -> AbstractContextManager[None]:
        """Return the context in which ``workers`` threads call the detector at once."""


def resolve_model(model: PathLike) -> str | Path:
    """Return one of `NAMES`, or the absolute path of an existing folder."""
    if isinstance(model, str) and model in NAMES:
        return model
    folder = Path(model).expanduser().absolute()
    if not folder.is_dir():
        raise InputError(
            f"model={str(model)!r} is neither a model's name nor a folder; "
            + suggest(str(model).lower(), NAMES)
        )
    return folder


def check_device(device: str) -> str:
    """Return ``device`` if this machine has it, without loading torch for the usual answers."""
    if device not in ("auto", "cpu"):
        from ..devices import pick_device

        pick_device(device)
    return device


def load_detector(
    model: PathLike,
    device: str,
    stride: int = STRIDE,
    *,
    fold: int | None = None,
    false_positions: Falsifier | None = None,
) -> Detector:
    """Return the detector with this name or in this folder."""
    if resolve_model(model) == "hessian":
        from .hessian import HessianDetector

        check_device(device)
        if fold is not None or false_positions:
            raise InputError("model='hessian' has neither folds nor positions.")
        return HessianDetector()
    from .dense import DenseDetector
    from .learning.trained import read_trained

    trained, options = read_trained(model), {"fold": fold, "false_positions": false_positions}
    if trained.features is not None:
        return DenseDetector(trained, trained.features, device, **options)
    from .learning.averaging import PatchDetector

    return PatchDetector(trained, device, stride, **options)
