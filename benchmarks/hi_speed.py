"""Time hi.find against SoFiA on a simulated cube, from FITS file to catalogue and mask.

    python benchmarks/hi_speed.py /path/to/sofia paper.par --shape 652 1000 1600 --folder /scratch
    python benchmarks/hi_speed.py /path/to/sofia paper.par --folder DIR --methods default mto vnet

The method "sofia" takes the parameter file, and the others run with their defaults. Each program
runs in a new process on all cores, with the cube in the page cache and skysift's compile cache
warm. The cube is made once and kept in the folder. Each mask is then matched with the truth.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from processes import timed

METHODS = ("sofia", "default", "mto", "vnet")


def search(cube_path, method, par, base, memory_limit=None):
    """What a user's script does. It also prints the time of each stage."""
    from skysift import hi, read_cube

    settings = par if method == "sofia" else None
    found = hi.find(
        read_cube(cube_path), method=method, settings=settings, memory_limit=memory_limit
    )
    start = time.perf_counter()
    found.labels.write(f"{base}_mask.fits")
    found.catalog.write(f"{base}.ecsv", overwrite=True)
    print("stages", json.dumps({**found.timings, "writing": time.perf_counter() - start}))


def simulate(path, *shape):
    import numpy as np

    from skysift import hi

    nz, ny, nx = map(int, shape)
    galaxies = max(round(300 * nz * ny * nx / 1e9), 2)
    truth = hi.simulate_cube((nz, ny, nx), galaxies=galaxies, seed=1)
    truth.cube.write(path)
    boxes, values = zip(*truth.stamps, strict=True)
    corners = [[side.start for side in box] for box in boxes]
    np.savez(Path(path).with_suffix(".npz"), *values, corners=corners, snr=truth.galaxies["snr"])


def score(cube_path, forest, *mask_paths):
    """Print how many of the cube's galaxies each label file holds, and what a forest leaves."""
    import numpy as np
    from astropy.table import QTable
    from hi_finders import describe

    from skysift import hi, read_cube
    from skysift.arrays import box_between
    from skysift.hi.mocks.truth import truth_labels

    cube, saved = read_cube(cube_path), np.load(Path(cube_path).with_suffix(".npz"))
    values = [saved[f"arr_{index}"] for index in range(len(saved["snr"]))]
    stamps = [
        (box_between(corner, corner + own.shape), own)
        for corner, own in zip(saved["corners"], values, strict=True)
    ]
    galaxies = QTable({"id": np.arange(1, len(stamps) + 1), "snr": saved["snr"]})
    labels = cube.label_cube(truth_labels(stamps, cube.shape))
    truth = hi.SimulatedCube(cube, labels, galaxies, stamps)
    for path in map(Path, mask_paths):
        matches = hi.evaluation.match(read_cube(path, blank=None).data, truth)
        name = path.name.removesuffix("_mask.fits")
        print(f"  {name}: {describe(matches)}")
        if forest and name.startswith("skysift"):
            catalog = hi.read_forest(forest).apply(path.with_name(f"{name}.ecsv"), cube)
            kept = matches.keep(np.asarray(catalog["forest_probability"]) >= 0.5)
            print(f"    after the forest: {describe(kept)}")


