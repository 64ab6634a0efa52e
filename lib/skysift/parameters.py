"""Notebook parameters: coerced from the forms that papermill and shells give, and checked."""

import ast
import difflib
import glob
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic import field_validator as validates

from .errors import InputError

#: How the cell that papermill adds begins.
INJECTED = "# Parameters\n"


def _as_text(value: Any) -> Any:
    """Undo papermill's reading of a folder called ``2024`` as a number."""
    return str(value) if isinstance(value, int | float) else value


def _absolute(path: Path) -> Path:
    return path.expanduser().absolute()


def _existing(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path


def _as_list(value: Any) -> Any:
    """Read ``[a, b]``, and take anything else that is not a list as its only item."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            return yaml.load(value, yaml.BaseLoader)
        except yaml.YAMLError:
            raise InputError(f"{value!r} is not a list such as [a, b].") from None
    return value if value is None or isinstance(value, list | tuple) else [value]


def _expanded(value: Any) -> Any:
    """Replace each pattern such as ``tiles/*.fits`` by its files, and drop repeats."""
    paths = []
    for item in _as_list(value):
        path = Path(str(item)).expanduser()
        is_pattern = not path.exists() and any(sign in str(path) for sign in "*?[")
        found = sorted(glob.glob(str(path))) if is_pattern else [path]  # noqa: PTH207
        if not found:
            raise InputError(f"No file matches {path.absolute()}.")
        paths += [Path(name).absolute() for name in found]
    if not paths:
        raise InputError("The list of files is empty.")
    return list(dict.fromkeys(paths))


OutputPath = Annotated[Path, BeforeValidator(_as_text), AfterValidator(_absolute)]
#: A file or folder that must exist. A run records its checksum and never writes over it.
InputPath = Annotated[OutputPath, AfterValidator(_existing)]
#: One such file or a list of them, each of which may be a pattern.
InputPaths = Annotated[list[InputPath], BeforeValidator(_expanded)]
#: Use as ``Annotated[list[float], Listed]``.
Listed = BeforeValidator(_as_list)
Blank = Annotated[float | Literal["auto"] | None, Field(union_mode="left_to_right")]


class Parameters(BaseModel):
    """The types of a notebook's parameters. Their defaults are in the notebook itself."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    #: The notebook's name without its number, as ``skysift run`` takes it.
    notebook: ClassVar[str]
    #: Files that every run writes, so that a clash with the user's own is seen before any work.
    outputs: ClassVar[tuple[str, ...]] = ()
    #: The words for no value.
    NONE: ClassVar = ("", "None", "none", "null", "~")
    output_dir: OutputPath

    @validates("*", mode="before")
    @classmethod
    def _none_from_text(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value in cls.NONE else value

    @classmethod
    def check_names(cls, names: Iterable[str]) -> None:
        """Raise `InputError` for a name that is not a parameter."""
        for name in names:
            if name not in cls.model_fields:
                raise InputError(f"{name!r} is not a parameter; {suggest(name, cls.model_fields)}")

    @classmethod
    def check(cls, values: Mapping[str, Any]) -> Self:
        """Return the checked parameters, or raise `InputError` for the first wrong one."""
        cls.check_names(values)
        try:
            return cls.model_validate(values)
        except ValidationError as failure:
            error = failure.errors()[0]
        name = str(error["loc"][0]) if error["loc"] else ""
        if isinstance(own := error.get("ctx", {}).get("error"), InputError):
            raise own if str(own).startswith(name) else InputError(f"{name}: {own}")
        raise InputError(f"{name}={values.get(name)!r}: {error['msg']}.")

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any]) -> Self:
        """Check a notebook's variables, and any other names that papermill has just set."""
        names = list(cls.model_fields)
        for cell in namespace.get("In", [])[-2:]:
            if cell.startswith(INJECTED):
                names += assigned(cell)
        return cls.check({name: namespace[name] for name in names if name in namespace})

    def inputs(self) -> list[Path]:
        """Return the files and folders that the notebook reads."""
        values = (value for name, value in self if name != "output_dir")
        lists = (value if isinstance(value, list) else [value] for value in values)
        return [item for items in lists for item in items if isinstance(item, Path)]


class PiecewiseParameters(Parameters):
    """Of a notebook whose timed steps can run on a cluster, and go on after a kill."""

    scheduler: str | None = None


def assigned(cell: str) -> dict[str, ast.expr]:
    """Return the expression that a cell assigns to each name."""
    lines = (line for line in ast.parse(cell).body if isinstance(line, ast.Assign))
    return {ast.unparse(line.targets[0]): line.value for line in lines}


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the end of a sentence that offers the nearest of ``choices``, or all of them."""
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}."
