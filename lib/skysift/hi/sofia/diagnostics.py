"""SoFiA's diagnostic files, as functions that write them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from skysift.cubes import Cube
from skysift.files import atomic_path

from .memory import held
from .reliability import Reliability
from .settings import SofiaSettings


def _write_lines(header: str, rows: Any, path: Path) -> None:
    with atomic_path(path) as partial_path:
        np.savetxt(partial_path, rows, "%s", header=header)


def _write_table(table: Table, path: Path) -> None:
    with atomic_path(path) as partial_path:
        table.write(partial_path, format="votable")


def _write_plot(reliability: Reliability, path: Path) -> None:
    with atomic_path(path) as partial_path:
        reliability.plot().savefig(partial_path, dpi=200)


def diagnostic_writers(
    working: Cube, mask: Cube, reliability: Reliability | None, settings: SofiaSettings
) -> dict[str, Callable[[Path], Any]]:
    """Return a writer for each file that the settings ask for, by the end of the file's name."""
    writers: dict[str, Callable[[Path], Any]] = {}
    stored = held(working.data)
    noise, flags = stored.noise, stored.flags
    if settings["output.writeNoise"] and noise is not None:
        if settings["scaleNoise.mode"] == "local":
            writers["noise.fits"] = noise.write
        else:
            rows = list(enumerate(map(str, noise.data[:, 0, 0])))
            writers["noise.txt"] = partial(_write_lines, f"channel, noise ({noise.unit})", rows)
    if settings["output.writeFiltered"]:
        writers["filtered.fits"] = working.write
    if settings["output.writeRawMask"]:
        writers["mask-raw.fits"] = mask.write
    if settings["flag.log"] and settings["flag.auto"] != "false" and flags is not None:
        header = "Blanked by flag.auto: C channel, or P x y"
        writers["flags.log"] = partial(_write_lines, header, flags.lines())
    if reliability is not None and settings["reliability.plot"]:
        writers["rel.pdf"] = partial(_write_plot, reliability)
    if reliability is not None and settings["reliability.debug"]:
        negative = reliability.table["f_sum"] < 0
        writers["rel_cat_pos.xml"] = partial(_write_table, reliability.table[~negative])
        writers["rel_cat_neg.xml"] = partial(_write_table, reliability.table[negative])
    return writers
