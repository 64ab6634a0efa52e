"""SoFiA's settings under SoFiA's names: their defaults, and the values that each may take."""

import difflib
import html
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from skysift.errors import InputError

# A reader takes a value as text and returns it typed, or raises ValueError(what it should be).
Reader = Callable[[str], Any]


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false", ""):
        raise ValueError("true or false")
    return text.lower() == "true"


def _number(low: float = -math.inf, high: float = math.inf, *, whole: bool = False) -> Reader:
    wanted = "a whole number" if whole else "a number"
    if math.isfinite(low):
        wanted += f" from {low:g} to {high:g}" if math.isfinite(high) else f" of {low:g} or more"

    def read(text: str) -> float:
        try:
            value = float(text or 0)  # SoFiA reads an empty number as zero, and users rely on it
        except ValueError:
            raise ValueError(wanted) from None
        if not (math.isfinite(value) and low <= value <= high) or (
            whole and (value % 1 or abs(value) > 1e15)
        ):
            raise ValueError(wanted)
        return int(value) if whole else value

    return read


def _level(text: str) -> float:
    try:
        if (value := _number(0)(text)) > 0:
            return value
    except ValueError:
        pass
    raise ValueError("a number above 0")


def _choice(*words: str) -> Reader:
    def read(text: str) -> str:
        if text.lower() not in words:
            raise ValueError("one of " + ", ".join(words))
        return text.lower()

    return read


def _list(item: Reader, *, at_least: int = 0) -> Reader:
    def read(text: str) -> tuple[Any, ...]:
        try:
            values = tuple(item(part) for part in re.split(r"[\s,]+", text) if part)
        except ValueError as error:
            raise ValueError(f"a comma-separated list, each item {error}") from None
        if len(values) < at_least:
            raise ValueError(f"a list of {at_least} or more items")
        return values

    return read


def _boxes(text: str) -> tuple[int, ...]:
    values = _list(_number(whole=True))(text)
    if len(values) % 6 or any(a > b for a, b in zip(values[::2], values[1::2], strict=True)):
        raise ValueError("six numbers a box: x_min, x_max, y_min, y_max, z_min, z_max")
    return values


def _box(text: str) -> tuple[int, ...]:
    if len(values := _boxes(text)) > 6:
        raise ValueError("one box: x_min, x_max, y_min, y_max, z_min, z_max")
    return values


def _coordinates(text: str) -> tuple[str, ...]:
    names = _choice("peak", "sum", "mean", "chan", "pix", "fill", "std", "skew", "kurt")
    values = _list(names, at_least=2)(text)
    if len(set(values)) < len(values):
        raise ValueError("a list without repeats")
    return values


def _path(text: str) -> str:
    try:
        Path(text).expanduser()
    except RuntimeError, ValueError:
        raise ValueError("a path; it names a home folder that does not exist") from None
    return text


_ON, _OFF, _PATH = ("true", _switch), ("false", _switch), ("", _path)
_count, _amount, _share = _number(0, whole=True), _number(0), _number(0, 1)
_statistic, _range = _choice("mad", "std", "gauss"), _choice("negative", "positive", "full")
_NOISE = {"statistic": ("mad", _statistic), "fluxRange": ("negative", _range)}
_GRID = {"gridXY": ("0", _count), "gridZ": ("0", _count), "interpolate": _OFF}
_PRODUCTS = "CatSQL Noise Filtered Mask Mask2d RawMask Moments Cubelets PV Karma"

