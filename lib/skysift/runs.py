"""Opening the folder that a notebook leaves."""

import json
from pathlib import Path, PurePosixPath
from typing import Any

from .cubes import read_cube
from .ecsv import read_ecsv
from .errors import InputError
from .files import PathLike
from .fitsio import open_image
from .images import Summarised
from .maps import read_map

FORMAT_VERSION = 1
RECORD = "run.json"
REPORTS = ("report.html", "report.ipynb")
#: What a run on simulated data calls them.
SIMULATED = "simulated.fits"


class Run(Summarised):
    """A finished run. ``run.mask`` or ``run["mask.fits"]`` opens a product, maps and cubes lazily.

    Attributes
    ----------
    record : dict
        All of ``run.json``.
    products : list of str
        File names within ``folder``.
    """

    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self.folder, self.record = folder, record
        self.notebook: str = record["notebook"]
        self.parameters: dict[str, Any] = record["parameters"]
        self.products: list[str] = record["products"]
        for name in map(PurePosixPath, self.products):
            if name.is_absolute() or ".." in name.parts:
                raise ValueError(f"the product {name} lies outside the folder")

    def _file(self, name: str) -> str | None:
        return next((n for n in (name, f"{name}.fits", f"{name}.ecsv") if n in self.products), None)

    def __contains__(self, name: str) -> bool:
        return self._file(name) is not None

    def __getitem__(self, name: str) -> Any:
        """Return a map, a cube or a table; for any other product, its path."""
        if (file := self._file(name)) is None:
            raise KeyError(f"{self.folder} has no product {name!r}; it has {self._listing()}.")
        path = self.folder / file
        if path.suffix == ".ecsv":
            return read_ecsv(path)
        return _read_image(path, {}) if path.suffix == ".fits" else path

    def __getattr__(self, name: str) -> Any:
        if "products" not in vars(self):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(Path(n).stem for n in self.products if "/" not in n)]

    def open_input(self) -> Any:
        """Return the map or cube that was searched, read as the run read it."""
        if "searched" in self.record:  # The run made it from its inputs.
            return self[self.record["searched"]]
        path = self.parameters.get("map_path") or self.parameters.get("cube_path")
        if path is None:
            return self[SIMULATED]
        return _read_image(Path(path), self.parameters)

    def _listing(self) -> str:
        tops = (name.partition("/") for name in self.products)
        return ", ".join(dict.fromkeys(top + slash for top, slash, _ in tops))

    def summary(self) -> dict[str, object]:
        timings = ", ".join(f"{step} {took:.1f} s" for step, took in self.record["timings"].items())
        return {
            "folder": self.folder,
            "notebook": self.notebook,
            "started": self.record["started"],
            "device": self.record["device"],
            "products": self._listing(),
            "timings": timings,
        }


def _read_image(path: Path, parameters: dict[str, Any]) -> Any:
    """Read a map or a cube, passing on those ``parameters`` that its reader takes."""
    axes = sum(size > 1 for size in open_image(path, parameters.get("hdu"))[0].shape)
    reader: Any = read_map if axes <= 2 else read_cube
    return reader(path, **{k: v for k, v in parameters.items() if k in reader.__kwdefaults__})


def refuse_foreign(path: Path) -> None:
    """Raise if ``path``, which no run is known to have made, exists."""
    if path.exists():
        raise InputError(f"{path} is not from a skysift run; move it, or give another output_dir.")


def open_run(path: PathLike) -> Run:
    """Return the products of a finished notebook, given its ``output_dir``."""
    folder = Path(path).expanduser().absolute()
    folder = folder.parent if folder.name == RECORD else folder
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if (found := record["format_version"]) == FORMAT_VERSION:
            return Run(folder, record)
    except FileNotFoundError, NotADirectoryError:
        raise InputError(f"{folder} is not a finished run: it has no {RECORD}.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / RECORD} is not a skysift record: {error!r}") from None
    raise InputError(
        f"{folder} has run format {found} and this skysift reads {FORMAT_VERSION}; upgrade skysift."
    )
