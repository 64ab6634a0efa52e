"""Training a model: a network for each fold, each at the best of the learning rates."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ...devices import pick_device
from ...errors import InputError
from ...files import PathLike
from ...modelfiles import CARD, read_model, save_model
from ...progress import progress_bar
from ...training import Batch, DivergenceError, Monitor, StepDecay, labelled_cross_entropy, train
from ..features import Preprocessing
from ..labelling import TrainingData, balanced_folds
from ..sampling import model_pixel
from .crops import PATCHES_A_CROP, Crops
from .patches import TRAINING, VALIDATION, Patches
from .position import PositionCode
from .settings import TrainingSettings
from .trained import (
    DENSE,
    PLAIN_OUTPUTS,
    TrainedModel,
    check_destination,
    checkpoint_folder,
    read_trained,
    seeded_network,
    write_trained,
)

#: Is given `TrainedModel.history` as it stands after each epoch.
Watcher = Callable[[list[dict[str, Any]]], None]


@dataclass
class _Shuffled:
    """The batch of each step, from passes over ``indices`` in ever new orders."""

    source: Patches | Crops
    indices: np.ndarray
    size: int
    augment: bool
    seed: tuple[int, ...]
    _order: tuple[int, np.ndarray] | None = field(default=None, init=False)

    def __call__(self, step: int) -> Batch:
        size = min(self.size, len(self.indices))
        number, place = divmod(step, len(self.indices) // size)
        if self._order is None or self._order[0] != number:
            self._order = (
                number,
                np.random.default_rng([*self.seed, 1, number]).permutation(self.indices),
            )
        turns = np.random.default_rng([*self.seed, 2, step]).integers(8, size=size)
        chosen = self._order[1][place * size : (place + 1) * size]
        return self.source.cut(chosen, turns if self.augment else None)


@dataclass
class _InOrder:
    source: Patches | Crops
    indices: np.ndarray
    size: int

    def __iter__(self) -> Iterator[Batch]:
        for start in range(0, len(self.indices), self.size):
            yield self.source.cut(self.indices[start : start + self.size])


@dataclass
class _Fold:
    """What one network learns from. ``number`` is 0 if nothing is held out."""

    number: int
    batch_at: _Shuffled
    validation: _InOrder | None
    epoch: int  #: In steps.


def train_model(
    data: TrainingData,
    folder: PathLike,
    settings: TrainingSettings | None = None,
    *,
    fold: int | None = None,
    device: str = "auto",
    checkpoints: PathLike | None = None,
    watch: Watcher | None = None,
    quiet: bool = False,
) -> TrainedModel:
    """Train a network for each fold of ``data``, and write them as a model ``folder``.

    Parameters
    ----------
    settings : TrainingSettings, optional
        See `preset`.
    fold : int, optional
        Train only this fold's network. `join_folds` makes one model of such parts.
    checkpoints : path, optional
        A folder in which each epoch is saved. A call with the same data and settings goes on from
        there, with the result of an unbroken run. Delete it when you are done.
    watch : callable
        Is given the history after each epoch; see `plots.LiveCurves`.
    quiet : bool
        Hides the progress bar.
    """
    settings = settings or TrainingSettings()
    pick_device(device)
    check_destination(folder)
    if settings.folds not in (None, 1, data.k):
        data = replace(
            data, folds=balanced_folds(data.classes, k=settings.folds, seed=settings.seed)
        )
    count = settings.folds or data.k
    numbers = list(range(1, count + 1)) if count > 1 else [0]
    if fold is not None and not (fold and fold in numbers):
        raise InputError(f"fold={fold} must be from 1 to folds={count}, of which 2 are the least.")
    position = PositionCode.spanning(data.sky) if settings.uses_position else None
    patches = Patches(data, settings.train_stride, position)
    step = model_pixel(data.sky)
    card = _describe(settings, step)
    card["position"] = position and asdict(position)
    card["areas"] = (patches.areas if count > 1 else patches.areas.merged()).to_card()
    card["training"] = {"settings": settings.model_dump(), "data": patches.fingerprint()}
    folds = [_prepare(patches, n, settings, card, step) for n in ([fold] if fold else numbers)]
    store = checkpoint_folder(checkpoints, card)
    trainer = _Trainer(card, settings, device, store, watch)
    epochs = len(folds) * len(settings.rates) * settings.epochs
    with progress_bar(desc="training", total=epochs, unit="epoch", disable=quiet) as trainer.bar:
        networks = list(map(trainer.best_network, folds))
    card["training"]["history"] = trainer.history
    if fold:
        card["part"] = {"fold": fold, "of": count, "areas": card["areas"]}
        card["areas"] = patches.areas.merged().to_card()
    return write_trained(folder, networks, card)


def _describe(settings: TrainingSettings, step: np.ndarray) -> dict[str, Any]:
    """Return the part of the model's card that says what its networks are."""
    if not settings.dense:
        network = {"width": settings.width}
        return {
            "architecture": settings.architecture,
            "network": network,
            "sampling": step.tolist(),
        }
    default = read_trained("default").card
    card = {"architecture": DENSE} | {
        k: default[k] for k in ("network", "preprocessing", "outputs")
    }
    if settings.architecture == "dense":
        card |= {"network": default["network"] | {"outputs": 1}, "outputs": PLAIN_OUTPUTS}
    return card


