"""The finders that mark voxels: smooth-and-clip, and a plain threshold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from skysift.arrays import Box, box_shape, new_array
from skysift.cubes import Cube
from skysift.errors import InputError
from skysift.progress import progress_bar
from skysift.tiling import run_pieces, tiles, worker_count

from .estimators import estimate_rows
from .inputs import companion
from .masks import BitMask
from .memory import Budget, Derived, Held, held, in_threads, progress_label, sample_stride
from .noise import estimator, sample_noise, scale_noise
from .parfile import SettingsLike, as_settings
from .settings import SofiaSettings
from .simd import LANES, at_least, kernel, load, lowest_bit, magnitude, splat, words_for
from .smoothing import LEAST_STEP, Kernel, smooth_piece

_RING_BYTES = 12 * 2**20  # The smoothed channels that a worker keeps should stay in the cache.
_PIECE_VOXELS = 2**26
_PILOT_FROM_VOXELS, _PILOT_PIECES = 2**22, 24
_MARGIN = 1.15  # The factor by which the true noise may differ from the pilot's.


@kernel
def _clip_slab(
    slab: np.ndarray,
    marks: np.ndarray,
    low: np.float32,
    high: np.float32,
    offset: int,
    sure: np.ndarray,
    places: np.ndarray,
    sizes: np.ndarray,
    count: int,
) -> int:
    """Set ``sure`` where unmarked voxels reach ``high``, and list those that only reach ``low``.

    The list gets their bit positions plus ``offset``. Its new length is returned, even if that is
    more than it can hold.
    """
    depth, height, words = marks.shape
    flat = slab.reshape(-1)
    for row in range(depth * height):
        z, y = divmod(row, height)
        for w in range(words):
            start = row * slab.shape[2] + w * LANES
            vector = magnitude(load(flat, start))
            word = at_least(vector, splat(low)) & ~marks[z, y, w]
            if word:
                sure[z, y, w] = word & at_least(vector, splat(high))
                word ^= sure[z, y, w]
            while word:
                if count < len(places):
                    places[count] = offset + (row * words + w) * LANES + lowest_bit(word)
                    sizes[count] = abs(flat[start + lowest_bit(word)])
                count += 1
                word &= word - 1
    return count


@kernel
def _sample_slab(
    slab: np.ndarray,
    start: int,
    ny: int,
    nx: int,
    stride: int,
    index: np.ndarray,
    values: np.ndarray,
    count: int,
) -> int:
    """List the voxels whose flat position, counted from ``start``, is a multiple of ``stride``."""
    for z in range(slab.shape[0]):
        first = start + z * ny * nx
        for k in range(-(-first // stride), -(-(first + slab.shape[1] * nx) // stride)):
            y, x = divmod(k * stride - first, nx)
            index[count], values[count] = k, slab[z, y, x]
            count += 1
    return count


def _above(level: float) -> np.float32:
    """Return the lowest single-precision number that exceeds ``level``."""
    nearest = np.float32(min(level, 3e38))
    return nearest if float(nearest) > level else np.nextafter(nearest, np.float32(np.inf))


class _Clipped(NamedTuple):
    """What one piece adds to the noise sample and to the mask."""

    sample_places: np.ndarray
    sample: np.ndarray
    word_places: np.ndarray
    words: np.ndarray
    places: np.ndarray  # Bits that are to be set only if their size exceeds the final level.
    sizes: np.ndarray
    complete: bool


@dataclass(frozen=True)
class _Pass:
    """One smoothing of a cube whose marked voxels are replaced by ``replacement``.

    Given the codes of a ``channel_estimator``, each smoothed channel is divided by its own noise.
    """

    data: Any
    mask: BitMask
    smoothing: Kernel
    replacement: float
    channel_estimator: tuple[int, int] | None = None

    def slabs(self, box: Box) -> Iterator[tuple[int, np.ndarray]]:
        marks, (_, ny, nx) = self.mask.words, self.mask.shape
        for z, slab in smooth_piece(self.data, marks, self.replacement, self.smoothing, *box[:2]):
            if self.channel_estimator is not None:
                planes, padding = slab.reshape(len(slab), -1), slab[0].size - ny * nx
                noise = estimate_rows(planes, *self.channel_estimator, padding=padding)
                planes /= np.where(noise > 0, noise, np.nan).astype(np.float32)[:, None]
            yield z, slab

    @property
    def row_bytes(self) -> int:
        """The memory that a piece needs for each of its rows."""
        channels = 2 * self.smoothing.reach_z + 3 * LEAST_STEP
        return 4 * LANES * words_for(self.mask.shape[2]) * channels

    def pieces(self, voxels: int = _PIECE_VOXELS) -> list[Box]:
        """Cut the cube into bands of rows, and those into runs of channels."""
        (nz, ny, nx), budget = self.mask.shape, self.mask.budget
        rows = max(_RING_BYTES // self.row_bytes, 8 * self.smoothing.reach_xy)
        bands = -(-ny // max(min(rows, budget.worker_bytes // (2 * self.row_bytes)), 4))
        rows = ny if self.channel_estimator else -(-ny // bands)
        voxels = min(voxels, 8 * budget.worker_bytes, nz * ny * nx // (4 * worker_count()))
        runs = -(-nz // max(voxels // (rows * nx), 8 * self.smoothing.reach_z, 4))
        return [tile.core for tile in tiles((nz, ny, nx), (-(-nz // runs), rows, nx))]

    def clip_piece(self, low: float, high: float, box: Box) -> _Clipped:
        shape, size, voxels = self.mask.shape, self.mask.size, math.prod(box_shape(box))
        stride, marks = sample_stride(shape), np.ascontiguousarray(self.mask.words[box[:2]])
        sure = np.zeros_like(marks)
        room = (
            min(voxels // 32, self.mask.budget.limit * voxels // (100 * size)) if low < high else 0
        )
        places, sizes = np.empty(room, np.int64), np.empty(room, np.float32)
        index = np.empty(voxels // stride + len(marks), np.int32)
        sample = np.empty(len(index), np.float32)
        listed = sampled = 0
        limits = _above(low), _above(high)
        for z, slab in self.slabs(box):
            start = (z * shape[1] + box[1].start) * shape[2] - size % stride
            sampled = _sample_slab(slab, start, *shape[1:], stride, index, sample, sampled)
            part = slice(z - box[0].start, z - box[0].start + len(slab))
            offset = part.start * marks[0].size * LANES
            listed = _clip_slab(
                slab, marks[part], *limits, offset, sure[part], places, sizes, listed
            )
        used = np.flatnonzero(sure)
        return _Clipped(
            index[:sampled], sample[:sampled], used, sure.ravel()[used],
            places[:listed].copy(), sizes[:listed].copy(), listed <= room,
        )  # fmt: skip

    def guess_noise(self, statistic: int, side: int) -> float:
        """Return the noise in a few short strips that are spread evenly over the cube."""
        nz, ny, nx = self.mask.shape
        if self.channel_estimator:
            return 1.0
        if self.mask.size < _PILOT_FROM_VOXELS:
            return math.nan

        def strip(k: int) -> np.ndarray:
            z, y = int((k * 0.618034 + 0.3) % 1 * nz), int((k + 0.5) / _PILOT_PIECES * ny)
            _, slab = next(self.slabs((slice(z, z + 1), slice(y, min(y + 8, ny)))))
            return slab[..., :nx].ravel()

        values = np.concatenate(list(in_threads(strip, range(_PILOT_PIECES))))
        return float(estimate_rows(values[None], statistic, side)[0])

    def clip(self, level: float, done: dict[int, _Clipped] | None = None) -> None:
        """Mark the voxels above ``level``. ``done`` has results that settle it for some pieces."""
        boxes, done = self.pieces(), dict(done or {})
        rest = [k for k in range(len(boxes)) if k not in done]
        results = run_pieces(partial(self.clip_piece, level, level), [boxes[k] for k in rest])
        # The mask changes only now, since every piece reads its neighbours' marks.
        for k, result in (done | dict(zip(rest, results, strict=True))).items():
            words = np.ascontiguousarray(self.mask.words[boxes[k][:2]])
            words.ravel()[result.word_places] |= result.words
            places = result.places[result.sizes >= _above(level)]
            np.bitwise_or.at(words.ravel(), places // LANES, 1 << places % LANES)
            self.mask.words[boxes[k][:2]] = words

    def measure_and_clip(self, threshold: float, statistic: int, side: int) -> float:
        """Mark the voxels above a multiple of the smoothed cube's noise, and return that noise.

        The noise is known only once the whole cube is smoothed. Rather than store that cube or
        smooth it twice, this clips at a guess and lists the voxels near the guess. If the guess
        proves too far off, the cube is smoothed again, so the result never depends on it.
        """
        guess = threshold * self.guess_noise(statistic, side)
        low, high = (guess / _MARGIN, guess * _MARGIN) if guess > 0 else (math.inf, math.inf)
        results = list(run_pieces(partial(self.clip_piece, low, high), self.pieces()))
        sample = np.empty(self.mask.size // sample_stride(self.mask.shape), np.float32)
        for result in results:
            sample[result.sample_places] = result.sample
        noise = sample_noise(sample, self.mask.shape, statistic, side)
        if noise > 0:
            held = low <= threshold * noise <= high
            self.clip(
                threshold * noise, {k: r for k, r in enumerate(results) if held and r.complete}
            )
        return noise

    def stored(self, store: Any) -> Any:
        """Fill an array with the smoothed cube."""

        def smooth(box: Box) -> np.ndarray:
            block = np.empty(box_shape(box), np.float32)
            for z, slab in self.slabs(box):
                block[z - box[0].start :][: len(slab)] = slab[..., : block.shape[2]]
            return block

        boxes = self.pieces(min(self.mask.budget.worker_bytes // 16, 2**23))
        for box, block in zip(boxes, in_threads(smooth, boxes), strict=True):
            store[box] = block
        return store


def _noise(data: Held, settings: SofiaSettings, section: str) -> float:
    noise = sample_noise(data.sample, data.shape, *estimator(settings, section))
    if not noise > 0:
        side = settings[f"{section}.fluxRange"]
        cause = "the cube is mostly zero" if side == "full" else f"the cube has no {side} values"
        if np.isnan(data.sample).all():
            cause = "the cube is blank, or flagging or noise scaling has left it so"
        raise InputError(f"The noise cannot be measured ({section}.fluxRange = {side}): {cause}.")
    return noise


def _kernels(shape: tuple[int, ...], settings: SofiaSettings) -> list[Kernel]:
    for key, length in (("scfind.kernelsXY", min(shape[1:])), ("scfind.kernelsZ", shape[0])):
        if max(settings[key]) >= length:
            raise InputError(
                f"{key} goes up to {max(settings[key]):g}, but kernels must be smaller than their "
                f"axis, which has {length} pixels here."
            )
    widths = sorted(settings["scfind.kernelsZ"])
    return [Kernel(xy, z) for xy in sorted(settings["scfind.kernelsXY"]) for z in widths]


def _smooth_and_clip(cube: Cube, data: Held, mask: BitMask, settings: SofiaSettings) -> None:
    kernels, noise = _kernels(data.shape, settings), _noise(data, settings, "scfind")
    threshold, replacement = settings["scfind.threshold"], settings["scfind.replacement"] * noise
    rescale = settings["scaleNoise.enable"] and settings["scaleNoise.scfind"]
    store = cache(partial(new_array, data.shape, np.float32, memory=data.budget.limit // 4))
    # A working cube that is in a scratch file leaves its half of the budget free.
    room = data.budget.worker_bytes * (1 if isinstance(data.values, np.ndarray) else 2)
    label = progress_label("Smooth and clip", data.shape)
    for smoothing in progress_bar(iterable=kernels, desc=label, disable=not label):
        if smoothing == Kernel():
            _Pass(data.values, mask, smoothing, -1.0).clip(threshold * noise)
            continue
        step = _Pass(data.values, mask, smoothing, replacement)
        channels_fit = step.row_bytes * data.shape[1] <= room
        if rescale and settings["scaleNoise.mode"] == "spectral" and channels_fit:
            step = replace(step, channel_estimator=estimator(settings, "scaleNoise"))
        elif rescale:
            smoothed = cube.with_data(Derived(step.stored(store()), budget=data.budget))
            step = _Pass(scale_noise(smoothed, settings).data, mask, Kernel(), -1.0)
        step.measure_and_clip(threshold, *estimator(settings, "scfind"))


def _threshold(data: Held, mask: BitMask, settings: SofiaSettings) -> None:
    level = settings["threshold.threshold"]
    if settings["threshold.mode"] == "relative":
        level *= _noise(data, settings, "threshold")
    _Pass(data.values, mask, Kernel(), -1.0).clip(level)


def _mask_cube(cube: Cube, mask: BitMask) -> Cube:
    result = cube.label_cube(mask)
    result.facts["content"] = f"{mask.count:,} marked voxels, {mask.count / mask.size:.2%} of all"
    return result


def _only(finder: str, cube: Cube, settings: SettingsLike) -> Cube:
    settings = as_settings(settings, finder)
    if not settings[finder]:
        return _mask_cube(cube, BitMask(cube.shape, Budget()))
    others = {"scfind.enable": False, "threshold.enable": False, "input.mask": ""}
    return find_voxels(cube, settings.replace(others | {finder: True}))


def smooth_and_clip(cube: Cube, settings: SettingsLike = None) -> Cube:
    """Mark the voxels, of either sign, that stand out after any of the ``scfind`` smoothings.

    Returns
    -------
    Cube
        Booleans on the cube's grid.
    """
    return _only("scfind.enable", cube, settings)


def threshold(cube: Cube, settings: SettingsLike = None) -> Cube:
    """Mark the voxels, of either sign, beyond an absolute level or a multiple of the noise."""
    return _only("threshold.enable", cube, settings)


def find_voxels(cube: Cube, settings: SettingsLike = None) -> Cube:
    """Return the union of `smooth_and_clip`, `threshold` and ``input.mask``, as booleans."""
    settings = as_settings(settings)
    if not any(settings[key] for key in ("scfind.enable", "threshold.enable", "input.mask")):
        raise InputError("Nothing marks voxels: set scfind.enable, threshold.enable or input.mask.")
    given = companion("input.mask", cube, settings) if settings["input.mask"] else None
    data = held(cube.data)
    mask = BitMask(data.shape, data.budget)
    if settings["scfind.enable"]:
        _smooth_and_clip(cube, data, mask, settings)
    if settings["threshold.enable"]:
        _threshold(data, mask, settings)
    if given is not None:
        mask.add(given)
    return _mask_cube(cube, mask)
