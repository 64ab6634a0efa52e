"""The one training loop, for networks of any dimension."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from safetensors.torch import load_file
from torch import nn

from .devices import Portions, pick_device, training_precision
from .errors import InputError
from .modelfiles import tensors_under, write_tensors
from .progress import progress_bar

#: Inputs, targets from 0 to 1, and the weight of each target in the loss.
Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
Loss = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


class Muon(torch.optim.Optimizer):
    """Momentum whose update is orthogonalised for each kernel (Jordan et al. 2024).

    ``torch.optim.Muon`` takes only matrices, not convolution kernels, and works in bfloat16,
    which is slow on processors without it.
    """

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "decay": decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Move each kernel along its momentum, with all singular values brought near 1."""
        for group in self.param_groups:
            for kernel in group["params"]:
                momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
                momentum.lerp_(kernel.grad, 0.05)
                update = kernel.grad.lerp(momentum, 0.95).flatten(1)
                update /= update.norm() + 1e-12
                for _ in range(5):
                    gram = update @ update.T
                    update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
                kernel.mul_(1 - group["lr"] * group["decay"])
                kernel.sub_(update.view(kernel.shape), alpha=group["lr"])


@dataclass(frozen=True)
class Schedule:
    """A short warm-up, a steady learning rate, and a linear fall to zero over the last part."""

    steps: int
    warm_up: int = 100
    falling_share: float = 0.6

    def __call__(self, step: int) -> float:
        """Return the learning rate at ``step`` as a fraction of its peak."""
        falling = (self.steps - step) / (self.falling_share * self.steps)
        return min((step + 1) / self.warm_up, 1.0, falling)


