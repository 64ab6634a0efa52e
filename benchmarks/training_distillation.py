"""Distil models on the Hi-GAL sample, and compare the masks on a field that neither has seen.

    python benchmarks/training_distillation.py FOLDER TEACHER...

FOLDER holds the sample and higal_fil10_N.fits, which is the other field. The teachers are model
folders, such as those of comparison_architectures.py, and run at stride 1 on that field.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from comparison_architectures import sample

from skysift import filaments, read_map
from skysift.filaments import learning
from skysift.filaments.learning.distillation import STEPS


def mask_and_speed(sky, model, stride):
    start = time.process_time()
    mask = np.asarray(filaments.segment(sky, model=model, stride=stride).mask.data)
    return mask[np.isfinite(sky.data)], mask.size / (time.process_time() - start) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("teachers", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=STEPS)
    given = parser.parse_args()
    sky, field = sample(given.folder, 1).sky, read_map(given.folder / "higal_fil10_N.fits")
    # Mirrored about the Galactic centre, it has the sample's position codes without lying on it.
    field.wcs.wcs.crval[0] = 360 - sky.pixel_to_world(250, 250).l.deg
    print(f"A field of {field.shape[1]} x {field.shape[0]} pixels")
    print("| model | Dice, filament | Dice, background | flagged | Mpx a CPU second |")
    for teacher in map(learning.read_trained, given.teachers):
        with tempfile.TemporaryDirectory() as folder:
            student = learning.distill(teacher, sky, folder, steps=given.steps)
            print("On the square kept aside:", student.card["training"]["agreement"])
            runs = {f"{teacher.architecture}, stride {n}": (teacher, n) for n in (1, 5, 11)}
            runs["distilled"] = student, 1
            results = {name: mask_and_speed(field, *run) for name, run in runs.items()}
        reference = next(iter(results.values()))[0]
        for name, (mask, speed) in results.items():
            scores = " | ".join(f"{v:.3f}" for v in learning.agreement(mask, reference).values())
            print(f"| {name} | {scores} | {mask.mean():.0%} | {speed:.3g} |", flush=True)


if __name__ == "__main__":
    main()
