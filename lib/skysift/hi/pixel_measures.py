"""One source's measurements in voxels and in the cube's own values."""

import math

import numpy as np

from ..arrays import box_shape
from .boxes import SLAB_VOXELS, Slab, Source, channel_runs, grow
from .noise_correlation import NoiseCorrelation, noise_level, noise_voxels
from .profiles import line_widths
from .shapes import ellipse, kinematic_angles

SPATIAL_EDGE, SPECTRAL_EDGE, BLANKS, NEIGHBOUR = 1, 2, 4, 8

MEASURES = (
    *("id", "n_pix", "flag", "x", "y", "z", "x_peak", "y_peak", "z_peak"),
    *("x_min", "x_max", "y_min", "y_max", "z_min", "z_max"),
    *("f_min", "f_max", "f_sum", "fill", "mean", "std", "skew", "kurt", "rms"),
    *("w20", "w50", "wm50", "ell_maj", "ell_min", "ell_pa", "ell3s_maj", "ell3s_min", "ell3s_pa"),
    *("kin_pa", "gradient_pa", "err_x", "err_y", "err_z", "err_f_sum"),
)

# With fewer unlabelled voxels than this in its box, a source's noise comes from a wider one.
_FEWEST_NOISE_VOXELS = 100


def measure_source(source: Source, correlation: NoiseCorrelation) -> dict[str, float]:
    """Return the `MEASURES` of a source; those that it does not define are NaN."""
    row = dict.fromkeys(MEASURES, math.nan) | {"id": source.id, "kin_pa": -1.0}
    depth, height, width = source.shape
    for name, side in zip("zyx", source.box, strict=True):
        row[f"{name}_min"], row[f"{name}_max"] = side.start, side.stop - 1
        row[f"{name}_peak"] = side.start

    spectrum, image, channels = np.zeros(depth), np.zeros(height * width), np.zeros(height * width)
    lowest, highest, flag = math.inf, -math.inf, _edge_flags(source)
    noise, stride = [], math.prod(source.shape) // SLAB_VOXELS + 1
    for slab in source:
        z, y, x, values = slab.voxels
        pixels = y * width + x
        spectrum += np.bincount(z, values, depth)
        image += np.bincount(pixels, values, image.size)
        channels += np.bincount(pixels, minlength=image.size)
        lowest, highest = values.min(initial=lowest), values.max(initial=highest)
        flag |= _contact_flags(slab, source.id)
        data = slab.data[slab.inner]
        noise.append(data[noise_voxels(data, slab.labels[slab.inner])][::stride].copy())
    count, total = int(channels.sum()), spectrum.sum()
    rms = _local_noise(source, np.concatenate(noise))
    row |= {"n_pix": count, "flag": flag, "rms": rms, "fill": count / math.prod(source.shape)}
    if not count:
        return row

    mask = None if source.whole is None else source.whole.mask
    voxel_error = rms * math.sqrt(correlation.inflation(source.shape, count, mask))
    row |= {"f_min": lowest, "f_max": highest, "f_sum": total, "mean": total / count}
    row["err_f_sum"] = voxel_error * math.sqrt(count)

    # Absorption is measured as emission of the opposite sign.
    sign = -1.0 if total < 0 else 1.0
    spectrum, image = sign * spectrum, sign * image
    row |= _weighted_measures(source, sign, rms, voxel_error, count, total / count)
    row |= line_widths(spectrum)
    row |= _ellipses(image, channels, width, row["x"], row["y"], rms)

    peak_y, peak_x = divmod(int(np.argmax(np.where(channels > 0, image, -np.inf))), width)
    for name, side, peak in zip(
        "zyx", source.box, (int(spectrum.argmax()), peak_y, peak_x), strict=True
    ):
        row[name] += side.start
        row[f"{name}_peak"] += peak
    return row


