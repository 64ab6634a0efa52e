"""The manual's examples, run page by page on small simulated files of the names that they use."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import skysift
from skysift import filaments, hi
from skysift.filaments import labelling, tracers
from skysift.headless import run_notebook
from skysift.vetting import Decisions

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.M | re.S)
PAGES = {
    path.stem: blocks
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if (blocks := BLOCK.findall(path.read_text()))
}
#: `test_installs.py` and `test_benchmarks.py` run these.
SKIPPED = ("make ", ". .venv/", "python benchmarks/")
if not shutil.which("sofia_image_pipeline"):
    SKIPPED += ("sofia_image_pipeline ",)
#: What shortens the examples that take minutes or days, and moves a box onto the simulated map.
SHORTER = {
    r"preset=paper\S*": "preset=smoke",
    r"(run (training|model_comparison|hi_finder_comparison) )(?!.*preset=)": r"\1preset=smoke ",
    r"filaments\.remake": r"\g<0> --steps 2",
    r"vnet\.remake": r"\g<0> --steps 2 --cubes 1",
    r"default\.remake": r"\g<0> --cubes 1 --scorer-steps 2 --masker-steps 2",
    r"skysift lab \S+": r"\g<0> --version",
    r"steps=500": "steps=2",
    r"169, 171": "30, 30.1",
    r"preset\((architecture=.*), width=16": r'preset("smoke", \1',
    r"stride=1\)": "stride=16)",
    r'"unet-dense"': r"\g<0>, steps=2",
    r"evaluation\.tune\(.*PAPER_SOFIA": r"\g<0>, most_trials=1",
}


def maps(*names):
    for name in names:
        filaments.simulate((200, 260)).sky.write(name)


def cubes(*names, shape=(64, 96, 96)):
    """Write a cube under each name, with its mask and a parameter file, and return its truth."""
    truth = hi.simulate_cube(shape, galaxies=4, seed=1)
    for name in names:
        truth.cube.write(name)
    truth.labels.write("field_mask.fits")
    Path("survey.par").write_text("scfind.threshold = 5\n")
    return truth


def vetted(catalog, path):
    Decisions(path).record(catalog, int(np.argmax(catalog["snr"])), "accept")


def readme():
    maps("map.fits")
    cubes("cube.fits")


def co_filaments():
    simulated = tracers.simulate(2, (80, 160, 120))
    simulated.dust.write("higal/mosaic.fits")
    for number, cube in enumerate(simulated.survey.tiles):
        cube.write(f"tiles/COHRS_{number}_CUBE_3T2_R2.fit")


def explorer():
    maps("map.fits", "k.fits")
    truth = cubes("field.fits")
    truth.labels.write("mask.fits")
    skysift.SkyMap(np.asarray(truth.cube.data)[0], truth.cube.wcs.celestial).write("r_band.fits")
    for name, model in (("unet", "default"), ("hessian", "hessian")):
        given = {"map_path": "map.fits", "model": model, "output_dir": f"runs/{name}"}
        run_notebook("segmentation", given)
    given = {"cube_path": "field.fits", "sofia_par": "survey.par", "output_dir": "runs/sofia"}
    run_notebook("hi_source_finding", given)


def export():
    run_notebook("hi_source_finding", {"output_dir": "out"})
    vetted(skysift.open_run("out").sources, "out/decisions.ecsv")
    Path("known.csv").write_text(dict(PAGES["export"])["text"])


def hi_comparison():
    cubes("field.fits", shape=(200, 240, 240))
    small = hi.simulate_cube((64, 96, 96), galaxies=2, seed=2).cube
    small.write("a.fits")
    hi.simulate_cube((64, 96, 96), galaxies=2, seed=3).cube.write("b.fits")
    vetted(hi.find(small).catalog, "decisions.ecsv")


def hi_finders():
    vetted(hi.find(cubes("field.fits", shape=(200, 300, 300)).cube).catalog, "decisions.ecsv")
    run_notebook("hi_finder_comparison", {"preset": "smoke", "output_dir": "out"})


def training_data():
    survey = labelling.simulate_survey((192, 640), count=2)
    survey.tiles[0].write("other.fits")
    for number, (tile, mask) in enumerate(zip(survey.tiles, survey.masks, strict=True)):
        tile.write(f"tiles/nh2C_mosaic{number}.fits")
        mask.write(f"masks/{number}.fits")


def training():
    for folder in ("higal", "mine"):
        run_notebook("data_prep", {"preset": "smoke", "output_dir": folder})
    for fold in (1, 2, 4, 5):
        given = {"data_dir": "higal", "preset": "smoke", "fold": fold}
        run_notebook("training", given | {"output_dir": f"parts/{fold}"})


def model_comparison():
    run_notebook("data_prep", {"preset": "smoke", "output_dir": "higal"})
    run_notebook("training", {"data_dir": "higal", "preset": "smoke", "output_dir": "latent"})


def running():
    maps("map.fits")
    Path("notebooks").symlink_to(ROOT / "notebooks")


def scale():
    maps("map.fits")
    cubes("window1.fits", "window2.fits")
    Path("windows.yaml").write_text(dict(PAGES["scale"])["yaml"])


INPUTS = {
    "README": readme,
    "co-filaments": co_filaments,
    "explorer": explorer,
    "export": export,
    "filament-model": lambda: None,
    "filaments": lambda: maps("map.fits"),
    "hi": lambda: cubes("field.fits"),
    "hi-comparison": hi_comparison,
    "hi-default": lambda: cubes("field.fits"),
    "hi-finders": hi_finders,
    "maps": lambda: filaments.simulate((250, 450)).sky.write("map.fits"),
    "model-comparison": model_comparison,
    "running": running,
    "scale": scale,
    "sofia": lambda: cubes("field.fits"),
    "speed": lambda: None,
    "training": training,
    "training-data": training_data,
}


def shortened(text):
    for pattern, replacement in SHORTER.items():
        text = re.sub(pattern, replacement, text)
    return text


def test_every_page_with_examples_has_inputs():
    assert set(INPUTS) == set(PAGES)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch, local_cluster):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    @contextmanager
    def in_place_of_slurm(**_):
        with local_cluster(1) as cluster, mock.patch.object(cluster, "scale"):
            yield cluster

    slurm = SimpleNamespace(SLURMCluster=in_place_of_slurm)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", slurm)
    INPUTS[page]()
    names = {}
    for language, text in PAGES[page]:
        if language == "python":
            exec(compile(shortened(text), f"{page}.md", "exec"), names)
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            if not line.startswith(SKIPPED):
                done = subprocess.run(["sh", "-c", shortened(line)], capture_output=True, text=True)
                assert done.returncode == 0, f"{line}\n{done.stderr[-2000:]}"
