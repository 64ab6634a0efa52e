"""``skysift export``. Nothing slow is imported until it runs."""

import argparse
from pathlib import Path

FORMATS = ("fits", "votable", "ecsv", "ds9", "cds")


def add_command(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the subcommand, whose arguments are those of `skysift.export`."""
    parser = commands.add_parser(
        "export",
        help="write a run's catalogue for publication",
        description="Write a run's catalogue with its vetting decisions and provenance.",
        epilog="Example: skysift export out paper --only accept,unsure --match known.csv",
    )
    add = parser.add_argument
    add("run", type=Path, metavar="RUN_DIR", help="the output_dir of notebook 03, 05 or 06")
    add("folder", type=Path, nargs="?", metavar="FOLDER", help="default: RUN_DIR/export")
    add("--formats", default=FORMATS, metavar="LIST", help=f"default: {','.join(FORMATS)}")
    add("--decisions", type=Path, metavar="FILE", help="default: RUN_DIR/decisions.ecsv, if there")
    add("--only", metavar="LIST", help="keep rows with these decisions; default: every row")
    add("--match", type=Path, metavar="FILE", help="a catalogue to cross-match with")
    add("--radius", metavar="ANGLE", help="such as 30arcsec; default: each source's own size")
    add("--velocity-tolerance", metavar="SPEED", help="such as 200km/s; default: from line widths")
    add("--title", help="of the catalogue")
    add("--authors", help="for the CDS ReadMe")
    add("--overwrite", action="store_true", help="also replace edited or foreign files")


def run(given: argparse.Namespace) -> None:
    """Export, and print what was written."""
    from .exporting import export

    print(export(**{name: value for name, value in vars(given).items() if name != "command"}))
