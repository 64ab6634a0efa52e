"""Score the filament models on real Hi-GAL maps, on filaments injected into them, and on noise.

    python benchmarks/filament_accuracy.py FOLDER

FOLDER holds higal_sample_{image,filaments,background}.fits and higal_fil10_N.fits.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy import ndimage

from skysift import SkyMap, filaments, read_map
from skysift.filaments import scoring

SHARE = 0.15
SEEDS = range(100, 108)
#: Profile, FWHM in beams before the beam, and the contrasts that bracket half recovery.
CASES = [
    ("gaussian", 0, np.geomspace(0.03, 0.15, 7)),
    ("gaussian", 1, np.geomspace(0.04, 0.2, 7)),
    ("exponential", 2, np.geomspace(0.06, 0.45, 7)),
    ("flat", 2, np.geomspace(0.06, 0.6, 7)),
    ("gaussian", 7, np.geomspace(0.25, 4, 7)),
]


def catalogue_regions(folder, sky, models):
    labels = {
        k: fits.getdata(folder / f"higal_sample_{k}.fits") > 0 for k in ("filaments", "background")
    }
    regions, count = ndimage.label(labels["filaments"], np.ones((3, 3)))
    for model in models:
        mask = filaments.segment(sky, model=model).mask.data > 0
        kept = (ndimage.mean(mask, regions, range(1, count + 1)) >= 0.5).sum()
        print(
            f"{model}: {kept} of {count} regions half flagged, "
            f"{mask[labels['background']].mean():.1%} of the background, {mask.mean():.1%} of the "
            f"map; Dice {dice(mask, labels['filaments']):.2f} with the catalogue"
        )


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def injected(maps, contrast, beams, profile="gaussian"):
    for number, sky in enumerate(maps):
        width = beams * sky.pixels_per_beam.mean()
        for seed in SEEDS:
            added = filaments.scatter_filaments(
                sky, contrast=contrast, width=width, profile=profile, seed=seed
            )
            yield number, filaments.inject(sky, added), added


def recovery(maps, models):
    cuts = {
        (model, number): np.nanquantile(
            filaments.segment(sky, model=model).probability.data, 1 - SHARE
        )
        for model in models
        for number, sky in enumerate(maps)
    }

    def shares(contrast, beams, profile):
        """Return the share recovered, by model, at the common cut and at the model's own."""
        found = [[] for _ in models]
        for number, sky, added in injected(maps, contrast, beams, profile):
            for rows, model in zip(found, models, strict=True):
                seg = filaments.segment(sky, model=model)
                masks = (seg.probability.data >= cuts[model, number], seg.mask.data)
                rows += zip(*(scoring.recovered(mask, added) for mask in masks), strict=True)
        return np.mean(found, axis=1), len(found[0])

    chance, count = shares(0, 0, "gaussian")
    print(f"{count} filaments of contrast 0 recovered (15% cut, own): {chance.round(3).tolist()}")
    for profile, beams, contrasts in CASES:
        curves = np.array([shares(contrast, beams, profile)[0] for contrast in contrasts])
        for k, cut in enumerate(("at 15%", "own threshold")):
            ours, theirs = (scoring.half_recovery(contrasts, curves[:, m, k]) for m in range(2))
            print(
                f"{profile}, {beams} beams, {cut}: {ours:.3f} against {theirs:.3f}, "
                f"{theirs / ours:.2f} times lower"
            )


def measurements(maps, model):
    pooled = []
    for contrast, beams in [(0.5, 1), (0.5, 2), (0.5, 3), (1, 1), (2, 2)]:
        ratios, pulls = [], []
        for _, sky, added in injected(maps, contrast, beams):
            found = filaments.catalog(sky, filaments.segment(sky, model=model))
            pixel = sky.pixel_size.mean().to_value("arcsec")
            for item, index in zip(added, scoring.match(found, added), strict=True):
                row = {
                    name: found.table[name].value[index]
                    for name in ("length", "width", "width_err", "contrast")
                }
                true = [pixel * (len(item.spine) - 1), pixel * item.width, contrast]
                got = np.nan_to_num([row["length"], row["width"], row["contrast"]]) * (index >= 0)
                ratios.append(got / true)
                pulls.append(abs(got[1] - true[1]) <= row["width_err"])
        print(
            f"contrast {contrast}, {beams} beams, {len(ratios)} filaments: "
            "length, width and contrast "
            f"over the truth {np.median(ratios, axis=0).round(2)}, median absolute error "
            f"{np.median(abs(np.array(ratios) - 1), axis=0).round(2)}; {np.mean(pulls):.0%} of "
            "widths within their error"
        )
        pooled += ratios
    print(
        f"all {len(pooled)}: over the truth {np.median(pooled, axis=0).round(2)}, median absolute "
        f"error {np.median(abs(np.array(pooled) - 1), axis=0).round(2)}"
    )


def noise(models):
    rng = np.random.default_rng(100)
    for fwhm in (2, 3.13, 4.5, 7):
        sigma = fwhm / 2.355
        white = rng.normal(size=(2, 800, 800))
        peaks = np.geomspace(3, 100, 400) * np.sqrt(np.pi) * sigma  # in units of the smooth noise
        white[1, *rng.integers(0, 800, (2, 400))] += peaks
        maps = [SkyMap(ndimage.gaussian_filter(values, sigma)) for values in white]
        for model in models:
            bare, sources = (filaments.segment(sky, model=model).mask.data.mean() for sky in maps)
            print(f"noise of FWHM {fwhm}, {model}: {bare:.2%} covered, {sources:.2%} with sources")


def invariance(sky, model):
    values = np.pad(sky.data, [(0, 1000), (0, 1000)], "symmetric")

    def mask(values, tile_size=2048):
        return filaments.segment(SkyMap(values), model=model, tile_size=tile_size).mask.data > 0

    whole = mask(values)
    for name, other in {
        **{f"tiles of {size}": mask(values, size) for size in (128, 500, 1024)},
        "times 1e-28": mask(values * np.float32(1e-28)),
        "plus 1e24": mask(values + np.float32(1e24)),
    }.items():
        print(f"{name}: Dice {dice(whole, other):.5f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="default")
    given = parser.parse_args()
    models, sample = [given.model, "hessian"], read_map(given.folder / "higal_sample_image.fits")
    catalogue_regions(given.folder, sample, models)
    noise(models)
    invariance(sample, given.model)
    nominal = filaments.simulate((16, 16)).sky  # The sample's file lacks its pixel size and beam.
    maps = [
        replace(sample, wcs=nominal.wcs, beam=nominal.beam),
        read_map(given.folder / "higal_fil10_N.fits"),
    ]
    recovery(maps, models)
    measurements(maps, given.model)


if __name__ == "__main__":
    main()
