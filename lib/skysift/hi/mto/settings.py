"""The settings of ``hi.find(cube, method="mto")``."""

from pydantic import Field

from skysift.hi.searching import FinderSettings


class MtoSettings(FinderSettings):
    """MTObjects' settings, besides the size cuts.

    Attributes
    ----------
    sigma_pixels, sigma_channels : float
        The Gaussian smoothing. By default ``sigma_pixels`` is the beam's, as the noise shows it.
    edge_scale : float
        Perona and Malik's K: steps between voxels of more than this many sigma are kept sharp.
    diffusion_time : float
        Their step times their number of rounds. 0 leaves only the Gaussian.
    floor_sigma : float
        The tree holds the voxels above this level, in sigma of the smoothed cube.
    significance : float
        The chance that one island of pure noise above the floor is taken for a source.
    move_up : float
        A mask starts at least this far, in sigma of the unsmoothed cube, above its object's
        background: zero, or for a nested object the level at which it joins its host.
    nested : bool
        Whether a significant branch of an object can be an object of its own.
    nested_saddle : float
        It is one only if it joins at less than this share of its peak; 1 splits every branch.
    """

    sigma_pixels: float | None = Field(None, ge=0, le=10)
    sigma_channels: float = Field(1.0, ge=0, le=10)
    edge_scale: float = Field(2.0, ge=1e-3)
    diffusion_time: float = Field(2.0, ge=0, le=8)
    floor_sigma: float = Field(2.5, ge=1.5, le=3)
    significance: float = Field(1e-5, gt=0, le=0.1)
    move_up: float = Field(0.2, ge=0)
    nested: bool = True
    nested_saddle: float = Field(0.25, gt=0, le=1)
