"""Time the mosaic of 37 tiles of Hi-GAL's size and header, beside reproject_and_coadd.

    python benchmarks/mosaic_speed.py SCRATCH_FOLDER [--count 37] [--only skysift reproject]
    python benchmarks/mosaic_speed.py SCRATCH_FOLDER --only notebook

The tiles hold a simulated sky whose value is known everywhere. They need 1.5 GB in the folder,
where they are kept for the next run, and the mosaic 1.1 GB. Each program runs in a process of its
own, and its time includes reading the tiles and writing the mosaic.

reproject is not given the tiles that cross the seam of the grid. For each of those it would
transform every pixel in the tile's rows all round the plane, which is as much work as 29 tiles.

"notebook" runs all of 01_data_prep on the tiles, with the crests of their waves for a catalogue.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from processes import timed

SHAPE = (1111, 3871)
PIXEL = 11.5 / 3600
SPACING = 360 / 37


def sky_at(lon, lat):
    """Waves about 30 pixels long, which close round the circle."""
    return 1e21 * (3 + np.sin(np.radians(3600 * lon)) * np.cos(np.radians(3900 * lat)))


def tile_header(number):
    """The header of a Hi-GAL mosaic, moved along the plane and with its warp."""
    lon = 6.58909 + SPACING * number
    lat = -0.0053908 + 0.4 * np.sin(np.radians(SPACING * number))
    cards = {"CRPIX1": 1935.0, "CRPIX2": 556.0, "CRVAL1": lon, "CRVAL2": lat}
    cards |= {"CDELT1": -PIXEL, "CDELT2": PIXEL, "CTYPE1": "GLON-CAR", "CTYPE2": "GLAT-CAR"}
    return fits.Header(cards)


def make_tile(path, number):
    header = tile_header(number)
    values = sky_at(*WCS(header).wcs_pix2world(*np.indices(SHAPE, float)[::-1], 0))
    values[:, :20] = values[:, -20:] = values[500:506, 1000:1006] = np.nan
    fits.writeto(mask_of(path), np.uint8(values > 3.9e21), header, overwrite=True)
    fits.writeto(path, values, header)


def run_skysift(paths, folder):
    import skysift

    skysift.mosaic(paths).write(folder / "skysift.fits")


def run_reproject(paths, folder):
    from reproject import reproject_interp
    from reproject.mosaicking import reproject_and_coadd

    header = fits.getheader(folder / "skysift.fits")
    values, _ = reproject_and_coadd(
        [str(path) for path in paths], header, reproject_function=reproject_interp
    )
    fits.writeto(folder / "reproject.fits", values, header, overwrite=True)


def run_notebook(paths, folder):
    from skysift import headless, open_run

    given = {"tile_paths": paths, "mask_paths": [mask_of(path) for path in paths], "k": 10}
    headless.run_notebook("data_prep", given | {"preset": "paper", "output_dir": folder / "run"})
    run = open_run(folder / "run")
    print(run.record["timings"])
    print(f"the folds' shares differ by up to {run.balance.meta['spread']:.2%}")


def mask_of(path):
    return path.with_name(f"mask_{path.name}")


def crosses_seam(number):
    lon = tile_header(number)["CRVAL1"] % 360
    return min(lon, 360 - lon) < SHAPE[1] * PIXEL / 2


def check(path, paths):
    """Print how much of each tile has arrived, and the error, by astropy alone."""
    with fits.open(path) as hdus:
        wcs, data = WCS(hdus[0].header), hdus[0].data
        shares, errors = [], []
        for tile in paths:
            values, header = fits.getdata(tile, header=True)
            # Every column, on every 37th row but the outermost
            y, x = np.nonzero(np.isfinite(values[1:-1:37]))
            x, y = wcs.wcs_world2pix(*WCS(header).wcs_pix2world(x, 1 + 37 * y, 0), 0)
            x, y = np.round(x).astype(int) % data.shape[1], np.round(y).astype(int)
            found = data[y, x]
            shares.append(np.isfinite(found).mean())
            errors.append(np.abs(found - sky_at(*wcs.wcs_pix2world(x, y, 0)))[found > 0] / 1e21)
        seam = [n for n in range(len(paths)) if crosses_seam(n)]
        print(f"  {data.shape[1]:,} x {data.shape[0]:,} pixels")
        print(f"  least share of a tile that arrived: {min(shares):.4%}")
        print("  tiles across the seam:", ", ".join(f"{shares[n]:.4%}" for n in seam) or "none")
        print(f"  rms error: {np.sqrt(np.mean(np.concatenate(errors) ** 2)):.2g} of the amplitude")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=37)
    programs = {"skysift": run_skysift, "reproject": run_reproject, "notebook": run_notebook}
    parser.add_argument("--only", nargs="*", choices=programs, default=["skysift", "reproject"])
    parser.add_argument("--worker", choices=programs, help=argparse.SUPPRESS)
    given = parser.parse_args()
    paths = [given.folder / f"nh2C_mosaic{number:02d}.fits" for number in range(given.count)]
    if given.worker:
        kept = [
            p for n, p in enumerate(paths) if given.worker != "reproject" or not crosses_seam(n)
        ]
        wall, cpu = time.perf_counter(), sum(os.times()[:4])
        programs[given.worker](kept, given.folder)
        wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
        print(f"{len(kept)} tiles in {wall:.1f} s, {cpu:.1f} s of CPU")
        return
    given.folder.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        if not path.exists():
            make_tile(path, number)
    for name in given.only:
        command = [sys.executable, __file__, given.folder, "--count", given.count, "--worker", name]
        done = timed(command)
        print(f"{name}: {done.output.strip()}, peak {done.peak / 1e9:.2f} GB", flush=True)
    if "skysift" in given.only:
        check(given.folder / "skysift.fits", paths)


if __name__ == "__main__":
    main()
