"""What the plane and cube viewers share: navigation, styles, the catalogue, and being displayed."""

import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets as w
import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Row, Table
from bokeh.models import Column

from skysift.errors import InputError
from skysift.files import PathLike, atomic_path, refuse_overwrite
from skysift.vetting import Decisions

from .canvas import Canvas
from .controls import StyleControls, bar, button, entry
from .export import FIGURE_FORMATS, draw_figure, thumbnail
from .grid import Grid, View
from .listing import Listing
from .panels import Panel
from .positions import read_position
from .stage import Stage, is_headless, standalone

WIDTH = 1040
_HINT = "Drag to pan, scroll to zoom."


class Viewer(w.VBox):
    """Linked panels with their controls. Subclasses say what a source and a click are.

    Attributes
    ----------
    canvas : Canvas
    listing : Listing or None
        The catalogue, its filters and, when vetting, the decision buttons.
    status : str
        The line above the panels.
    """

    def __init__(self, grid: Grid, panels: Sequence[Panel], width: int, tallest: int = 400) -> None:
        if not isinstance(width, int) or not 600 <= width <= 4000:
            raise InputError(f"width={width!r} must be from 600 to 4000 screen pixels.")
        super().__init__()
        self.grid, self.canvas = grid, Canvas(grid, panels, width, tallest)
        self.stage: Stage | None = None
        self.listing: Listing | None = None
        self.status, self._headless = _HINT, is_headless()
        self.progress = w.Output()
        self.styles = StyleControls(self)
        self.place = entry(
            "Go to", " ".join(grid.names) + ", or an id", 160, self.acting(self.go_to)
        )
        self.file_name = entry("Save", "a.pdf or a.fits", 160, self.acting(self.save))
        whole = self.canvas.around(*grid.bounds.centre, self.canvas.whole)
        self.whole = button("Whole map", self.acting(lambda: self.look_at(whole)))

    def list_sources(
        self,
        catalogs: Mapping[str, Table],
        places: np.ndarray,
        shown: list[str],
        size: tuple[int, int],
        decisions: PathLike | None,
        plausible: np.ndarray | None = None,
    ) -> Listing:
        """Add the catalogue. ``places`` holds each row's X, Y and extent in grid pixels."""
        store = None if decisions is None else Decisions(decisions)
        self.listing = Listing(self, catalogs, places, shown, size, store, plausible)
        return self.listing

    def assemble(self, controls: list[w.Widget], below: list[Any]) -> None:
        """Lay everything out; ``below`` are Bokeh layouts."""
        self.root = Column(children=[self.canvas.root, *below])
        if self._headless:
            return
        self.stage = Stage(self.root, self._answer, self._set_ranges)
        rows = [bar(self.place, self.whole, *controls, self.file_name), bar(*self.styles.widgets)]
        self.children = [*rows, self.progress, self.stage]
        if self.listing is not None:
            self.children = [*self.children, *self.listing.bars]
            self.stage.shortcuts = list(self.listing.shortcuts)

    def _set_ranges(self) -> None:
        self.canvas.pictures[0].look_at(self.canvas.view)

    @contextmanager
    def changing(self) -> Iterator[dict[str, Any]]:
        """Send what the block changes to the browser in one message."""
        if self.stage is None:
            yield {}
            return
        with self.stage.changing() as message:
            yield message

    def say(self, text: str, *, error: bool = False) -> None:
        self.status = text
        with self.changing() as message:
            message |= {"text": text, "error": error}

    def acting(self, action: Callable[..., object]) -> Callable[..., None]:
        """Wrap a control's action, so that a mistake is shown and not lost in the log."""

        def act(*arguments: Any) -> None:
            with self.changing():
                try:
                    action(*arguments)
                except (InputError, OSError) as error:
                    self.say(str(error), error=True)

        return act

    def restyle(self, *panels: Panel) -> None:
        """Redraw panels whose style or layers changed, showing the progress of any new cache."""
        if not all(panel.ready() for panel in panels):
            failure = None
            with self.progress:
                try:  # An Output widget would swallow the error.
                    for panel in panels:
                        panel.prepare()
                except (InputError, OSError) as error:
                    failure = error
            self.progress.outputs = ()
            if failure:
                raise failure
        with self.changing():
            self.canvas.restyle(*panels)

    def _answer(self, kind: str, **request: Any) -> None:
        if kind == "open":
            self.say(self.status)
        elif kind == "view":
            self.canvas.show(View(*request["view"]))
        elif kind == "hover":
            self.hover(**request)
        elif kind == "tap":
            self.tap(**request)
        elif self.listing is not None:
            self.listing.answer(kind, **request)

    def hover(self, x: float, y: float) -> None:
        """Read out the place at plot coordinates."""
        values = (f"{name} {_text(value)}" for name, value in self._values(x, y).items())
        self.say("   ·   ".join([self.grid.describe(x, y), *values]))

    def _values(self, x: float, y: float) -> dict[str, float]:
        return {panel.title: panel.value(x, y) for panel in self.canvas.panels}

    def tap(self, x: float, y: float) -> None:
        """Select the source at plot coordinates, if there is one."""
        if self.listing is not None and (row := self.source_at(x, y)) is not None:
            self.listing.select(row, move=False)

    def source_at(self, x: float, y: float) -> int | None:
        """Return the listing's row for the source at plot coordinates."""
        raise NotImplementedError

    def show_source(self, which: int, row: Row) -> None:
        """Show the details of a row of catalogue number ``which``."""
        raise NotImplementedError

    def _number(self, value: Any) -> float:
        """Return degrees, or pixels if there is no sky; NaN for anything else."""
        try:
            return float(u.Quantity(value, u.deg if self.grid.has_sky else u.pix).value)
        except TypeError, ValueError:
            return math.nan

    def _plot_coordinates(self, place: Any) -> tuple[float, float]:
        if isinstance(place, tuple | list | np.ndarray) and np.iterable(place):
            place = " ".join(str(self._number(value)) for value in place)
        if not (isinstance(place, str) or (isinstance(place, SkyCoord) and place.isscalar)):
            raise InputError(
                f"This {type(place).__name__} is not a position; give one SkyCoord, two numbers "
                "or text."
            )
        place = read_position(place, self.grid) if isinstance(place, str) else place
        if isinstance(place, SkyCoord):
            near = self.canvas.view.centre[0] if self.grid.period else None
            place = self.grid.from_sky(place, near)
        return float(place[0]), float(place[1])

    def read(self, place: Any) -> dict[str, float]:
        """Return each panel's own pixel value at a position, given as for `go_to`."""
        return self._values(*self._plot_coordinates(place))

    def look_at(self, view: View) -> None:
        with self.changing() as message:
            self.canvas.show(view)
            message["view"] = [float(side) for side in view]

    def go_to(self, target: Any, width: Any = None) -> None:
        """Centre the view on a position or a source.

        Parameters
        ----------
        target : SkyCoord, (float, float), str, int or catalogue row
            A pair is degrees in the viewer's frame, or pixels if it has none. An integer is an id.
        width : Quantity or float, optional
            Of the view, in degrees or pixels likewise. By default the zoom stays.
        """
        if isinstance(target, str) and target.strip().lstrip("#").isdecimal():
            target = int(target.strip().lstrip("#"))
        with self.changing():
            if isinstance(target, int | np.integer | Row):
                if (listing := self.listing) is None:
                    raise InputError("There is no catalogue in which to find a source.")
                is_row = isinstance(target, Row)
                listing.select(listing.find(target) if is_row else listing.row_of(int(target)))
                x, y = self.canvas.view.centre
            else:
                x, y = self._plot_coordinates(target)
                if not any(panel.layer.pixel(x, y) for panel in self.canvas.panels):
                    raise InputError(f"{self.grid.describe(x, y)} is not on any of the maps.")
                self.hover(x, y)
            self.look_at(self.canvas.around(x, y, None if width is None else self._scale(width)))

    def _scale(self, width: Any) -> float:
        size = self.grid.sky.pixel_size
        pixel = self.grid.step[0] if self.grid.angular or size is None else size.mean().value
        value = self._number(width)
        if not 0 < value < math.inf:
            kind = "angle" if self.grid.has_sky else "number of pixels"
            raise InputError(f"width={width!r} must be a positive {kind}.")
        return float(value / pixel / self.canvas.size[0])

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the view as a figure, or as FITS the chosen layer's own pixels within it."""
        path = Path(str(path).strip()).expanduser().absolute()
        is_fits = path.name.lower().endswith((".fits", ".fit", ".fits.gz"))
        if not is_fits and path.suffix.lower() not in FIGURE_FORMATS:
            raise InputError(f"{path.name!r} must end in .fits, {', '.join(FIGURE_FORMATS)}.")
        refuse_overwrite(path, (s for p in self.canvas.panels for s in p.layer.sky.sources))
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another name.")
        if is_fits:
            self.styles.panel.cutout(self.canvas.view).write(path)
        else:
            with atomic_path(path) as partial:
                draw_figure(self.canvas, 300).savefig(partial, bbox_inches="tight")
        self.say(f"Saved {path}")
        return path

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        text = {
            "text/plain": f"{type(self).__name__}: {', '.join(p.title for p in self.canvas.panels)}"
        }
        if not self._headless:
            return (
                super()._repr_mimebundle_(**options) | text | {"image/png": thumbnail(self.canvas)}
            )
        draw_figure(self.canvas, 100).savefig(picture := io.BytesIO(), format="png")
        page = standalone(self.root, picture.getvalue(), self._freeze())
        return text | {"image/png": picture.getvalue(), "text/html": page}

    def _freeze(self) -> str:
        """Give the figures all that a reader without Python can see, and return a caption."""
        view, bounds = self.canvas.view, self.grid.bounds
        if self.grid.period and view.width < bounds.width:  # A report does not wrap at the seam.
            x, half = self.grid.nearest_turn(view.centre[0]), view.width / 2
            x = min(max(x, bounds.left + half), bounds.right - half)
            self.canvas.view = view._replace(left=x - half, right=x + half)
        self._set_ranges()
        level = self.canvas.draw_whole().level
        caption = _HINT + (f" The maps are reduced {2**level} times." if level > 0 else "")
        return caption + ("" if self.listing is None else self.listing.freeze(2 ** max(level, 0)))


def _text(value: float) -> str:
    return "blank" if math.isnan(value) else f"{value:.6g}"
