"""SoFiA's noise estimators, which all measure spread about zero, as compiled kernels."""

from typing import Any

import numpy as np

from skysift.hi.noise_correlation import MAD_TO_SIGMA

from .simd import (
    LANES,
    at_least,
    count_bits,
    first_bits,
    kernel,
    load_some,
    lowest_bit,
    magnitude,
    multiply_add,
    splat,
    store,
)

MAD, STD, GAUSS, UPPER_MAD, MEDIAN, MEAN = range(6)
STATISTICS = {"mad": MAD, "std": STD, "gauss": GAUSS, "median": MEDIAN, "mean": MEAN}
# Each range is the factor that makes its values positive; 0 stands for the absolute value.
FLUX_RANGES = {"negative": -1, "positive": 1, "full": 0}

_SMALLEST = np.finfo(np.float32).smallest_subnormal
_BINS = 101
_FEWEST_IN_WINDOW = 10


@kernel
def _key(value: np.float32, side: int) -> np.float32:
    return abs(value) if side == 0 else value * np.float32(side)


@kernel
def _select(values: np.ndarray, low: int, high: int, rank: int) -> np.float32:
    """Partition values[low:high] about position ``rank`` and return the value there."""
    state = 12345
    while high - low > 1:
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        a, b, c = values[low + state % (high - low)], values[(low + high) // 2], values[high - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        for ties in range(2):
            # Swapping every element costs less than a branch that cannot be predicted.
            split = np.uint64(low)
            for i in range(np.uint64(low), np.uint64(high)):
                value = values[i]
                values[i] = values[split]
                values[split] = value
                split += np.uint64((value <= pivot) if ties else (value < pivot))
            middle: Any = np.int64(split)
            if middle > low:
                break
        if rank >= middle:
            low = middle
        elif ties:
            break
        else:
            high = middle
    return values[rank]


@kernel
def _count(values: np.ndarray, start: int, stop: int, side: int, floor: np.float32) -> int:
    """Count the values whose key is at least ``floor``."""
    count = 0
    for i in range(start, stop, LANES):
        vector = load_some(values, i, stop - i)
        keys = multiply_add(vector, splat(side), splat(0)) if side else magnitude(vector)
        count += count_bits(at_least(keys, splat(floor)))
    return count


@kernel
def _middle_pair(
    values: np.ndarray,
    start: int,
    stop: int,
    side: int,
    floor: np.float32,
    count: int,
    spare: np.ndarray,
) -> tuple[float, float]:
    """Return the lower and upper median of the ``count`` keys that are at least ``floor``.

    A sample brackets the median, one vector pass collects the few keys inside the bracket, and
    only those are partitioned. The result is exact: a bracket that misses is opened fully.
    """
    low, high = floor, np.float32(np.inf)
    if count > 300:
        sampled = 0
        for i in range(start, stop, int(np.exp(np.log(count) / 3)) | 1):
            spare[sampled] = _key(values[i], side)
            sampled += spare[sampled] >= floor
        reach = int(1.3 * np.sqrt(sampled)) + 1
        if sampled > 30:
            low = _select(spare, np.int64(0), sampled, sampled // 2 - reach)
            high = _select(spare, sampled // 2 - reach, sampled, sampled // 2 + reach)
    while True:
        inside = above = 0
        for i in range(start, stop, LANES):
            vector = load_some(values, i, stop - i)
            keys = multiply_add(vector, splat(side), splat(0)) if side else magnitude(vector)
            from_low = at_least(keys, splat(low))
            above += count_bits(from_low)
            word = from_low & at_least(splat(high), keys)
            while word:
                spare[np.uint64(inside)] = _key(values[np.uint64(i + lowest_bit(word))], side)
                inside += 1
                word &= word - 1
        lower, upper = (count - 1) // 2 - (count - above), count // 2 - (count - above)
        if lower >= 0 and upper < inside:
            break
        low, high = floor, np.float32(np.inf)
    second = _select(spare, np.int64(0), inside, upper)
    first = second if lower == upper else spare[0]
    for i in range(np.uint64(upper)):
        first = max(first, spare[i])
    return float(first), float(second)


@kernel
def _gaussian_width(values: np.ndarray, start: int, stop: int, side: int) -> float:
    """Fit a Gaussian about zero to a histogram whose range is set by a first histogram."""
    low = high = 0.0
    for i in range(start, stop, LANES):
        vector = load_some(values, i, stop - i)
        word = at_least(splat(low), vector) | at_least(vector, splat(high))
        while word:
            value = values[i + lowest_bit(word)]
            low, high, word = min(low, value), max(high, value), word & (word - 1)
    if side == 0:
        high = min(high, -low)
        low = -high
    elif side < 0:
        high = 0.0
    else:
        low = 0.0
    counts = np.zeros(_BINS + 8, np.int64)
    for second in range(2):
        if not high > low:
            return np.nan
        width = (high - low) / (_BINS - 1)
        for i in range(_BINS):
            counts[i] = 0
        for i in range(start, stop):
            # Values outside go to spare bins in turn, which is faster than skipping them.
            inside = (values[i] >= low) & (values[i] <= high)
            place = (values[i] - low) / width + 0.5 if inside else float(_BINS + i % 8)
            counts[np.uint64(place)] += 1
        if not second:
            total = first_moment = second_moment = 0.0
            for i in range(_BINS):
                total += counts[i]
                first_moment += counts[i] * i
                second_moment += counts[i] * i * i
            variance = second_moment / total - (first_moment / total) ** 2
            shrink = 5 * np.sqrt(variance) / _BINS
            low, high = low * shrink, high * shrink
    n = sx = sy = sxx = sxy = 0.0
    for i in range(1, _BINS - 1):
        if counts[i]:
            x, y = (i + low / width) ** 2, np.log(counts[i])
            n, sx, sy, sxx, sxy = n + 1, sx + x, sy + y, sxx + x * x, sxy + x * y
    slope = (n * sxy - sx * sy) / (n * sxx - sx * sx)
    return np.sqrt(-0.5 / slope) * width


@kernel
def _estimate(
    values: np.ndarray,
    start: int,
    stop: int,
    origin: int,
    size: int,
    statistic: int,
    side: int,
    spare: np.ndarray,
) -> float:
    """Return a statistic of values[start:stop], or NaN where no value counts.

    ``size`` and ``origin`` reproduce SoFiA's sampling, which runs backwards, never reaches the
    position ``origin``, and stops once a one-sided range has supplied ``size // 2`` values.
    """
    floor = np.float32(_SMALLEST if side else 0)
    if statistic >= MEDIAN:
        side, floor = 1, np.float32(-np.inf)
    if statistic in (STD, MEAN):
        total, count = 0.0, 0
        for i in range(start, stop):
            value = np.float64(values[i])
            wanted = _key(values[i], side) >= floor
            total += (value * value if statistic == STD else value) if wanted else 0.0
            count += int(wanted)
        return np.sqrt(total / count) if statistic == STD else total / count
    if statistic in (MAD, GAUSS):
        start = max(start, origin + 1)
    if statistic == GAUSS:
        return _gaussian_width(values, start, stop, side)
    count = _count(values, start, stop, side, floor)
    while statistic == MAD and side and count > size // 2:
        count -= int(_key(values[start], side) >= floor)
        start += 1
    if count == 0:
        return np.nan
    lower, upper = _middle_pair(values, start, stop, side, floor, count, spare)
    middle = upper if statistic == UPPER_MAD else (lower + upper) / 2
    return middle if statistic == MEDIAN else middle * MAD_TO_SIGMA


@kernel
def estimate_windows(
    block: np.ndarray,
    windows: np.ndarray,
    statistic: int,
    side: int,
    skip: int,
    buffer: np.ndarray,
    spare: np.ndarray,
    results: np.ndarray,
) -> None:
    """Fill ``results`` with a statistic of each window of a block.

    ``windows`` is (n, 3, 2), the start and stop on each axis. ``buffer`` and ``spare`` hold the
    largest window and a vector more. With a negative ``skip`` they are the windows of a grid, where
    blanks do not count as positions. Otherwise they are whole rows, whose first ``skip`` values lie
    at SoFiA's position 0.
    """
    _, ny, nx = block.shape
    flat = block.reshape(-1)
    for n in range(len(windows)):
        if skip >= 0:
            values, start, stop = flat, windows[n, 0, 0] * nx, windows[n, 0, 1] * nx
            origin, size = start + skip - 1, windows[n, 2, 1]
        else:
            values, start, stop, size = buffer, 0, 0, 0
            x0, width = windows[n, 2, 0], windows[n, 2, 1] - windows[n, 2, 0]
            for z in range(windows[n, 0, 0], windows[n, 0, 1]):
                for y in range(windows[n, 1, 0], windows[n, 1, 1]):
                    source = (z * ny + y) * nx + x0
                    # Whole vectors are copied; the next row overwrites the surplus.
                    for x in range(0, width, LANES):
                        vector = load_some(flat, source + x, len(flat) - source - x)
                        store(buffer, stop + x, vector)
                        size += count_bits(at_least(vector, vector) & first_bits(width - x))
                    stop += width
            if size < _FEWEST_IN_WINDOW:
                results[n] = np.nan
                continue
            origin = 0
            while np.isnan(buffer[origin]):
                origin += 1
        results[n] = _estimate(values, start, stop, origin, size, statistic, side, spare)


def estimate_rows(
    rows: np.ndarray, statistic: int, side: int, *, skip: int = 1, padding: int = 0
) -> np.ndarray:
    """Return a statistic of each row of an array. ``padding`` of its blanks are not voxels."""
    count, length = rows.shape
    windows = np.zeros((count, 3, 2), np.int64)
    windows[:, 0] = np.arange(count)[:, None] + [0, 1]
    windows[:, 2, 1] = length - padding
    spare, results = np.empty(length, np.float32), np.empty(count)
    block = np.ascontiguousarray(rows, np.float32).reshape(count, 1, length)
    estimate_windows(block, windows, statistic, side, skip, spare, spare, results)
    return results
