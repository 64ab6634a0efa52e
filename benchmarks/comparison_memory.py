"""Score a synthetic segmentation of a whole plane from FITS files, and report the peak memory.

    python benchmarks/comparison_memory.py SCRATCH_FOLDER

Every pixel is labelled, which is the worst case. The files take 2.3 GB.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import timed

from skysift import SkyMap, read_map
from skysift.arrays import LazyArray, box_shape
from skysift.filaments import Segmentation, comparison, labelling

SHAPE = (1800, 114_000)
TYPES = {"probability": "f4", "normalized": "f4", "mask": "u1", "classes": "u1", "folds": "u1"}


class Synthetic(LazyArray):
    """One of five maps. A pixel of uniform random probability p is a filament with chance p.

    That gives a DSC of 3/4, and 5/6 for the ROC AUC; the average precision is 5/6 too.
    """

    def __init__(self, name):
        self.name, self.shape, self.dtype = name, SHAPE, np.dtype(TYPES[name])

    def _read(self, box):
        rows, columns = (np.arange(part.start, part.stop, part.step) for part in box)
        if self.name == "folds":
            return ((rows[:, None] // 64 + columns // 64) % 5 + 1).astype("u1")
        out = np.empty(box_shape(box), self.dtype)
        for k, row in enumerate(rows):
            p, draw = np.random.default_rng(row).random((2, SHAPE[1]), "f4")[:, box[1]]
            out[k] = {"mask": p >= 0.5, "classes": np.uint8(1) + (draw < p)}.get(self.name, p)
        return out


def score(folder):
    maps = {name: read_map(folder / f"{name}.fits", blank=None) for name in TYPES}
    data = labelling.TrainingData(maps["normalized"], maps["classes"], maps["folds"])
    seg = Segmentation(maps["probability"], maps["mask"])
    comparison.score_models(data, {"synthetic": seg}, maps["normalized"]).pprint_all()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--score", action="store_true", help="only score the files in the folder")
    given = parser.parse_args()
    if given.score:
        return score(given.scratch)
    with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
        for name in TYPES:
            SkyMap(Synthetic(name)).write(Path(folder) / f"{name}.fits")
        done = timed([sys.executable, __file__, folder, "--score"])
    print(done.output, f"{done.seconds:.0f} s, peak memory {done.peak / 1e9:.2f} GB", sep="")


if __name__ == "__main__":
    main()
