"""The settings of the default finder, which can be checked without loading torch."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from skysift.hi.searching import FinderSettings


class DefaultSettings(FinderSettings):
    """None of these is needed. The size cuts are off.

    Attributes
    ----------
    min_reliability : float or None
        The lowest reliability listed; None chooses it by `automatic_cut`.
    model : path or None
        A folder made by `remake`, in place of the shipped networks.
    """

    min_reliability: Annotated[float, Field(ge=0.01, le=1)] | None = None
    model: Path | None = None
    min_channels: PositiveInt = 1
    min_pixels: PositiveInt = 1
