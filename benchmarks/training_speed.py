"""Patches a second in training, beside a plain float32 DataLoader loop on the same network.

    python benchmarks/training_speed.py [--networks unet:64 pe-unet-latent:8 ...] [--device cuda]

Both loops cut, scale, flip and rotate the same simulated patches, and use Adam and the loss on
labelled pixels, with the batch size of the preset that has that width. The first step of each is
left out. Neither validates.
"""

import argparse
import tempfile
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from skysift.devices import pick_device
from skysift.filaments import labelling, learning
from skysift.filaments.learning.architectures import Conv3x3


class PlainPatches(Dataset):
    def __init__(self, data, settings):
        position = learning.PositionCode.spanning(data.sky) if settings.uses_position else None
        patches = learning.Patches(data, settings.train_stride, position)
        self.sky, self.classes = np.asarray(data.sky.data), np.asarray(data.classes.data)
        self.corners, self.codes = patches.corners, patches.codes
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return len(self.corners)

    def __getitem__(self, k):
        y, x = self.corners[k]
        patch, classes = (array[y : y + 32, x : x + 32] for array in (self.sky, self.classes))
        patch = np.nan_to_num((patch - np.nanmin(patch)) / (np.nanmax(patch) - np.nanmin(patch)))
        codes = [] if self.codes is None else [np.full_like(patch, c) for c in self.codes[k]]
        planes = np.array([patch, *codes, classes == labelling.FILAMENT, classes > 0], np.float32)
        planes = np.rot90(planes[:, :: self.rng.choice([-1, 1])], self.rng.integers(4), (1, 2))
        planes = torch.from_numpy(planes.copy())
        return planes[:-2], planes[-2:-1], planes[-1:]


def plain(data, settings, device):
    """Yield the time after each step."""
    network = learning.build_network(settings.architecture, settings.width)
    for layer in network.modules():
        if isinstance(layer, Conv3x3):
            layer.__class__ = nn.Conv2d
    network.to(device, memory_format=torch.contiguous_format)
    optimizer = torch.optim.Adam(network.parameters(), settings.rates[0])
    loader = DataLoader(PlainPatches(data, settings), settings.batch_size, True, drop_last=True)
    while True:
        for batch in loader:
            inputs, targets, weights = (part.to(device) for part in batch)
            losses = nn.functional.binary_cross_entropy_with_logits(
                network(inputs), targets, reduction="none"
            )
            loss = (losses * weights).sum() / weights.sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
            yield time.perf_counter()


def ours(data, settings, device):
    """Return the time after each step."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        watch = lambda _: times.append(time.perf_counter())  # noqa: E731
        learning.train_model(data, folder, settings, device=device, watch=watch, quiet=True)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", default=["pe-unet-latent:64", "pe-unet-latent:8"])
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    data, device = labelling.simulate_training_data(), pick_device(options.device)
    print(f"{device}, {torch.get_num_threads()} threads; patches a second, by the median step")
    print("| network | width | batch | plain | skysift | ratio |\n|---|---|---|---|---|---|")
    for name, width in (item.split(":") for item in options.networks):
        wide = int(width) >= 64
        steps = 4 if wide and device.type == "cpu" else 60
        settings = learning.preset(
            "paper" if wide else "default",
            **{"architecture": name, "width": width, "folds": 1, "learning_rates": 1e-3},
            **{"epochs": steps, "steps_per_epoch": 1, "patience": steps, "decay_every": steps},
            validation_share=0,
        )
        theirs = [t for _, t in zip(range(steps), plain(data, settings, device), strict=False)]
        slow, fast = (
            settings.batch_size / np.median(np.diff(times))
            for times in (theirs, ours(data, settings, str(device)))
        )
        row = (name, width, settings.batch_size, f"{slow:.0f}", f"{fast:.0f}", f"{fast / slow:.2f}")
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
