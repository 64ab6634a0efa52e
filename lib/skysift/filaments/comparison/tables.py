"""From scores by fold to the paper's tables, with its published figures beside ours."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
from astropy.table import Table, vstack
from scipy import stats

from ...maps import SkyMap
from ..labelling import TrainingData
from ..segmentation import Segmentation
from . import published
from .metrics import METRICS, score_folds
from .names import MIRRORED, SCRAMBLED, UNAUGMENTED

FORMAT_VERSION = 1


def make_table(rows: list[tuple], columns: dict[str, type]) -> Table:
    """Return a table that has all its columns even with no rows, and prints four decimals."""
    table = Table(rows=rows or None, names=list(columns), dtype=list(columns.values()))
    for name in (name for name, kind in columns.items() if kind is float):
        table[name].format = ".4f"
    table.meta["format_version"] = FORMAT_VERSION
    if any(name.startswith("paper_") for name in columns):
        table.meta["paper_columns"] = f"published by {published.SOURCE}; not measured here"
    return table


def score_models(data: TrainingData, segs: Mapping[str, Segmentation], normalized: SkyMap) -> Table:
    """Return `score_folds` of each segmentation, in one table with a ``model`` column."""
    tables = [score_folds(data, seg, normalized) for seg in segs.values()]
    for name, table in zip(segs, tables, strict=True):
        table.add_column(name, 0, "model")
    scores = vstack(tables)
    for metric in METRICS:
        scores[metric].format = ".4f"
    scores.meta["format_version"] = FORMAT_VERSION
    return scores


def by_fold(scores: Table, metric: str) -> dict[str, dict[int, float]]:
    """Return each model's finite values of ``metric``, by fold."""
    values: dict[str, dict[int, float]] = {str(name): {} for name in scores["model"]}
    for name, fold, value in scores.iterrows("model", "fold", metric):
        if np.isfinite(value):
            values[name][int(fold)] = float(value)
    return values


def _mean(values: dict[int, float]) -> float:
    return float(np.mean(list(values.values()))) if values else np.nan


def mean_scores(scores: Table) -> Table:
    """Return Table 1: each model's means over the folds, and the paper's as ``paper_*``."""
    values = {metric: by_fold(scores, metric) for metric in METRICS}
    rows = []
    for name, dsc in values["dsc"].items():
        spread = np.std(list(dsc.values()), ddof=1) if len(dsc) > 1 else np.nan
        first, *rest = (_mean(values[metric][name]) for metric in METRICS)
        rows.append((name, first, spread, *rest, *published.SCORES.get(name, [np.nan] * 4)))
    names = ["dsc", "dsc_std", *METRICS[1:], *(f"paper_{metric}" for metric in METRICS[:4])]
    return make_table(rows, {"model": str} | dict.fromkeys(names, float))


def _paired(first: dict[int, float], second: dict[int, float]) -> tuple[float, int, int, float]:
    """Return the mean of ``first - second``, the folds where it is positive, all folds, and p."""
    gains = {fold: first[fold] - second[fold] for fold in first if fold in second}
    values = np.array(list(gains.values()))
    testable = len(values) > 1 and np.ptp(values) > 1e-12
    p_value = stats.ttest_1samp(values, 0).pvalue if testable else np.nan
    return _mean(gains), int((values > 0).sum()), len(values), p_value


def paired_tests(scores: Table, metric: str = "dsc") -> Table:
    """Return Table 2: a two-sided paired t-test across folds for every pair of models.

    ``difference`` is ``first`` minus ``second``, and ``wins`` counts the folds where it is
    positive. ``p_holm`` allows for the number of pairs by Holm's method. Differences that do not
    vary between folds have no p-value.
    """
    values = by_fold(scores, metric)
    pairs = list(combinations(values, 2))
    tests = [_paired(values[first], values[second]) for first, second in pairs]
    p_values = np.array([test[-1] for test in tests])
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    holm = np.full(len(pairs), np.nan)
    holm[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    theirs = published.P_VALUES if metric == "dsc" else {}
    rows = [
        (*pair, *test, corrected, theirs.get(frozenset(pair), np.nan))
        for pair, test, corrected in zip(pairs, tests, holm, strict=True)
    ]
    columns = {"first": str, "second": str, "difference": float, "wins": int, "folds": int}
    return make_table(rows, columns | dict.fromkeys(("p_value", "p_holm", "paper_p_value"), float))


def augmentation_table(scores: Table) -> Table:
    """Return Table 3: the networks that were trained both with and without augmentation.

    ``p_value`` is of the paired test between the two DSCs.
    """
    means = {row["model"]: row for row in mean_scores(scores)}
    dsc = by_fold(scores, "dsc")
    names = [*METRICS[:3], "flagged", *(f"paper_{metric}" for metric in METRICS[:3])]
    rows = []
    for model in (name for name in means if name + UNAUGMENTED in means):
        p_value = _paired(dsc[model], dsc[model + UNAUGMENTED])[-1]
        for augmented, row in ((False, means[model + UNAUGMENTED]), (True, means[model])):
            rows.append((model, augmented, p_value, *(row[name] for name in names)))
    columns = {"model": str, "augmented": bool, "p_value": float}
    return make_table(rows, columns | dict.fromkeys(names, float))


def false_position_table(scores: Table, against: str) -> Table:
    """Return a position model's gain in DSC ``against`` another, with true and false positions."""
    dsc, flagged = by_fold(scores, "dsc"), by_fold(scores, "flagged")
    falsified = (name for name in dsc if name + SCRAMBLED in dsc)
    models = [name + ending for name in falsified for ending in ("", SCRAMBLED, MIRRORED)]
    rows = [
        (
            name,
            _mean(dsc[name]),
            _mean(flagged[name]),
            against,
            *_paired(dsc[name], dsc[against]),
        )
        for name in models
    ]
    columns = {"model": str, "dsc": float, "flagged": float, "against": str, "gain": float}
    return make_table(rows, columns | {"wins": int, "folds": int, "p_value": float})
