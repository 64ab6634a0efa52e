"""Time the export of a catalogue as large as the Galactic plane's, beside astropy's writers.

usage: python benchmarks/export_speed.py RUN_DIR FOLDER [ROWS]

RUN_DIR is a run of notebook 03. Its filaments are repeated along the plane until there are ROWS
(default 300,000), and matched with 100,000 random positions. Astropy writes a thirtieth of them.
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
from astropy.table import Table
from processes import timed

from skysift.ecsv import write_ecsv
from skysift.vetting import Decisions

EXPORT = """
import sys, time, skysift
done = skysift.export(sys.argv[1], match=sys.argv[2], overwrite=True)
print(f"{time.process_time():.1f} s of processor", *done.notes, sep="\\n")
"""


def repeat(run, folder, rows):
    shutil.copytree(run, folder, ignore=shutil.ignore_patterns("export", "decisions.ecsv"))
    count = len(Table.read(run / "filaments.ecsv"))
    for name in ("spines", "filaments"):
        table = Table.read(run / f"{name}.ecsv")
        copy, row = np.divmod(np.arange(len(table) * -(-rows // count)), len(table))
        table = table[row]
        table["id"] += count * copy
        table["lon"][:] = ((table["lon"] + 360 * copy / (copy[-1] + 1)) % 360).round(8)
        write_ecsv(table[table["id"] <= rows], folder / f"{name}.ecsv")
        print(f"{name}: {(table['id'] <= rows).sum():,} rows of {len(table.columns)} columns")
    Decisions(folder / "decisions.ecsv").record(table, 0, "accept", "A long note. " * 10)
    rng = np.random.default_rng(0)
    places = {"l": rng.uniform(0, 360, 100_000), "b": rng.uniform(-1, 1, 100_000)}
    Table(places).write(folder / "known.fits")


def main(run, folder, rows=300_000):
    folder, rows = Path(folder), int(rows)
    if not folder.exists():
        repeat(Path(run), folder, rows)
        return print("Written; run this again to time it.")
    took = timed([sys.executable, "-c", EXPORT, folder, folder / "known.fits"])
    size = sum(path.stat().st_size for path in (folder / "export").iterdir())
    print(f"{took.output}{took.seconds:.1f} s, peak {took.peak / 1e9:.2f} GB, {size / 1e9:.2f} GB")
    part = Table.read(folder / "export/filaments.fits", memmap=True)[: rows // 30]
    part.meta.clear()
    for kind in ("votable", "ascii.ecsv"):
        start = time.process_time()
        part.write(folder / "peer", format=kind, overwrite=True)
        print(f"astropy, {kind}, {len(part):,} filaments: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
