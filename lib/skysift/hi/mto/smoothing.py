"""The smoothed cube from which the tree is built."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from skysift.hi.sofia.simd import kernel

# Diffusion among six neighbours is unstable for longer steps.
_LONGEST_STEP = 1 / 6


@kernel
def _diffuse(values: np.ndarray, out: np.ndarray, step: np.float32, scale: np.float32) -> None:
    """Take one step of Perona-Malik diffusion in all but the outermost voxels."""
    depth, height, width = values.shape
    one, inverse = np.float32(1), np.float32(1) / (scale * scale)
    for z in range(1, depth - 1):
        for y in range(1, height - 1):
            row, target = values[z, y], out[z, y]
            front, back = values[z - 1, y], values[z + 1, y]
            below, above = values[z, y - 1], values[z, y + 1]
            for x in range(width - 2):
                here, flow = row[x + 1], np.float32(0)
                near = row[x], row[x + 2], front[x + 1], back[x + 1], below[x + 1], above[x + 1]
                a, b, c = near[0] - here, near[1] - here, near[2] - here
                d, e, f = near[3] - here, near[4] - here, near[5] - here
                flow += a / (one + a * a * inverse) + b / (one + b * b * inverse)
                flow += c / (one + c * c * inverse) + d / (one + d * d * inverse)
                flow += e / (one + e * e * inverse) + f / (one + f * f * inverse)
                target[x + 1] = here + step * flow


@dataclass(frozen=True)
class Smoother:
    """A Gaussian of these (channel, y, x) sigmas, then Perona and Malik's (1990) diffusion."""

    sigmas: tuple[float, float, float]
    edge_scale: float
    diffusion_time: float

    @property
    def _radii(self) -> list[int]:
        return [math.ceil(3 * sigma) for sigma in self.sigmas]

    @property
    def _rounds(self) -> int:
        return math.ceil(self.diffusion_time / _LONGEST_STEP)

    @property
    def reach(self) -> list[int]:
        """How far along each axis a voxel has any effect."""
        return [radius + self._rounds for radius in self._radii]

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """Smooth a block, counting blanks and everything beyond it as zero."""
        values = np.zeros([length + 2 for length in block.shape], np.float32)
        inner = values[1:-1, 1:-1, 1:-1]
        np.copyto(inner, block, where=~np.isnan(block))
        ndimage.gaussian_filter(inner, self.sigmas, 0, inner, "constant", radius=self._radii)
        spare = np.zeros_like(values)
        for _ in range(self._rounds):
            step = np.float32(self.diffusion_time / self._rounds)
            _diffuse(values, spare, step, np.float32(self.edge_scale))
            values, spare = spare, values
        return values[1:-1, 1:-1, 1:-1]
