"""The random forest of Barkai et al. (2023), which tells sources from false detections."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import QTable, Table
from numpy.typing import ArrayLike

from ..cubes import Cube
from ..errors import InputError
from ..files import PathLike
from ..images import Summarised
from .features import FEATURES, as_catalog, forest_features

_KIND = "hi-forest"
_ARRAYS = ("roots", "left", "right", "feature", "threshold", "missing_left", "probability")
_DEPTH = 12
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Forest(Summarised):
    """Decision trees as plain arrays. See `train_forest` and `read_forest`.

    Attributes
    ----------
    nodes : dict of arrays
        The nodes of all trees. A leaf is its own left and right child.
    card : dict
        The features' importances, and how many examples of each class it was trained on.
    """

    nodes: dict[str, np.ndarray]
    card: dict[str, Any]

    @property
    def importances(self) -> Table:
        """Each feature's share of the fall in Gini impurity, the largest first."""
        rows = sorted(self.card["importances"].items(), key=lambda row: -row[1])
        return Table(rows=rows, names=("feature", "importance"))

    def predict(self, features: Table) -> np.ndarray:
        """Return the probability that each row of `forest_features` is a true source.

        It takes true and false detections to be equally common; the usual cut is 0.5.
        """
        matrix, nodes = _matrix(features), self.nodes
        result = np.empty(len(matrix))
        for start in range(0, len(matrix), _ROWS_AT_ONCE):
            rows = matrix[start : start + _ROWS_AT_ONCE]
            at = np.tile(nodes["roots"], (len(rows), 1))
            for _ in range(_DEPTH):
                values = np.take_along_axis(rows, nodes["feature"][at], axis=1)
                below = values <= nodes["threshold"][at]
                left = np.where(np.isnan(values), nodes["missing_left"][at], below)
                at = np.where(left, nodes["left"][at], nodes["right"][at])
            result[start : start + len(rows)] = nodes["probability"][at].mean(axis=1)
        return result

    def apply(self, catalog: Any, cube: Cube | None = None) -> QTable:
        """Return a copy of a catalogue with ``forest_probability``. No row is removed.

        `catalog` is the result of `hi.find`, or else a table or the path of SoFiA's text or XML
        catalogue, given with the `cube` that was searched.
        """
        table, cube = as_catalog(catalog, cube)
        table["forest_probability"] = self.predict(forest_features(table, cube))
        return table

    def save(self, folder: PathLike) -> Path:
        """Write a model folder, which `read_forest` opens."""
        import torch

        from ..modelfiles import save_model

        holder = torch.nn.Module()
        for name, array in self.nodes.items():
            holder.register_buffer(name, torch.from_numpy(array))
        save_model(folder, holder, self.card)
        return Path(folder)

    def summary(self) -> dict[str, object]:
        ranked = (f"{name} {share:.2f}" for name, share in self.importances.iterrows())
        return {
            "trees": len(self.nodes["roots"]),
            "trained on": f"{self.card['true']:,} true and {self.card['false']:,} false detections",
            "importances": ", ".join(ranked),
        }


def train_forest(
    examples: Sequence[tuple[Table, ArrayLike]], *, trees: int = 100, seed: int = 0
) -> Forest:
    """Train one forest on several catalogues pooled, weighting the two classes equally.

    Parameters
    ----------
    examples : list of (features, is_true)
        A table of `forest_features`, and whether each row is a true source. Rows with missing
        features are kept.
    """
    from sklearn.ensemble import RandomForestClassifier

    matrices, answers = [np.empty((0, len(FEATURES)), np.float32)], [np.empty(0, bool)]
    for features, is_true in examples:
        matrices.append(_matrix(features))
        given = np.asarray(is_true)
        if given.shape != (len(features),) or not np.isin(given, (0, 1)).all():
            raise InputError(f"Expected True or False for each of {len(features)} detections.")
        answers.append(given.astype(bool))
    truth = np.concatenate(answers)
    true, false = int(truth.sum()), int((~truth).sum())
    if not (true and false):
        raise InputError(
            f"A forest needs both classes, and has {true} true and {false} false detections; "
            "search more cubes, or at a lower threshold."
        )
    fitted = RandomForestClassifier(
        trees, class_weight="balanced", max_depth=_DEPTH, random_state=seed
    ).fit(np.concatenate(matrices), truth)

    parts, first = [], 0
    for tree in (estimator.tree_ for estimator in fitted.estimators_):
        leaf, own = tree.children_left < 0, np.arange(tree.node_count)
        parts.append(
            (
                [first],
                first + np.where(leaf, own, tree.children_left),
                first + np.where(leaf, own, tree.children_right),
                np.where(leaf, 0, tree.feature),
                tree.threshold,
                tree.missing_go_to_left,
                tree.value[:, 0, 1],
            )
        )
        first += tree.node_count
    nodes = dict(zip(_ARRAYS, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    importances = dict(zip(FEATURES, fitted.feature_importances_.tolist(), strict=True))
    return Forest(nodes, {"kind": _KIND, "true": true, "false": false, "importances": importances})


def read_forest(folder: PathLike) -> Forest:
    """Open a folder that `Forest.save` wrote, such as ``forest`` in a run of notebook 07."""
    from ..modelfiles import read_model

    card, tensors = read_model(folder)
    if card.get("kind") != _KIND or set(tensors) != set(_ARRAYS):
        raise InputError(f"{folder} holds a model, but not a forest.")
    nodes = {name: tensor.numpy() for name, tensor in tensors.items()}
    count = len(nodes["left"])
    limits = {"roots": count, "left": count, "right": count, "feature": len(FEATURES)}
    sized = all(nodes[name].shape == (count,) for name in _ARRAYS[1:])
    if not (sized and all(np.isin(nodes[n], np.arange(end)).all() for n, end in limits.items())):
        raise InputError(f"The forest in {folder} is damaged; train it again.")
    return Forest(nodes, card)


def _matrix(features: Table) -> np.ndarray:
    """Return (rows, features) as the trees compare them, with NaN for whatever is not finite."""
    if not set(FEATURES) <= set(getattr(features, "colnames", ())):
        raise InputError("The forest takes the table that hi.forest_features(catalog, cube) makes.")
    columns = [np.ma.filled(features[name].astype(np.float32), np.nan) for name in FEATURES]
    matrix = np.column_stack([np.asarray(column) for column in columns])
    return np.where(np.isfinite(matrix), matrix, np.nan)
