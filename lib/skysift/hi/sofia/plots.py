"""The diagnostic plots of the reliability stage."""

import itertools
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtr

from skysift.drawing import new_figure

from .reliability import Densities, Reliability, coordinates

_TITLES = {
    "peak": "log peak / noise",
    "sum": "log sum / noise",
    "mean": "log mean / noise",
    "pix": "log voxels",
    "fill": "log filling factor",
    "chan": "channels",
    "std": "standard deviation / noise",
    "skew": "skewness",
    "kurt": "excess kurtosis",
}
_POSITIVE, _NEGATIVE = "#0072B2", "#D55E00"
_SKELLAM_POINTS = 5000


def _plot_pair(axes: Any, result: Reliability, points: np.ndarray, pair: list[int]) -> None:
    negative, kept = np.asarray(result.table["f_sum"] < 0), np.asarray(result.table["kept"])
    dots = {"marker": ".", "ls": "", "ms": np.clip(120 / np.sqrt(len(points)), 1, 6), "mew": 0}
    for chosen, colour, name in (
        (~negative, _POSITIVE, "positive"),
        (negative, _NEGATIVE, "negative"),
    ):
        axes.plot(
            *points[chosen][:, pair].T, c=colour, alpha=0.6, label=name, rasterized=True, **dots
        )
    axes.plot(*points[kept][:, pair].T, "o", ms=6, mfc="none", mec="black", mew=0.8, label="kept")
    if result.densities is not None:
        angle = np.linspace(0, 2 * np.pi, 90)
        shape = np.linalg.cholesky(result.densities.covariance[np.ix_(pair, pair)]) * result.scale
        outline = result.densities.negative.mean(axis=0)[pair, None]
        axes.plot(*(outline + shape @ [np.cos(angle), np.sin(angle)]), c="black", label="kernel")


def _plot_skellam(axes: Any, densities: Densities, scale: float) -> None:
    values = np.sort(densities.skellam(scale, _SKELLAM_POINTS))
    grid = np.linspace(-4, 4, 161)
    axes.plot(grid, ndtr(grid), c="0.5", ls="--", label="a kernel that fits")
    # The kernel is not normalised, so only the centre and the shape can be compared.
    axes.ecdf(values / (values.std() or 1), c=_NEGATIVE, label="at the negatives")
    axes.axvline(0, c="0.85", lw=0.8, zorder=0)
    axes.set(xlim=(-4, 4), xlabel="(P - N) / √(P + N), over its spread", ylabel="cumulative share")
    axes.set_title(f"Skellam test at kernel scale {scale:.2g}", fontsize="medium")
    axes.legend(loc="upper left", fontsize="small")


def plot_reliability(result: Reliability) -> Figure:
    """See `Reliability.plot`."""
    enabled = result.settings["reliability.enable"]
    names = result.settings["reliability.parameters"]
    if not (enabled and len(result.table)):
        figure = new_figure(6, 0.5)
        text = "There are no detections to plot." if enabled else "Reliability is switched off."
        figure.add_subplot().set_axis_off()
        figure.text(0.5, 0.5, text, ha="center", va="center")
        return figure
    pairs = list(itertools.combinations(range(len(names)), 2))
    count = len(pairs) + (result.densities is not None)
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = new_figure(4.4 * columns, 3.5 * rows)
    panels = [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    points = coordinates(result.table, names)
    for axes, (a, b) in zip(panels, pairs, strict=False):
        _plot_pair(axes, result, points, [a, b])
        axes.set(xlabel=_TITLES[names[a]], ylabel=_TITLES[names[b]])
    for handle in panels[0].legend(fontsize="small").legend_handles:
        if handle is not None:
            handle.set(markersize=7)
    if result.densities is None:
        figure.suptitle("Reliability unknown: too few negative detections")
    else:
        _plot_skellam(panels[-1], result.densities, result.scale)
    return figure
