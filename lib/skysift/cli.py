"""The ``skysift`` command."""

import argparse
import os
import signal
import sys
from importlib.metadata import version
from pathlib import Path

from .errors import InputError
from .notebook_files import Notebook, bundled, copy_notebooks
from .publishing import command as exporting


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="skysift", description="Find filaments in maps and H I galaxies in cubes."
    )
    parser.add_argument("--version", action="version", version=f"skysift {version('skysift')}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run a notebook and write its report",
        description="Run a notebook; its products and report.html go to output_dir.",
        epilog="Example: skysift run segmentation map_path=map.fits output_dir=out",
        add_help=False,
    )
    run.add_argument("notebook", nargs="?", help=", ".join(bundled()))
    run.add_argument(
        "parameters", nargs="*", metavar="name=value", help="a parameter, or a batch's .yaml file"
    )
    run.add_argument("--workers", type=int, help="how many of a batch's jobs run at once")
    run.add_argument(
        "-h", "--help", action="store_true", help="show this, or a notebook's parameters"
    )
    run.set_defaults(usage=run.format_help)
    lab = commands.add_parser(
        "lab",
        help="open the notebooks in JupyterLab",
        description="Copy the notebooks to a folder, never over those there, and open JupyterLab. "
        "Other options go to JupyterLab, written as --option=value.",
        allow_abbrev=False,
    )
    lab.add_argument("folder", nargs="?", type=Path, default=Path("skysift-notebooks"))
    exporting.add_command(commands)
    return parser


def _run(name: str, words: list[str], workers: int | None) -> int:
    parameters, batches = {}, []
    for word in words:
        key, equals, value = word.partition("=")
        if not (equals and key.isidentifier()) and word.lower().endswith((".yaml", ".yml")):
            batches.append(word)
        elif not equals:
            raise InputError(f"{word!r} is not name=value; see: skysift run {name} --help")
        elif key in parameters:
            raise InputError(f"{key} is given twice.")
        else:
            parameters[key] = value
    if len(batches) > 1 or (workers is not None and not batches):
        raise InputError("A batch is one .yaml file, and only a batch takes --workers.")
    if batches:
        return _run_batch(name, batches[0], parameters, workers)
    from .headless import run_notebook

    print(run_notebook(name, parameters))
    return 0


def _run_batch(name: str, path: str, parameters: dict[str, str], workers: int | None) -> int:
    from .batches.index import Outcome, tally
    from .batches.running import run_batch

    def tell(outcome: Outcome) -> None:
        print(f"{outcome.state}: {outcome.job.folder} {outcome.message}".strip(), file=sys.stderr)

    # Python would wait for the running jobs. Their kernels end with this process.
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        index, outcomes = run_batch(name, path, parameters, workers=workers, watch=tell)
    finally:
        signal.signal(signal.SIGINT, before)
    print(tally(outcomes), file=sys.stderr)
    print(index)
    return int(any(outcome.state == "failed" for outcome in outcomes))


def _lab(folder: Path, options: list[str]) -> None:
    folder = folder.expanduser().absolute()
    for path in copy_notebooks(folder):
        print(f"Keeping your {path.name}; rename it to get a fresh copy.", flush=True)
    os.chdir(folder)
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *options])


def main(arguments: list[str] | None = None) -> int:
    """Run the command and return its exit status: 1 for a failed job, 2 for unusable input."""
    parser = _parser()
    given, others = parser.parse_known_args(arguments)
    try:
        if given.command == "lab":
            _lab(given.folder, others)
        elif given.command == "export":
            exporting.run(parser.parse_args(arguments))
        elif given.notebook is None:
            print(given.usage())
            return 0 if given.help else 2
        elif given.help:
            print(Notebook(given.notebook).parameters_cell)
        else:
            return _run(given.notebook, given.parameters + others, given.workers)
    except (InputError, OSError) as error:
        print(f"skysift: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
