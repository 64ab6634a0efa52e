"""Remake the default model: ``python -m skysift.filaments.remake FOLDER``."""

import argparse
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from ..modelfiles import save_model
from ..training import Schedule, muon_and_adam, train
from .curriculum import batch_at
from .features import Preprocessing
from .unet import DenseUNet

NETWORK = {"inputs": 3, "outputs": 2, "widths": [24, 48, 72, 96], "depths": [1, 1, 2, 1]}
STEPS = 12_000
#: Each logit is offset so that the mask is cut at 0.5, and scaled by its slope above that. The low
#: slope keeps ridges, which turbulence also makes, ranked below the more certain filaments.
OUTPUTS = [
    {"name": "filament", "offset": 0.6, "slope": 1.0},
    {"name": "clumpy ridge", "offset": 2.5, "slope": 0.1},
]


def remake(folder: Path, *, steps: int = STEPS, seed: int = 0, device: str = "auto") -> list[float]:
    """Train the default model on simulated skies, save it in ``folder`` and return the losses.

    An interrupted call goes on from the checkpoint that it left in ``folder``.
    """
    torch.manual_seed(seed)
    network = DenseUNet(**NETWORK).to(memory_format=torch.channels_last)  # type: ignore
    optimizers = muon_and_adam(network)
    checkpoint = folder / f"checkpoint-{steps}-{seed}.safetensors"
    batches = partial(batch_at, seed=seed)
    losses = train(
        network, batches, optimizers, Schedule(steps), device=device, checkpoint=checkpoint
    )
    card = {
        "architecture": "dense-unet",
        "network": NETWORK,
        "preprocessing": asdict(Preprocessing()),
        "outputs": OUTPUTS,
        "training": {"data": "simulated skies", "steps": steps, "seed": seed},
    }
    save_model(folder, network, card)
    checkpoint.unlink(missing_ok=True)
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    remake(**vars(parser.parse_args()))
