"""The ipywidgets around a viewer's figures."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets as w

from .panels import COLOUR_MAPS, STRETCHES, Panel, SignedPanel

if TYPE_CHECKING:
    from .viewer import Viewer


def sized(description: str, width: int, tooltip: str | None = None) -> dict[str, Any]:
    """Return the options that give a control a label and a width in pixels."""
    return {"description": description, "layout": {"width": f"{width}px"}, "tooltip": tooltip}


def bar(*widgets: w.Widget) -> w.HBox:
    return w.HBox(widgets).add_class("skysift-controls")


def button(label: str, action: Callable[[], None], **options: Any) -> w.Button:
    widget = w.Button(description=label, layout={"width": "auto"}, **options)
    widget.on_click(lambda _: action())
    return widget


def entry(label: str, hint: str, width: int, action: Callable[[str], None]) -> w.Text:
    """Return a text box that acts on Enter, even if its text has not changed."""
    widget = w.Text(placeholder=hint, **sized(label, width, "Press Enter"))
    # Its suggested replacement, observing the value, also fires when the box loses the focus.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        widget.on_submit(lambda _: action(widget.value))
    return widget


class StyleControls:
    """Stretch, colours and limits of whichever panel ``layer`` names."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer, self._loading = viewer, False
        titles = [(panel.title, k) for k, panel in enumerate(viewer.canvas.panels)]
        self.layer = w.Dropdown(options=titles, **sized("Layer", 190, "What is styled and cut out"))
        self.stretch = w.Dropdown(options=list(STRETCHES), **sized("Stretch", 130))
        self.colours = w.Dropdown(options=COLOUR_MAPS, **sized("Colours", 145))
        self.clip = w.FloatSlider(
            max=10, step=0.1, readout_format=".1f", **sized("Clip %", 180, "Saturated at each end")
        )
        self.hold = w.Checkbox(indent=False, **sized("Hold limits", 95, "Keep them while panning"))
        self.statistic = w.Dropdown(
            options=[("peaks", "max"), ("means", "mean"), ("troughs", "min")],
            **sized("Zoomed out", 160, "What stands for pixels that share one on the screen"),
        )
        self.widgets = [
            self.layer,
            self.stretch,
            self.colours,
            self.clip,
            self.hold,
            self.statistic,
        ]
        self._load()
        self.layer.observe(lambda _: self._load(), "value")
        for widget in self.widgets[1:]:
            widget.observe(viewer.acting(self._store), "value")

    @property
    def panel(self) -> Panel:
        return self._viewer.canvas.panels[self.layer.value]

    def _load(self) -> None:
        style, self._loading = self.panel.style, True
        for name in ("stretch", "colours", "clip", "statistic"):
            getattr(self, name).value = getattr(style, name)
        self.hold.value = style.limits is not None
        self.colours.disabled = self.statistic.disabled = isinstance(self.panel, SignedPanel)
        self._loading = False

    def _store(self, change: dict[str, Any]) -> None:
        if self._loading:
            return
        style, canvas = self.panel.style, self._viewer.canvas
        for name in ("stretch", "colours", "clip", "statistic"):
            setattr(style, name, getattr(self, name).value)
        if change["owner"] is self.hold and self.hold.value:
            _, low, high = canvas.frames[self.layer.value]
            style.limits = (low, high) if low < high else None
        elif change["owner"] in (self.hold, self.clip):
            style.limits = None
        self._load()
        self._viewer.restyle(*(panel for panel in canvas.panels if panel.style is style))
