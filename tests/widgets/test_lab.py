"""The viewers in Chromium, against a real JupyterLab."""

import re

import numpy as np
import pytest

from skysift.vetting import Decisions

from .browser import Notebook, jupyter_lab

MARKUP = "<img src=x onerror='window.injected=1'> <b>$$x$$</b>"


@pytest.fixture(scope="module")
def lab(browser, folder):
    """One tab and one kernel for all the tests, since starting them takes most of the time."""
    with jupyter_lab(folder) as server:
        tab = Notebook(browser, server, folder / "test.ipynb")
        yield tab
        assert not tab.errors
        assert all(url.removeprefix("blob:").startswith(server[0]) for url in tab.requests)


def showing(tab, code):
    if tab.code != (code := f"from skysift_widgets import *\n{code}"):
        tab.run(code)
    return tab


@pytest.fixture
def plane(lab, ring):
    """The ring twice, with limits that leave only its markers bright."""
    code = f"""viewer = view_plane({{{MARKUP!r}: "ring.fits", "again": "ring.fits"}})
for k in range(2):
    viewer.canvas.panels[k].style.limits = (100, 500)
viewer.restyle()
viewer"""
    return showing(lab, code)


@pytest.fixture
def filaments(lab, map_runs):
    return showing(lab, "vet('ridges', 'lanes', decisions='lab.ecsv')")


def go_to(tab, lon, lat):
    def there(view):
        return abs((view[:2].mean() + lon + 180) % 360 - 180) + abs(view[2:].mean() - lat) < 1e-6

    tab.enter("Go to", f"{lon} {lat}")
    tab.until(tab.view, there)
    tab.settle()


def zoom_to(tab, width):
    while abs(factor := np.log(width / np.ptp(tab.view()[:2]))) > 0.1:
        before = tab.view()
        tab.wheel(np.clip(400 * (np.exp(factor) - 1), -300, 300))
        tab.until(tab.view, lambda view, before=before: (view != before).any())
    tab.settle()


def test_zooming_brings_finer_pixels_and_the_panels_stay_linked(plane):
    sizes = []
    for width in (100, 20, 3):
        zoom_to(plane, width)
        first, second = plane.frames()
        np.testing.assert_array_equal(first, second)
        sizes.append(first[2] / first[4])
    assert sizes[0] > 3 * sizes[1] > 9 * sizes[2]
    before = plane.view()
    plane.drag(100, 0, index=1)
    plane.until(plane.view, lambda view: view[0] < before[0] - 0.4)
    plane.settle()
    ends = plane.ask("stage.panels.map(p => [p.x_range.start, p.y_range.end])")
    assert ends[0] == ends[1]


@pytest.mark.parametrize("width", [60, 9, 0.8])
def test_markers_read_back_at_their_positions_across_the_seam(plane, ring, width):
    zoom_to(plane, width)
    for value, (lon, lat) in ring[1].items():
        # At the two wider zooms, the seam lies between the marker and the centre.
        signed = (lon + 180) % 360 - 180
        go_to(plane, round(signed - np.sign(signed) * 0.35 * width, 3) % 360, round(lat, 3))
        view, (left, top, across, _) = plane.view(), plane.box()
        screen_pixel = np.ptp(view[:2]) / across
        x, y = plane.on_screen(-lon + 360 * round((view[:2].mean() + lon) / 360), lat)
        reach = int(0.025 / screen_pixel) + 5
        row, column = round(y - top), round(x - left)
        patch = np.s_[row - reach : row + reach + 1, column - reach : column + reach + 1]
        lit = plane.until(lambda patch=patch: plane.picture()[patch].sum(axis=2) > 500, np.any)
        offset = np.argwhere(lit).mean(axis=0) - reach
        assert abs(offset).max() <= 3

        plane.page.mouse.move(x, y)
        tolerance = max(1.5 * screen_pixel, 0.002)

        def at_marker(text, lon=lon, lat=lat, tolerance=tolerance):
            found = re.match(r"l (\S+)°  b (\S+)°", text)
            return found and abs(np.array(found.groups(), float) - (lon, lat)).max() < tolerance

        text = plane.until(plane.readout, at_marker)
        # Zoomed out, one screen pixel is several of the map's, and the cursor may be on any.
        assert f"again {value:g}" in text or screen_pixel > 0.01


def test_longitude_descends_through_zero_and_the_strip_follows(plane):
    zoom_to(plane, 9)
    go_to(plane, 0, 0)
    labels = plane.ask("""{
        const axis = stage.views.get_one(stage.panels[0].below[0])
        return axis.compute_labels(axis.tick_coords.major[0]).items.map(label => label.text)
    }""")
    assert labels == ["4", "2", "0", "358", "356"]
    x, y, width, height = plane.box(name="strip")
    plane.page.mouse.click(x + width / 4, y + height / 2)
    view = plane.until(plane.view, lambda view: abs(view[:2].mean() + 270) < 1)
    assert plane.ask("stage.named('where')[0].get_array('xs')[1][0]") == pytest.approx(view[0])


