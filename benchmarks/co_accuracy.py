"""Score the CO notebook's steps on simulated COHRS tiles, whose truth is known.

python benchmarks/co_accuracy.py [--models default hessian FOLDER] [--seeds 100 101 102 103]
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
from astropy import units as u
from astropy.modeling import fitting, models
from scipy import ndimage

import skysift
from skysift import filaments
from skysift.filaments import scoring, tracers
from skysift.filaments.shapes import FWHM_PER_SIGMA

SIZE = (3, (64, 401, 301))


def point_sources(seed):
    """Put 16.6 arcsec sources anywhere on the tiles, and on a joint, and fit what comes out."""
    tiles = tracers.simulate(2, (32, 101, 101), filament_count=0, seed=seed).survey.integrate()
    rng = np.random.default_rng(seed)
    places = [*rng.uniform(25, 75, (10, 2)), *rng.uniform((99, 25), (101, 75), (10, 2))]
    found = []
    for centre in (tiles[0].pixel_to_world(*place) for place in places):
        maps = []
        for tile in tiles:
            away = centre.separation(tile.pixel_to_world(*np.indices(tile.shape)[::-1])).arcsec
            maps.append(replace(tile, data=np.float32(0.5 ** (2 * away / 16.6) ** 2)))
        co, _ = tracers.to_common_grid(tracers.Survey(maps).mosaic())
        values, pixel = np.nan_to_num(co.data), co.pixel_size[0].to_value(u.arcsec)
        start = models.Gaussian2D(0.2, *co.world_to_pixel(centre), 1.2, 1.4, fixed={"theta": True})
        fit = fitting.TRFLSQFitter()(start, *np.indices(co.shape)[::-1], values)
        widths = np.array([fit.x_stddev.value, fit.y_stddev.value]) * FWHM_PER_SIGMA * pixel
        found.append([*widths, values.sum() * pixel**2 / (np.pi / 4 / np.log(2) * 16.6**2)])
    widths, fluxes = np.array(found)[:, :2], np.array(found)[:, 2]
    print(f"{len(found)} point sources: FWHM {widths.min():.2f} to {widths.max():.2f} arcsec")
    print(f"  flux over the true flux: {fluxes.min():.4f} to {fluxes.max():.4f}")


def prepare(simulated):
    """Return the CO on the dust's whole grid, and its noise from the cubes and from their maps."""
    survey = simulated.survey
    co = skysift.regrid(skysift.match_beam(survey.mosaic(), "36 arcsec"), simulated.dust)
    kinds = {"cubes": survey, "maps": tracers.Survey(survey.integrate())}
    return co, {kind: tracers.noise_map(co, tiles) for kind, tiles in kinds.items()}


def masks(co, noises, model):
    raw = filaments.segment(co, model=model)
    found = {"model alone": raw}
    for kind, noise in noises.items():
        found[f"noise from {kind}"] = tracers.reject_noise(raw, co, noise)
    if "cubes" in noises:
        found["from cubes, min_snr=3"] = tracers.reject_noise(raw, co, noises["cubes"], min_snr=3)
    return found


def pure_noise(seeds, names):
    counts, levels = defaultdict(list), defaultdict(list)
    for seed in seeds:
        simulated = tracers.simulate(*SIZE, filament_count=0, clouds=0, seed=seed)
        co, noises = prepare(simulated)
        noisy = ndimage.binary_dilation(simulated.noise_factor.data > 1, iterations=2)
        parts = noisy & np.isfinite(co.data), ~noisy & np.isfinite(co.data)
        for kind, noise in noises.items():
            levels[kind].append([(co.data / noise.data)[part].std() for part in parts])
        for model in names:
            for kind, seg in masks(co, noises, model).items():
                shares = [seg.mask.data[part].mean() for part in parts]
                counts[model, kind].append([*shares, len(filaments.measure(co, seg))])
    print("Noise only: share flagged in the noisy parts, in the rest; filaments in all")
    for key, rows in counts.items():
        (noisy, quiet, _), total = np.mean(rows, axis=0), np.sum(rows, axis=0)[2]
        print(f"  {key}: {noisy:.2%}, {quiet:.2%}; {total:.0f}")
    for kind, rows in levels.items():
        print(f"  true noise over that from {kind}, in each: {np.mean(rows, axis=0).round(2)}")


