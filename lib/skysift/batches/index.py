"""The page that lists a batch's jobs and links to their reports."""

import os
from collections import Counter
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from ..report import GENERATOR, write_page
from ..runs import refuse_foreign
from .plan import Job


@dataclass(frozen=True)
class Outcome:
    """``skipped`` means finished earlier. ``message`` says why a job failed."""

    job: Job
    state: Literal["waiting", "done", "skipped", "failed"]
    message: str = ""
    seconds: float | None = None


def tally(outcomes: list[Outcome]) -> str:
    """Return such as ``5 done, 1 failed``."""
    counts = Counter(outcome.state for outcome in outcomes)
    return ", ".join(f"{count} {state}" for state, count in counts.items())


def check_index(path: Path) -> None:
    """Raise if ``path`` is a page of the user's own."""
    if path.exists() and GENERATOR.encode() not in path.read_bytes():
        refuse_foreign(path)


def write_index(path: Path, title: str, outcomes: list[Outcome]) -> None:
    """Write the page. Its links are relative, so that the folder can be moved or sent."""
    names = list(dict.fromkeys(name for outcome in outcomes for name in outcome.job.own))

    def row(outcome: Outcome) -> list[str]:
        job, label = outcome.job, escape(outcome.job.folder.name)
        if outcome.state in ("done", "skipped"):
            link = quote(os.path.relpath(job.folder / "report.html", path.parent))
            label = f'<a href="{link}">{label}</a>'
        seconds = "" if outcome.seconds is None else f"{outcome.seconds:.0f}"
        values = [*(job.own.get(name, "") for name in names), outcome.state, seconds]
        return [label, *(escape(str(value)) for value in (*values, outcome.message))]

    heading = "".join(f"<th>{escape(n)}</th>" for n in ("report", *names, "state", "seconds", ""))
    rows = "".join("<tr><td>" + "</td><td>".join(row(one)) + "</td></tr>\n" for one in outcomes)
    body = (
        f"<h1>{escape(title)}</h1><p>{tally(outcomes)}</p><table><tr>{heading}</tr>{rows}</table>"
    )
    write_page(path, title, f"<main>{body}</main>")
