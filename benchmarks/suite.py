"""Time every feature through each interface and beside its peer, with peak memory.

    python benchmarks/suite.py FOLDER [--sizes small usual] [--features filaments sofia]
        [--interfaces Python command] [--sofia /path/to/sofia] [--filfinder /path/to/its/python]

The simulated inputs are made once in FOLDER; the tenfold ones and their products need 15 GB. Each
figure is of one new process, from files to files. The first small run warms the compile cache.
"""

import argparse
import shutil
import sys
from pathlib import Path

from processes import function, timed

#: The width of a map 1,800 pixels high, the shape of a cube, and the preset of a study.
SIZES = {
    "small": (600, (64, 128, 128), "smoke"),
    "usual": (11_400, (326, 400, 400), "default"),
    "tenfold": (114_000, (652, 800, 1000), None),
}
METHODS = ("default", "sofia", "mto", "vnet")
STUDIES = ("training", "model_comparison", "cohrs_generalization", "hi_finder_comparison")
FEATURES = ("mosaic", "filaments", *METHODS, *STUDIES)
INTERFACES = ("Python", "notebook", "command", "widget", "export", "peer")


def describe(feature, size, folder):
    """Make a feature's input, and print its notebook and parameters."""
    from inputs import make_cube, make_map, make_tiles

    (width, shape, preset), folder = SIZES[size], Path(folder)
    if feature == "mosaic":
        words = ["data_prep", f"tile_paths={make_tiles(folder, width)}"]
    elif feature == "filaments":
        words = ["segmentation", f"map_path={make_map(folder, width)}"]
    elif feature in METHODS:
        words = ["hi_source_finding", f"cube_path={make_cube(folder, shape)}", f"method={feature}"]
    else:
        words = [feature, f"preset={preset}"]
    print(*words, sep="\n")


def mosaic(pattern, out):
    import skysift

    skysift.mosaic(sorted(Path(pattern).parent.glob("*.fits"))).write(Path(out) / "mosaic.fits")


def coadd(pattern, out):
    from astropy.io import fits
    from reproject import reproject_interp
    from reproject.mosaicking import find_optimal_celestial_wcs, reproject_and_coadd

    tiles = [fits.open(path)[0] for path in sorted(Path(pattern).parent.glob("*.fits"))]
    wcs, shape = find_optimal_celestial_wcs(tiles, projection="CAR")
    data, _ = reproject_and_coadd(tiles, wcs, shape, reproject_function=reproject_interp)
    fits.writeto(Path(out) / "peer.fits", data, wcs.to_header())


def view(out):
    from skysift import open_run
    from skysift_widgets import view_cube, view_plane

    (view_plane if "filaments" in open_run(out) else view_cube)(out)


def commands(feature, size, given):
    """Return the command of each interface that the feature has."""
    from skysift.notebook_files import bundled

    out, scratch = given.folder / "out", given.folder / "scratch"
    name, *words = run(function("suite.describe", feature, size, given.folder)).output.splitlines()
    path = words[0].partition("=")[2]
    if given.memory_limit and feature in METHODS:
        words.append(f"memory_limit={given.memory_limit}")
    pairs = [item for word in words for item in ("-p", *word.split("=", 1))]
    papermill = [sys.executable, "-m", "papermill", bundled()[name], scratch / "done.ipynb"]
    found = {
        "notebook": [*papermill, *pairs, "-p", "output_dir", scratch / "run"],
        "command": [sys.executable, "-m", "skysift", "run", name, *words, f"output_dir={out}"],
    }
    if feature == "mosaic":
        found["Python"] = function("suite.mosaic", path, scratch)
        if size != "tenfold":  # reproject finds no grid for a full circle.
            found["peer"] = function("suite.coadd", path, scratch)
    elif feature == "filaments":
        found["Python"] = function("filament_speed.job", path, scratch)
        if given.filfinder and size == "small":
            from filament_speed import FILFINDER

            found["peer"] = [given.filfinder, "-c", FILFINDER, path]
    elif feature in METHODS:
        par = given.folder / "defaults.par"
        par.write_text("pipeline.threads = 0\n")
        limit = filter(None, [given.memory_limit])
        found["Python"] = function("hi_speed.search", path, feature, par, scratch / "found", *limit)
        if given.sofia and feature == "sofia":
            files = [f"input.data={path}", f"output.directory={scratch}", "output.writeMask=true"]
            found["peer"] = [given.sofia, par, *files]
    if feature in ("filaments", "default") and "command" in given.interfaces:
        found["widget"] = function("suite.view", out)
        found["export"] = [sys.executable, "-m", "skysift", "export", out]
    return {name: found[name] for name in given.interfaces if name in found}


def run(command):
    return timed(command, cwd=Path(__file__).parent)


def measure(feature, size, given):
    for name in ("out", "scratch"):
        shutil.rmtree(given.folder / name, ignore_errors=True)
    (given.folder / "scratch").mkdir(parents=True)
    return {name: run(command) for name, command in commands(feature, size, given).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--sofia", help="the SoFiA 2 program, built with OpenMP")
    parser.add_argument("--filfinder", help="a Python that has FilFinder 1.8 and NumPy below 2.4")
    parser.add_argument("--memory-limit", help="for the H I finders, such as '0.5 GB'")
    given = parser.parse_args()
    given.interfaces = [name for name in INTERFACES if name in given.interfaces]
    print("| feature | size |", " | ".join(given.interfaces), "|")
    print("|---" * (len(given.interfaces) + 2) + "|")
    for feature in given.features:
        if feature not in STUDIES:
            measure(
                feature, "small", argparse.Namespace(**vars(given) | {"interfaces": ["Python"]})
            )
        for size in given.sizes:
            if feature not in STUDIES or SIZES[size][2]:
                runs = measure(feature, size, given)
                cells = {k: f"{v.seconds:.1f} s, {v.peak / 1e9:.2f} GB" for k, v in runs.items()}
                row = [feature, size, *(cells.get(name, "") for name in given.interfaces)]
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
