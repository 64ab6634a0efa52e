"""Making one model of folds that were trained apart."""

from collections.abc import Iterable
from typing import Any

from ...errors import InputError
from ...files import PathLike, refuse_overwrite
from ..labelling import TrainingData
from .patches import Patches
from .trained import TrainedModel, check_destination, read_trained, write_trained


def join_folds(
    parts: Iterable[PathLike], folder: PathLike, *, data: TrainingData | None = None
) -> TrainedModel:
    """Write to ``folder`` the model whose folds ``train_model(fold=...)`` wrote to ``parts``.

    It is the model that one training of all the folds gives. If ``data`` is given, the parts must
    have been trained on its map and labels.
    """
    models = [read_trained(part) for part in parts]
    if not models:
        raise InputError("There are no folds to join; give a model folder for each.")
    for model in models:
        if "part" not in model.card:
            raise InputError(f"{model.name} is not a single fold; train with fold=1, 2 and so on.")
        if _whole_card(model) != _whole_card(models[0]):
            raise InputError(
                f"{models[0].name} and {model.name} differ in their data or settings; only fold "
                "may differ between the parts of a model."
            )
    models.sort(key=lambda model: model.card["part"]["fold"])
    numbers, count = [m.card["part"]["fold"] for m in models], models[0].card["part"]["of"]
    if numbers != list(range(1, count + 1)):
        raise InputError(f"The parts are folds {numbers}; give each of the {count} folds once.")
    card = _whole_card(models[0])
    if data is not None and Patches(data, 32).fingerprint() != card["training"]["data"]:
        raise InputError(f"{models[0].name} was trained on other data; give the same data_dir.")
    refuse_overwrite(folder, [model.folder for model in models])
    check_destination(folder)
    card["training"]["history"] = [run for model in models for run in model.history]
    return write_trained(folder, [model.networks[0] for model in models], card)


def _whole_card(part: TrainedModel) -> dict[str, Any]:
    """Return the card of the model that ``part`` belongs to, without the losses."""
    card = {key: value for key, value in part.card.items() if key != "part"}
    training = {key: value for key, value in card["training"].items() if key != "history"}
    return card | {"areas": part.card["part"]["areas"], "training": training}
