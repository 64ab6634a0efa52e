"""Time the explorer on a whole Galactic plane and a gigavoxel cube, beside plain ``rasterize``.

    python benchmarks/explorer_speed.py FOLDER [kernel] [browser] [report] [cube]

The simulated inputs (13 GB) are made once in FOLDER by repeating the products of small runs. Files
are in the page cache. The browser is Chromium from PATH, on the same cores as the kernel.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy import units as u
from astropy.table import vstack
from inputs import Repeated
from processes import timed

import skysift
from skysift import filaments, hi
from skysift.headless import run_notebook

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "widgets"))
from browser import Notebook, Page, chromium, jupyter_lab

PLANE, TILE, CUBE = (1800, 114_000), (1800, 1140), (652, 1000, 1600)
# Resolves with the milliseconds from the next gesture until the frames it asked for are painted.
STOPWATCH = """window.lap = new Promise((done, fail) => {
    setTimeout(() => fail(new Error("no new frame")), 10000)
    let start
    for (const name of ["wheel", "pointermove", "keydown"])
        addEventListener(name, event => {
            if (name != "pointermove" || event.buttons) start ??= event.timeStamp
        }, {capture: true})
    const source = stage.panels[0].renderers[0].data_source
    const changed = async () => {
        source.properties.data.change.disconnect(changed)
        // A view's `ready` would be simpler, but Bokeh's throttle can leave it pending for ever.
        const views = stage.panels.map(panel => stage.views.get_one(panel))
        do await new Promise(next => requestAnimationFrame(() => setTimeout(next)))
        while (views.some(view => view._invalidate_all || view._invalidated_painters.size))
        done(performance.now() - start)
    }
    source.properties.data.change.connect(changed)
})"""
# Likewise from the command to run the cell until every figure of the viewer is painted.
FIRST_PICTURE = """void (window.first = new Promise(done => {
    const execute = jupyterapp.commands.execute.bind(jupyterapp.commands)
    jupyterapp.commands.execute = (name, ...rest) => {
        const start = performance.now()
        const check = () => window.skysift?.stages[0]?.doc.is_idle
            ? requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)))
            : setTimeout(check, 10)
        if (name == "notebook:run-all-cells") check()
        return execute(name, ...rest)
    }
}))"""


def make_run(folder, model):
    tile = filaments.simulate(TILE).sky
    seg = filaments.segment(tile, model=model)
    wcs = tile.wcs.deepcopy()
    wcs.wcs.crval, wcs.wcs.crpix = [180, 0], (np.array(PLANE[::-1]) + 1) / 2
    maps = {"probability": seg.probability, "mask": seg.mask}
    if model == "default":
        found = filaments.catalog(tile, seg)
        maps |= {"simulated": tile, "normalized": filaments.normalize(tile)}
        maps["filament_ids"], count = found.ids, len(found.table)
        for name, table in (("filaments", found.table), ("spines", found.spines)):
            copy = np.arange(PLANE[1] // TILE[1] - 2).repeat(len(table))
            table = vstack([table] * (copy[-1] + 1))
            table["id"] += copy * count
            table["x"] += copy * TILE[1] * u.pix
            table["lon"] = replace(tile, wcs=wcs).pixel_to_world(table["x"].value, 0).l.deg * u.deg
            table.write(folder / f"{name}.ecsv")
    for name, sky in maps.items():
        data = Repeated(sky.data, PLANE, count if name == "filament_ids" else 0)
        replace(sky, data=data, wcs=wcs).write(folder / f"{name}.fits")
    record = {"format_version": 1, "notebook": "segmentation", "parameters": {}, "seed": 0}
    record |= {
        "products": [path.name for path in folder.iterdir()],
        "timings": {},
        "started": "",
        "device": "cpu",
    }
    (folder / "run.json").write_text(json.dumps(record))


def make_cube(folder):
    small = hi.simulate_cube((163, 250, 320), galaxies=4)
    cube = replace(small.cube, data=Repeated(small.cube.data, CUBE))
    labels = cube.label_cube(Repeated(np.asarray(small.labels.data, np.int32), CUBE, 4))
    cube.write(folder / "cube.fits")
    labels.write(folder / "labels.fits")
    hi.measure(skysift.read_cube(folder / "cube.fits"), folder / "labels.fits").write(
        folder / "sources.ecsv"
    )


def clocked(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def spread(seconds):
    return f"median {1e3 * statistics.median(seconds):.1f} ms, worst {1e3 * max(seconds):.1f} ms"


def peer():
    """Print the best time of HoloViews' rasterize for one layer, in memory and zoomed out."""
    import holoviews as hv
    from holoviews.operation.datashader import rasterize

    values = np.asarray(skysift.read_map("unet/simulated.fits").data)
    image = hv.Image((np.arange(PLANE[1]), np.arange(PLANE[0]), values))
    options = {"width": 1000, "height": 240, "dynamic": False}
    print(min(clocked(lambda: rasterize(image, **options)) for _ in range(5)))


def build():
    """Print how long each layer's cache takes from nothing."""
    from skysift.pyramid import Difference, Pyramid

    shutil.rmtree("cache", ignore_errors=True)
    run, other = skysift.open_run("unet"), skysift.open_run("hessian")
    difference = run.probability.derived(
        Difference(run.probability.data, other.probability.data), ""
    )
    layers = {name: (run[name], ["max"]) for name in ("simulated", "normalized", "probability")}
    layers |= {"mask": (run.mask, ["mean"]), "difference": (difference, ["max", "min"])}
    for name, (sky, needed) in layers.items():
        print(f"cache of {name}: {sum(clocked(Pyramid(sky).build, s) for s in needed):.1f} s")
    from skysift.cache import read_table

    for name in ("filaments", "spines"):
        took = clocked(read_table, path := Path(f"unet/{name}.ecsv"))
        print(f"cache of {name} ({len(read_table(path)):,} rows): {took:.1f} s")


