"""Time the filament job on a whole Galactic plane, beside the paper's UNet and FilFinder.

    python benchmarks/filament_speed.py FOLDER --tile higal.fits --filfinder /path/to/its/python

The plane is made once in FOLDER by mirroring the tile (by default a simulated one). Each job runs
in a new process on all cores, with the plane in the page cache and the compile cache warm.
"""

import argparse
import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from processes import function, timed

FILFINDER = """
import sys, time, warnings
import astropy.units as u
from astropy.io import fits
from fil_finder import FilFinder2D
warnings.simplefilter("ignore")
start = time.perf_counter()
finder = FilFinder2D(fits.open(sys.argv[1])[0], distance=250 * u.pc, beamwidth=36 * u.arcsec)
finder.preprocess_image(flatten_percent=95)
finder.create_mask(
    smooth_size=2 * u.pix, adapt_thresh=13 * u.pix, size_thresh=40 * u.pix**2, border_masking=False
)
finder.medskel()
finder.analyze_skeletons(skel_thresh=10 * u.pix, branch_thresh=5 * u.pix)
finder.find_widths(max_dist=15 * u.pix)
print(time.perf_counter() - start)
"""


def make_plane(folder, width, tile_path=None):
    import numpy as np

    import skysift
    from skysift import filaments
    from skysift.arrays import new_array

    model = filaments.simulate((500, 500)).sky
    tile = np.asarray((skysift.read_map(tile_path) if tile_path else model).data, np.float32)
    replace(model, data=tile).write(Path(folder) / "tile.fits")
    height, width, step = 1800, int(width), 2 * tile.shape[1]
    pair = np.pad(tile, [(0, 2 * height), (0, tile.shape[1])], "symmetric")
    plane = new_array((height, width), np.float32)
    # Each copy starts at another row, or the report would compress better than a real one.
    for k, x in enumerate(range(0, width, step)):
        y = 617 * k % height
        plane[:, x : x + step] = pair[y : y + height, : width - x]
    wcs = model.wcs.deepcopy()
    wcs.wcs.crval, wcs.wcs.crpix = [180, 0], [(width + 1) / 2, (height + 1) / 2]
    replace(model, data=plane, wcs=wcs).write(Path(folder) / f"plane-{width}.fits")


def paper_unet():
    """Print the patches a second of the paper's UNet in float32, at its best batch size."""
    import torch
    from torch import nn

    def block(a, b):
        pairs = ((nn.Conv2d(c, b, 3, padding=1, bias=False), nn.BatchNorm2d(b)) for c in (a, b))
        return nn.Sequential(*(layer for pair in pairs for layer in (*pair, nn.ReLU(True)))).eval()

    widths = [64, 128, 256, 512, 1024]
    downs = [block(a, b) for a, b in zip([1, *widths], widths, strict=False)]
    ups = [(nn.ConvTranspose2d(2 * w, w, 2, 2), block(2 * w, w)) for w in widths[-2::-1]]
    head = nn.Conv2d(64, 1, 1)

    def forward(x):
        skips = []
        for down in downs:
            x = down(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for (up, merge), skip in zip(ups, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return head(x).sigmoid()

    rates = []
    with torch.inference_mode():
        for size in (32, 32, 32, 64, 64, 128, 128):
            patches, start = torch.rand(size, 1, 32, 32), time.perf_counter()
            forward(patches)
            rates.append(size / (time.perf_counter() - start))
    print(max(rates))


def job(path, out):
    """What a user's script does. It prints the time and peak memory after each step."""
    import resource

    start, steps, out = time.perf_counter(), {}, Path(out)

    def done(step):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        steps[step] = (time.perf_counter() - start, peak)

    import skysift
    from skysift import filaments

    sky = skysift.read_map(path)
    filaments.normalize(sky).write(out / "normalized.fits")
    done("normalised map")
    seg = filaments.segment(sky)
    seg.probability.write(out / "probability.fits")
    seg.mask.write(out / "mask.fits")
    done("probability and mask")
    found = filaments.catalog(sky, seg)
    done(f"{len(found.table):,} filaments measured")
    found.write(out)
    done("catalogue written")
    print(json.dumps(steps))


def call(own, *arguments):
    return timed(function(f"filament_speed.{own.__name__}", *arguments), cwd=Path(__file__).parent)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("--tile", type=lambda text: Path(text).absolute())
    parser.add_argument("--width", type=int, default=114_000)
    parser.add_argument("--filfinder", help="a Python that has FilFinder 1.8 and NumPy below 2.4")
    parser.add_argument("--command", action="store_true", help="also time `skysift run`")
    given = parser.parse_args()
    folder, pixels = given.folder, given.width * 1800
    plane, tile = folder / f"plane-{given.width}.fits", folder / "tile.fits"
    if not plane.exists():
        call(make_plane, folder, given.width, *filter(None, [given.tile]))
    call(job, tile, folder / "out")
    print(f"tile, Python: {call(job, tile, folder / 'out').seconds:.1f} s")

    steps = json.loads(call(job, plane, folder / "out").output)
    for step, (seconds, peak) in steps.items():
        print(f"plane, Python, up to {step}: {seconds:.1f} s, {peak / 1e9:.2f} GB")
    rate = float(call(paper_unet).output)
    theirs = (given.width - 31) * (1800 - 31) / rate
    print(
        f"paper's UNet: {rate:.0f} patches/s, {theirs / 86400:.1f} days at stride 1, "
        f"{theirs / steps['probability and mask'][0]:,.0f} times as long"
    )
    if given.filfinder:
        from astropy.io import fits

        seconds = float(timed([given.filfinder, "-c", FILFINDER, tile]).output.split()[-1])
        ratio = seconds / fits.getdata(tile).size / (steps["catalogue written"][0] / pixels)
        print(f"FilFinder: {seconds:.1f} s on the tile, {ratio:.0f} times as long a pixel")
    for path in (tile, plane) if given.command else ():
        words = ["run", "segmentation", f"map_path={path}", f"output_dir={folder / 'run'}"]
        result = timed([sys.executable, "-m", "skysift", *words])
        size = (folder / "run" / "report.html").stat().st_size
        print(
            f"{path.stem}, command: {result.seconds:.1f} s, {result.peak / 1e9:.2f} GB, "
            f"report {size / 1e6:.1f} MB"
        )


if __name__ == "__main__":
    main()
