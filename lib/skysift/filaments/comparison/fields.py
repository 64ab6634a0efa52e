"""Choosing parts of a plane for the experiments that would take too long on all of it."""

import math

import numpy as np

from ...arrays import Box
from ..labelling import FILAMENT, TrainingData

#: The paper's stretches of 7 degrees, in Hi-GAL pixels.
STRETCH = 2200


def _samples(data: TrainingData, boxes: list[Box]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the values and classes of about 10,000 pixels of each box."""
    samples = []
    for box in boxes:
        step = max(math.isqrt(math.prod(part.stop - part.start for part in box) // 10_000), 1)
        thinned = tuple(slice(part.start, part.stop, step) for part in box)
        samples.append((np.asarray(data.sky.data[thinned]), np.asarray(data.classes.data[thinned])))
    return samples


def _grid(shape: tuple[int, int], counts: tuple[int, int]) -> list[Box]:
    """Return equal boxes that cover ``shape``, column by column."""
    rows, columns = (
        [slice(k * side // count, (k + 1) * side // count) for k in range(count)]
        for side, count in zip(shape, counts, strict=True)
    )
    return [(row, column) for column in columns for row in rows]


def density_regions(data: TrainingData) -> dict[str, Box]:
    """Return the stretches of ``"high"`` and ``"low"`` median brightness, among those with labels.

    The map is cut along its longer side into at least two stretches, of up to 2,200 pixels a side.
    """
    shape = data.sky.unique_shape
    counts = [math.ceil(side / STRETCH) for side in shape]
    longer = int(shape[1] >= shape[0])
    counts[longer] = max(counts[longer], 2)
    boxes = _grid(shape, (counts[0], counts[1]))
    ranked = [
        (np.nanmedian(values), number, (classes == FILAMENT).any())
        for number, (values, classes) in enumerate(_samples(data, boxes))
        if np.isfinite(values).any()
    ]
    usable = [item for item in ranked if item[2]] or ranked
    return {"high": boxes[max(usable)[1]], "low": boxes[min(usable)[1]]}


def spread_fields(data: TrainingData, pixels: int) -> list[TrainingData]:
    """Return fields of about ``pixels`` in all, spread evenly over the part that is not blank.

    A map of no more than that is one field, as is one without a WCS, on which a trained model
    could not find its folds again.
    """
    shape = data.sky.unique_shape
    if math.prod(shape) <= pixels or data.sky.wcs is None:
        return [data.cut_out(_grid(shape, (1, 1))[0])]
    side = min(max(math.isqrt(pixels // 4), 256), 512)
    boxes = _grid(shape, (max(round(shape[0] / side), 1), max(round(shape[1] / side), 1)))
    filled = np.array([np.isfinite(values).mean() for values, _ in _samples(data, boxes)])
    usable = np.flatnonzero(filled >= 0.8 * filled.max())
    count = min(max(round(pixels * len(boxes) / math.prod(shape)), 1), len(usable))
    chosen = usable[((np.arange(count) + 0.5) * len(usable) / count).astype(int)]
    return [data.cut_out(boxes[number]) for number in chosen]
