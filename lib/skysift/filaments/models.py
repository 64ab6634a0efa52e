"""The detectors that `segment` can use, and finding one by name or path."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ..errors import InputError
from ..files import PathLike
from ..parameters import suggest

if TYPE_CHECKING:
    import numpy as np

NAMES = ("default", "hessian")
DEFAULT_FOLDER = Path(__file__).parent / "default_model"


class Detector(Protocol):
    """Scores the pixels of a block from 0 to 1."""

    name: str
    device: str
    min_area: int  #: Masks drop smaller pieces.
    reach: int  #: The halo that a block needs.
    alignment: int  #: Blocks must start at multiples of this.

    def __call__(self, block: "np.ndarray", rounding: float) -> "np.ndarray":
        """Score a float64 block whose stored pixels have the relative precision ``rounding``."""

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


def load_detector(model: PathLike, device: str) -> Detector:
    """Return the detector with this name or in this folder."""
    found = resolve_model(model)
    if found == "hessian":
        from .hessian import HessianDetector

        check_device(device)
        return HessianDetector()
    from .dense import DenseDetector

    return DenseDetector(DEFAULT_FOLDER if found == "default" else Path(found), device, str(found))
