import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from skysift import open_run
from skysift.notebook_files import bundled


def python(*words, cwd):
    command = [sys.executable, "-m", *map(str, words)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = python(
        "skysift", "run", "segmentation", "output_dir=a {b}", "distance_kpc=2", cwd=folder
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == str(folder / "a {b}" / "report.html")
    return open_run(folder / "a {b}")


def test_the_command_leaves_products_that_agree(demo):
    assert {"normalized", "probability", "spines"} <= set(dir(demo))
    assert demo.open_input().cards["OBJECT"] == "simulated"
    ids = np.asarray(demo.filament_ids.data)
    np.testing.assert_array_equal(ids > 0, demo.mask.data)
    assert ids.max() == len(demo.filaments) > 50
    assert np.nanmedian(demo.filaments["mass"]) > 0


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_report_opens_complete_with_the_network_off(demo):
    address, requests = (demo.folder / "report.html").as_uri(), []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
        text = page.inner_text("main")
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [address]
    assert len(widths) >= 6
    assert min(widths) > 300
    assert "simulated column density" in text


def test_plain_papermill_finishes_when_nothing_is_found(tmp_path, map_of):
    path = map_of(np.full((50, 70), 7.0)).sources[0]
    given = ["-p", "map_path", path, "-p", "model", "hessian", "-p", "output_dir", "out"]
    done = python("papermill", bundled()["segmentation"], "done.ipynb", *given, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    table = open_run(tmp_path / "out").filaments
    assert len(table) == 0
    assert "width" in table.colnames


def test_plain_papermill_stops_at_a_misspelt_parameter(tmp_path):
    given = ["-p", "treshold", "0.3"]
    done = python("papermill", bundled()["segmentation"], "done.ipynb", *given, cwd=tmp_path)
    assert done.returncode != 0
    assert "did you mean 'threshold'" in done.stderr
    assert not (tmp_path / "runs").exists()


def test_an_all_blank_map_gets_one_line(tmp_path, map_of):
    path = map_of(np.full((50, 70), np.nan)).sources[0]
    done = python("skysift", "run", "segmentation", f"map_path={path}", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (
        2,
        f"skysift: {path} is all blank: no pixel has a value.\n",
    )
