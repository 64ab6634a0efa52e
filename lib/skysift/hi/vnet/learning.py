"""Training a V-Net on labelled cubes."""

import copy
import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from skysift.cubes import Cube
from skysift.devices import pick_device
from skysift.errors import InputError
from skysift.files import PathLike
from skysift.training import Monitor, Schedule, train

from .models import TrainedVNet, history_table, read_vnet
from .network import VNet, dice_loss
from .patches import Patches

COMPACT = {"width": 16, "depth": 3, "kernel": 3, "stride": 2}
_EPOCHS = 20
_VALIDATION_BATCHES = 12


def _starting_network(
    start: PathLike | TrainedVNet | None, sizes: dict[str, int], seed: int
) -> tuple[VNet, dict[str, int], float]:
    """Return a network, its sizes and its ``min_score``."""
    if start is None:
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            network = VNet(**(COMPACT | sizes))
        # Sources fill few voxels; a network that starts by marking half of them learns slowly.
        torch.nn.init.constant_(network.get_parameter("head.bias"), -3)
        return network, COMPACT | sizes, 0.0
    model = read_vnet(start)
    for name, size in sizes.items():
        if size != model.architecture[name]:
            raise InputError(
                f"{name}={size} differs from the starting network's {model.architecture[name]}; "
                "leave it out, or train from scratch with start=None."
            )
    return copy.deepcopy(model.network), model.architecture, model.min_score


def train_vnet(
    examples: Iterable[tuple[Cube, Any]],
    *,
    validation: Iterable[tuple[Cube, Any]] = (),
    steps: int = 2000,
    start: PathLike | TrainedVNet | None = None,
    width: int | None = None,
    depth: int | None = None,
    kernel: int | None = None,
    stride: int | None = None,
    patch: tuple[int, int, int] = (64, 40, 40),
    batch_size: int = 4,
    learning_rate: float = 1e-3,
    seed: int = 0,
    device: str = "auto",
    checkpoint: PathLike | None = None,
) -> TrainedVNet:
    """Train a V-Net with Adam and the Dice loss.

    Parameters
    ----------
    examples, validation : iterable of (Cube, labels)
        Any label above 0 marks a source, and all else is taught as noise; `add_real_sources` adds
        a real cube's own galaxies to its mocks. With ``validation``, the best weights are kept.
    start : path, TrainedVNet or "default", optional
        A network to go on from. It is not changed, and hands on its ``min_score``. From scratch
        that is 0, which lets much noise through; `evaluation.tune` finds a better one.
    width, depth, kernel, stride : int, optional
        See `VNet`. By default 16, 3, 3 and 2; the paper's are 16, 5, 5 and 1.
    patch : (channels, y, x)
        Rounded up to what the network can take. The paper's is (64, 128, 128).
    checkpoint : path, optional
        A file from which an interrupted call with the same arguments goes on.
    """
    if (
        steps < 1
        or batch_size < 1
        or not 0 < learning_rate < 1
        or len(patch) != 3
        or min(patch) < 1
    ):
        raise InputError(
            f"steps={steps}, batch_size={batch_size} and the three sides of patch={patch} must be "
            f"1 or more, and learning_rate={learning_rate} between 0 and 1."
        )
    on_cpu = pick_device(device).type == "cpu"
    given = {"width": width, "depth": depth, "kernel": kernel, "stride": stride}
    sizes = {name: size for name, size in given.items() if size is not None}
    network, architecture, min_score = _starting_network(start, sizes, seed)
    # Batch normalisation needs more than one value at the lowest level.
    shape = tuple(max(-(-side // network.alignment), 2) * network.alignment for side in patch)
    # On a CPU, torch's bfloat16 gradients are garbage for a level thinner than its kernel.
    thin = shape[0] // network.alignment < architecture["kernel"]
    patches = Patches(examples, shape)
    monitor = Monitor(max(steps // _EPOCHS, 1), patience=steps + 1)
    if held_out := list(validation):
        cut = Patches(held_out, shape).batch
        monitor.batches = [cut(k, size=batch_size, seed=seed) for k in range(_VALIDATION_BATCHES)]
    train(
        network,
        partial(patches.batch, size=batch_size, seed=seed),
        [torch.optim.Adam(network.parameters(), learning_rate)],
        Schedule(steps, warm_up=min(100, math.ceil(steps / 10))),
        loss=dice_loss,
        device=device,
        checkpoint=None if checkpoint is None else Path(checkpoint),
        monitor=monitor,
        mixed_precision=not (on_cpu and thin),
    )
    scores = monitor.validation or [math.nan] * len(monitor.training)
    losses = enumerate(zip(monitor.training, scores, strict=True), 1)
    history = history_table([(epoch * monitor.every, *pair) for epoch, pair in losses])
    training = {"cubes": len(patches.cubes), "sources": len(patches.sources), "steps": steps}
    training |= {"seed": seed, "from_scratch": start is None}
    return TrainedVNet(network, architecture, training, history, min_score)
