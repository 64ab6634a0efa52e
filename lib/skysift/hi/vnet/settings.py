"""The settings of ``hi.find(cube, method="vnet")``."""

from pathlib import Path

from pydantic import Field, InstanceOf, NonNegativeInt, PositiveInt

from skysift.errors import InputError
from skysift.hi.searching import FinderSettings

from .models import TrainedVNet


class VNetSettings(FinderSettings):
    """V-Net's settings, besides the size cuts.

    Attributes
    ----------
    model : path, TrainedVNet or None
        None is the compact network that skysift ships.
    threshold : float
        The probability above which a voxel is in a mask.
    min_score : float or None
        The logit that some voxel of a source must reach. None is the model's own.
    window_channels, window_pixels, overlap_channels, overlap_y, overlap_x : int
        The sliding window, and how much of it its neighbours share.
    """

    model: InstanceOf[TrainedVNet] | Path | None = None
    threshold: float = Field(0.5, gt=0, lt=1)
    min_score: float | None = None
    device: str = "auto"
    window_channels: PositiveInt = 64
    window_pixels: PositiveInt = 128
    overlap_channels: NonNegativeInt = 20
    overlap_y: NonNegativeInt = 15
    overlap_x: NonNegativeInt = 20

    def axes(self) -> list[tuple[int, int]]:
        """Return the window and the overlap along (channel, y, x)."""
        windows = self.window_channels, self.window_pixels, self.window_pixels
        pairs = list(
            zip(windows, (self.overlap_channels, self.overlap_y, self.overlap_x), strict=True)
        )
        for window, overlap in pairs:
            if 2 * overlap > window:
                raise InputError(
                    f"An overlap of {overlap} is more than half a window of {window}; "
                    f"try {window // 4}."
                )
        return pairs
