"""The figures of a comparison of finders: Figs. 5 to 10 of Barkai et al. (2023), and more."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import ArrayLike

from ...drawing import draw_map, new_figure
from ..boxes import grow
from ..features import FEATURES
from ..forest import Forest
from ..mocks.galaxies import ASYMMETRIC_KINDS
from .fields import Field
from .injection import SNR_EDGES, completeness_table
from .scores import Matches
from .tables import percentile_table, score_table, shared_detections
from .trials import FOREST_SUFFIX, Trial, by_pipeline

_COLOURS = {"sofia": "C0", "mto": "C1", "vnet": "C2", "default": "C3", "truth": "black"}
_SCORES = ("completeness", "purity", "volume_score", "combined")
_CENTRES = np.array([[-0.5, 0.3], [0.5, 0.3], [0, -0.56]])


def _style(pipeline: str) -> dict[str, Any]:
    """Return a finder's colour, dashed where the forest follows it."""
    method = pipeline.removesuffix(FOREST_SUFFIX)
    line = "-" if method == pipeline else "--"
    return {"color": _COLOURS.get(method), "linestyle": line, "label": pipeline}


def _plain(text: str) -> str:
    """Keep a file's name from being read as mathematics."""
    return text.replace("$", r"\$")


def _name_windows(axes: Any, windows: Sequence[str]) -> None:
    slant = {"rotation": 30, "ha": "right"} if max(map(len, windows)) > 4 else {}
    axes.set_xticks(range(len(windows)), [_plain(name) for name in windows], **slant)


def _legend(figure: Figure) -> Figure:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def plot_field(field: Field) -> Figure:
    """Show the channel that holds the brightest mock, and the true masks in it."""
    truth = field.truth
    box, values = max(truth.stamps, key=lambda stamp: stamp[1].max())
    channel = box[0].start + int(values.max(axis=(1, 2)).argmax())
    figure = new_figure(11, 4.4)
    grid, cube = figure.add_gridspec(1, 2), truth.cube
    plane = cube.sky_map(np.asarray(cube.data[channel]), "one channel", cube.unit)
    draw_map(figure, grid[0], plane, _plain(f"{field.name}, channel {channel}"), cmap="cividis")
    masks = cube.sky_map(np.asarray(truth.labels.data[channel]) > 0, "masks")
    draw_map(figure, grid[1], masks, "True masks", bar=False, cmap="gray_r", vmin=0, vmax=1)
    return figure


def plot_losses(history: Table) -> Figure:
    """Show a V-Net's Dice loss as it trained."""
    figure = new_figure(6, 3.2)
    axes = figure.add_subplot(xlabel="Step", ylabel="Dice loss")
    for name in ("training", "validation"):
        axes.plot(history["step"], history[f"{name}_loss"], marker=".", label=name)
    axes.legend()
    return figure


def plot_importances(forest: Forest) -> Figure:
    figure, table = new_figure(6, 3), forest.importances[::-1]
    axes = figure.add_subplot(xlabel="Importance")
    axes.barh([FEATURES[name] for name in table["feature"]], table["importance"])
    return figure


def plot_masks(field: Field, trials: Sequence[Trial]) -> Figure:
    """Outline each finder's mask on the noise-free image of the brightest mock of each odd kind."""
    truth = field.truth
    table = truth.galaxies[np.argsort(-truth.galaxies["snr"])]
    kinds = [kind for kind in ASYMMETRIC_KINDS if kind in table["kind"]] or [table["kind"][0]]
    figure = new_figure(3.3 * len(kinds) + 1.3, 3.4)
    grid = figure.add_gridspec(1, len(kinds))
    here = {t.pipeline: t for t in trials if t.window == field.name and t.found is not None}
    layers = {"truth": truth.labels} | {
        name: t.found.labels for name, t in here.items() if t.found and FOREST_SUFFIX not in name
    }
    for place, kind in enumerate(kinds):
        row = table[table["kind"] == kind][0]
        box = grow(truth.stamps[row["id"] - 1][0], (0, 3, 3), truth.cube.shape)
        model = truth.model.cutout(box)
        image = model.sky_map(np.asarray(model.data).sum(axis=0), "moment 0")
        title = f"{kind}, S/N {row['snr']:.0f}"
        axes = draw_map(figure, grid[place], image, title, bar=False, cmap="gray_r")
        for name, labels in layers.items():
            partners = here[name].matches.truth["detection_id"] if name in here else None
            label = row["id"] if partners is None else partners[row["id"] - 1]
            outline = (np.asarray(labels.data[box]) == label).any(axis=0)
            axes.plot([], [], **_style(name))
            if label and 0 < outline.mean() < 1:
                axes.contour(outline, [0.5], colors=_COLOURS[name], linewidths=1.2)
    return _legend(figure)


