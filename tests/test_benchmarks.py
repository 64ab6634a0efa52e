"""Each benchmark still runs, on inputs too small for its figures to mean anything."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
#: Each script's arguments for each call. DATA is the real data, and SOFIA the program on PATH.
CALLS = {
    "co_accuracy": ["--models hessian --seeds 100"],
    "co_survey": ["--tiles 2"],
    "comparison_architectures": ["DATA/maps . --architectures unet --epochs 2 --stride 16"],
    "comparison_memory": ["."],
    "comparison_position": [". --epochs 2"],
    "explorer_speed": ["."],
    "export_speed": ["RUN large 600"] * 2,
    "filament_accuracy": ["DATA/maps"],
    "filament_speed": [". --width 100"],
    "gpu": [". --width 100 --shape 64 96 96 --network-width 2"],
    "hi_accuracy": [". --kinds clean --cubes 1"],
    "hi_catalogue": [". 1 1 2"] * 2,
    "hi_finders": ["--shape 96 200 200 --galaxies 12 --cubes 1"],
    "hi_speed": ["SOFIA DATA/sofia/settings/paper.par --folder . --shape 128 160 160 --limited"],
    "mosaic_speed": [". --count 2"],
    "resume": [". --jobs segmentation --kills 1 --scale 0"],
    "suite": [". --sizes small --features sofia"],
    "training_distillation": ["DATA/maps TEACHER --steps 2"],
    "training_speed": ["--networks unet:2"],
}
#: The sizes that no argument sets.
SMALLER = {
    "(788, 601, 301)": "(64, 201, 101)",
    "(1800, 114_000), (1800, 1140), (652, 1000, 1600)": "(600, 6000), (600, 600), (163, 250, 640)",
    "SHAPE = (1800, 114_000)": "SHAPE = (200, 900)",
    "range(1, 99_999, 9999)": "range(1, 9)",
    "[300] * 12": "[300] * 2",
    "-200)) for _ in range(7)": "-200)) for _ in range(1)",
    "SEEDS = range(100, 108)": "SEEDS = [100]",
    "(326, 400, 400), 200": "(128, 160, 160), 10",
    "for n in (1, 5, 11)": "for n in (11, 16)",
}
RUNS = {"RUN": ["segmentation"], "TEACHER": ["training", "preset=smoke"]}


def test_every_benchmark_is_listed_and_the_manual_names_no_other():
    scripts = {path.stem: path.read_text() for path in (ROOT / "benchmarks").glob("*.py")}
    assert set(CALLS) == set(scripts) - {"inputs", "processes"}
    assert all(any(text in script for script in scripts.values()) for text in SMALLER)
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert set(re.findall(r"benchmarks/(\w+)\.py", manual)) <= set(CALLS)


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_the_benchmark_runs(name, tmp_path, request):
    def python(*words):
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout

    def given(word):
        if word in RUNS:
            python("-m", "skysift", "run", *RUNS[word], f"output_dir={word}")
        if word == "SOFIA":
            return shutil.which("sofia") or pytest.skip("SoFiA is not on PATH")
        if word.startswith("DATA/"):
            return request.getfixturevalue("shared_data") / word.removeprefix("DATA/")
        return word

    (tmp_path / "tests").symlink_to(ROOT / "tests")
    (tmp_path / "benchmarks").mkdir()
    for path in (ROOT / "benchmarks").glob("*.py"):
        text = path.read_text()
        for large, small in SMALLER.items():
            text = text.replace(large, small)
        (tmp_path / "benchmarks" / path.name).write_text(text)
    for words in CALLS[name]:
        output = python(f"benchmarks/{name}.py", *map(given, words.split()))
    assert re.search(r"\d(\.\d|%)", output)