def compare(ours, theirs):
    """Print how well two label files agree, source by source."""
    import numpy as np

    from skysift import read_cube
    from skysift.arrays import slabs

    cubes = [read_cube(path, blank=None).data for path in (ours, theirs)]
    pairs = []
    for box in slabs(cubes[0].shape):
        a, b = (cube[box] for cube in cubes)
        either = (a | b) != 0
        pairs.append([a[either], b[either]])
    a, b = pairs = np.concatenate(pairs, axis=1)
    (i, j), shared = np.unique(pairs[:, pairs.all(axis=0)], axis=1, return_counts=True)
    iou = shared / (np.bincount(a)[i] + np.bincount(b)[j] - shared)
    print(
        f"{a.max(initial=0)} sources against {b.max(initial=0)}; {np.sum(iou >= 0.99)} match at "
        f"IoU 0.99 or more, {np.sum(iou == 1)} exactly, the worst at {iou.min(initial=1):.4f}; "
        f"{len(a) - shared.sum():,} of {len(a):,} voxels differ"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sofia", help="the SoFiA 2 program, built with OpenMP")
    parser.add_argument("pars", nargs="+", type=Path, help="parameter files")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["sofia"], help="ours")
    parser.add_argument("--shape", type=int, nargs=3, default=[326, 400, 400], help="z y x")
    parser.add_argument("--folder", type=Path, required=True, help="for the cube and the results")
    parser.add_argument("--repeats", type=int, default=1, help="report the median of so many runs")
    parser.add_argument("--limited", action="store_true", help="also run in 1/4 of the cube's size")
    parser.add_argument("--forest", default="", help="a folder saved by hi_finders.py")
    options = parser.parse_args()
    # All work is left to other processes, since a child's peak memory starts from its parent's.
    folder, script = options.folder.resolve(), [sys.executable, __file__]
    folder.mkdir(parents=True, exist_ok=True)
    cube, cubelet = (folder / f"{'x'.join(map(str, s))}.fits" for s in (options.shape, [96] * 3))
    for path in (cube, cubelet):
        if not (path.exists() and path.with_suffix(".npz").exists()):
            timed([*script, "simulate", path, *path.stem.split("x")])
    size = cube.stat().st_size

    def report(name, command):
        runs = sorted(timed(command, stderr=subprocess.STDOUT) for _ in range(options.repeats))
        seconds, peak, output = runs[len(runs) // 2]
        print(f"  {name}: {seconds:.2f} s, peak {peak / 1e9:.2f} GB", flush=True)
        for stages in map(json.loads, re.findall(r"stages ({.*})", output)):
            stages["starting"] = seconds - sum(stages.values())
            print("    " + ", ".join(f"{stage} {took:.2f}" for stage, took in stages.items()))
        return seconds

    def warm_page_cache():
        with cube.open("rb") as file:
            while file.read(2**24):
                pass

    def time_method(method, par):
        base, limited = folder / f"skysift_{method}", folder / "limited"
        small = [*script, "search", cubelet, method, par, folder / "cubelet"]
        timed(small)
        report(f"{method} on a cubelet", small)
        warm_page_cache()
        seconds = report(f"skysift {method}", [*script, "search", cube, method, par, base])
        if options.limited:
            report("limited", [*script, "search", cube, method, par, limited, size // 4])
            catalogues = {path.with_suffix(".ecsv").read_bytes() for path in (base, limited)}
            print(f"    the catalogue is {'identical' if len(catalogues) == 1 else 'DIFFERENT'}")
        return seconds

    for par in options.pars:
        print(f"{par.name} on {cube.name} ({size / 1e9:.2f} GB), {os.cpu_count()} cores")
        ours = {method: time_method(method, par) for method in options.methods}
        files = [f"input.data={cube}", f"output.directory={folder}", "output.filename=sofia"]
        outputs = ["output.writeMask=true", "output.writeCatXML=false"]
        warm_page_cache()
        theirs = report("SoFiA", [options.sofia, par, *files, *outputs])
        for method, seconds in ours.items():
            print(f"  {method} is {theirs / seconds:.2f} times as fast as SoFiA", flush=True)
        masks = {method: folder / f"skysift_{method}_mask.fits" for method in ours}
        peer = folder / "sofia_mask.fits"
        if "sofia" in masks:
            print("  " + timed([*script, "compare", masks["sofia"], peer]).output, end="")
        scoring = [*script, "score", cube, options.forest, *masks.values(), peer]
        print(timed(scoring).output, end="", flush=True)


if __name__ == "__main__":
    jobs = {"search": search, "simulate": simulate, "compare": compare, "score": score}
    if sys.argv[1:] and sys.argv[1] in jobs:
        jobs[sys.argv[1]](*sys.argv[2:])
    else:
        main()