def _prepare(
    patches: Patches, number: int, settings: TrainingSettings, card: dict, step: np.ndarray
) -> _Fold:
    split = (number, settings.validation_share, settings.seed)
    training, validation, _ = patches.split(*split)
    if not len(training) or (settings.validation_share and not len(validation)):
        raise InputError(
            f"Too little is labelled: {f'fold {number}' if number else 'the map'} has "
            f"{len(training)} patches for training and {len(validation)} for validation. Label "
            "more of the map, lower train_stride, or set validation_share=0."
        )
    size = settings.batch_size
    epoch = settings.steps_per_epoch or max(len(training) // size, 1)
    learned: Patches | Crops = patches
    checked: Patches | Crops = patches
    if settings.dense:
        features, roles = Preprocessing(**card["preprocessing"]), patches.roles(*split)
        learned, checked = (
            Crops(patches, roles, k, features, step) for k in (TRAINING, VALIDATION)
        )
        size = max(size // PATCHES_A_CROP, 1)
    # A short epoch is not to be outweighed by its validation.
    validation = validation[:: max(math.ceil(len(validation) / (size * max(epoch // 4, 2))), 1)]
    batch_at = _Shuffled(learned, training, size, settings.augment, (settings.seed, number))
    checks = _InOrder(checked, validation, size) if len(validation) else None
    return _Fold(number, batch_at, checks, epoch)


@dataclass
class _Trainer:
    card: dict[str, Any]
    settings: TrainingSettings
    device: str
    store: Path | None
    watch: Watcher | None
    history: list[dict[str, Any]] = field(default_factory=list)
    bar: Any = None

    def best_network(self, fold: _Fold) -> nn.Module:
        """Train at each learning rate, and return the network of the lowest validation loss."""
        best: tuple[float, nn.Module, dict[str, Any]] | None = None
        for rate in self.settings.rates:
            run: dict[str, Any] = {"fold": fold.number, "learning_rate": rate, "chosen": False}
            self.history.append(run)
            try:
                network = self._network(fold, rate, run)
            except DivergenceError:
                run |= {"training": [], "validation": []}
                continue
            finally:
                self.bar.update(len(self.history) * self.settings.epochs - self.bar.n)
            score = min(self.history[-1]["validation"], default=0.0)
            if best is None or score < best[0]:
                best = score, network, run
        if best is None:
            raise DivergenceError("Training diverged at every learning rate; give lower ones.")
        best[2]["chosen"] = True
        return best[1]

    def _network(self, fold: _Fold, rate: float, run: dict[str, Any]) -> nn.Module:
        """Return a network, trained or taken from the store, and put its losses in ``run``."""
        settings = self.settings
        network = seeded_network(self.card, settings.seed, fold.number)
        kept = self.store and self.store / f"fold-{fold.number}-rate-{rate!r}"
        if kept and (kept / CARD).exists():
            card, weights = read_model(kept)
            network.load_state_dict(weights)
            run |= card["run"]
            return network
        if settings.architecture == "fine-tuned":
            network.load_state_dict(read_trained("default").networks[0].state_dict())

        def report(monitor: Monitor) -> None:
            run.update(training=monitor.training, validation=monitor.validation)
            done = (len(self.history) - 1) * settings.epochs + len(monitor.training)
            self.bar.update(done - self.bar.n)
            if self.watch:
                self.watch(self.history)

        monitor = Monitor(fold.epoch, fold.validation, settings.patience, watch=report)
        checkpoint = kept and kept / "checkpoint.safetensors"
        train(
            network,
            fold.batch_at,
            [torch.optim.Adam(network.parameters(), lr=rate, fused=True)],
            StepDecay(settings.epochs * fold.epoch, settings.decay_every * fold.epoch),
            loss=labelled_cross_entropy,
            device=self.device,
            checkpoint=checkpoint,
            checkpoint_every=fold.epoch,
            monitor=monitor,
            max_norm=None,
            mixed_precision=settings.mixed_precision,
            label=None,
        )
        run.update(training=monitor.training, validation=monitor.validation)
        if kept and checkpoint:
            save_model(kept, network, {"run": run})
            checkpoint.unlink()
        return network
