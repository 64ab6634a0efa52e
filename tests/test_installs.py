"""Installing with make, pip and conda, from the committed files, into an empty environment."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from skysift import filaments, open_run

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def call(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    call("git", "clone", ROOT, "checkout", cwd=tmp_path)
    yield tmp_path / "checkout"
    shutil.rmtree(tmp_path)  # An environment takes gigabytes.


def check_both_sciences(environment, checkout):
    """Run the installed command where no checkout is left."""
    shutil.rmtree(checkout)
    folder = checkout.parent
    for notebook, table in (("segmentation", "filaments"), ("hi_source_finding", "sources")):
        call(environment / "bin" / "skysift", "run", notebook, f"output_dir={table}", cwd=folder)
        assert len(getattr(open_run(folder / table), table)) > 3


def test_make_demo_ends_with_the_report(checkout):
    filaments.simulate((200, 260)).sky.write(checkout / "my map.fits")
    for words, shape in (((), (500, 900)), (("MAP=my map.fits",), (200, 260))):
        output = call("make", "--no-print-directory", "demo", *words, cwd=checkout)
        report = Path(output.splitlines()[-1])
        assert report.is_file()
        assert open_run(report.parent).mask.shape == shape
    assert call("make", "--silent", "--dry-run", "lab", cwd=checkout) == ".venv/bin/skysift lab\n"


def test_pip_installs_from_git(checkout, tmp_path):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pins = ["-c", checkout / "requirements.lock"]
    call("env/bin/pip", "install", "--no-compile", *pins, f"git+{checkout.as_uri()}", cwd=tmp_path)
    check_both_sciences(tmp_path / "env", checkout)


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_conda_makes_the_environment(checkout, tmp_path):
    words = "env", "create", "--yes", "--file", "environment.yml", "--prefix", tmp_path / "env"
    call("micromamba", *words, cwd=checkout)
    check_both_sciences(tmp_path / "env", checkout)
