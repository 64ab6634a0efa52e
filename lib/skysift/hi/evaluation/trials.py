"""Running finders on cubes whose truth is known, and adding the forest to their results."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from astropy.table import Table

from ..catalog import measure
from ..features import forest_features
from ..finding import Found, find
from ..forest import Forest
from .fields import Field
from .matching import match
from .scores import Matches, pool

FOREST_SUFFIX = " + forest"


@dataclass(frozen=True, eq=False)
class Trial:
    """One pipeline's result in one window. `features` has a row for each detection."""

    pipeline: str
    window: str
    matches: Matches
    features: Table
    found: Found | None = None
    seconds: float = np.nan

    @property
    def examples(self) -> tuple[Table, np.ndarray]:
        """The detections known to be true or false, for `hi.train_forest`."""
        known = self.matches.is_true | self.matches.is_false
        return self.features[known], self.matches.is_true[known]


def run_trial(field: Field, method: str, settings: Any = None) -> Trial:
    """Search a field, and match the result with its truth."""
    start = time.perf_counter()
    found = find(field.truth.cube, method=method, settings=settings)
    seconds = time.perf_counter() - start
    before = None
    if field.original is not None:
        before = find(field.original, method=method, settings=settings)
    matches = match(found, field.truth, before=before, real=field.real)
    if field.decisions is not None:
        kinds = matches.detections["type"]
        rejected = np.asarray(field.decisions.apply(found.catalog)["decision"]) == "reject"
        kinds[rejected & (kinds == "before")] = "false"
    return Trial(method, field.name, matches, forest_features(found), found, seconds)


def run_trials(fields: Sequence[Field], finders: Mapping[str, Any]) -> list[Trial]:
    """Search every field with every finder, given as its method's name and its settings."""
    return [run_trial(field, *finder) for finder in finders.items() for field in fields]


def true_trial(field: Field) -> Trial:
    """Return the trial of a perfect finder, whose masks are the mocks' own."""
    truth = field.truth
    features = forest_features(measure(truth.cube, truth.labels), truth.cube)
    return Trial("truth", field.name, match(truth.labels, truth), features)


def with_forest(trials: Sequence[Trial], forest: Forest, *, cut: float = 0.5) -> list[Trial]:
    """Return the trials, and then each again with only the detections that the forest accepts."""
    more = []
    for trial in trials:
        kept = forest.predict(trial.features) >= cut
        matches, features = trial.matches.keep(kept), trial.features[kept]
        name = trial.pipeline + FOREST_SUFFIX
        more.append(replace(trial, pipeline=name, matches=matches, features=features))
    return [*trials, *more]


def pooled(trials: Sequence[Trial]) -> dict[str, Matches]:
    """Return each pipeline's matches in all windows together."""
    return {name: pool([t.matches for t in own]) for name, own in by_pipeline(trials).items()}


def by_pipeline(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.pipeline, []).append(trial)
    return groups
