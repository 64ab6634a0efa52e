"""Putting a Bokeh layout on a page: live through a widget, or as HTML that needs nothing else."""

import base64
import html
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from typing import Any

import anywidget
import bokeh
import traitlets
from bokeh.core.json_encoder import serialize_json
from bokeh.document import Document
from bokeh.protocol import Protocol
from bokeh.resources import Resources
from IPython import get_ipython

from skysift.errors import InputError


def is_headless() -> bool:
    """Say whether a kernel is running this cell for a program, with nobody to use a widget.

    Papermill, nbconvert and nbclient tell the kernel that no one can answer prompts.
    """
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel is not None and kernel.get_parent()["content"].get("allow_stdin") is False


@cache
def _script() -> str:
    """Return BokehJS, from the installed package, and the code that drives it."""
    parts = Resources("inline", components=["bokeh", "bokeh-widgets", "bokeh-tables"]).js_raw[:3]
    library = "\n;".join(parts)
    return (
        f'const BOKEH_VERSION = "{bokeh.__version__}"\n'
        f"function loadBokeh() {{\n{library}\n;return this.Bokeh }}\n"
        + (files(__package__) / "stage.js").read_text(encoding="utf-8")
    )


def _document(root: Any) -> Document:
    if root.document is None:
        Document().add_root(root)
    return root.document


def _scene(root: Any) -> str:
    return serialize_json(_document(root).to_json(deferred=False))


def standalone(root: Any, picture: bytes, caption: str) -> str:
    """Return HTML with a PNG picture, which the layout replaces wherever scripts may run."""
    name = f"skysift-{uuid.uuid4().hex}"
    scene = _scene(root).replace("<", "\\u003c")
    source = base64.b64encode(picture).decode()
    return (
        f'<div id="{name}"><img alt="The first view" style="max-width:100%" '
        f'src="data:image/png;base64,{source}"><div class="skysift-figures"></div>'
        f'<p hidden style="color:#777;font-size:13px">{html.escape(caption)}</p></div>'
        f'<script type="application/json" id="{name}-scene">{scene}</script>'
        f'<script type="module">{_script()}\nshowReport(document.getElementById("{name}"), '
        f'JSON.parse(document.getElementById("{name}-scene").textContent))</script>'
    )


class Stage(anywidget.AnyWidget):
    """Shows a Bokeh layout, sends its changes, and passes the browser's requests to ``answer``.

    ``before_scene`` is called before the whole layout is sent.
    """

    _css = (files(__package__) / "stage.css").read_text(encoding="utf-8")
    scene = traitlets.Unicode().tag(sync=True)
    shortcuts = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(
        self, root: Any, answer: Callable[..., None], before_scene: Callable[[], None]
    ) -> None:
        self._esm = _script() + "\nexport default { render: renderLive }"
        before_scene()
        super().__init__(scene=_scene(root))
        self._root, self._answer, self._before_scene = root, answer, before_scene
        self._events: list[Any] = []
        self._message: dict[str, Any] = {}
        self._changed = self._open = False
        # JupyterLab handles widget messages in a thread of their own, beside running cells.
        self._lock = threading.RLock()
        root.document.on_change(lambda event: self._events.append(event))
        self.on_msg(self._receive)

    @contextmanager
    def changing(self) -> Iterator[dict[str, Any]]:
        """Send all that the block changes as one message, which it yields for adding to."""
        with self._lock:
            outermost, self._open = not self._open, True
            try:
                yield self._message
            finally:
                if outermost:
                    self._open = False
                    self._flush()

    def _flush(self) -> None:
        message, events, buffers = self._message, self._events, []
        self._message, self._events = {}, []
        self._changed |= bool(events or "view" in message)
        if events:
            patch = Protocol().create("PATCH-DOC", events)
            message |= {"patch": patch.content_json, "ids": [item.id for item in patch.buffers]}
            buffers = [item.to_bytes() for item in patch.buffers]
        if message:
            self.send(message, buffers)

    def _receive(self, _: Any, request: dict[str, Any], _buffers: Any) -> None:
        with self.changing() as message:
            message["reply"] = True
            if request["kind"] == "open" and self._changed:
                # The page was reloaded, or the viewer was changed before it appeared.
                self._before_scene()
                self._events.clear()
                message["scene"] = _scene(self._root)
            try:
                self._answer(**request)
            except (InputError, OSError) as error:
                message |= {"text": str(error), "error": True}
            except Exception as error:
                message |= {"text": f"{error!r}; see JupyterLab's log console.", "error": True}
                raise
