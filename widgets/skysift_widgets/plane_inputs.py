"""The maps and segmentations that the plane viewer was given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from astropy import units as u
from astropy.table import Table

from skysift.cache import file_state, read_table
from skysift.errors import InputError
from skysift.exploring import searched
from skysift.maps import SkyMap
from skysift.runs import Run
from skysift.vetting import kind_of

from .inputs import opened, unused


@dataclass(eq=False)
class Result:
    """One segmentation, with whatever is known of its filaments. Spines are read when needed."""

    name: str
    sky: SkyMap | None
    probability: SkyMap | None = None
    mask: SkyMap | None = None
    table: Table | None = None
    ids: SkyMap | None = None
    spines: Callable[[], Table] | None = None


@dataclass(eq=False)
class PlaneInputs:
    """Maps by title, results in the order given, and what the user should be told."""

    maps: dict[str, SkyMap] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    absorption: bool = False
    _searched: dict[object, SkyMap | None] = field(default_factory=dict)

    def add_map(self, sky: SkyMap, name: str | None = None) -> None:
        self.maps[unused(name or _title(sky), self.maps)] = sky

    def add_result(self, name: str, **parts: Any) -> Result:
        parts.setdefault("sky", next(iter(self.maps.values()), None))
        self.results.append(Result(unused(name, [r.name for r in self.results]), **parts))
        return self.results[-1]

    def add_run(self, run: Run, name: str | None) -> None:
        if "labels" in run:
            raise InputError(f"{run.folder} holds a cube's sources; use view_cube.")
        if "mask" not in run or "probability" not in run:
            maps = [n for n in run.products if n.endswith(".fits") and "/" not in n]
            found = [(n, item) for n in maps if isinstance(item := run[n], SkyMap)]
            if not found:
                raise InputError(f"{run.folder} holds no maps; it is a {run.notebook} run.")
            for file, sky in found:
                self.add_map(sky, file.removesuffix(".fits").capitalize())
            return
        # Runs on the same map share its panels.
        key = searched(run)
        if key not in self._searched:
            try:
                self._searched[key] = sky = run.open_input()
                self.add_map(sky)
            except InputError as error:
                self._searched[key] = None
                self.notes.append(f"The run's input is not shown: {error}")
            if "normalized" in run:
                self.add_map(run["normalized"], "Normalised")
        self.absorption |= run.parameters.get("polarity") == "absorption"
        parts = {part: run[part] for part in ("probability", "mask")}
        result = self.add_result(name or run.folder.name, sky=self._searched[key], **parts)
        if all(part in run for part in ("filaments", "filament_ids", "spines")):
            result.table = read_table(run.folder / "filaments.ecsv")
            result.ids = run["filament_ids"]
            result.spines = _when_needed(run.folder / "spines.ecsv")

    def add_catalog(self, table: Table, name: str | None, catalog: Any = None) -> None:
        """Give the last segmentation its table, and the ids and spines of a `filaments.Catalog`."""
        if kind_of(table) != "filament":
            raise InputError("This catalogue lists galaxies; show it with view_cube.")
        fresh = not self.results or self.results[-1].table is not None
        result = self.add_result(name or "catalogue") if fresh else self.results[-1]
        result.table = table
        if catalog is not None:
            result.ids, result.spines = catalog.ids, lambda: catalog.spines
            result.mask = result.mask or catalog.ids


def _when_needed(path: Path) -> Callable[[], Table]:
    """Return a reader of the table as it is now: a later run's ids would name other filaments."""
    state = file_state(path) if path.exists() else None

    @cache
    def read() -> Table:
        if path.exists() and file_state(path) != state:
            raise InputError(f"{path} has changed since the viewer opened; run the cell again.")
        return read_table(path)

    return read


def _title(sky: SkyMap) -> str:
    content = sky.facts.get("content", "").partition(" (")[0].partition(";")[0]
    if content:
        return content[0].upper() + content[1:]
    if sky.unit is not None and sky.unit.is_equivalent(u.cm**-2):
        return "Column density"
    return sky.sources[0].name.partition(".fit")[0] if sky.sources else "Map"


def collect(items: Iterable[Any]) -> PlaneInputs:
    """Sort the arguments of `view_plane`."""
    found = PlaneInputs()
    for name, item in opened(items):
        if isinstance(item, SkyMap):
            found.add_map(item, name)
        elif isinstance(item, Run):
            found.add_run(item, name)
        elif isinstance(item, Table):
            found.add_catalog(item, name)
        # By their parts: importing their classes would import the networks' libraries too.
        elif hasattr(item, "spines"):
            found.add_catalog(item.table, name, item)
        elif hasattr(item, "probability"):
            model = name or item.facts.get("model", "segmentation")
            found.add_result(model, probability=item.probability, mask=item.mask)
            found.absorption |= item.polarity == "absorption"
        else:
            advice = (
                "; use view_cube" if hasattr(item, "spectral") or hasattr(item, "labels") else ""
            )
            raise InputError(
                "view_plane takes maps, segmentations, catalogues and run folders, "
                f"not a {type(item).__name__}{advice}."
            )
    if not found.maps and not any(result.mask for result in found.results):
        raise InputError("view_plane needs a map, a segmentation or a run folder.")
    return found
