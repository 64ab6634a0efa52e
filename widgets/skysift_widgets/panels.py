"""What each kind of panel draws. A frame is one byte a pixel: an index into a palette, 0 blank."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import matplotlib
import numpy as np
from astropy import units as u

from skysift.errors import InputError
from skysift.maps import SkyMap
from skysift.pyramid import Statistic
from skysift.units import format_unit

from .grid import View, Window
from .layers import Layer
from .spines import Spines

STRETCHES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda t: t,
    "sqrt": np.sqrt,
    # Written out, since float32 arcsinh has no SIMD loop before AVX-512.
    "asinh": lambda t: np.log(10 * t + np.sqrt(100 * t * t + 1)) / 2.998223,
    "log": lambda t: np.log(1000 * t + 1) / 6.908755,
}
COLOUR_MAPS = ("inferno", "magma", "viridis", "cividis", "bone", "gray", "gray_r", "coolwarm")
OUTLINE_COLOURS = ("#19e3b1", "#ffb000", "#ff5fa2", "#5ab0ff")
_POSITIVE, _NEGATIVE = np.array([[255, 105, 35], [30, 150, 255]])
_SHADES = 84  # Of an outlined map, in each of its three tints.
_SPINE, _SPINE_COLOUR = 254, (255, 70, 110)
_STEPS = 15  # Of each sign of a difference.


class Frame(NamedTuple):
    """Palette indices, and the values at the two ends of the colour bar."""

    codes: np.ndarray
    low: float
    high: float


@dataclass
class Style:
    """How values become colours.

    Attributes
    ----------
    clip : float
        The percentage of the view's pixels that saturate at each end.
    limits : (float, float) or None
        Fixed values for the ends, in place of ``clip``.
    statistic : str
        What stands for the pixels that share one of the screen's: their max, mean or min.
    """

    stretch: str = "asinh"
    colours: str = "inferno"
    clip: float = 0.3
    limits: tuple[float, float] | None = None
    statistic: Statistic = "max"

    def limits_of(self, values: np.ndarray) -> tuple[float, float]:
        if self.limits:
            return self.limits
        sample = values.ravel()[:: values.size // 2**14 | 1]
        sample = np.sort(sample[np.isfinite(sample)])
        cut = int(len(sample) * self.clip / 100)
        if len(sample) > 500 and sample[cut] < sample[-1 - cut]:
            return float(sample[cut]), float(sample[-1 - cut])
        # The view is mostly blank or flat, and the sample may have missed the rest.
        known = values[np.isfinite(values)]
        return (float(known.min()), float(known.max())) if known.size else (np.nan, np.nan)

    def shade(self, values: np.ndarray, low: float, high: float, shades: int) -> np.ndarray:
        """Return 1 to ``shades`` for values, and 0 for NaN."""
        with np.errstate(invalid="ignore", over="ignore"):
            part = ((values - low) / (high - low or 1)).astype(np.float32, copy=False)
            part = STRETCHES[self.stretch](np.clip(part, 0, 1, out=part))
        part *= shades - 1
        part += 1.5
        return np.fmax(part, 0, out=part).astype(np.uint8)

    def table(self, shades: int) -> np.ndarray:
        """Return the colour map as (shades, 3) numbers from 0 to 255."""
        return matplotlib.colormaps[self.colours](np.linspace(0, 1, shades))[:, :3] * 255

    def palette(self) -> np.ndarray:
        return _palette(self.table(255))


def unit_text(unit: u.UnitBase | None) -> str:
    """Return a unit in brackets after a space, or nothing if there is none."""
    text = "" if unit is None else format_unit(unit).replace("km s-1", "km/s").replace(".", " ")
    return f" ({text})".replace("cm-2", "cm⁻²").replace("solMass", "M☉") if text else ""


def _palette(colours: np.ndarray) -> np.ndarray:
    palette = np.zeros((256, 4), np.uint8)
    palette[1 : len(colours) + 1, :3] = np.clip(colours, 0, 255).round()
    palette[1:, 3] = 255
    return palette


@dataclass(eq=False)
class Panel:
    """A map through a colour map. ``legend`` replaces the title as its caption."""

    title: str
    layer: Layer
    style: Style = field(default_factory=Style)
    legend: str | None = None

    #: The codes of the colour bar, from left to right.
    ramp = np.arange(1, 256, dtype=np.uint8)

    @property
    def caption(self) -> str:
        return self.legend or self.title + unit_text(self.layer.sky.unit)

    def needs(self) -> list[tuple[Layer, Statistic]]:
        """Return the coarse levels that frames are made from."""
        return [(self.layer, self.style.statistic)]

    def ready(self) -> bool:
        return all(layer.pyramid.is_built(statistic) for layer, statistic in self.needs())

    def prepare(self) -> None:
        for layer, statistic in self.needs():
            layer.pyramid.build(statistic)

    def cutout(self, view: View) -> SkyMap:
        return self.layer.cutout(view)

    def palette(self) -> np.ndarray:
        """Return the (256, 4) RGBA bytes of the codes."""
        return self.style.palette()

    def render(self, window: Window) -> Frame:
        return self._shade(self.layer, window, len(self.ramp))

    def _shade(self, layer: Layer, window: Window, shades: int) -> Frame:
        values = layer.sample(window, self.style.statistic)
        low, high = self.style.limits_of(values)
        return Frame(self.style.shade(values, low, high, shades), low, high)

    def value(self, x: float, y: float) -> float:
        return self.layer.value(x, y)


@dataclass(eq=False, kw_only=True)
class OutlinePanel(Panel):
    """The outline of ``layer``'s non-zero pixels over a ``backdrop``.

    With a ``threshold``, the outline is where ``probability`` reaches it. If ``filled``, regions
    too small to outline are tinted by how much of each pixel they cover, and never fade out.
    """

    backdrop: Layer
    colour: str = OUTLINE_COLOURS[0]
    filled: bool = True
    probability: Layer | None = None
    threshold: float | None = None
    spines: Spines | None = None

    ramp = np.arange(1, _SHADES + 1, dtype=np.uint8)

    @property
    def caption(self) -> str:
        if self.threshold is not None:
            return f"Probability ≥ {self.threshold:g}"
        return self.legend or self.title

    def needs(self) -> list[tuple[Layer, Statistic]]:
        cover: Statistic = "mean" if self.filled else "max"
        return [(self.backdrop, self.style.statistic), (self.layer, cover)]

    def cutout(self, view: View) -> SkyMap:
        if self.threshold is None or self.probability is None:
            return (self.layer if self.filled else self.backdrop).cutout(view)
        part = self.probability.cutout(view)
        return part.derived((part.data >= self.threshold).view(np.uint8), self.caption)

    def palette(self) -> np.ndarray:
        # Dimmed, so that the outline stands out on the brightest parts too.
        shades, colour = 0.85 * self.style.table(_SHADES), list(bytes.fromhex(self.colour[1:]))
        tints = [shades + (colour - shades) * share for share in (0, 0.35, 0.65)]
        return _palette(np.vstack([*tints, colour, _SPINE_COLOUR, colour]))

    def render(self, window: Window) -> Frame:
        frame = self._shade(self.backdrop, window, _SHADES)
        if self.threshold is not None and self.probability is not None:
            cover = (self.probability.sample(window, "max") >= self.threshold) * np.float32(0.3)
        else:
            cover = self.layer.sample(window, "mean" if self.filled else "max")
        inside = cover > 0
        if self.filled and window.level > 1:
            tints = inside.view(np.uint8) + (cover > 0.15).view(np.uint8)
            codes, solid = np.maximum(frame.codes, inside) + _SHADES * tints, cover > 0.5
        else:
            around = np.pad(inside, 1, "edge")
            core = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
            codes, solid = frame.codes, inside & ~core
        codes = codes | solid.view(np.uint8) * np.uint8(255)
        if self.spines is not None:
            codes[self.spines.rasterise(window)] = _SPINE
        return frame._replace(codes=codes)

    def value(self, x: float, y: float) -> float:
        if self.threshold is not None and self.probability is not None:
            return float(self.probability.value(x, y) >= self.threshold)
        return self.layer.value(x, y)


@dataclass(eq=False)
class SignedPanel(Panel):
    """Positive values in orange and negative ones in blue, each in a channel of its own.

    So a screen pixel that covers both shows both, as a pale mixture. ``minus`` is a layer on
    another grid to subtract; that is done on the frame's pixels, not on the map's.
    """

    minus: Layer | None = None

    ramp = np.r_[_STEPS:1:-1, 1 : _STEPS**2 : _STEPS].astype(np.uint8)

    def needs(self) -> list[tuple[Layer, Statistic]]:
        return [(self.layer, "max"), (self.minus, "max") if self.minus else (self.layer, "min")]

    def cutout(self, view: View) -> SkyMap:
        if self.minus:
            raise InputError("These maps are on different grids: their difference has no pixels.")
        return self.layer.cutout(view)

    def palette(self) -> np.ndarray:
        positive, negative = np.divmod(np.arange(_STEPS**2)[:, None], _STEPS)
        return _palette(12 + (positive * _POSITIVE + negative * _NEGATIVE) / (_STEPS - 1))

    def render(self, window: Window) -> Frame:
        highest = self.layer.sample(window, "max")
        if self.minus:
            lowest = highest = highest - self.minus.sample(window, "max")
        elif window.level <= 0 and self.layer.placement.aligned:
            lowest = highest
        else:
            lowest = self.layer.sample(window, "min")
        limit = self.style.limits_of(np.fmax(highest, -lowest))[1]
        positive, negative = (self.style.shade(v, 0, limit, _STEPS) for v in (highest, -lowest))
        codes = _STEPS * (np.maximum(positive, 1) - 1) + negative
        return Frame(codes, -limit, limit)

    def value(self, x: float, y: float) -> float:
        return self.layer.value(x, y) - (self.minus.value(x, y) if self.minus else 0)
