"""Completeness against contrast, from filaments injected into the map itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from astropy.table import Table

from ...errors import InputError
from ...progress import progress_bar
from ..labelling import TrainingData
from ..scoring import half_recovery, recovered
from ..shapes import Filament
from ..simulation import inject, scatter_filaments
from .methods import Method
from .tables import make_table

#: The share of the untouched map that every method is cut to flag, for a fair comparison.
COMMON_SHARE = 0.15
CUTS = ("own", "common")
_PIXELS_PER_FILAMENT = 5000


def completeness(
    fields: Sequence[TrainingData],
    methods: Mapping[str, Method],
    *,
    contrasts: Sequence[float] = (0.05, 0.1, 0.2, 0.4, 0.8),
    share: float = COMMON_SHARE,
    rounds: int = 1,
    seed: int = 0,
) -> Table:
    """Inject beam-wide filaments, 40 to 90 pixels long, and count those that each method finds.

    One is found when 70% of its spine is flagged. The same filaments serve for every method and
    contrast; each of ``rounds`` scatters new ones over every field.

    Returns
    -------
    Table
        One row a method and contrast. ``own`` is the share found by the method's own mask, which
        rewards flagging much. ``common`` is the share found when the method is cut to flag
        ``share`` of each untouched field. Contrast 0 gives what is found by chance.
    """
    if not 0 < share < 1:
        raise InputError(f"share={share} must lie between 0 and 1.")
    levels = sorted({0.0, *contrasts})
    found = np.zeros((len(methods), len(levels), 2))
    count = 0
    seeds = np.random.default_rng(seed).integers(2**32, size=(len(fields), rounds))
    steps = len(fields) * len(methods)
    with progress_bar(desc="injecting", total=steps) as bar:
        for field, own_seeds in zip(fields, seeds, strict=True):
            wanted = max(field.sky.data.size // _PIXELS_PER_FILAMENT, 1)
            sets = [
                scatter_filaments(field.sky, contrast=1, count=wanted, seed=s) for s in own_seeds
            ]
            sets = [added for added in sets if added]
            count += sum(map(len, sets))
            trials = [
                (k, added, _injected(field, added, level) if level else field)
                for added in sets
                for k, level in enumerate(levels)
            ]
            for totals, method in zip(found, methods.values(), strict=True):
                plain = method(field)
                cut = np.nanquantile(plain.probability.data, 1 - share)
                for k, added, trial in trials:
                    seg = plain if trial is field else method(trial)
                    masks = np.asarray(seg.mask.data), np.asarray(seg.probability.data) > cut
                    totals[k] += [recovered(mask, added).sum() for mask in masks]
                bar.update()
    shares = found / count if count else np.full(found.shape, np.nan)
    rows = [
        (name, level, count, *pair)
        for name, curve in zip(methods, shares, strict=True)
        for level, pair in zip(levels, curve, strict=True)
    ]
    columns = {"model": str, "contrast": float, "injected": int, "own": float, "common": float}
    table = make_table(rows, columns)
    table.meta["common_share"] = share
    return table


def _injected(field: TrainingData, added: list[Filament], contrast: float) -> TrainingData:
    scaled = [replace(item, contrast=item.contrast * contrast) for item in added]
    return replace(field, sky=inject(field.sky, scaled))


def completeness_limits(curves: Table) -> Table:
    """Return each method's share found by chance, and the contrast at which half are found.

    That contrast is NaN if the curve does not pass one half within the contrasts tried.
    """
    rows = []
    for name in dict.fromkeys(curves["model"]):
        curve = curves[curves["model"] == name]
        limits = [(curve[cut][0], half_recovery(curve["contrast"], curve[cut])) for cut in CUTS]
        rows.append((name, *limits[0], *limits[1]))
    names = [f"{what}_{cut}" for cut in CUTS for what in ("chance", "half")]
    return make_table(rows, {"model": str} | dict.fromkeys(names, float))
