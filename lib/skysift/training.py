"""The one training loop, for networks of any dimension."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from .devices import pick_device, training_precision
from .modelfiles import write_tensors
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


def weighted_cross_entropy(
    logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Return the mean binary cross-entropy; a weight of zero leaves a pixel out."""
    return nn.functional.binary_cross_entropy_with_logits(logits, targets, weights)


def train(
    network: nn.Module,
    batch_at: Callable[[int], Batch],
    optimizers: list[torch.optim.Optimizer],
    schedule: Schedule,
    *,
    loss: Loss = weighted_cross_entropy,
    device: str = "auto",
    checkpoint: Path | None = None,
    checkpoint_every: int = 500,
) -> list[float]:
    """Train ``network`` in place and return the loss at every step.

    ``batch_at(step)`` must depend on the step alone. A run that finds its ``checkpoint`` file then
    goes on exactly as an unbroken one would.
    """
    where = pick_device(device)
    network.to(where).train()
    rates = [(group, group["lr"]) for item in optimizers for group in item.param_groups]
    losses = _restore(checkpoint, network, optimizers) if checkpoint and checkpoint.exists() else []
    steps = range(len(losses), schedule.steps)
    for step in progress_bar(iterable=steps, desc="training", mininterval=2):
        inputs, targets, weights = (tensor.to(where) for tensor in batch_at(step))
        with training_precision(where):
            logits = network(inputs)
        value = loss(logits.float(), targets, weights)
        network.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, error_if_nonfinite=True)
        for group, peak in rates:
            group["lr"] = peak * schedule(step)
        for optimizer in optimizers:
            optimizer.step()
        losses.append(value.item())
        if checkpoint and (step + 1) % checkpoint_every == 0:
            _save(checkpoint, network, optimizers, losses)
    network.cpu().eval()
    return losses


def _save(
    path: Path, network: nn.Module, optimizers: list[torch.optim.Optimizer], losses: list[float]
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, optimizer in enumerate(optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
    write_tensors(path, tensors | {"losses": torch.tensor(losses)})


def _restore(
    path: Path, network: nn.Module, optimizers: list[torch.optim.Optimizer]
) -> list[float]:
    tensors = load_file(path)
    network.load_state_dict({name: tensors[f"network/{name}"] for name in network.state_dict()})
    for number, optimizer in enumerate(optimizers):
        parameters = [item for group in optimizer.param_groups for item in group["params"]]
        for key, value in tensors.items():
            if key.startswith(f"{number}/"):
                _, index, name = key.split("/")
                owner = parameters[int(index)]
                state = torch.empty_like(owner).copy_(value) if value.dim() else value
                optimizer.state[owner][name] = state
    return tensors["losses"].tolist()
