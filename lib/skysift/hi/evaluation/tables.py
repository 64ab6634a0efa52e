"""The tables that compare pipelines: Tables 2 to 4 of Barkai et al. (2023), and their data."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from astropy.table import Table
from scipy.cluster.hierarchy import DisjointSet

from ...errors import InputError
from ..features import FEATURES
from ..mocks.galaxies import ASYMMETRIC_KINDS
from .scores import TRUE_TYPES, Matches
from .trials import FOREST_SUFFIX, Trial, by_pipeline, pooled


def _table(rows: list[dict], digits: int = 3) -> Table:
    table = Table(rows)
    for column in table.itercols():
        column.format = f".{digits}f" if column.dtype.kind == "f" else None
    return table


def _groups(matches: Matches) -> Iterator[tuple[str, Matches]]:
    sources = matches.sources
    wanted = {kind: np.asarray(sources["type"]) == kind for kind in TRUE_TYPES}
    if "kind" in sources.colnames:
        wanted["asymmetric"] = np.isin(sources["kind"], ASYMMETRIC_KINDS)
    yield "all", matches
    yield from ((name, matches.among(rows)) for name, rows in wanted.items() if rows.any())


def score_table(trials: Sequence[Trial]) -> Table:
    """Return `Matches.scores` for each pipeline, window and group of sources.

    The groups are all, mock, real and asymmetric (mocks). Each is charged every false detection.
    """
    return _table(
        [
            {"pipeline": trial.pipeline, "window": trial.window, "group": name, **part.scores()}
            for trial in trials
            for name, part in _groups(trial.matches)
        ]
    )


def count_table(trials: Sequence[Trial]) -> Table:
    """Count each pipeline's detections of every type, window by window and in total."""
    rows = []
    for pipeline, own in by_pipeline(trials).items():
        counts = {trial.window: Counter(trial.matches.detections["type"].tolist()) for trial in own}
        for window, count in (counts | {"total": sum(counts.values(), Counter())}).items():
            numbers = {kind: count[kind] for kind in (*TRUE_TYPES, "false", "fragment", "before")}
            rows.append({"pipeline": pipeline, "window": window, **numbers})
    return _table(rows)


def ranking(trials: Sequence[Trial]) -> Table:
    """Return each group's combined score, averaged over the windows, the best pipeline first.

    They are ranked by ``mean``, that of mock and real sources, so that the many mocks do not
    outweigh the few real ones. Completeness, purity and the median IoU are of all windows pooled.
    """
    scores, rows = score_table(trials), []
    for pipeline, matches in pooled(trials).items():
        part = scores[scores["pipeline"] == pipeline]
        means = {
            group: float(np.mean(part["combined"][part["group"] == group]))
            for group in dict.fromkeys(part["group"].tolist())
        }
        means["mean"] = float(np.mean([means[kind] for kind in TRUE_TYPES if kind in means]))
        overall = matches.scores()
        more = {name: overall[name] for name in ("completeness", "purity", "iou")}
        rows.append({"pipeline": pipeline, **means, **more})
    return _table(sorted(rows, key=lambda row: -row["mean"]))


def timing_table(trials: Sequence[Trial]) -> Table:
    """Return the seconds that each finder took in each window, and their sum."""
    rows = []
    for pipeline, own in by_pipeline(trials).items():
        if not pipeline.endswith(FOREST_SUFFIX):
            seconds = {trial.window: trial.seconds for trial in own}
            rows.append({"finder": pipeline, **seconds, "total": sum(seconds.values())})
    return _table(rows, 1)


def percentile_table(trials: Sequence[Trial]) -> Table:
    """Return the quartiles of each feature over the mocks that each pipeline found in a window."""
    rows = []
    for trial in trials:
        mocks = trial.features[np.asarray(trial.matches.detections["type"]) == "mock"]
        for name in FEATURES:
            values = np.asarray(mocks[name])[np.isfinite(mocks[name])]
            quartiles = np.percentile(values, [25, 50, 75]) if len(values) else [np.nan] * 3
            row = {"pipeline": trial.pipeline, "window": trial.window, "feature": name}
            rows.append(row | dict(zip(("p25", "p50", "p75"), quartiles, strict=True)))
    return Table(rows)


def shared_detections(trials: Sequence[Trial], kind: str) -> Counter[frozenset[str]]:
    """Count the mock, real or false detections that exactly each set of pipelines made.

    False detections are the same where one's brightest voxel lies in the other's mask.
    """
    if kind == "false" and any(trial.found is None for trial in trials):
        raise InputError("Comparing false detections needs their masks, which these trials lack.")
    counts: Counter[frozenset[str]] = Counter()
    for window in dict.fromkeys(trial.window for trial in trials):
        here = [trial for trial in trials if trial.window == window]
        partners = {
            (trial.pipeline, label): true_id
            for trial in here
            for label, own, true_id in trial.matches.detections.iterrows("id", "type", "true_id")
            if own == kind
        }
        same, first = DisjointSet(partners), dict[int, tuple[str, int]]()
        links = _peak_links(here) if kind == "false" else []
        links += [(key, first.setdefault(true, key)) for key, true in partners.items() if true]
        for one, other in links:
            if one in same and other in same:
                same.merge(one, other)
        counts.update(frozenset(name for name, _ in subset) for subset in same.subsets())
    return counts


def _peak_links(trials: Sequence[Trial]) -> list[tuple[tuple[str, int], tuple[str, int]]]:
    founds = {trial.pipeline: trial.found for trial in trials if trial.found is not None}
    return [
        ((name, label), (other_name, int(other.labels.data[z, y, x])))
        for name, found in founds.items()
        for label, z, y, x in found.catalog.iterrows("id", "z_peak", "y_peak", "x_peak")
        for other_name, other in founds.items()
        if other_name != name
    ]
