"""Figures of a comparison. Each reads a bounded number of pixels."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...arrays import Box
from ...drawing import draw_map, new_figure, unit_label
from ...maps import SkyMap
from ..cutouts import cut_out
from ..labelling import FILAMENT, TrainingData
from ..plots import GREY, WIDTH, map_style, panel_height
from ..segmentation import Segmentation
from . import published
from .injection import CUTS
from .tables import by_fold

BLUE, ORANGE, YELLOW = "#2a7fff", "#ff5a36", "#ffd23f"
_TITLES = {
    "dsc": "DSC",
    "map": "mAP",
    "auc": "ROC AUC",
    "mssim": "MSSIM",
    "flagged": "Share flagged",
}
_CLOSE_UP = (400, 640)


def _plain(name: str) -> str:
    """Keep Matplotlib from reading a folder's name as mathematics."""
    return name.replace("$", r"\$")


def show_scores(scores: Table) -> Figure:
    """Draw every fold's scores and their mean, with the paper's means as open diamonds."""
    names = list(by_fold(scores, "dsc"))
    figure = new_figure(WIDTH, 0.3 * len(names) + 1.3)
    panels = figure.subplots(1, len(_TITLES), sharey=True)
    for k, (axes, metric) in enumerate(zip(panels, _TITLES, strict=True)):
        values = [list(folds.values()) for folds in by_fold(scores, metric).values()]
        rows = np.arange(len(names))
        each = [value for folds in values for value in folds]
        means = [np.mean(folds) if folds else np.nan for folds in values]
        theirs = [(*published.SCORES.get(name, [np.nan] * 4), np.nan)[k] for name in names]
        axes.plot(each, rows.repeat([*map(len, values)]), ".", c=BLUE, alpha=0.5, label="one fold")
        axes.plot(means, rows, "|", c=BLUE, ms=14, mew=2, label="mean")
        label = f"published by {published.SOURCE}, on the whole Hi-GAL plane"
        axes.plot(theirs, rows, "D", c=ORANGE, mfc="none", ms=5, label=label)
        axes.set_title(_TITLES[metric], fontsize="medium")
        axes.tick_params(labelsize="small")
        axes.grid(axis="y", alpha=0.3)
    panels[0].set_yticks(range(len(names)), [_plain(name) for name in names])
    panels[0].invert_yaxis()
    handles = panels[0].get_lines()
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def show_p_values(tests: Table) -> Figure:
    """Draw Table 2. Blue cells are where the row's model is better at 5%, orange where worse."""
    rows, columns = (list(dict.fromkeys(tests[side])) for side in ("first", "second"))
    figure = new_figure(WIDTH, 0.45 * len(rows) + 1.8)
    axes = figure.subplots()
    cells = np.full((len(rows), len(columns)), np.nan)
    for test in tests:
        y, x = rows.index(test["first"]), columns.index(test["second"])
        cells[y, x] = np.sign(test["difference"]) * (test["p_value"] < 0.05)
        text = f"{test['p_value']:.4f}" if np.isfinite(test["p_value"]) else "no test"
        if np.isfinite(test["paper_p_value"]):
            text += f"\n(paper {test['paper_p_value']:.4f})"
        axes.text(x, y, text, ha="center", va="center", fontsize="small")
    colours = ListedColormap([to_rgba(ORANGE, 0.4), to_rgba("#f2f2f2"), to_rgba(BLUE, 0.4)])
    axes.imshow(cells, cmap=colours, vmin=-1, vmax=1, aspect="auto")
    axes.set_yticks(range(len(rows)), [_plain(name) for name in rows])
    axes.set_xticks(
        range(len(columns)), [_plain(name) for name in columns], rotation=20, ha="right"
    )
    title = "p-values of paired t-tests. Blue: the row is better at 5%. Orange: the column is."
    axes.set_title(title, fontsize="medium")
    return figure


