"""Score the max-tree and the compact V-Net at their defaults, before and after the forest.

    python benchmarks/hi_finders.py

One forest is trained on the pooled catalogues of SoFiA's method, the max-tree and the V-Net in
simulated cubes with every kind of artefact. All scores come from other cubes.
"""

import argparse

from skysift import hi
from skysift.hi import evaluation, mocks

POPULATION = mocks.Population(snr=(5, 100), log_snr=True)
TRAINING_SEED, TEST_SEED = 4100, 4200


def trials(shape, galaxies, artefacts, seeds, finders):
    """Search each cube with each finder, keeping only the matches and the forest's features."""
    for seed in seeds:
        truth = mocks.simulate(
            shape, galaxies=galaxies, population=POPULATION, artefacts=artefacts, seed=seed
        )
        for trial in evaluation.run_trials([evaluation.Field(str(seed), truth)], finders):
            yield evaluation.Trial(trial.pipeline, trial.window, trial.matches, trial.features)


def describe(matches):
    every = matches.scores()
    bright = matches.among(matches.sources["snr"] > 20).scores()
    return (
        f"{every['found']} of {every['sources']} galaxies, {bright['found']} of "
        f"{bright['sources']} above S/N 20; {every['false']} false, {every['fragments']} "
        f"fragments, purity {every['purity']:.2f}, median IoU {every['iou']:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", type=int, nargs=3, default=[326, 400, 400], help="z y x")
    parser.add_argument("--galaxies", type=int, default=80, help="in each cube")
    parser.add_argument("--cubes", type=int, default=2, help="for training, and for each test")
    parser.add_argument("--save", help="a folder for the forest, which hi_speed.py can take")
    options = parser.parse_args()
    size, finders = (tuple(options.shape), options.galaxies), {"mto": None, "vnet": None}
    seeds = range(TRAINING_SEED, TRAINING_SEED + options.cubes)
    taught = trials(*size, mocks.ARTEFACTS, seeds, {"sofia": evaluation.PAPER_SOFIA, **finders})
    forest = hi.train_forest([trial.examples for trial in taught])
    print(forest, flush=True)
    if options.save:
        forest.save(options.save)
    for number, (name, artefacts) in enumerate({"artefacts": mocks.ARTEFACTS, "clean": ()}.items()):
        seeds = range(TEST_SEED + 100 * number, TEST_SEED + 100 * number + options.cubes)
        tested = evaluation.with_forest(list(trials(*size, artefacts, seeds, finders)), forest)
        for pipeline, matches in evaluation.pooled(tested).items():
            print(f"{name}, {pipeline}: {describe(matches)}", flush=True)


if __name__ == "__main__":
    main()
