"""The notebooks that come with skysift: finding them, and copying them out to work on."""

import ast
import json
import pkgutil
import shutil
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import atomic_path
from .parameters import INJECTED, Parameters, assigned, suggest

_PACKAGE = Path(__file__).parent
# A wheel carries them inside the package; a checkout keeps them at its top.
FOLDER = (
    _PACKAGE / "notebooks"
    if (_PACKAGE / "notebooks").is_dir()
    else _PACKAGE.parents[1] / "notebooks"
)


def bundled() -> dict[str, Path]:
    """Return each notebook by its name without the number."""
    return {path.stem.partition("_")[2]: path for path in sorted(FOLDER.glob("*.ipynb"))}


class Notebook:
    """A bundled notebook, named as ``segmentation``, ``03`` or ``03_segmentation.ipynb``."""

    def __init__(self, name: str) -> None:
        for short, path in bundled().items():
            if name in (short, path.stem[:2], path.stem, path.name):
                self.path, self.name = path, short
                break
        else:
            raise InputError(f"There is no notebook {name!r}; {suggest(name, bundled())}")
        content = json.loads(self.path.read_bytes())
        code = ("".join(c["source"]) for c in content["cells"] if c["cell_type"] == "code")
        self._code = [cell.strip() for cell in code]
        tagged = (c for c in content["cells"] if "parameters" in c["metadata"].get("tags", []))
        self.parameters_cell = "".join(next(tagged)["source"])
        self._parameters_class = content["metadata"]["skysift"]["parameters"]

    @property
    def kind(self) -> type[Parameters]:
        """The class that checks its parameters."""
        return pkgutil.resolve_name(self._parameters_class)

    def has_run(self, history: list[str]) -> bool:
        """Say whether a kernel has run just this notebook's cells so far, unedited and in order."""
        cells = [cell.strip() for cell in history if cell and not cell.startswith(INJECTED)]
        return bool(cells) and cells == self._code[: len(cells)]

    def check(self, given: dict[str, Any]) -> Parameters:
        """Return the notebook's defaults overridden by ``given``, checked."""
        defaults = {k: ast.literal_eval(v) for k, v in assigned(self.parameters_cell).items()}
        return self.kind.check(defaults | given)


def copy_notebooks(folder: Path) -> list[Path]:
    """Copy the notebooks that ``folder`` lacks, and return those it has in another state."""
    kept = []
    for source in bundled().values():
        target = folder / source.name
        if not target.exists():
            with atomic_path(target) as partial:
                shutil.copyfile(source, partial)
        elif target.read_bytes() != source.read_bytes():
            kept.append(target)
    return kept
