"""Time each network on a GPU beside the same machine's cores, and compare their results.

    python benchmarks/gpu.py FOLDER [--width 114000] [--shape 326 800 800] [--network-width 64]

The simulated inputs are made once in FOLDER. Each job is warmed on a small input first.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from inputs import make_cube, make_map

import skysift
from skysift import filaments, hi
from skysift.devices import pick_device
from skysift.filaments import labelling, learning


def compare(name, job, small, large, device):
    """Print a row for ``job(input, device)``, which returns a mask."""
    masks, cells = [], []
    for place in ("cpu", device):
        job(small, place)
        start = time.perf_counter()
        mask = job(large, place)
        cells.append(f"{time.perf_counter() - start:.1f} s")
        masks.append(np.asarray(mask.data) > 0)
    dice = 2 * np.sum(masks[0] & masks[1]) / sum(mask.sum() for mask in masks)
    print(f"| {name} | {' | '.join(cells)} | {dice:.5f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--width", type=int, default=114_000)
    parser.add_argument("--shape", type=int, nargs=3, default=[326, 800, 800])
    parser.add_argument("--network-width", type=int, default=64)
    given = parser.parse_args()
    folder, device = given.folder, str(pick_device())
    print(f"| job | {torch.get_num_threads()} threads | {device} | Dice of the masks |")

    def segmenter(**options):
        return lambda sky, place: filaments.segment(sky, device=place, **options).mask

    def vnet(cube, place):
        return hi.find(cube, method="vnet", settings={"device": place}).labels

    maps = [skysift.read_map(make_map(folder, width)) for width in (600, given.width)]
    compare("default filament model", segmenter(), *maps, device)
    shapes = (64, 128, 128), given.shape
    compare("V-Net", vnet, *(skysift.read_cube(make_cube(folder, s)) for s in shapes), device)
    settings = learning.preset(width=given.network_width, folds=1, learning_rates=5e-4)
    data = labelling.simulate_training_data()
    model = learning.train_model(data, folder / "model", settings, quiet=True)
    maps = [filaments.simulate((side, side)).sky for side in (40, 200)]
    compare("PE-UNet at stride 1, 200 x 200", segmenter(model=model, stride=1), *maps, device)


if __name__ == "__main__":
    main()