def frames():
    """Print the time of a five-panel frame at each zoom, and of choosing and vetting a source."""
    from skysift_widgets import vet

    Path("decisions.ecsv").unlink(missing_ok=True)
    viewer, random = vet("unet", "hessian", decisions="decisions.ecsv"), np.random.default_rng(0)
    medians = []
    for scale in [2.0**level for level in range(-2, 9)] + [viewer.canvas.whole]:
        views = [viewer.canvas.around(x, 0, scale) for x in random.uniform(-360, 0, 21)]
        seconds = [clocked(viewer.look_at, view) for view in views]
        medians.append(statistics.median(seconds))
        print(f"frame at {scale:g} map pixels a screen pixel: {spread(seconds)}")
    print("select a filament:", spread([clocked(viewer.go_to, k) for k in range(1, 99_999, 9999)]))
    print("save a decision:", spread([clocked(viewer.listing.decide, "accept") for _ in range(9)]))
    print(max(medians))


def imports():
    import skysift_widgets  # noqa: F401


def own(function):
    return timed([sys.executable, __file__, ".", "--call", function.__name__])


def kernel():
    built = own(build)
    print(f"{built.output}peak memory while caching: {built.peak / 1e6:.0f} MB")
    reference, shown = float(own(peer).output), own(frames)
    *lines, worst = shown.output.splitlines()
    print(*lines, sep="\n")
    ratio = reference / float(worst)
    print(f"rasterize, one layer: {1e3 * reference:.0f} ms, {ratio:.1f} times the slowest zoom")
    base = own(imports).peak
    print(f"peak memory {shown.peak / 1e6:.0f} MB, of which imports are {base / 1e6:.0f} MB")


def open_viewer(chrome, server, call):
    """Return a notebook showing a viewer, and the seconds from the call to its first picture."""
    tab = Notebook(chrome, server, Path("speed.ipynb"))
    imported = {"code": "import skysift_widgets"}
    tab.page.evaluate(f"code => {tab.session}.kernel.requestExecute(code).done", imported)
    tab.page.evaluate(FIRST_PICTURE)
    tab.run(f"from skysift_widgets import *\n{call}")
    return tab, tab.page.evaluate("window.first") / 1e3


def lap(tab, gesture):
    tab.ask(f"{{ {STOPWATCH} }}")
    gesture()
    seconds = tab.page.evaluate("window.lap") / 1e3
    tab.page.wait_for_timeout(300)
    return seconds


def browser():
    with jupyter_lab(Path.cwd()) as server, chromium() as chrome:
        for _ in range(3):
            tab, first = open_viewer(chrome, server, "view_plane('unet', 'hessian')")
            print(f"first picture: {first:.2f} s")
            if _ < 2:
                tab.close()
        x, y, width, height = tab.box()
        mouse = tab.page.mouse
        mouse.move(x + width / 2, y + height / 2)
        zooms = [lap(tab, lambda d=d: mouse.wheel(0, d)) for d in [-200] * 5 + [300] * 12]
        zooms += [lap(tab, lambda: mouse.wheel(0, -200)) for _ in range(7)]
        mouse.down()
        pans = [lap(tab, lambda k=k: mouse.move(x + 20 + 14 * k, y + 99)) for k in range(20)]
        print(f"wheel to new pixels: {spread(zooms)}\ndrag to new pixels: {spread(pans)}")


def report():
    # A repeated tile compresses far better than a real plane would, so take the upper bound.
    os.environ["BOKEH_COMPRESSION_LEVEL"] = "0"
    path = run_notebook("explore", {"run_dirs": ["unet"], "output_dir": "explored"})
    record = skysift.open_run("explored").record
    print(
        f"report, uncompressed: {path.stat().st_size / 1e6:.1f} MB "
        f"in {record['timings']['total']:.1f} s"
    )
    with chromium() as chrome:
        tab = Page(chrome, offline=True)
        took = clocked(lambda: (tab.page.goto(path.as_uri()), tab.wait_for_viewer()))
        print(f"it opens in {took:.1f} s, with errors {tab.errors}")


def cube():
    call = "view_cube('cube/cube.fits', 'cube/labels.fits', 'cube/sources.ecsv')"
    with jupyter_lab(Path.cwd()) as server, chromium() as chrome:
        tab, first = open_viewer(chrome, server, call)
        tab.control("Channel").locator(".noUi-handle").focus()
        seconds = [lap(tab, lambda: tab.page.keyboard.press("ArrowRight")) for _ in range(21)]
        print(f"cube opens in {first:.1f} s; key to new channel: {spread(seconds)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["kernel", "browser", "report", "cube"])
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(options.folder)
    os.environ["SKYSIFT_CACHE"] = str(Path("cache").absolute())
    if options.call:
        return globals()[options.call]()
    makers = {"unet": lambda f: make_run(f, "default"), "hessian": lambda f: make_run(f, "hessian")}
    for name, make in (makers | ({"cube": make_cube} if "cube" in options.parts else {})).items():
        if not Path(name).exists():
            shutil.rmtree(partial := Path("partial"), ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(name)
    for part in options.parts:
        globals()[part]()


if __name__ == "__main__":
    main()
