"""Score the six architectures, at reduced width, in five folds of the real Hi-GAL sample.

    python benchmarks/comparison_architectures.py FOLDER NETWORKS

FOLDER holds higal_sample_{image,filaments,background,valid}.fits. The trained models are kept in
NETWORKS, and a second run reuses them.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.io import fits

from skysift import filaments, read_map
from skysift.filaments import comparison, labelling, learning


def sample(folder, seed):
    nominal = filaments.simulate((500, 500)).sky  # The sample's file has no WCS or beam.
    sky = replace(read_map(folder / "higal_sample_image.fits"), wcs=nominal.wcs, beam=nominal.beam)
    filament, background, valid = (
        fits.getdata(folder / f"higal_sample_{name}.fits") > 0
        for name in ("filaments", "background", "valid")
    )
    labels = np.where(filament, labelling.FILAMENT, background * labelling.BACKGROUND) * valid
    classes = sky.derived(labels.astype(np.uint8), "classes")
    return labelling.TrainingData(sky, classes, labelling.balanced_folds(classes, seed=seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("networks", type=Path)
    parser.add_argument("--architectures", nargs="+", default=learning.PAPER_ARCHITECTURES)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--stride", type=int, default=11)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    data = sample(given.folder, given.seed)
    changes = {"epochs": given.epochs, "decay_every": 3 * given.epochs // 4, "seed": given.seed}
    plan = [learning.preset(architecture=name, **changes) for name in given.architectures]
    print(plan[0])
    models = comparison.train_models(data, plan, given.networks)
    models |= comparison.open_models(["default"])
    methods = comparison.make_methods(data, models, false_positions=False, stride=given.stride)
    segs = {name: method(data) for name, method in methods.items()}
    scores = comparison.score_models(data, segs, filaments.normalize(data.sky))
    comparison.mean_scores(scores).pprint_all()
    comparison.paired_tests(scores).pprint_all()
    comparison.compare_with_catalogue(data, segs).pprint_all()
    curves = comparison.completeness([data], methods, contrasts=(0.05, 0.1, 0.2, 0.4, 0.8))
    curves.pprint_all()
    comparison.completeness_limits(curves).pprint_all()


if __name__ == "__main__":
    main()