def _edge_flags(source: Source) -> int:
    z, y, x = (
        side.start == 0 or side.stop == length
        for side, length in zip(source.box, source.data.shape, strict=True)
    )
    return SPATIAL_EDGE * (x or y) | SPECTRAL_EDGE * z


def _contact_flags(slab: Slab, label: int) -> int:
    """Flag blanks and other sources that lie in or share a face with this source."""
    own = slab.labels == label
    flag = 0
    for bit, other in ((BLANKS, ~np.isfinite(slab.data)), (NEIGHBOUR, (slab.labels > 0) & ~own)):
        if other.any():
            views = [(np.moveaxis(own, axis, 0), np.moveaxis(other, axis, 0)) for axis in range(3)]
            beside = any((a[1:] & b[:-1]).any() or (a[:-1] & b[1:]).any() for a, b in views)
            flag |= bit * bool(beside or (own & other).any())
    return flag


def _local_noise(source: Source, inside: np.ndarray) -> float:
    if inside.size >= _FEWEST_NOISE_VOXELS:
        return noise_level(inside)
    wider = grow(source.box, (2, 8, 8), source.data.shape)
    stride = math.prod(box_shape(wider)) // SLAB_VOXELS + 1
    samples, unlabelled = [], False
    for part in channel_runs(wider):
        data, labels = np.asarray(source.data[part]), np.asarray(source.labels[part])
        samples.append(data[noise_voxels(data, labels)][::stride].copy())
        unlabelled |= bool(np.isfinite(data[~(labels > 0)]).any())
    return noise_level(np.concatenate(samples)) if unlabelled else math.nan


def _weighted_measures(
    source: Source, sign: float, rms: float, voxel_error: float, count: int, mean: float
) -> dict[str, float]:
    """Measure what needs the source's sign, mean and noise. Positions are within its box."""
    depth = source.shape[0]
    powers = np.zeros(3)
    # For each axis, the flux and the number of positive voxels at each place along it.
    profiles = [np.zeros((2, length)) for length in source.shape]
    bright = np.zeros((3, depth))
    for slab in source:
        z, y, x, values = slab.voxels
        deviations = values - mean
        squares = deviations * deviations
        powers += squares.sum(), (squares * deviations).sum(), (squares * squares).sum()
        positive = np.maximum(sign * values, 0)
        is_positive = np.sign(positive)
        for profile, places in zip(profiles, (z, y, x), strict=True):
            profile += [np.bincount(places, w, profile.shape[1]) for w in (positive, is_positive)]
        above = np.flatnonzero(positive > 3 * rms)
        flux = positive[above]
        bright += [
            np.bincount(z[above], w, depth) for w in (flux, flux * x[above], flux * y[above])
        ]

    row = {}
    second, third, fourth = powers / count
    if second > 0:
        row["std"] = math.sqrt(powers[0] / (count - 1))
        row["skew"], row["kurt"] = third / second**1.5, fourth / second**2 - 3
    for name, (flux, number) in zip("zyx", profiles, strict=True):
        places = np.arange(len(flux))
        if flux.any():
            row[name] = float(flux @ places / flux.sum())
            lever = math.sqrt(number @ (places - row[name]) ** 2)
            row[f"err_{name}"] = voxel_error * lever / flux.sum()
        else:
            row[name] = places.mean()
    row["kin_pa"], row["gradient_pa"] = kinematic_angles(*bright)
    return row


def _ellipses(
    image: np.ndarray, channels: np.ndarray, width: int, x: float, y: float, rms: float
) -> dict[str, float]:
    pixels = np.flatnonzero(image > 0)
    rows, columns = np.divmod(pixels, width)
    flux = image[pixels]
    significant = (flux > 3 * rms * np.sqrt(channels[pixels])).astype(float)
    return {
        f"{prefix}_{name}": value
        for prefix, weights in (("ell", flux), ("ell3s", significant))
        for name, value in zip(
            ("maj", "min", "pa"), ellipse(columns - x, rows - y, weights), strict=True
        )
    }
