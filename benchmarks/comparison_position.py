"""Compare PE-UNet-Latent with UNet on a simulated plane whose labels depend on longitude.

    python benchmarks/comparison_position.py NETWORKS

The trained models are kept in NETWORKS, and a second run reuses them.
"""

import argparse
from pathlib import Path

from skysift import filaments
from skysift.filaments import comparison, learning


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("networks", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    data = comparison.simulate_position_plane((320, 1024), seed=given.seed)
    changes = {"epochs": given.epochs, "decay_every": 3 * given.epochs // 4, "seed": given.seed}
    plan = [learning.preset(architecture=name, **changes) for name in ("unet", "pe-unet-latent")]
    print(plan[0])
    methods = comparison.make_methods(
        data, comparison.train_models(data, plan, given.networks), stride=11
    )
    segs = {name: method(data) for name, method in methods.items()}
    scores = comparison.score_models(data, segs, filaments.normalize(data.sky))
    scores.pprint_all()
    comparison.mean_scores(scores)["model", "dsc", "dsc_std", "map", "auc", "flagged"].pprint_all()
    comparison.false_position_table(scores, against="UNet").pprint_all()


if __name__ == "__main__":
    main()
