"""The contestants: trained models, the same with false positions, and two baselines."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import PathLike
from ...modelfiles import CARD
from ...parameters import suggest
from .. import learning
from ..labelling import AREA, TrainingData, balanced_folds
from ..labelling.folds import area_folds
from ..models import STRIDE
from ..sampling import model_pixel
from ..segmentation import Segmentation, segment
from .baselines import Threshold
from .names import HESSIAN, LATENT, MIRRORED, SCRAMBLED, THRESHOLD, UNET, title

#: Segments the map of the training data, a part of it, or a copy with injected filaments.
Method = Callable[[TrainingData], Segmentation]
Models = dict[str, learning.TrainedModel]


def mirrored(codes: np.ndarray) -> np.ndarray:
    """Swap the inner Galaxy for the outer, and the plane for the map's edge."""
    return 1 - codes


def scrambled(codes: np.ndarray) -> np.ndarray:
    """Return codes that look random, and are the same whenever a position comes again."""
    return (codes.astype(float) @ [[7919.618, 10957.414], [6133.732, 8713.236]] % 1).astype(
        codes.dtype
    )


def open_models(folders: Iterable[PathLike], taken: Iterable[str] = ()) -> Models:
    """Open model folders, or ``"default"``, under the names that the tables will give them.

    A folder with a single network may have been trained on the very labels that it is scored on,
    and its name says so. A name that is shared, or ``taken``, is followed by the folder's.
    """
    opened = {model.folder.resolve(): model for model in map(learning.read_trained, folders)}
    uses = Counter([*taken, *map(_name, opened.values())])
    models: Models = {}
    for model in opened.values():
        name = _name(model)
        choices = name, f"{name} [{model.folder.name}]", f"{name} [{model.folder}]"
        models[next(c for c in choices if uses[c] <= 1 and c not in models)] = model
    return models


def _name(model: learning.TrainedModel) -> str:
    if model.name == "default":
        return "Default model"
    name = title(model.architecture, model.settings.get("augment", True))
    if model.teacher:
        name = f"Distilled {title(model.teacher)}"
    return name if model.folds else f"{name} (not cross-validated)"


def agree_on_folds(
    data: TrainingData, models: Models, k: int | None = None, seed: int = 0
) -> TrainingData:
    """Return ``data`` with the folds that ``models`` were trained in on this map, if any were.

    Otherwise its areas are dealt anew if ``k`` is given and is not their number of folds.
    """
    y, x = np.meshgrid(*(np.arange(0, side, AREA) for side in data.sky.unique_shape), indexing="ij")
    dealt = {
        name: areas.folds
        for name, model in models.items()
        if (areas := model.folds)
        and areas.grid.shape == data.sky.shape
        and np.array_equal(areas.at(data.sky, y, x), areas.folds)
    }
    if not dealt:
        if k is None or k == data.k:
            return data
        return replace(data, folds=balanced_folds(data.classes, k=k, seed=seed))
    (first, folds), *others = dealt.items()
    for name, other in others:
        if not np.array_equal(other, folds):
            raise InputError(
                f"{first} and {name} were trained in different folds, so their scores cannot be "
                "paired; train both with the same data_dir, folds and seed."
            )
    if k not in (None, folds.max()):
        raise InputError(f"folds={k}, but {first} was trained in {folds.max()}; leave folds out.")
    if np.array_equal(folds, area_folds(data.folds)):
        return data
    return replace(data, folds=models[first].test_folds(data.sky))


def train_models(
    data: TrainingData,
    plan: Iterable[learning.TrainingSettings],
    folder: PathLike,
    *,
    device: str = "auto",
) -> Models:
    """Train a model with each of the settings in ``plan``, in the folds of ``data``.

    Each gets a subfolder named after its architecture and a checksum of the data and settings. A
    later call reuses a finished model, and resumes an unfinished one.
    """
    if not (plan := [item.model_copy(update={"folds": None}) for item in plan]):
        return {}
    uses_position = any(item.uses_position for item in plan)
    position = learning.PositionCode.spanning(data.sky) if uses_position else None
    pixels = learning.Patches(data, 32).fingerprint()
    models = {}
    for settings in plan:
        key = f"{pixels} {settings.model_dump_json()} {settings.uses_position and position}"
        key += f" {model_pixel(data.sky)} {area_folds(data.folds).tolist()}"
        slug = settings.architecture + ("" if settings.augment else "-unaugmented")
        place = Path(folder).expanduser() / f"{slug}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
        if not (place / CARD).exists():
            checkpoints = place / "checkpoints"
            learning.train_model(data, place, settings, device=device, checkpoints=checkpoints)
            shutil.rmtree(checkpoints)
        models[title(settings.architecture, settings.augment)] = learning.read_trained(place)
    return models


def make_methods(
    data: TrainingData,
    models: Models,
    *,
    false_positions: bool = True,
    stride: int = STRIDE,
    device: str = "auto",
) -> dict[str, Method]:
    """Return ``models`` and the Hessian and threshold baselines, as functions of a map.

    With ``false_positions``, PE-UNet-Latent (or else the first position model) is entered twice
    more, with scrambled and with mirrored positions.
    """
    run = partial(_segment, stride=stride, device=device)
    methods: dict[str, Method] = {name: partial(run, model=m.folder) for name, m in models.items()}
    if false_positions and (name := position_model(models)):
        for ending, falsify in ((SCRAMBLED, scrambled), (MIRRORED, mirrored)):
            methods[name + ending] = partial(
                run, model=models[name].folder, false_positions=falsify
            )
    return methods | {HESSIAN: partial(run, model="hessian"), THRESHOLD: Threshold.fit(data)}


def _segment(data: TrainingData, **options: Any) -> Segmentation:
    return segment(data.sky, **options)


def position_model(models: Models) -> str | None:
    """Return the name of PE-UNet-Latent, or else of the first model that uses position."""
    names = [name for name, model in models.items() if model.position]
    return LATENT if LATENT in names else next(iter(names), None)


def main_pair(models: Models, wanted: tuple[str, str] | None = None) -> tuple[str, str]:
    """Return the two methods to contrast: by default PE-UNet-Latent and UNet, if present."""
    if wanted is not None:
        names = [*models, HESSIAN, THRESHOLD]
        for name in (name for name in wanted if name not in names):
            raise InputError(f"pair: {name!r} is not among the models; {suggest(name, names)}")
        return wanted
    first = position_model(models) or next(iter(models), HESSIAN)
    rest = [name for name in (*models, HESSIAN, THRESHOLD) if name != first]
    return first, UNET if UNET in rest else rest[0]
