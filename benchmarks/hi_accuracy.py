"""Compare the default H I finder with SoFiA's method, tuned for each kind of cube.

    python benchmarks/hi_accuracy.py FOLDER [--real FOLDER_OF_CUBES] [--kinds clean artefacts]

SoFiA's search is tuned on cubes of their own. Its cuts on reliability and S/N are then chosen with
the truth of the test cubes in hand, which favours it. The default finder is run as shipped.
SoFiA's results are kept in FOLDER, so a second run repeats only the default's.
"""

import argparse
import hashlib
import itertools
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from astropy.table import QTable

from skysift import hi, read_cube
from skysift.hi import evaluation, mocks, sofia
from skysift.hi.mocks.galaxies import ASYMMETRIC_KINDS

SHAPE, GALAXIES = (326, 400, 400), 200
TUNING_SEED, TEST_SEED = 100, 5000
ERIDANUS = [f"eridanus_sub_{number}" for number in (9, 20, 27)]

START = {
    "scaleNoise.enable": True,
    "scaleNoise.mode": "local",
    "scaleNoise.fluxRange": "full",
    "scaleNoise.windowXY": 51,
    "scaleNoise.windowZ": 101,
    "scaleNoise.interpolate": True,
    "scfind.kernelsXY": "0, 3, 6",
    "scfind.kernelsZ": "0, 3, 7, 15, 31",
    "scfind.threshold": 3.8,
    "linker.minSizeXY": 3,
    "linker.minSizeZ": 3,
    "reliability.enable": True,
    "reliability.minSNR": 1.5,
}
#: Tried in turn; each is kept if it finds more.
CHANGES = [
    {"scfind.kernelsZ": "5, 9, 17, 31"},
    {"scfind.kernelsXY": "0, 4, 8"},
    {"scfind.threshold": 3.4},
    {"scfind.threshold": 4.2},
    {"linker.radiusXY": 2, "linker.radiusZ": 2},
    {"scfind.replacement": -1},
]
AGAINST_ARTEFACTS = [
    {"contsub.enable": True, "contsub.order": 1},
    {"pixelNoise.enable": True},
    {"scaleNoise.windowXY": 31, "scaleNoise.windowZ": 15},
    {"linker.maxSizeZ": 60, "linker.maxSizeXY": 45},
]
RELIABILITIES = [
    {"reliability.parameters": names, "reliability.scaleKernel": scale}
    for names in ("peak, sum, mean", "peak, sum, mean, chan")
    for scale in (0.25, 0.4, 0.7)
]


@dataclass(frozen=True)
class Kind:
    """A kind of cube: simulated with these options, or mocks in one of the ``real`` cubes."""

    options: dict = field(default_factory=dict)
    real: tuple = ()
    purity: float = 0.9
    tuned_on: str | None = None


DISCS = {"population": mocks.Population(kinds=("disc",))}
KINDS = {
    "clean": Kind(DISCS),
    "artefacts": Kind(DISCS | {"artefacts": ("continuum", "stripes")}, purity=0.8),
    "unseen": Kind(DISCS | {"artefacts": ("rfi", "sidelobes", "baseline")}, purity=0.8),
    "crowded": Kind(
        DISCS | {"artefacts": ("continuum", "stripes"), "artefact_density": 8}, purity=0.8
    ),
    "askap": Kind({"survey": mocks.Survey(beam_arcsec=(30, 30), channel_khz=18.52)}),
    "asymmetric": Kind(
        {"population": mocks.Population(snr=(3, 100), log_snr=True, kinds=ASYMMETRIC_KINDS)},
        tuned_on="clean",
    ),
    "ngc4036": Kind(real=("ngc4036_field",)),
    "eridanus": Kind(real=tuple(f"{name}_cube" for name in ERIDANUS)),
}


