"""Read SoFiA's parameter files and the lists of sky positions that they name."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from skysift.errors import InputError

from .settings import FILE_KEYS, SofiaSettings

type SettingsLike = Mapping[str, Any] | str | os.PathLike[str] | None

_LARGEST_BYTES = 16_000_000


def _lines(path: Path) -> list[tuple[int, str]]:
    """Return the numbered lines of a text file that hold more than a comment."""
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise InputError(
                f"{path} is over 16 MB, too large for a list of settings or positions."
            )
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if "\0" in text:
        raise InputError(f"{path} is not plain text; save it as UTF-8.")
    lines = enumerate((line.partition("#")[0].strip() for line in text.splitlines()), 1)
    return [(number, line) for number, line in lines if line]


def read_sofia_settings(path: str | os.PathLike[str]) -> SofiaSettings:
    """Read a SoFiA 2 parameter file.

    Parameters
    ----------
    path
        A file of ``key = value`` lines. The files that it names, such as ``input.noise``, are
        looked for in the working directory, as SoFiA does, and then beside it.

    Raises
    ------
    InputError
        Naming each value that cannot be used and each key that is not supported, whatever
        ``pipeline.pedantic`` says.
    """
    path = Path(path).expanduser()
    values: dict[str, str] = {}
    for number, line in _lines(path):
        if not line[0].isalnum():
            continue
        key, equals, value = (part.strip() for part in line.partition("="))
        if not equals:
            raise InputError(f"{path}, line {number}: expected 'key = value', found {line[:60]!r}.")
        if (
            key in ("input.data", *FILE_KEYS)
            and value
            and not os.access(value, os.F_OK)
            and os.access(path.parent / value, os.F_OK)
        ):
            value = str(path.parent / value)
        values.pop(key, None)
        values[key] = value
    try:
        return SofiaSettings(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def as_settings(settings: SettingsLike, stage: str | None = None) -> SofiaSettings:
    """Return checked settings from any form in which the public functions take them.

    Whoever calls a stage with nothing, or with a few keys, wants it to run: it is switched on.
    """
    if isinstance(settings, SofiaSettings):
        return settings
    if isinstance(settings, str | os.PathLike):
        return read_sofia_settings(settings)
    if not isinstance(settings, Mapping | None):
        raise InputError(
            f"settings must be SofiaSettings, a dict or a path, not {type(settings).__name__}."
        )
    return SofiaSettings({**({stage: True} if stage else {}), **(settings or {})})


def read_positions(path: str) -> np.ndarray:
    """Return (n, 2) longitudes and latitudes from two columns of degrees."""
    positions = []
    for number, line in _lines(Path(path).expanduser()):
        if not (cells := re.findall(r'[^\s,;"]+', line)):
            continue
        try:
            longitude, latitude = map(float, cells)
            if not (abs(longitude) <= 360 and abs(latitude) <= 90):
                raise ValueError
        except ValueError:
            raise InputError(
                f"{path}, line {number}: expected a longitude and a latitude in degrees, "
                f"found {line[:60]!r}."
            ) from None
        positions.append((longitude, latitude))
    return np.reshape(positions, (-1, 2))
