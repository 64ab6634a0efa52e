import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import yaml
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CONDA_NAMES = {"torch": "pytorch", "dask": "dask-core", "matplotlib": "matplotlib-base"}
LEFT_TO_PIP = {"bokeh", "holoviews", "pandas", "reproject"}


def test_the_conda_environment_has_the_packages_dependencies():
    python, *listed, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    assert python == f"python={(ROOT / '.python-version').read_text().strip()}"
    wanted = map(Requirement, ["pip", *PROJECT["dependencies"]])
    expected = {
        (CONDA_NAMES.get(r.name, r.name), r.specifier) for r in wanted if r.name not in LEFT_TO_PIP
    }
    assert {(r.name, r.specifier) for r in map(Requirement, listed)} == expected
    assert pip == {"pip": ["."]}


def test_the_lock_file_pins_every_dependency_within_its_range():
    lines = (line.split("==") for line in (ROOT / "requirements.lock").read_text().split())
    pins = {canonicalize_name(name): version for name, version in lines}
    for need in map(
        Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["test"]
    ):
        assert pins[canonicalize_name(need.name)] in need.specifier


def test_the_wheel_segments_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    script = (
        "import skysift_widgets, skysift.notebook_files as notebooks\n"
        "from skysift import filaments\n"
        "from skysift.filaments.models import DEFAULT_FOLDER\n"
        "assert filaments.segment(filaments.simulate((99, 120)).sky).mask.data.any()\n"
        "print(skysift_widgets.__file__, DEFAULT_FOLDER, *notebooks.bundled().values(), sep='\\n')"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    paths = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert len(paths.splitlines()) == 2 + len(list((ROOT / "notebooks").glob("*.ipynb")))
    assert all(Path(path).is_relative_to(tmp_path / "site") for path in paths.splitlines())


def test_the_library_imports_no_widget_code_and_the_sciences_stay_apart():
    for path in (ROOT / "lib").rglob("*.py"):
        imports = [
            line
            for line in path.read_text().splitlines()
            if line.lstrip().startswith(("import ", "from "))
        ]
        banned = ["skysift_widgets", "ipywidgets", "holoviews", "bokeh"]
        banned += [f".{science}" for science in ("hi", "filaments") if science not in path.parts]
        assert not [
            line for line in imports for name in banned if f"{name} " in line or f"{name}." in line
        ], path