class Study:
    """The cubes of one kind, and SoFiA's results for them."""

    def __init__(self, name, options):
        self.name, self.kind, self.options = name, KINDS[name], options
        self.cube = lru_cache(16 if self.kind.real else 1)(self._cube)
        # Real cubes are small, so many are needed for as many galaxies.
        self.tuning = range(TUNING_SEED, TUNING_SEED + (12 if self.kind.real else 1))
        count = options.cubes * (15 if self.kind.real else 1)
        self.test = range(options.seed, options.seed + count)

    def _cube(self, seed):
        """Return a cube with mocks, and the mask of the real galaxy in it."""
        if not self.kind.real:
            return mocks.simulate(SHAPE, galaxies=GALAXIES, seed=seed, **self.kind.options), None
        name = self.kind.real[seed % len(self.kind.real)]
        cube = read_cube(self.options.real / f"{name}.fits")
        known = survey_mask(self.options.real, name) if name.startswith("eridanus") else None
        population = mocks.Population(diameter_beams=(0.7, 3), rotation_kms=(35, 120))
        cube = cube.with_data(np.asarray(cube.data))
        return mocks.insert(cube, galaxies=3, population=population, avoid=known, seed=seed), known

    def match(self, labels, seed):
        simulated, known = self.cube(seed)
        return evaluation.match(labels, simulated, before=known)

    def _search(self, settings, seed):
        """Match all of SoFiA's candidates, with their S/N and each variant of reliability."""
        working = sofia.precondition(self.cube(seed)[0].cube, settings)
        linked = sofia.link(working, sofia.find_voxels(working, settings), settings)
        tables = [sofia.assess_reliability(linked, settings | r).table for r in RELIABILITIES]
        snr, rel = np.asarray(tables[0]["snr"]), np.nan_to_num([table["rel"] for table in tables])
        wanted = (snr > 1.5) & ((rel.max(axis=0) > 0.2) | (len(snr) < 300))
        matches = self.match(sofia.dilate(working, linked.select(wanted), settings).labels, seed)
        matches.detections["snr"], matches.detections["rel"] = snr[wanted], rel.T[wanted]
        return matches

    def search(self, settings, seeds):
        parts = []
        for seed in seeds:
            key = hashlib.sha256(repr(sorted(settings.items())).encode()).hexdigest()[:12]
            path = self.options.folder / f"{self.name}-{seed}-{key}.ecsv"
            truth = self.options.folder / f"{self.name}-{seed}-truth.ecsv"
            if not path.exists():
                matches = self._search(settings, seed)
                matches.sources["id", "type", "snr"].write(truth, overwrite=True)
                matches.detections.write(path)
            parts.append(evaluation.Matches(QTable.read(path), QTable.read(truth)))
        return evaluation.pool(parts)

    def best(self, settings, seeds):
        """Return SoFiA's catalogue under the cuts that find most at this kind's purity."""
        matches = self.search(settings, seeds)
        snr, rel = (np.asarray(matches.detections[name]) for name in ("snr", "rel"))
        rankings = [snr] + [
            np.where(snr > least, values, np.nan)
            for values, least in itertools.product(rel.T, np.arange(1.5, 6, 0.5))
        ]
        cuts = [matches.best_cut(values, purity=self.kind.purity)[1] for values in rankings]
        return max(cuts, key=lambda cut: cut.is_true.sum())

    def tuned(self):
        if self.kind.tuned_on:
            return Study(self.kind.tuned_on, self.options).tuned()
        changes = CHANGES + AGAINST_ARTEFACTS * ("artefacts" in self.kind.options)
        if self.kind.real:
            changes = [{"scaleNoise.enable": False}, *AGAINST_ARTEFACTS[:1], *changes]
        settings, most = START, self.best(START, self.tuning).is_true.sum()
        for change in changes:
            if (count := self.best(settings | change, self.tuning).is_true.sum()) > most:
                settings, most = settings | change, count
        return settings

    def default(self, **settings):
        """Match the default's sources, with their reliability and their flux over the truth's."""
        parts = []
        for seed in self.test:
            simulated = self.cube(seed)[0]
            found = hi.find(simulated.cube, settings={"model": self.options.model, **settings})
            matches = self.match(found, seed)
            table, truth = matches.detections, simulated.galaxies[matches.detections["true_id"] - 1]
            table["rel"], table["true_snr"] = found.catalog["rel"], truth["snr"]
            table["flux_ratio"] = (found.catalog["flux_jyhz"] / truth["flux_jyhz"]).to_value("")
            parts.append(matches)
        return evaluation.pool(parts)


def survey_mask(folder, name):
    return np.asarray(read_cube(folder / f"{name.replace('_cube', '_mask')}.fits").data) > 0


