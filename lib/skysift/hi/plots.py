"""Figures of cubes and their sources, and a table short enough to read."""

import math
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import QTable, Row, Table
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from ..cubes import Cube
from ..drawing import draw_map, new_figure, unit_label
from .boxes import label_array
from .cubelets import SourceProducts, source_products
from .moments import Moments, spectral_scale
from .noise_correlation import noise_level
from .physical import KMS, beam_in_pixels

# A quick look reads evenly spaced channels up to this many voxels.
_QUICK_LOOK_VOXELS = 2**27
_MOST_LABELS = 60
_ACCENT = "tab:red"


def _draw_beam(axes: Any, cube: Cube) -> None:
    if cube.beam is None or cube.celestial is None:
        return
    covariance = beam_in_pixels(cube, cube.shape[2] / 2, cube.shape[1] / 2)
    if np.isfinite(covariance).all():
        variances, directions = np.linalg.eigh(covariance)
        minor, major = np.sqrt(8 * np.log(2) * variances)
        angle = math.degrees(math.atan2(*directions[::-1, 1]))
        corner = (0.7 * major + 0.5,) * 2
        axes.add_patch(Ellipse(corner, major, minor, angle=angle, fc="white", ec="black"))


def _spectral_axis(cube: Cube, channels: np.ndarray) -> tuple[np.ndarray, str]:
    values, _, name = spectral_scale(cube, channels.astype(float), velocity=True)
    values = values.to(u.MHz) if values.unit.is_equivalent(u.Hz) else values
    return values.value, name + ("" if cube.spectral is None else unit_label(values.unit))


