"""Training samples for dense networks, which need more context than a patch gives."""

import numpy as np
import torch

from ...maps import SkyMap
from ...spikes import blank_spikes
from ...training import Batch
from ..features import Preprocessing
from ..labelling import AREA, UNKNOWN
from ..sampling import to_model_grid
from .minmax import turned
from .patches import TEST, Patches, targets_and_weights
from .settings import PATCH

CROP = 96
#: A crop stands for this many patches in a batch.
PATCHES_A_CROP = 8


class Crops:
    """Cuts squares around ``patches``, at Hi-GAL's sampling.

    Test areas are blanked before anything is computed. Only the labels in the areas whose
    ``roles`` equal ``role`` count. ``step`` is the size of a model pixel in the map's pixels.
    """

    def __init__(
        self,
        patches: Patches,
        roles: np.ndarray,
        role: int,
        features: Preprocessing,
        step: np.ndarray,
    ) -> None:
        self.patches, self.roles, self.role, self.features = patches, roles, role, features
        self.sides = np.round(CROP * step).astype(int)

    def cut(self, indices: np.ndarray, turns: np.ndarray | None = None) -> Batch:
        """Return features, targets and weights, as `Patches.cut` does."""
        inputs, labels = [], []
        for k, corner in enumerate(self.patches.corners[indices]):
            turn = 0 if turns is None else turns[k]
            values, classes = self._crop(corner + PATCH // 2 - self.sides // 2)
            inputs.append(self.features(blank_spikes(turned(values, turn))))
            labels.append(turned(classes, turn))
        features = torch.from_numpy(np.stack(inputs)).permute(0, 3, 1, 2)
        return features, *targets_and_weights(np.stack(labels))

    def _crop(self, corner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        height, width = self.patches.values.shape
        rows, columns = (at + np.arange(side) for at, side in zip(corner, self.sides, strict=True))
        y, x = np.ix_(rows.clip(0, height - 1), columns.clip(0, width - 1))
        roles = np.where(
            (y == rows[:, None]) & (x == columns), self.roles[y // AREA, x // AREA], TEST
        )
        values = np.where(roles == TEST, np.nan, self.patches.values[y, x])
        classes = np.where(roles == self.role, self.patches.classes[y, x], UNKNOWN)
        if (self.sides == CROP).all():
            return values, classes
        values = np.asarray(to_model_grid(SkyMap(values), self.sides / CROP).data)
        nearest = (((np.arange(CROP) + 0.5) * side / CROP).astype(int) for side in self.sides)
        return values, np.where(np.isfinite(values), classes[np.ix_(*nearest)], UNKNOWN)