def line(name, matches):
    scores = matches.scores()
    counts = f"{scores['found']} of {scores['sources']}, {scores['fragments']} fragments"
    values = ", ".join(f"{key} {scores[key]:.3f}" for key in ("purity", "iou", "combined"))
    print(f"  {name}: {counts}; {values}", flush=True)


def compare(study):
    settings = study.tuned()
    print(study.name, {key: value for key, value in settings.items() if START.get(key) != value})
    theirs = study.best(settings, study.test)
    line(f"SoFiA at purity {study.kind.purity}", theirs)
    if study.name in ("clean", "asymmetric"):
        dilated = {"dilation.enable": True, "dilation.iterationsXY": 2, "dilation.iterationsZ": 1}
        line("SoFiA with dilation", study.best(settings | dilated, study.test))
    if "artefacts" in study.kind.options:
        plain = Study("clean", study.options).tuned()
        line("SoFiA with the search tuned on clean noise", study.best(plain, study.test))
    if study.options.baseline_only:
        return None
    ours = study.default()
    line("default", ours)
    if ours.is_true.sum() < 1.05 * theirs.is_true.sum():
        deep = study.default(min_reliability=0.05)
        cut = deep.best_cut(deep.detections["rel"], purity=study.kind.purity)[1]
        line("default, cut with the truth in hand as SoFiA is", cut)
    table = ours.detections
    bright = table["flux_ratio"][ours.is_true & (table["true_snr"] >= 15)]
    sure = ours.keep(np.asarray(table["rel"] >= 0.9)).scores()
    print(
        f"  {ours.is_true.sum() / max(theirs.is_true.sum(), 1):.3f} times SoFiA's count; "
        f"{sure['found']} true and {sure['false']} false at reliability 0.9 or more"
    )
    if len(bright):
        low, middle, high = np.percentile(bright, [16, 50, 84])
        print(f"  flux over truth at S/N 15 or more: {middle:.3f} ({low:.3f} to {high:.3f})")
    return table["type", "rel"]


def calibration(tables):
    print("reliability: sources, their mean reliability, and the share that is true")
    types, rel = (np.concatenate([table[name] for table in tables]) for name in ("type", "rel"))
    for low, high in itertools.pairwise([0, 0.5, 0.7, 0.9, 0.99, 1.01]):
        chosen = (rel >= low) & (rel < high) & np.isin(types, ["mock", "false"])
        if chosen.any():
            true = np.mean(types[chosen] == "mock")
            print(f"  from {low}: {chosen.sum()}, {rel[chosen].mean():.3f}, {true:.3f}")


def real_galaxies(options):
    for name in [*KINDS["eridanus"].real, "NGC_2903", "WEIN069", "ngc4036_field"]:
        cube = read_cube(options.real / f"{name}.fits")
        found = hi.find(cube, settings={"model": options.model})
        rows = found.catalog.iterrows("x", "y", "z", "snr", "rel")
        print(name, *("({:.0f}, {:.0f}, {:.0f}) S/N {:.0f} rel {:.2f}".format(*r) for r in rows))
        if name.startswith("eridanus"):
            mask, labels = survey_mask(options.real, name), np.asarray(found.labels.data)
            values = np.asarray(cube.data)
            for label in np.unique(labels[mask & (labels > 0)]):
                ratio = np.nansum(values[labels == label]) / np.nansum(values[mask])
                print(f"  source {label} lies on the survey's mask, with {ratio:.3f} of its flux")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for SoFiA's results")
    parser.add_argument("--real", type=Path, help="the folder of the real cubes")
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=list(KINDS))
    parser.add_argument("--cubes", type=int, default=5, help="test cubes of each kind")
    parser.add_argument("--seed", type=int, default=TEST_SEED, help="of the first test cube")
    parser.add_argument("--model", type=Path, help="a model folder in place of the shipped one")
    parser.add_argument("--baseline-only", action="store_true", help="run only SoFiA")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    names = [name for name in options.kinds if options.real or not KINDS[name].real]
    tables = [compare(Study(name, options)) for name in names]
    if not options.baseline_only:
        if tables:
            calibration(tables)
        if options.real:
            real_galaxies(options)


if __name__ == "__main__":
    main()
