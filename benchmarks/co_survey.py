"""Time the CO steps on a survey of COHRS's size, and report the peak memory.

    python benchmarks/co_survey.py [--tiles 106] [--model default]

One simulated 301 x 601 x 788 cube (570 MB) is written to TMPDIR, and read again at each longitude.
The reading is therefore from the system's cache: a real survey adds the time of its disk.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from skysift import filaments
from skysift.filaments import tracers

WRITE = (
    "import sys; from skysift.filaments import tracers; "
    "tracers.simulate(1, (788, 601, 301)).survey.tiles[0].write(sys.argv[1])"
)


def step(name, function, *arguments, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **options)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{name}: {wall:.1f} s, {cpu:.1f} s of CPU; peak so far {peak:.2f} GB", flush=True)
    return result


def moved(cube, longitude):
    wcs = cube.wcs.deepcopy()
    wcs.wcs.crval[0] = longitude
    return replace(cube, wcs=wcs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiles", type=int, default=106)
    parser.add_argument("--model", default="default")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tile.fits"
        subprocess.run([sys.executable, "-c", WRITE, path], check=True)
        cube = tracers.read_survey(path).tiles[0]
        survey = tracers.Survey([moved(cube, 9.75 + 0.5 * k) for k in range(given.tiles)])
        print(f"{given.tiles} cubes, {given.tiles * path.stat().st_size / 1e9:.1f} GB")
        observed = step("integrate and mosaic", survey.mosaic)
        co, _ = step("match the beam and regrid", tracers.to_common_grid, observed)
        noise = step("noise map", tracers.noise_map, co, survey)
        seg = step("segment", filaments.segment, co, model=given.model)
        seg = step("reject noise", tracers.reject_noise, seg, co, noise)
        found = step("catalogue", filaments.catalog, co, seg)
        step("compare with itself", tracers.compare, co, found, co, found)
        print(step("velocities", tracers.measure_velocities, co, found, survey))
        print(f"{observed.shape} pixels became {co.shape}")