_SECTIONS: dict[str, dict[str, tuple[str, Reader]]] = {
    "pipeline": {"verbose": _OFF, "pedantic": _ON, "threads": ("0", _count)},
    "input": {
        **dict.fromkeys(["data", "gain", "noise", "weights", "mask"], _PATH),
        "region": ("", _box),
        "invert": _OFF,
    },
    "flag": {
        "region": ("", _boxes),
        "catalog": _PATH,
        "radius": ("5", _count),
        "auto": ("false", _choice("false", "true", "channels", "pixels")),
        "threshold": ("5", _level),
        "log": _OFF,
    },
    "contsub": {
        "enable": _OFF,
        "order": ("0", _number(0, 1, whole=True)),
        "threshold": ("2", _level),
        "shift": ("4", _number(1, whole=True)),
        "padding": ("3", _count),
    },
    # Not SoFiA's: the normalisation of Barkai et al. (2023) by each pixel's spectral RMS.
    "pixelNoise": {"enable": _OFF, "statistic": ("std", _statistic), "fluxRange": ("full", _range)},
    "scaleNoise": {
        "enable": _OFF,
        "mode": ("spectral", _choice("spectral", "local")),
        **_NOISE,
        "windowXY": ("25", _count),
        "windowZ": ("15", _count),
        **_GRID,
        "scfind": _OFF,
    },
    "rippleFilter": {
        "enable": _OFF,
        "statistic": ("median", _choice("median", "mean")),
        "windowXY": ("31", _count),
        "windowZ": ("15", _count),
        **_GRID,
    },
    "scfind": {
        "enable": _ON,
        "kernelsXY": ("0, 3, 6", _list(_amount, at_least=1)),
        "kernelsZ": ("0, 3, 7, 15", _list(_count, at_least=1)),
        "threshold": ("5", _level),
        "replacement": ("2", _number()),
        **_NOISE,
    },
    "threshold": {
        "enable": _OFF,
        "threshold": ("5", _amount),
        "mode": ("relative", _choice("relative", "absolute")),
        **_NOISE,
    },
    "linker": {
        "enable": _ON,
        **dict.fromkeys(["radiusXY", "radiusZ"], ("1", _count)),
        **dict.fromkeys(["minSizeXY", "minSizeZ"], ("5", _count)),
        **dict.fromkeys(["maxSizeXY", "maxSizeZ", "minPixels", "maxPixels"], ("0", _count)),
        **dict.fromkeys(["minFill", "maxFill"], ("0", _share)),
        "positivity": _OFF,
        "keepNegative": _OFF,
    },
    "reliability": {
        "enable": _OFF,
        "parameters": ("peak, sum, mean", _coordinates),
        "threshold": ("0.9", _share),
        "scaleKernel": ("0.4", _number()),
        "minSNR": ("3", _amount),
        "fmin": ("", lambda text: _amount(text) if text else None),
        "minPixels": ("0", _count),
        "autoKernel": _OFF,
        "iterations": ("30", _count),
        "tolerance": ("0.05", _amount),
        "catalog": _PATH,
        "plot": _ON,
        "plotExtra": _OFF,
        "debug": _OFF,
    },
    "dilation": {
        "enable": _OFF,
        "iterationsXY": ("10", _count),
        "iterationsZ": ("5", _count),
        "threshold": ("0.001", _number()),
    },
    "parameter": {
        "enable": _ON,
        "wcs": _ON,
        "physical": _OFF,
        "prefix": ("SoFiA", str),
        "offset": _OFF,
    },
    "output": {
        "directory": _PATH,
        "filename": ("", str),
        "writeCatASCII": _ON,
        "writeCatXML": _ON,
        **{f"write{product}": _OFF for product in _PRODUCTS.split()},
        "marginCubelets": ("10", _count),
        "marginAperSpec": ("10", _count),
        "thresholdMom12": ("0", _number()),
        "overwrite": _ON,
    },
}
_KEYS = {f"{s}.{name}": entry for s, names in _SECTIONS.items() for name, entry in names.items()}
_DEFAULTS = {key: read(default) for key, (default, read) in _KEYS.items()}
_OLD_NAMES = {"dilation.iterations": "dilation.iterationsXY", "flag.radiusSpatial": "flag.radius"}
# Features of later SoFiA releases that are not built, with the values that switch them off.
_UNSUPPORTED = {
    "input.primaryBeam": ("",),
    "flag.cube": ("",),
    "background.enable": ("false", ""),
    "filter.minSNR": ("0", "0.0", ""),
    "filter.minPixels": ("0", ""),
    "filter.discardNegative": ("true",),
}
FILE_KEYS = (
    *("input.gain", "input.noise", "input.weights", "input.mask"),
    *("flag.catalog", "reliability.catalog"),
)


def _as_text(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(str, value))
    return "" if value is None else str(value).strip()


def _read(key: str, text: str) -> dict[str, Any]:
    """Return the settings that one ``key = text`` line changes."""
    if key in _UNSUPPORTED and text.lower() not in _UNSUPPORTED[key]:
        raise InputError(f"{key} = {text[:60]!r} is not supported and would change the result")
    if key in _UNSUPPORTED or key.startswith("background."):
        return {}
    name = _OLD_NAMES.get(key, key)
    if name not in _KEYS:
        close = difflib.get_close_matches(key, _KEYS, n=1, cutoff=0.8)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise InputError(f"{key[:60]!r} is not a supported setting{hint}")
    try:
        changed = {name: _KEYS[name][1](text)}
    except ValueError as error:
        raise InputError(f"{key} = {text[:60]!r} should be {error}") from None
    # The two keys are one limit in different units, so the later of them wins.
    return changed | {"reliability.fmin": None} if name == "reliability.minSNR" else changed


class SofiaSettings(Mapping[str, Any]):
    """A checked, read-only set of SoFiA settings, such as ``settings["scfind.threshold"]``.

    Parameters
    ----------
    values
        Changes to SoFiA's defaults, as Python values or as the text of a parameter file's value.
    """

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = dict(_DEFAULTS)
        problems = []
        for key, value in (values or {}).items():
            try:
                self._values.update(_read(key, _as_text(value)))
            except InputError as error:
                problems.append(str(error))
        if self["reliability.enable"]:
            problems += [
                f"reliability.enable compares positive and negative detections, so {key} "
                "must be false"
                for key in ("linker.positivity", "linker.keepNegative")
                if self[key]
            ]
        old_radius = "flag.radiusSpatial" in (values or {}) and self["flag.radius"]
        if old_radius and self["flag.auto"] in ("true", "pixels"):
            problems.append("flag.radiusSpatial around the pixels of flag.auto is not supported")
        if problems:
            more = f"; and {len(problems) - 5} more" if len(problems) > 5 else ""
            raise InputError("; ".join(problems[:5]) + more + ".")

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    @property
    def changed(self) -> dict[str, Any]:
        """The settings that differ from SoFiA's defaults."""
        return {key: value for key, value in self.items() if value != _DEFAULTS[key]}

    @property
    def files(self) -> list[Path]:
        """The files that a search with these settings reads, besides the cube."""
        return [Path(self[key]).expanduser().absolute() for key in FILE_KEYS if self[key]]

    def replace(self, values: Mapping[str, Any]) -> SofiaSettings:
        """Return a copy with some settings changed."""
        kept = {key: value for key, value in self.changed.items() if key not in values}
        return SofiaSettings({**kept, **values})

    def __repr__(self) -> str:
        return f"SofiaSettings({self.changed})"

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><td>{key}</td><td>{html.escape(_as_text(value))}</td>"
            f"<td>{_KEYS[key][0]}</td></tr>"
            for key, value in self.changed.items()
        )
        if not rows:
            return "<p>SoFiA settings: all at their defaults.</p>"
        return f"<table><tr><th>SoFiA setting</th><th>value</th><th>default</th></tr>{rows}</table>"
