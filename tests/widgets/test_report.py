"""Notebook 08 under plain papermill, and its report in Chromium with the network off."""

import base64
import io

import numpy as np
import papermill
import pytest
from PIL import Image

from skysift.notebook_files import Notebook
from skysift.report import write_report
from skysift.vetting import Decisions

from .browser import Page

MARKUP = "</script><img src=x onerror='window.injected=1'>"


@pytest.fixture(scope="module")
def executed(folder, map_runs, cube_run, ring):
    Decisions(folder / "out/decisions.ecsv").record(map_runs[0].filaments, 0, "reject", MARKUP)
    parameters = {
        "run_dirs": [str(run.folder) for run in (*map_runs, cube_run)],
        "layer_paths": str(ring[0]),
        "output_dir": str(folder / "out"),
    }
    path = Notebook("explore").path
    return papermill.execute_notebook(path, None, parameters, progress_bar=False)


def test_plain_papermill_leaves_pictures_and_no_widget(executed):
    outputs = [out.get("data", {}) for cell in executed.cells for out in cell.get("outputs", [])]
    viewers = [data for data in outputs if "Viewer" in data.get("text/plain", "")]
    assert len(viewers) == 2
    for data in viewers:
        assert set(data) == {"text/plain", "text/html", "image/png"}
        with Image.open(io.BytesIO(base64.b64decode(data["image/png"]))) as picture:
            assert len(picture.getcolors(10**6)) > 300


def test_a_report_pans_zooms_and_sorts_offline(executed, browser, folder, map_runs):
    path = write_report(executed, folder / "report.html")
    tab = Page(browser, offline=True)
    tab.page.goto(path.as_uri())
    tab.page.wait_for_function("window.skysift?.stages.filter(s => s.doc.is_idle).length == 2")
    for rows in (3, sum(len(run.filaments) for run in map_runs)):
        tab.page.evaluate(
            "rows => skysift.stages.push(skysift.stages.find(s => s.table.source.length == rows))",
            rows,
        )
        tab.ask("stage.element.scrollIntoView()")
        for panel in range(len(tab.frames())):
            assert len(np.unique(tab.picture(panel).reshape(-1, 3), axis=0)) > 50

    assert tab.column("note")[0] == MARKUP and tab.column("decision")[0] == "reject"
    view, before = tab.view(), tab.picture(1)
    tab.wheel(-200)
    view = tab.until(tab.view, lambda now: np.ptp(now[:2]) < 0.7 * np.ptp(view[:2]))
    tab.drag(80, 0)
    tab.until(tab.view, lambda now: now[0] < view[0])
    tab.until(lambda: (tab.picture(1) != before).mean(), lambda share: share > 0.3)

    heading = tab.page.locator(".slick-header-column", has_text="length")
    assert heading.inner_text().split() == ["length", "arcsec"]
    heading.click()
    tab.until(lambda: np.diff(np.array(tab.column("length"), float)), lambda d: (d >= 0).all())
    tab.page.locator(".slick-cell", has_text=tab.column("l")[1]).first.click()
    tab.until(tab.view, lambda now: abs(now[:2].mean() + float(tab.column("l")[1])) < 1e-3)

    assert [url for url in tab.requests if not url.startswith("data:")] == [path.as_uri()]
    assert not tab.errors and tab.page.evaluate("window.injected") is None


def test_without_scripts_a_report_shows_the_pictures(executed, browser, folder):
    tab = Page(browser, offline=True, java_script_enabled=False)
    tab.page.goto(write_report(executed, folder / "report.html").as_uri())
    boxes = [image.bounding_box() for image in tab.page.get_by_alt_text("The first view").all()]
    assert [box["width"] for box in boxes] == [1000, 1000]