def show_completeness(curves: Table) -> Figure:
    """Draw the share of injected filaments found against their contrast."""
    figure = new_figure(WIDTH, 4)
    share = curves.meta["common_share"]
    titles = "Each method's own mask", f"Each cut to flag {share:.0%} of the map"
    levels = sorted(set(curves["contrast"]))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, cut, title in zip(panels, CUTS, titles, strict=True):
        for k, name in enumerate(dict.fromkeys(curves["model"])):
            curve = curves[curves["model"] == name]
            style = {"c": colormaps["tab10"](k % 10), "ls": ["-", "--", ":"][k // 10 % 3]}
            axes.plot(curve["contrast"], curve[cut], marker=".", label=_plain(name), **style)
        axes.axhline(0.5, c="gray", lw=0.5)
        axes.set_xscale("symlog", linthresh=levels[1] if len(levels) > 1 else 1, linscale=0.3)
        axes.set_xticks(levels, [f"{level:g}" for level in levels])
        axes.set(xlabel="contrast of the injected filaments", ylim=(-0.02, 1.02))
        axes.set_title(title, fontsize="medium")
    panels[0].set_ylabel(f"share of {curves['injected'][0]} found")
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside right center", fontsize="small", frameon=False)
    return figure


def show_regression(predictions: Table) -> Figure:
    """Draw the predicted position code for each tenth of the true one, as Figures B.1 and B.2."""
    keys = list(dict.fromkeys(predictions.iterrows("encoder", "coordinate")))
    figure = new_figure(WIDTH, 3.2 if keys else 0.5)
    if not keys:
        figure.text(0.5, 0.5, "The position regression was not run", ha="center")
        figure.add_subplot().set_axis_off()
        return figure
    panels = figure.subplots(1, len(keys), sharey=True)
    for axes, (encoder, coordinate) in zip(panels, keys, strict=True):
        chosen = (predictions["encoder"] == encoder) & (predictions["coordinate"] == coordinate)
        true, predicted = (np.asarray(predictions[name][chosen]) for name in ("true", "predicted"))
        tenths = np.minimum(true * 10, 9).astype(int)
        for tenth in np.unique(tenths):
            axes.violinplot(
                predicted[tenths == tenth],
                [tenth / 10 + 0.05],
                widths=0.09,
                showmedians=True,
                showextrema=False,
                facecolor=(BLUE, 0.4),
                linecolor=BLUE,
            )
        axes.plot([0, 1], [0, 1], c=ORANGE)
        axes.set_xlabel("true code")
        axes.set_title(f"{coordinate}, {encoder} encoder", fontsize="medium")
    panels[0].set_ylabel("predicted code")
    return figure


def show_profile(profile: Table, names: tuple[str, str]) -> Figure:
    """Draw `difference_profile`: the share that each model flags, and that it alone flags."""
    place = profile.columns[0]
    figure = new_figure(WIDTH, 4)
    both, alone = figure.subplots(2, sharex=True)
    for side, name, colour in zip(("first", "second"), names, (BLUE, ORANGE), strict=True):
        both.plot(place, profile[side], ".-", c=colour, label=_plain(name))
        alone.plot(place, profile[f"only_{side}"], ".-", c=colour)
    alone.plot(place, profile["first"] - profile["second"], c="k", lw=1, label="net difference")
    alone.axhline(0, c="gray", lw=0.5)
    both.set_ylabel("share flagged")
    alone.set(xlabel=place.name + unit_label(place.unit), ylabel="by one alone")
    for axes in (both, alone):
        axes.legend(fontsize="small", frameon=False, ncols=2)
    if place.name == "longitude":
        alone.invert_xaxis()
    return figure


def _middle(box: Box) -> Box:
    """Return the middle of a region, as much of it as a panel can show."""
    starts = [
        max((p.start + p.stop - side) // 2, p.start) for p, side in zip(box, _CLOSE_UP, strict=True)
    ]
    return tuple(
        slice(start, min(start + side, part.stop))
        for start, side, part in zip(starts, _CLOSE_UP, box, strict=True)
    )


def _paint(
    figure: Figure, place: Any, normalized: SkyMap, title: str, layers: Mapping[str, np.ndarray]
) -> None:
    """Draw the normalised map in grey, with each mask of ``layers`` in its colour."""
    axes = draw_map(figure, place, normalized, _plain(title), bar=False, cmap=GREY)
    paint = np.zeros((*normalized.shape, 4))
    for colour, mask in layers.items():
        paint[mask] = to_rgba(colour, 0.8)
    axes.imshow(paint, origin="lower", interpolation="nearest")


def _legend(figure: Figure, labels: Mapping[str, str]) -> None:
    handles = [Patch(color=colour, label=_plain(label)) for colour, label in labels.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)


def show_difference(
    sky: SkyMap,
    normalized: SkyMap,
    difference: SkyMap,
    names: tuple[str, str],
    regions: Mapping[str, Box],
) -> Figure:
    """Draw the middle of each region, and under it what only one of two models flags."""
    boxes = {density: _middle(box) for density, box in regions.items()}
    parts = [cut_out(sky, box) for box in boxes.values()]
    figure = new_figure(WIDTH, 2 * panel_height(parts[0].shape, WIDTH / len(boxes)) + 0.4)
    grid = figure.add_gridspec(2, len(boxes))
    for k, ((density, box), part) in enumerate(zip(boxes.items(), parts, strict=True)):
        title = f"{density.capitalize()} density"
        draw_map(figure, grid[0, k], part, title, bar=False, **map_style(part.data, "inferno"))
        signs = difference.block(box)
        layers = {BLUE: signs > 0, ORANGE: signs < 0}
        _paint(
            figure, grid[1, k], cut_out(normalized, box), "Difference on the normalised map", layers
        )
    _legend(figure, {BLUE: f"only {names[0]}", ORANGE: f"only {names[1]}"})
    return figure


def show_masks(
    data: TrainingData, normalized: SkyMap, segs: Mapping[str, Segmentation], region: Box
) -> Figure:
    """Draw each mask against the catalogue, in the middle of a region."""
    box = _middle(region)
    part, listed = cut_out(normalized, box), data.classes.block(box) == FILAMENT
    rows = math.ceil(len(segs) / 2)
    figure = new_figure(WIDTH, rows * panel_height(part.shape, WIDTH / 2) + 0.4)
    grid = figure.add_gridspec(rows, 2)
    for k, (name, seg) in enumerate(segs.items()):
        mask = seg.mask.block(box) > 0
        layers = {YELLOW: mask & listed, BLUE: mask & ~listed, ORANGE: listed & ~mask}
        _paint(figure, grid[k], part, name, layers)
    _legend(figure, {YELLOW: "mask and catalogue", BLUE: "mask only", ORANGE: "catalogue only"})
    return figure