def plot_venn(trials: Sequence[Trial]) -> Figure:
    """Show how many detections of each type the first three pipelines share."""
    groups = by_pipeline(trials)
    names = list(groups)[:3]
    chosen = [trial for name in names for trial in groups[name]]
    kinds = ["mock", "real"]
    if all(trial.found is not None for trial in chosen):
        kinds.append("false")
    counts = {kind: shared_detections(chosen, kind) for kind in kinds}
    counts = {kind: count for kind, count in counts.items() if count or kind != "real"}
    figure, centres = new_figure(3.6 * len(counts) + 1.2, 3.6), _CENTRES[: len(names)]
    for place, (kind, count) in enumerate(counts.items(), 1):
        axes = figure.add_subplot(1, len(counts), place, title=f"{kind.capitalize()} detections")
        axes.set(xlim=(-1.6, 1.6), ylim=(-1.7, 1.4), aspect=1)
        axes.set_axis_off()
        for name, centre in zip(names, centres, strict=True):
            axes.add_patch(Circle(centre, 1, alpha=0.3, color=_style(name)["color"], label=name))
        for members in np.argwhere(np.ones([2] * len(names)))[1:].astype(bool):
            middle = centres.mean(axis=0)
            at = middle + (centres[members].mean(axis=0) - middle) * (1.3 + 0.4 * members.sum())
            shared = count[frozenset(np.array(names)[members].tolist())]
            axes.text(at[0], at[1], str(shared), ha="center", va="center")
    return _legend(figure)


def plot_scores(trials: Sequence[Trial]) -> Figure:
    """Show completeness, purity, the volume score and the combined score in each window."""
    table = score_table(trials)
    table = table[table["group"] == "all"]
    windows = list(dict.fromkeys(table["window"].tolist()))
    figure = new_figure(11, 6.5)
    for axes, score in zip(figure.subplots(2, 2, sharex=True).flat, _SCORES, strict=True):
        for pipeline in by_pipeline(trials):
            own = table[table["pipeline"] == pipeline]
            places = [windows.index(window) for window in own["window"]]
            axes.plot(places, own[score], marker=".", **_style(pipeline))
        axes.set_ylabel(score.replace("_", " ").capitalize())
        _name_windows(axes, windows)
    return _legend(figure)


def plot_percentiles(trials: Sequence[Trial]) -> Figure:
    """Show the quartiles of each property of the mocks, as each pipeline's masks measure them."""
    table, pipelines = percentile_table(trials), list(by_pipeline(trials))
    windows = list(dict.fromkeys(table["window"].tolist()))
    figure = new_figure(11, 10)
    for axes, name in zip(figure.subplots(4, 2, sharex=True).flat, FEATURES, strict=True):
        rows = table[table["feature"] == name]
        for number, pipeline in enumerate(pipelines):
            own = rows[rows["pipeline"] == pipeline]
            shift = 0.6 * ((number + 0.5) / len(pipelines) - 0.5)
            places = [windows.index(window) + shift for window in own["window"]]
            bars = np.diff([own["p25"], own["p50"], own["p75"]], axis=0)
            axes.errorbar(places, own["p50"], bars, **_style(pipeline) | {"linestyle": ""}, fmt="o")
        if name == "mass_msun" and (rows["p25"] > 0).any():
            axes.set_yscale("log")
        axes.set_ylabel(FEATURES[name])
        _name_windows(axes, windows)
    return _legend(figure)


def plot_completeness(results: Mapping[str, Matches], *, edges: ArrayLike = SNR_EDGES) -> Figure:
    """Show the share of mocks that each named search found, against their ideal S/N."""
    figure = new_figure(7.5, 3.6)
    axes = figure.add_subplot(xlabel="Ideal S/N", ylabel="Completeness", xscale="log")
    for name, matches in results.items():
        table = completeness_table(matches, edges=edges)
        table = table[table["galaxies"] > 0]
        middles = np.sqrt(table["snr_from"] * table["snr_to"])
        (line,) = axes.plot(middles, table["completeness"], marker=".", **_style(name))
        colour = line.get_color()
        axes.fill_between(middles, table["lower"], table["upper"], color=colour, alpha=0.12)
    axes.set_xticks(edges, [f"{edge:g}" for edge in np.asarray(edges)])
    axes.minorticks_off()
    axes.set_ylim(-0.03, 1.03)
    return _legend(figure)