def clipped_noise(seeds, names):
    """Sum only the voxels above a cut, as masked moment maps do: noisy parts become bright."""
    shares = defaultdict(list)
    for seed in seeds:
        simulated = tracers.simulate(*SIZE, filament_count=0, clouds=0, seed=seed)
        for cut in (2, 3):
            cubes = [
                cube.with_data(cube.data * (cube.data > cut * cube.data.std(axis=0)))
                for cube in simulated.survey.tiles
            ]
            survey = tracers.Survey(tracers.Survey(cubes).integrate())
            co, _ = tracers.to_common_grid(survey.mosaic())
            noises = {"maps": tracers.noise_map(co, survey)}
            for model in names:
                shares[model, cut].append(
                    [s.mask.data.mean() for s in masks(co, noises, model).values()]
                )
    print("Noise only, summed above a cut in sigma: share of the map flagged, before and after")
    for key, rows in shares.items():
        print("  {}: {:.2%}, {:.2%}".format(key, *np.mean(rows, axis=0)))


def with_emission(seeds, names):
    recovered, flagged, rows = defaultdict(list), defaultdict(list), []
    for seed in seeds:
        simulated = tracers.simulate(*SIZE, seed=seed)
        co, noises = prepare(simulated)
        in_co = simulated.truth["kind"] != "dust only"
        lines = [line for line, shown in zip(simulated.filaments, in_co, strict=True) if shown]
        noisy = simulated.noise_factor.data > 1
        crosses = [scoring.on_spine(noisy, line).mean() > 0.3 for line in lines]
        empty = noisy & (filaments.shapes.draw(lines, co.shape)[0] < 1e-3)
        for model in names:
            for kind, seg in masks(co, noises, model).items():
                found = scoring.recovered(seg.mask.data, lines)
                recovered[model, kind] += zip(found, crosses, strict=True)
                flagged[model, kind].append(seg.mask.data[empty].mean())
                if (model, kind) == (names[0], "noise from cubes"):
                    catalog = filaments.catalog(co, seg)
                    table = tracers.measure_velocities(co, catalog, simulated.survey).catalog.table
                    matched = table[scoring.match(catalog, lines)[found]]
                    true = simulated.truth[in_co][found]
                    length = np.array([len(line.spine) for line in lines])[found] * co.pixel_size[0]
                    whole = abs(matched["length"] / length - 1) < 0.3
                    rows += zip(true[whole], matched[whole], strict=True)
    print("With clouds and filaments: recovered in quiet parts, in noisy; empty noisy area flagged")
    for key, pairs in recovered.items():
        found, crosses = np.transpose(pairs)
        parts = (f"{found[part].sum()} of {part.sum()}" for part in (~crosses, crosses))
        print(f"  {key}: {', '.join(parts)}; {np.mean(flagged[key]):.2%}")
    report_velocities(rows)


def report_velocities(rows):
    jumps = np.array([float(abs(true["jump"] / true["line_width"])) for true, _ in rows])
    verdicts = np.array([row["coherence"] for _, row in rows])
    print("Filaments catalogued at their true length, within 30%: coherent, incoherent, untested")
    for name, chosen in {
        "no jump": jumps == 0,
        "jump of 1 to 2 line widths": (jumps > 0) & (jumps < 2),
        "jump of 2 to 4 line widths": jumps >= 2,
    }.items():
        tally = (str(np.sum(verdicts[chosen] == v)) for v in ("coherent", "incoherent", "untested"))
        print(f"  {name}: {', '.join(tally)}")
    plain = [pair for pair, jump in zip(rows, jumps, strict=True) if not jump]
    errors = np.array([abs(row["velocity"] - true["velocity"]).value for true, row in plain])
    ratios = [float(row["line_width"] / true["line_width"]) for true, row in plain]
    print(f"  velocity error: median {np.nanmedian(errors):.2f} km/s", end="; ")
    print(f"{np.sum(errors < 0.635)} of {len(errors)} within a channel")
    quartiles = np.nanpercentile(ratios, [25, 50, 75]).round(2)
    print(f"  line width over the true one, quartiles: {quartiles}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["default", "hessian"])
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(100, 108)))
    given = parser.parse_args()
    point_sources(given.seeds[0])
    pure_noise(given.seeds, given.models)
    clipped_noise(given.seeds[:3], given.models)
    with_emission(given.seeds, given.models)
