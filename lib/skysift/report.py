"""An executed notebook as one HTML file that needs no network."""

import copy
import html
from importlib.resources import files
from pathlib import Path

from nbconvert import HTMLExporter
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter

from .files import atomic_path

GENERATOR = '<meta name="generator" content="skysift">'
_WIDGET = "application/vnd.jupyter.widget-view+json"


def write_report(notebook: NotebookNode, path: Path) -> Path:
    """Write ``notebook`` as a page. Widgets leave their picture; progress bars leave nothing."""
    notebook = copy.deepcopy(notebook)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if output.get("data", {}).pop(_WIDGET, None) and set(output.data) <= {"text/plain"}:
                cell.outputs.remove(output)
    # The full templates load MathJax and RequireJS from other sites.
    exporter = HTMLExporter(
        template_name="basic",
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    body, _ = exporter.from_notebook_node(notebook)
    title = notebook.cells[0].source.partition("\n")[0].lstrip("# ")
    switch = '<input type="checkbox" id="code"><label for="code">Show the code</label>'
    return write_page(path, title, f"{switch}<main>{body}</main>")


def write_page(path: Path, title: str, body: str) -> Path:
    """Write ``body``, which is HTML, as a page in the style of the reports."""
    style = (
        HtmlFormatter().get_style_defs(".highlight")
        + (files(__package__) / "report.css").read_text()
    )
    page = (
        f'<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">{GENERATOR}'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>{html.escape(title)}</title><style>{style}</style>'
        f"</head><body>{body}</body></html>\n"
    )
    with atomic_path(path) as partial:
        partial.write_text(page, encoding="utf-8")
    return path
