"""Figures of a training."""

import time
from itertools import cycle
from typing import Any

import numpy as np
from IPython.display import display
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ...drawing import new_figure
from ...errors import InputError
from ...tiling import tiles
from ..labelling import BACKGROUND, FILAMENT, UNKNOWN, TrainingData
from ..normalization import normalize
from ..plots import WIDTH, backdrop, close_up
from ..segmentation import Segmentation
from .distillation import agreement
from .patches import Patches

SAMPLE = (256, 768)


def show_patches(data: TrainingData, count: int = 10, seed: int = 0) -> Figure:
    """Draw patches as a network sees them, above their labels."""
    patches = Patches(data)
    chosen = np.random.default_rng(seed).permutation(len(patches))[:count]
    if not len(chosen):
        raise InputError("No pixel is labelled as filament or background; see notebook 01.")
    inputs, targets, weights = (part[:, 0].numpy() for part in patches.cut(chosen))
    labels = np.where(targets > 0, FILAMENT, BACKGROUND * weights).astype(int)
    colours = np.array([[0.85, 0.85, 0.85], [0.13, 0.4, 0.67], [0.9, 0.45, 0.1]])
    figure = new_figure(WIDTH, 2 * WIDTH / count + 0.5)
    for k, (top, bottom) in enumerate(figure.subplots(2, len(chosen), squeeze=False).T):
        top.imshow(inputs[k], origin="lower", cmap="gray", vmin=0, vmax=1)
        bottom.imshow(colours[labels[k]], origin="lower")
        for axes in (top, bottom):
            axes.set(xticks=[], yticks=[])
    figure.suptitle(
        "Patches and their labels: filament (orange), background (blue), unknown (grey)"
    )
    return figure


def show_curves(history: list[dict[str, Any]]) -> Figure:
    """Draw the losses of `TrainedModel.history`: a panel for each rate, a colour for each fold."""
    rates = list(dict.fromkeys(run["learning_rate"] for run in history))
    folds = list(dict.fromkeys(run["fold"] for run in history))
    figure = new_figure(min(6 * len(rates) + 2, WIDTH), 3.6)
    panels = figure.subplots(1, len(rates), sharex=True, sharey=True, squeeze=False)[0]
    for run in history:
        axes = panels[rates.index(run["learning_rate"])]
        colour = f"C{folds.index(run['fold'])}"
        for name, style in (("training", "-"), ("validation", "--")):
            losses = run.get(name, [])
            axes.plot(np.arange(len(losses)) + 1, losses, style, color=colour, marker=".", ms=3)
        if run["chosen"] and (losses := run["validation"]):
            axes.plot(np.argmin(losses) + 1, min(losses), "o", color=colour, mec="black")
    for axes, rate in zip(panels, rates, strict=True):
        axes.set(title=f"Learning rate {rate:g}", xlabel="Epoch", yscale="log")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0].set_ylabel("Cross-entropy per labelled pixel")
    keys = [Line2D([], [], color=f"C{k}", label=f"fold {n}") for k, n in enumerate(folds) if n]
    keys.append(Line2D([], [], color="black", label="training"))
    if any(run.get("validation") for run in history):
        keys.append(Line2D([], [], color="black", ls="--", label="validation"))
        keys.append(Line2D([], [], color="white", marker="o", mec="black", label="weights kept"))
    figure.legend(handles=keys, loc="outside right upper", fontsize="small")
    return figure


def sample_field(data: TrainingData) -> TrainingData:
    """Return a well labelled part of the data that is quick to segment.

    A map without coordinates stays whole, since a model could not tell where a part of it lies.
    """
    if data.sky.wcs is None:
        return data
    cores = (tile.core for tile in tiles(data.classes.unique_shape, SAMPLE))
    core = max(cores, key=lambda core: np.count_nonzero(data.classes.block(core)))
    box = tuple(slice(max(s.stop - n, 0), s.stop) for s, n in zip(core, SAMPLE, strict=True))
    return data.cut_out(box)


def show_outlines(field: TrainingData, results: dict[str, Segmentation]) -> Figure:
    """Outline masks on the normalised map, with their DSC on labelled pixels and share flagged."""
    box, where = close_up(field.classes)
    figure, axes = backdrop(normalize(field.sky), box, f"Masks{where}")
    classes, keys = field.classes.block(box), []
    known, valid = classes != UNKNOWN, np.isfinite(field.sky.block(box))
    for (name, seg), colour in zip(results.items(), cycle(["#00e5ff", "#ff9100"])):
        mask = seg.mask.block(box) > 0
        if mask.any() and not mask.all():
            axes.contour(mask, [0.5], colors=colour, linewidths=0.6)
        score = agreement(mask[known], classes[known] == FILAMENT)["filament"]
        label = f"{name}: DSC {score:.3f}, flags {mask.sum() / max(valid.sum(), 1):.0%}"
        keys.append(Line2D([], [], color=colour, label=label))
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return figure


class LiveCurves:
    """Redraws `show_curves` in a notebook's cell. Give it to `train_model` as ``watch``."""

    def __init__(self) -> None:
        self._output = display({"text/plain": "No epoch has ended yet."}, raw=True, display_id=True)
        self._due = time.monotonic() + 2

    def __call__(self, history: list[dict[str, Any]]) -> None:
        """Draw, unless that would take over a twentieth of the time."""
        if (start := time.monotonic()) >= self._due:
            self.draw(history)
            self._due = start + 20 * (time.monotonic() - start)

    def draw(self, history: list[dict[str, Any]]) -> None:
        """Draw now."""
        if self._output is not None:
            self._output.update(show_curves(history))
