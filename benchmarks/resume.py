"""Kill long jobs at random moments, run them again, and compare with an unbroken run.

    python benchmarks/resume.py FOLDER [--jobs segmentation sofia ...] [--kills 3] [--scale 1]

Each job is `skysift run` on simulated inputs, which are made once in FOLDER. Work is CPU time,
summed over the command and its kernel, so start-up, figures and the report count too.
"""

import argparse
import contextlib
import ctypes
import filecmp
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from inputs import make_cube, make_map, make_tiles

import skysift

METHODS = ("default", "sofia", "mto", "vnet")
JOBS = ("mosaic", "training", "segmentation", *METHODS)
PR_SET_CHILD_SUBREAPER = 36


def words_of(job, folder, scale):
    if job == "training":
        return ["training", f"epochs={max(round(8 * scale), 1)}", "distill_steps=200"]
    if job in METHODS:
        path = make_cube(folder, (320, 800, max(round(1600 * scale), 224)))
        return ["hi_source_finding", f"cube_path={path}", f"method={job}"]
    width = max(round(24_000 * scale), 600)
    if job == "segmentation":
        return ["segmentation", f"map_path={make_map(folder, width)}"]
    return ["data_prep", f"tile_paths={make_tiles(folder, width)}"]


def attempt(words, out, kill_after=np.inf):
    """Run the command, for at most so many CPU seconds. Return those that it took."""
    before = sum(os.times()[2:4])
    command = [sys.executable, "-m", "skysift", "run", *words, f"output_dir={out}"]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            if sum(sum(member.cpu_times()[:4]) for member in family) > kill_after:
                for member in family:
                    member.kill()
                process.wait()
        time.sleep(0.1)
    with contextlib.suppress(ChildProcessError):
        while os.wait():
            pass
    if process.returncode not in (0, -signal.SIGKILL):
        raise SystemExit(f"{words} failed")
    return sum(os.times()[2:4]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--kills", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1)
    given, rng = parser.parse_args(), random.Random(0)
    # A killed command's kernel then becomes our child, and its CPU time is counted.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    for job in given.jobs:
        words = words_of(job, given.folder, given.scale)
        whole, broken = given.folder / "whole", given.folder / "broken"
        shutil.rmtree(whole, ignore_errors=True)
        total = attempt(words, whole)
        products = skysift.open_run(whole).products
        for k in range(given.kills):
            shutil.rmtree(broken, ignore_errors=True)
            first = attempt(words, broken, (k + rng.random()) / given.kills * total)
            again = attempt(words, broken)
            _, *others = filecmp.cmpfiles(whole, broken, products, shallow=False)
            print(
                f"{job}, {total:.0f} CPU s, killed at {first / total:.0%}: "
                f"{(first + again) / total - 1:.0%} repeated, "
                f"{skysift.open_run(broken).record['resumed_pieces']} pieces reused; "
                f"products that differ: {[name for names in others for name in names]}",
                flush=True,
            )


if __name__ == "__main__":
    main()