@dataclass(frozen=True)
class StepDecay:
    """A learning rate that is divided by 10 ``every`` so many steps."""

    steps: int
    every: int

    def __call__(self, step: int) -> float:
        """Return the learning rate at ``step`` as a fraction of the first."""
        return 0.1 ** (step // self.every)


class DivergenceError(InputError):
    """The loss is no longer finite."""


@dataclass
class Monitor:
    """Scores a network after each epoch of ``every`` steps, and says when to stop.

    Training stops once ``patience`` epochs in a row fail to beat the lowest loss by ``min_gain``.
    That is the loss on the validation ``batches``, which must be iterable again and again, and the
    network then gets its best weights back. Without them it is the training loss, and the last
    weights stay.

    Attributes
    ----------
    training, validation : list of float
        The mean loss of each epoch so far.
    """

    every: int
    batches: Iterable[Batch] | None = None
    patience: int = 10
    min_gain: float = 1e-4
    watch: Callable[[Monitor], None] | None = None
    training: list[float] = field(default_factory=list, init=False)
    validation: list[float] = field(default_factory=list, init=False)
    best: dict[str, torch.Tensor] = field(default_factory=dict, init=False, repr=False)

    @property
    def stalled(self) -> bool:
        """Whether patience has run out."""
        lowest, waited = math.inf, 0
        for value in self.validation or self.training:
            lowest, waited = (value, 0) if value < lowest - self.min_gain else (lowest, waited + 1)
        return waited >= self.patience

    def end_epoch(
        self, network: nn.Module, loss_of: Callable[[Batch], float], losses: list[float]
    ) -> None:
        """Record the epoch's losses, and keep the weights if they are the best so far."""
        self.training.append(fmean(losses[-self.every :]))
        if self.batches is not None:
            network.eval()
            with torch.no_grad():
                pairs = [(loss_of(batch), batch[2].sum().item()) for batch in self.batches]
            network.train()
            score = _finite(fmean(*zip(*pairs, strict=True)))
            if score < min(self.validation, default=math.inf):
                self.best = {name: value.clone() for name, value in network.state_dict().items()}
            self.validation.append(score)
        if self.watch:
            self.watch(self)


def muon_and_adam(network: nn.Module) -> list[torch.optim.Optimizer]:
    """Return Muon for the hidden kernels, and Adam for biases and the layer called ``head``."""
    kernels: list[torch.Tensor] = []
    others: list[torch.Tensor] = []
    for name, parameter in network.named_parameters():
        hidden = parameter.dim() > 1 and not name.startswith("head")
        (kernels if hidden else others).append(parameter)
    return [Muon(kernels, lr=0.008, decay=0.03), torch.optim.Adam(others, lr=1.5e-3)]


def weighted_cross_entropy(
    logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Return the mean binary cross-entropy; a weight of zero leaves a pixel out."""
    return nn.functional.binary_cross_entropy_with_logits(logits, targets, weights)


def labelled_cross_entropy(
    logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Return the binary cross-entropy per pixel of weight one, however few those are."""
    return weighted_cross_entropy(logits, targets, weights) / weights.mean().clamp(min=1e-12)


def train(
    network: nn.Module,
    batch_at: Callable[[int], Batch],
    optimizers: list[torch.optim.Optimizer],
    schedule: Schedule | StepDecay,
    *,
    loss: Loss = weighted_cross_entropy,
    device: str = "auto",
    checkpoint: Path | None = None,
    checkpoint_every: int = 500,
    monitor: Monitor | None = None,
    max_norm: float | None = 1.0,
    mixed_precision: bool = True,
    label: str | None = "training",
) -> list[float]:
    """Train ``network`` in place and return the loss at every step.

    ``batch_at(step)`` must depend on the step alone. A run that finds its ``checkpoint`` file then
    goes on exactly as an unbroken one would. Gradients are clipped to ``max_norm``, and the
    progress bar is shown if it has a ``label``. A batch that does not fit the GPU goes through the
    network in parts. Only batch normalisation can tell: it takes each part's statistics.
    """
    where = pick_device(device)
    network.to(where).train()
    loss_of = _Pass(network, loss, where, mixed_precision)
    rates = [(group, group["lr"]) for item in optimizers for group in item.param_groups]
    losses = []
    if checkpoint and checkpoint.exists():
        losses = _restore(checkpoint, network, optimizers, monitor)
    steps = range(len(losses), schedule.steps)
    for step in progress_bar(iterable=steps, desc=label, mininterval=2, disable=not label):
        if monitor and monitor.stalled:
            break
        losses.append(_finite(loss_of(batch_at(step))))
        if max_norm is not None:
            nn.utils.clip_grad_norm_(network.parameters(), max_norm, error_if_nonfinite=True)
        for group, peak in rates:
            group["lr"] = peak * schedule(step)
        for optimizer in optimizers:
            optimizer.step()
        if monitor and (step + 1) % monitor.every == 0:
            monitor.end_epoch(network, loss_of, losses)
        if checkpoint and (step + 1) % checkpoint_every == 0:
            _save(checkpoint, network, optimizers, losses, monitor)
    if monitor and monitor.best:
        network.load_state_dict(monitor.best)
    network.zero_grad()
    network.cpu().eval()
    return losses


@dataclass
class _Pass:
    """Returns a batch's loss and, outside ``torch.no_grad``, leaves its gradient in the network."""

    network: nn.Module
    loss: Loss
    device: torch.device
    mixed_precision: bool
    portions: Portions = field(default_factory=Portions)

    def __call__(self, batch: Batch) -> float:
        return self.portions.run(partial(self._in_parts, batch), len(batch[0]))

    def _logits(self, inputs: torch.Tensor) -> torch.Tensor:
        with training_precision(self.device, self.mixed_precision):
            return self.network(inputs.to(self.device)).float()

    def _in_parts(self, batch: Batch, parts: list[slice]) -> float:
        inputs, learning = batch[0], torch.is_grad_enabled()
        self.network.zero_grad()
        if len(parts) == 1:
            logits = self._logits(inputs)
        else:
            # A loss such as Dice is not a sum over samples, so it is taken of the whole batch, and
            # each part is then run again to carry its share of the gradient back.
            with torch.no_grad():
                logits = torch.cat([self._logits(inputs[part]) for part in parts])
            logits.requires_grad_(learning)
        value = self.loss(logits, batch[1].to(self.device), batch[2].to(self.device))
        if learning and len(parts) == 1:
            value.backward()
        elif learning:
            (gradient,) = torch.autograd.grad(value, logits)
            for part in parts:
                self._logits(inputs[part]).backward(gradient[part])
        return value.item()


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise DivergenceError(f"Training diverged: the loss is {loss}. Lower the learning rate.")
    return loss


def _save(
    path: Path,
    network: nn.Module,
    optimizers: list[torch.optim.Optimizer],
    losses: list[float],
    monitor: Monitor | None,
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
    if monitor:
        tensors |= {f"best/{name}": value for name, value in monitor.best.items()}
        tensors["training"] = torch.tensor(monitor.training, dtype=torch.float64)
        tensors["validation"] = torch.tensor(monitor.validation, dtype=torch.float64)
    write_tensors(path, tensors | {"losses": torch.tensor(losses)})


def _restore(
    path: Path, network: nn.Module, optimizers: list[torch.optim.Optimizer], monitor: Monitor | None
) -> list[float]:
    tensors = load_file(path)
    network.load_state_dict(tensors_under("network/", tensors))
    for number, optimizer in enumerate(optimizers):
        parameters = [item for group in optimizer.param_groups for item in group["params"]]
        for key, value in tensors_under(f"{number}/", tensors).items():
            index, name = key.split("/")
            owner = parameters[int(index)]
            if value.dim():
                value = torch.empty_like(owner).copy_(value)
            elif optimizer.defaults.get("fused"):  # Only then is the step counted on the device.
                value = value.to(owner.device)
            optimizer.state[owner][name] = value
    if monitor:
        monitor.best = tensors_under("best/", tensors)
        monitor.training = tensors["training"].tolist()
        monitor.validation = tensors["validation"].tolist()
    return tensors["losses"].tolist()
