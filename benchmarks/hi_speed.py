"""Time hi.find against SoFiA on a simulated cube, from FITS file to catalogue and mask.

    python benchmarks/hi_speed.py /path/to/sofia paper.par --shape 652 1000 1600 --folder /scratch

Each program runs in a new process on all cores, with the cube in the page cache and skysift's
compile cache warm. The cube is made once and kept in the folder.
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


def search(cube_path, par, base, memory_limit=None):
    """What a user's script does. It also prints the time of each stage."""
    from skysift import hi, read_cube

    found = hi.find(read_cube(cube_path), method="sofia", settings=par, memory_limit=memory_limit)
    start = time.perf_counter()
    found.labels.write(f"{base}_mask.fits")
    found.catalog.write(f"{base}.ecsv", overwrite=True)
    print(json.dumps({**found.timings, "writing": time.perf_counter() - start}))


def simulate(path, *shape):
    from skysift import hi

    nz, ny, nx = map(int, shape)
    galaxies = max(round(300 * nz * ny * nx / 1e9), 2)
    hi.simulate_cube((nz, ny, nx), galaxies=galaxies, seed=1).cube.write(path)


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
    parser.add_argument("--shape", type=int, nargs=3, default=[326, 400, 400], help="z y x")
    parser.add_argument("--folder", type=Path, required=True, help="for the cube and the results")
    parser.add_argument("--repeats", type=int, default=1, help="report the median of so many runs")
    parser.add_argument("--limited", action="store_true", help="also run in 1/4 of the cube's size")
    options = parser.parse_args()
    # All work is left to other processes, since a child's peak memory starts from its parent's.
    folder, script = options.folder.resolve(), [sys.executable, __file__]
    folder.mkdir(parents=True, exist_ok=True)
    cube, cubelet = (folder / f"{'x'.join(map(str, s))}.fits" for s in (options.shape, [96] * 3))
    for path in (cube, cubelet):
        if not path.exists():
            timed([*script, "simulate", path, *path.stem.split("x")])
    size = cube.stat().st_size

    def report(name, command):
        runs = sorted(timed(command, stderr=subprocess.STDOUT) for _ in range(options.repeats))
        seconds, peak, output = runs[len(runs) // 2]
        print(f"  {name}: {seconds:.2f} s, peak {peak / 1e9:.2f} GB", flush=True)
        for stages in map(json.loads, re.findall(r'{"preconditioning.*}', output)):
            stages["starting"] = seconds - sum(stages.values())
            print("    " + ", ".join(f"{stage} {took:.2f}" for stage, took in stages.items()))
        return seconds

    for par in options.pars:
        print(f"{par.name} on {cube.name} ({size / 1e9:.2f} GB), {os.cpu_count()} cores")
        timed([*script, "search", cubelet, par, folder / "cubelet"])
        report("cubelet", [*script, "search", cubelet, par, folder / "cubelet"])
        with cube.open("rb") as file:
            while file.read(2**24):
                pass
        ours = report("skysift", [*script, "search", cube, par, folder / "skysift"])
        if options.limited:
            report("limited", [*script, "search", cube, par, folder / "limited", size // 4])
            same = (folder / "limited.ecsv").read_bytes() == (folder / "skysift.ecsv").read_bytes()
            print(f"    the catalogue is {'identical' if same else 'DIFFERENT'}")
        files = [f"input.data={cube}", f"output.directory={folder}", "output.filename=sofia"]
        outputs = ["output.writeMask=true", "output.writeCatXML=false"]
        theirs = report("sofia", [options.sofia, par, *files, *outputs])
        print(f"  {theirs / ours:.1f} times faster")
        masks = [folder / f"{name}_mask.fits" for name in ("skysift", "sofia")]
        print("  " + timed([*script, "compare", *masks]).output.strip(), flush=True)


if __name__ == "__main__":
    jobs = {"search": search, "simulate": simulate, "compare": compare}
    if sys.argv[1:] and sys.argv[1] in jobs:
        jobs[sys.argv[1]](*sys.argv[2:])
    else:
        main()