def test_a_name_with_markup_shows_as_text(plane):
    go_to(plane, 10, 0)
    assert MARKUP in plane.readout()
    assert plane.control("Layer").locator("option").first.text_content().split() == MARKUP.split()
    assert plane.page.evaluate("window.injected") is None


def test_a_reloaded_page_shows_the_same_view(plane):
    go_to(plane, 77, 0.5)
    before = plane.view()
    plane.page.evaluate("jupyterapp.commands.execute('docmanager:save').then(() => 0)")
    plane.page.reload()
    plane.wait_for_viewer()
    plane.until(plane.view, lambda view: np.allclose(view, before))
    go_to(plane, 78, 0.5)


def changes(tab, act, panel):
    tab.page.mouse.move(0, 0)
    before = tab.picture(panel)
    act()
    tab.until(lambda: (tab.picture(panel) != before).any(axis=2).mean(), lambda share: share > 0.01)


def test_each_control_changes_the_picture(filaments):
    tab = filaments
    changes(tab, lambda: tab.choose("Stretch", "linear"), 0)
    changes(tab, lambda: tab.choose("Colours", "viridis"), 0)
    changes(tab, lambda: tab.enter("Clip %", "8"), 0)
    changes(tab, lambda: tab.enter("Threshold", "0.1"), 3)
    changes(tab, lambda: tab.control("Spines").locator("input").check(), 3)
    changes(tab, lambda: tab.choose("minus", "ridges"), 4)
    changes(tab, lambda: tab.choose("Run", "lanes"), 2)
    tab.choose("Run", "ridges")
    tab.control("Hold limits").locator("input").check()
    changes(tab, lambda: tab.enter("Go to", "3"), 0)
    changes(tab, lambda: tab.control("Hold limits").locator("input").uncheck(), 0)
    changes(tab, lambda: tab.press("Whole map"), 0)
    tab.wheel(300)
    tab.until(tab.frames, lambda frames: frames[0][2] > 1)
    changes(tab, lambda: tab.choose("Zoomed out", "troughs"), 0)
    tab.choose("Layer", "Normalised")
    tab.until(tab.control("Colours").locator("select").input_value, lambda name: name == "bone")
    changes(tab, lambda: tab.choose("Colours", "magma"), 1)


def test_saving_and_mistakes_are_reported(filaments, folder):
    filaments.enter("Save", "from-lab.fits")
    filaments.until(filaments.readout, lambda text: text.startswith("Saved"))
    assert (folder / "from-lab.fits").exists()
    filaments.enter("Go to", "Orion")
    filaments.until(filaments.readout, lambda text: "not a position" in text)


def test_a_decision_survives_a_kernel_restart(filaments, map_runs, folder):
    tab, catalog = filaments, map_runs[0].filaments
    longest = catalog[np.argsort(-catalog["length"])]
    ids = [str(label) for label in longest["id"][:3]]

    def list_longest():
        tab.enter("Filter", "run = ridges")
        tab.sort_by("length")
        tab.sort_by("length")
        tab.until(lambda: tab.column("id")[:3], lambda shown: shown == ids)

    list_longest()
    tab.press("Whole map")
    tab.until(tab.view, lambda view: np.allclose(view[:2], (-30.415, -29.585), atol=0.02))
    tab.page.mouse.click(*tab.on_screen(-longest["lon"][0].value, longest["lat"][0].value))
    tab.until(lambda: tab.ask("stage.table.source.selected.indices"), lambda rows: rows == [0])
    tab.control("Note").locator("input").fill(MARKUP)
    tab.press("Accept")
    tab.until(lambda: tab.column("decision")[0], lambda word: word == "accept")
    tab.page.locator(".skysift-readout").last.click()
    tab.page.keyboard.type("ru")
    expected = ["accept", "reject", "unsure"]
    tab.until(lambda: tab.column("decision")[:3], lambda shown: shown == expected)
    assert Decisions(folder / "lab.ecsv").apply(longest)["decision"][:3].tolist() == expected

    tab.restart()
    tab.run(tab.code)
    list_longest()
    assert tab.column("decision")[:4] == [*expected, "undecided"]
    assert tab.column("note")[0] == MARKUP and tab.page.evaluate("window.injected") is None


def test_the_cube_viewer(lab, cube_run):
    tab, row = showing(lab, "view_cube('galaxies')"), cube_run.sources[1]
    changes(tab, lambda: tab.enter("Channel", "3"), 0)
    tab.page.mouse.move(*tab.on_screen(-row["ra_peak"].value, row["dec_peak"].value))
    value = cube_run.open_input().data[3, row["y_peak"], row["x_peak"]]
    tab.until(tab.readout, lambda text: f"Value {value:.6g}" in text)
    for row in cube_run.sources[:2]:
        tab.page.locator(".slick-row").nth(int(row["id"]) - 1).click()
        number = tab.control("Channel").locator(".widget-readout")
        tab.until(number.inner_text, lambda text, row=row: text == str(row["z_peak"]))
    green = lambda rgb: (abs(rgb - (0x19, 0xE3, 0xB1)).max(axis=2) < 9).sum()  # noqa: E731
    tab.until(lambda: green(tab.picture()), lambda count: count > 20)
