"""Either viewer, with buttons that save decisions."""

from pathlib import Path
from typing import Any

from skysift.cubes import Cube
from skysift.errors import InputError
from skysift.files import PathLike
from skysift.runs import Run

from .cube import CubeViewer
from .inputs import opened
from .plane import PlaneViewer
from .viewer import WIDTH

DECISIONS_FILE = "decisions.ecsv"


def is_cube(item: Any) -> bool:
    """Say whether a run, a result or an image belongs in the cube viewer."""
    if isinstance(item, Run):
        return "labels" in item and "sources" in item
    return isinstance(item, Cube) or hasattr(item, "labels")


def _default_path(items: list[Any]) -> Path:
    if run := next((item for item in items if isinstance(item, Run)), None):
        return run.folder / DECISIONS_FILE
    parts = ("cube", "probability", "ids")
    images = (next((getattr(i, n) for n in parts if hasattr(i, n)), i) for i in items)
    sources = [path for image in images for path in getattr(image, "sources", ())]
    return Path(
        f"{sources[0].name.partition('.fit')[0]}.{DECISIONS_FILE}" if sources else DECISIONS_FILE
    )


def vet(
    *items: Any, decisions: PathLike | None = None, optical: Any = None, width: int = WIDTH
) -> PlaneViewer | CubeViewer:
    """Go through a catalogue of filaments or galaxies, and accept or reject each source.

    Parameters
    ----------
    items, optical, width
        As for `view_plane` or `view_cube`. The items must include a catalogue.
    decisions : path, optional
        The file that every decision is saved to at once; see `skysift.vetting.Decisions`. By
        default ``decisions.ecsv`` in the first run's folder, or without a run a file in the
        working folder that is named after the input.
    """
    named = list(opened(items))
    if not named:
        raise InputError("vet needs a run folder, or a map or cube with its results.")
    things = [item for _, item in named]
    items = tuple(item if name is None else {name: item} for name, item in named)
    path = _default_path(things) if decisions is None else decisions
    viewer: PlaneViewer | CubeViewer
    if any(map(is_cube, things)):
        viewer = CubeViewer(items, optical, width, path)
    elif optical is not None:
        raise InputError("optical= is for cubes; pass other maps as further items.")
    else:
        viewer = PlaneViewer(items, width, path)
    if viewer.listing is None:
        raise InputError("There is nothing to vet: give a run folder, a catalogue or a label cube.")
    return viewer
