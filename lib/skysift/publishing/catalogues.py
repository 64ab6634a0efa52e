"""The catalogue that a run left."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from astropy.table import Table

from ..errors import InputError
from ..files import PathLike
from ..maps import SkyMap, read_map
from ..runs import SIMULATED, Run, open_run
from ..vetting import kind_of


@dataclass(frozen=True)
class RunCatalogue:
    """Reads a run's tables when they are asked for. ``name`` is filaments or sources."""

    run: Run
    name: str

    @cached_property
    def table(self) -> Table:
        table = _read(self.run.folder / f"{self.name}.ecsv")
        kind_of(table)
        return table

    @cached_property
    def spines(self) -> Table | None:
        return _read(self.run.folder / "spines.ecsv") if self.name == "filaments" else None

    @property
    def grid(self) -> SkyMap:
        """A map of the pixels that the tables count in."""
        name = "filament_ids.fits" if self.name == "filaments" else "mom0.fits"
        return read_map(self.run.folder / name, blank=None)

    @property
    def simulated(self) -> bool:
        return SIMULATED in self.run or self.run.parameters.get("cohrs_paths", "") is None


def open_catalogue(run: Run | PathLike) -> RunCatalogue:
    """Return the catalogue of a run or of its folder."""
    if not isinstance(run, Run | str | os.PathLike):
        raise InputError(f"Expected a run or its output_dir, not {type(run).__name__}.")
    run = run if isinstance(run, Run) else open_run(run)
    for name in ("filaments", "sources"):
        if f"{name}.ecsv" in run:
            return RunCatalogue(run, name)
    raise InputError(f"{run.folder} is a {run.notebook} run, which has no catalogue.")


def _read(path: Path) -> Table:
    try:
        # The default engine would hold each of the plane's millions of values as a string.
        return Table.read(path, format="ecsv", engine="pandas")
    except (OSError, ValueError, TypeError, KeyError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{path} cannot be read: {reason}") from None