def plot_cube(cube: Cube, title: str = "") -> Figure:
    """Show each sight line's peak and each channel's noise; of a mask, where it is marked.

    Of a cube over 134 megavoxels, evenly spaced channels are read.
    """
    step = math.ceil(math.prod(cube.shape) / _QUICK_LOOK_VOXELS)
    channels = np.arange(0, len(cube), step)
    is_mask = np.dtype(cube.data.dtype).kind == "b"
    image = np.full(cube.shape[1:], 0 if is_mask else np.nan, np.float32)
    profile: list[Any] = []
    for channel in channels:
        plane = np.asarray(cube.data[channel])
        if is_mask:
            image += plane
            profile.append(100 * plane.mean())
            continue
        np.fmax(image, plane, out=image)
        sample = plane.ravel()[:: plane.size // 2**16 | 1]
        sample = sample[np.isfinite(sample)]
        profile.append([noise_level(part) or np.nan for part in (sample, sample[sample < 0])])

    figure = new_figure(11, 4.2)
    grid = figure.add_gridspec(1, 2)
    what = ("Marked channels", "Marked voxels (%)") if is_mask else ("Peak", "Noise")
    sky = cube.sky_map(image, what[0], None if is_mask else cube.unit)
    limits: Any = {"vmin": 0, "vmax": max(image.max(), 1)} if is_mask else {}
    _draw_beam(draw_map(figure, grid[0], sky, what[0], cmap="cividis", **limits), cube)
    axes = figure.add_subplot(grid[1])
    along, label = _spectral_axis(cube, channels)
    axes.plot(along, profile, drawstyle="steps-mid", lw=1)
    if not is_mask:  # The two part where emission fills a channel.
        axes.legend(["from all voxels", "from negative voxels"], frameon=False)
    axes.set(
        xlabel=label, ylabel=what[1] + unit_label(sky.unit), ylim=(0, axes.get_ylim()[1] * 1.1)
    )
    sampled = f" (one channel in {step})" if step > 1 else ""
    figure.suptitle(title + sampled, parse_math=False)
    return figure


def plot_scores(scores: np.ndarray, signs: np.ndarray, reliability: np.ndarray) -> Figure:
    """Compare the default finder's scores in a cube with those after flipping its sign."""
    figure = new_figure(11, 3.4)
    counts, chances = figure.subplots(1, 2, sharex=True)
    edges = np.arange(-6, 14)
    shown = np.minimum(scores, edges[-1] - 0.5)
    counts.hist(shown[signs > 0], edges, color="tab:blue", alpha=0.6, label="cube")
    counts.hist(shown[signs < 0], edges, color=_ACCENT, histtype="step", label="flipped cube")
    counts.set(yscale="symlog", ylabel="Candidates")
    counts.legend(frameon=False)
    chances.plot(shown[signs > 0], reliability[signs > 0], ".", color="tab:blue")
    chances.set(ylabel="Reliability", ylim=(-0.03, 1.03))
    figure.supxlabel(f"Score (log odds; the last bin is {edges[-2]} or more)", fontsize="medium")
    return figure


def _show_moments(figure: Figure, places: Any, moments: Moments) -> list[Any]:
    inside = moments.channels.data > 0
    mom0 = moments.mom0.derived(np.where(inside, moments.mom0.data, np.nan), "", moments.mom0.unit)
    # Blue is the approaching side on a frequency axis too.
    is_frequency = u.Hz.is_equivalent(moments.mom1.unit)
    colours = "coolwarm_r" if is_frequency else "coolwarm"
    return [
        draw_map(figure, places[0], mom0, "Moment 0", cmap="viridis"),
        draw_map(figure, places[1], moments.mom1, "Moment 1", cmap=colours),
    ]


def _strongest(catalog: QTable, count: int) -> QTable:
    return catalog[np.argsort(-np.nan_to_num(abs(catalog["snr"])), kind="stable")[:count]]


def main_columns(catalog: QTable, *, count: int = 20) -> Table:
    """Return the strongest sources' main columns, rounded, without those that are all blank."""
    formats = {"id": "d", "name": "s", "snr": ".1f", "rel": ".2f", "flag": "d", "v_opt": ".1f"}
    formats |= dict.fromkeys(("flux_jykms", "w50_kms", "distance"), ".4g")
    formats |= {"hi_mass": ".2e", "size_kpc": ".3g"}
    table = Table(_strongest(catalog, count)[list(formats)])
    table["v_opt"] = table["v_opt"].to(KMS)
    for name, style in formats.items():
        table[name].format = style
        if len(table) and table[name].dtype.kind == "f" and np.isnan(table[name]).all():
            del table[name]
    return table


def plot_moments(moments: Moments, catalog: QTable) -> Figure:
    """Show moments 0 and 1 of the whole field, with the ids of the 60 strongest sources."""
    figure = new_figure(11, 4.6)
    first, _ = _show_moments(figure, figure.add_gridspec(1, 2), moments)
    for label, x, y in _strongest(catalog, _MOST_LABELS).iterrows("id", "x", "y"):
        box = {"boxstyle": "round,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.7}
        place = {"xytext": (5, 5), "textcoords": "offset points"}
        first.annotate(str(label), (x, y), color=_ACCENT, size="small", bbox=box, **place)
    figure.suptitle(f"{len(catalog) or 'No'} source{'' if len(catalog) == 1 else 's'}")
    return figure


def _headline(row: Row) -> str:
    parts = [f"{row['id']}: {row['name']}"]
    for name, text in (
        ("snr", "S/N {:.1f}"),
        ("flux_jykms", "{:.3g} Jy km/s"),
        ("w50_kms", "w50 {:.3g} km/s"),
        ("distance", "{:.3g} Mpc"),
        ("hi_mass", "H I mass {:.2e} M☉"),
    ):
        if np.isfinite(value := u.Quantity(row[name]).value):
            parts.append(text.format(value))
    parts += ["Milky Way velocity"] * bool(row["milky_way"])
    return "  ·  ".join(parts + [f"flag {row['flag']}"] * bool(row["flag"]))


def plot_source(source: SourceProducts) -> Figure:
    """Show one source's moments 0 and 1, its spectrum, and the cut along its kinematic axis."""
    figure = new_figure(13, 3.2)
    grid = figure.add_gridspec(1, 4)
    first, second = _show_moments(figure, grid, source.moments)
    _draw_beam(first, source.cube)
    for coordinate in getattr(second, "coords", ()):
        coordinate.set_ticklabel_visible(False)
        coordinate.set_axislabel("")
    angle = math.radians(source.angle)
    x, y = source.centre
    second.axline((x, y), (x - math.sin(angle), y + math.cos(angle)), c="0.3", lw=0.7, ls="--")

    along, label = _spectral_axis(source.cube, np.arange(len(source.cube)))
    axes, spectrum = figure.add_subplot(grid[2]), source.spectrum
    axes.axhline(0, c="0.8", lw=0.8)
    for name, text, colour in (("f_aperture", "outline", "0.6"), ("f_sum", "mask", "tab:blue")):
        axes.plot(along, spectrum[name].value, c=colour, lw=1, drawstyle="steps-mid", label=text)
    axes.set_title("Spectrum" + unit_label(spectrum["f_sum"].unit), fontsize="medium")
    axes.set_xlabel(label)
    axes.legend(fontsize="x-small", frameon=False)

    axes, pv = figure.add_subplot(grid[3]), source.pv
    rms = np.nan_to_num(u.Quantity(source.row["rms"]).value)
    peak = np.fmax.reduce(pv.data, axis=None, initial=0)
    limits = {"vmin": -2 * rms, "vmax": max(5 * rms, peak)}
    axes.pcolormesh(pv.offsets.value, along, pv.data, cmap="Greys", shading="nearest", **limits)
    if pv.mask.any() and not pv.mask.all() and len(along) > 1:
        axes.contour(pv.offsets.value, along, pv.mask, [0.5], colors=_ACCENT, linewidths=0.7)
    axes.set_title("Major axis" + unit_label(pv.unit), fontsize="medium")
    axes.set(xlabel="offset" + unit_label(pv.offsets.unit), ylabel=label)
    figure.suptitle(_headline(source.row), x=0.01, ha="left", parse_math=False)
    return figure


def plot_gallery(cube: Cube, labels: Any, catalog: QTable, *, count: int = 6) -> list[Figure]:
    """Return `plot_source` for the ``count`` sources of highest signal-to-noise ratio."""
    labels = label_array(cube, labels)
    return [plot_source(source_products(cube, labels, row)) for row in _strongest(catalog, count)]
