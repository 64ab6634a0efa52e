"""Remake the default H I finder's networks: ``python -m skysift.hi.default.remake FOLDER``."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from skysift.modelfiles import save_model
from skysift.tiling import run_pieces
from skysift.training import Batch, Schedule, muon_and_adam, train

from .curriculum import DENSITY, Lesson, lesson
from .masks import INPUTS
from .networks import ARCHITECTURE, Networks

CUBES, SCORER_STEPS, MASKER_STEPS = 300, 6000, 6000
SCORER_WIDTH = 64
MASKER = {"width": 16, "depth": 3, "kernel": 3, "stride": 2, "inputs": INPUTS, "outputs": 2}
_SHAPES = ((48, 24, 24), (48, 24, 24), (24, 32, 32))  # For wide lines, and for large discs.


def train_scorer(
    scorer: nn.Module, lessons: Sequence[Lesson], steps: int, seed: int, device: str
) -> None:
    """Teach the scorer which candidates are galaxies."""
    parts = [
        (one.candidates.features[one.telling], one.owners[one.telling] > 0)
        for one in lessons
        if len(one.candidates)
    ]
    features, true = (torch.from_numpy(np.concatenate(p)).float() for p in zip(*parts, strict=True))
    # False candidates come in both signs, so there are twice as many as a search meets.
    weights = 0.5 + 0.5 * true

    def batch_at(step: int) -> Batch:
        rows = np.random.default_rng([seed, step]).integers(len(true), size=512)
        return features[rows], true[rows], weights[rows]

    optimizers: Any = [torch.optim.AdamW(scorer.parameters(), lr=8e-3, weight_decay=0.3)]
    options: Any = {"device": device, "mixed_precision": False, "label": "training the scorer"}
    train(scorer, batch_at, optimizers, Schedule(steps), **options)


def train_masker(
    masker: nn.Module, lessons: Sequence[Lesson], steps: int, seed: int, device: str
) -> None:
    """Teach the V-Net the true masks around candidates."""
    crops = [crop for one in lessons for crop in one.crops]

    def batch_at(step: int) -> Batch:
        random = np.random.default_rng([seed, step])
        shape, rows = _SHAPES[step % len(_SHAPES)], random.integers(len(crops), size=6)
        examples = [crops[row].example(shape, random) for row in rows]
        inputs, targets = (torch.from_numpy(np.stack(part)) for part in zip(*examples, strict=True))
        # Without this the largest galaxies would decide everything.
        weights = (1500 / (targets.sum((2, 3, 4), keepdim=True) + 500)).sqrt()
        return inputs, targets, weights

    schedule = Schedule(steps, warm_up=30)
    train(masker, batch_at, muon_and_adam(masker), schedule, device=device, label="training masks")


def remake(
    folder: Path,
    *,
    cubes: int = CUBES,
    scorer_steps: int = SCORER_STEPS,
    masker_steps: int = MASKER_STEPS,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Simulate and search ``cubes``, train both networks on them, and save those in ``folder``."""
    lessons = list(run_pieces(partial(lesson, seed=seed), range(cubes), label="simulating"))
    features = max(one.candidates.features.shape[1] for one in lessons)
    scorer = {"features": features, "width": SCORER_WIDTH}
    layout: dict[str, Any] = {"scorer": scorer, "masker": MASKER, "density": DENSITY}
    torch.manual_seed(seed)
    networks = Networks(**layout)
    train_scorer(networks.scorer, lessons, scorer_steps, seed, device)
    train_masker(networks.masker, lessons, masker_steps, seed, device)
    training = {
        "data": "simulated cubes",
        "cubes": cubes,
        "scorer_steps": scorer_steps,
        "masker_steps": masker_steps,
        "seed": seed,
    }
    card = {"architecture": ARCHITECTURE, "network": layout, "training": training}
    save_model(folder, networks, card)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cubes", type=int, default=CUBES)
    parser.add_argument("--scorer-steps", type=int, default=SCORER_STEPS)
    parser.add_argument("--masker-steps", type=int, default=MASKER_STEPS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    remake(**vars(parser.parse_args()))
