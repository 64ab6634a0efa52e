"""Time the catalogue and the products of a large simulated cube, from its files.

usage: python benchmarks/hi_catalogue.py FOLDER [Z Y X]

The cube repeats the default simulation Z x Y x X times (default 4 6 7: 3.9 GB, 2,016 sources).
The first call writes it in FOLDER and the second measures it, so that peak memory is its own.
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
from inputs import Repeated

import skysift
from skysift import hi
from skysift.fitsio import write_image


def timed(name, function, *arguments):
    wall, processor = time.perf_counter(), time.process_time()
    result = function(*arguments)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {wall:.2f} s ({processor:.2f} s of processor), peak so far {peak:.2f} GB")
    return result


def main(folder, *repeats):
    folder, repeats = Path(folder), [int(count) for count in repeats or (4, 6, 7)]
    if not (folder / "mask.fits").exists():
        made = hi.simulate_cube()
        for name, cube, step in (("cube", made.cube, 0), ("mask", made.labels, len(made.galaxies))):
            data = Repeated(cube.data, tuple(np.multiply(cube.shape, repeats).tolist()), step)
            write_image(folder / f"{name}.fits", data, cube.make_header())
        return print("Written; run this again to time it.")
    cube, labels = (
        timed("read", skysift.read_cube, folder / f"{n}.fits") for n in ("cube", "mask")
    )
    catalog = timed("measure", hi.measure, cube, labels)
    print(f"{len(catalog):,} sources in {cube.shape}")
    timed("write_products", hi.write_products, cube, labels, catalog, folder / "out")
    cubelets = hi.SofiaSettings({"output.writeCubelets": True, "output.writePV": True})
    timed(
        "cubelets of 100 sources",
        lambda: hi.write_sofia_products(
            cube, labels, catalog[:100], folder / "out", settings=cubelets
        ),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
