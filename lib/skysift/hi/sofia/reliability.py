"""How likely each detection is to be real, from the density of negative ones around it."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numba
import numpy as np
from astropy.table import Table

from skysift.images import Summarised

from .detections import Detections
from .inputs import listed_pixels
from .memory import in_threads
from .parfile import SettingsLike, as_settings
from .settings import SofiaSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BATCH = 1024
_FEW_NEGATIVES = 50
_SERIES = tuple(np.float32(1 / math.factorial(k)) for k in range(8, -1, -1))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _kernel_sums(
    places: np.ndarray, points: np.ndarray, squares: np.ndarray, out: np.ndarray
) -> None:
    """Add up exp(-d²/2) over ``points`` (coordinates, n) at each of ``places`` (m, coordinates)."""
    for start in range(0, points.shape[1], _BATCH):
        count = min(_BATCH, points.shape[1] - start)
        for i in range(len(places)):
            for j in range(count):
                squares[j] = 0
            for axis in range(len(points)):
                along, centre = points[axis, start:], places[i, axis]
                for j in range(count):
                    squares[j] += (along[j] - centre) * (along[j] - centre)
            total = np.float32(0)
            for j in range(count):
                # exp(x / 16) by its series, squared four times: unlike exp, this vectorises.
                x, value = min(squares[j], np.float32(48)) * np.float32(-1 / 32), np.float32(0)
                for term in _SERIES:
                    value = value * x + term
                for _ in range(4):
                    value *= value
                total += value if squares[j] < np.float32(48) else np.float32(0)
            out[i] += total


def _density(places: np.ndarray, points: np.ndarray) -> np.ndarray:
    columns = np.ascontiguousarray(points.T, np.float32)

    def at(part: np.ndarray) -> np.ndarray:
        out = np.zeros(len(part))
        _kernel_sums(np.ascontiguousarray(part, "f4"), columns, np.empty(_BATCH, "f4"), out)
        return out

    return np.concatenate(list(in_threads(at, np.array_split(places, len(places) // 1024 + 1))))


@dataclass(frozen=True)
class Densities:
    """The positive and negative detections as points, and the covariance of the negative ones."""

    positive: np.ndarray
    negative: np.ndarray
    covariance: np.ndarray

    def at(self, places: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel sums of the positive and of the negative points at some places."""
        whiten = np.linalg.inv(np.linalg.cholesky(self.covariance)).T / scale
        centre = self.negative.mean(axis=0)
        density = partial(_density, (places - centre) @ whiten)
        positive, negative = ((side - centre) @ whiten for side in (self.positive, self.negative))
        return density(positive), density(negative)

    def skellam(self, scale: float, most: int | None = None) -> np.ndarray:
        """Return (P - N) / √(P + N) at the negative points, or at no more than ``most`` of them."""
        step = -(-len(self.negative) // most) if most else 1
        positive, negative = self.at(self.negative[::step], scale)
        return (positive - negative) / np.sqrt(positive + negative)


@dataclass(frozen=True, eq=False, repr=False)
class Reliability(Summarised):
    """The outcome of `assess_reliability`.

    Attributes
    ----------
    kept : Detections
        The reliable ones, renumbered.
    table : Table
        Every candidate: the linker's columns, with ``rel``, ``snr`` and ``kept``.
    scale : float
        The kernel's scale, as set or as found automatically.
    densities : Densities or None
        None if the stage is off or the reliability is unknown.
    """

    kept: Detections
    table: Table
    settings: SofiaSettings
    scale: float = math.nan
    densities: Densities | None = None
    notes: tuple[str, ...] = ()

    def summary(self) -> dict[str, object]:
        if not self.settings["reliability.enable"]:
            return {"reliability": "switched off", "kept": f"all {len(self.kept):,} detections"}
        negative = np.count_nonzero(self.table["f_sum"] < 0)
        rows: dict[str, object] = {
            "candidates": f"{len(self.table) - negative:,} positive, {negative:,} negative",
            "kept": f"{len(self.kept):,}",
        }
        if self.densities is not None:
            rows["kernel scale"] = f"{self.scale:.3g}"
        return rows | ({"notes": " ".join(self.notes)} if self.notes else {})

    def plot(self) -> Figure:
        """Draw the candidates in each pair of coordinates, and the Skellam test of the kernel."""
        from .plots import plot_reliability

        return plot_reliability(self)


def coordinates(table: Table, names: tuple[str, ...]) -> np.ndarray:
    """Return the (detections, coordinates) points that ``reliability.parameters`` names."""
    logarithmic = {
        "peak": np.where(table["f_sum"] < 0, table["f_min"], table["f_max"]),
        "sum": table["f_sum"],
        "mean": table["mean"],
        "pix": table["n_pix"],
        "fill": table["fill"],
    }
    with np.errstate(divide="ignore"):
        columns = [np.log10(abs(logarithmic[n])) if n in logarithmic else table[n] for n in names]
    return np.array(columns, float).T


def _listed(detections: Detections, settings: SofiaSettings) -> np.ndarray:
    """Say which detections have a ``reliability.catalog`` position in their box."""
    listed, boxes = np.zeros(len(detections), bool), detections.labels.data.boxes[:, :0:-1]
    if settings["reliability.catalog"]:
        for pixel in listed_pixels("reliability.catalog", detections.labels, settings):
            listed |= ((boxes[..., 0] <= pixel) & (pixel <= boxes[..., 1] - 1)).all(axis=1)
    return listed


def _densities(positive: np.ndarray, negative: np.ndarray) -> Densities | None:
    """Return None if the negative points are too few, or too alike, to shape a kernel."""
    if len(negative) <= negative.shape[1]:
        return None
    covariance = np.cov(negative.T, bias=True)
    spread = np.sqrt(np.diag(covariance))
    if not spread.all() or np.linalg.eigvalsh(covariance / np.outer(spread, spread))[0] < 1e-10:
        return None
    return Densities(positive, negative, covariance)


def _automatic_scale(densities: Densities, settings: SofiaSettings) -> float | None:
    """Widen the kernel until positives and negatives are equally dense around the negatives."""
    scale, tolerance = 0.1, settings["reliability.tolerance"]
    for _ in range(settings["reliability.iterations"]):
        offset = abs(np.median(densities.skellam(scale)))
        if offset <= tolerance:
            return scale
        steps = ((10, 0.04), (30, 0.1), (50, 0.2))
        scale += next((step for limit, step in steps if offset < limit * tolerance), 0.02)
    return None


def assess_reliability(detections: Detections, settings: SettingsLike = None) -> Reliability:
    """Keep the positive detections that lie where negative ones, which are noise, are rare.

    The reliability is (P - N) / P, from the densities of positive and negative detections in the
    space of ``reliability.parameters`` (Serra et al. 2012). With too few negatives to shape the
    kernel it is unknown (NaN), and only the limits on signal-to-noise and size apply.
    """
    settings = as_settings(settings, "reliability.enable")
    if not settings["reliability.enable"]:
        return Reliability(detections, detections.table, settings)
    table, notes = detections.table.copy(), []
    beam = detections.labels.beam_pixels
    if beam is None:
        beam = 1.0
        notes.append(
            "The beam is unknown, so reliability.minSNR takes pixels as independent and lets "
            "fainter detections pass; give read_cube the beam."
        )
    fmin = settings["reliability.fmin"]
    least = settings["reliability.minSNR"] if fmin is None else fmin / math.sqrt(beam)
    table["snr"] = table["f_sum"] / np.sqrt(table["n_pix"] * beam)
    bright = np.asarray(table["snr"] > least)
    eligible = bright & np.asarray(table["n_pix"] > settings["reliability.minPixels"])

    points = coordinates(table, settings["reliability.parameters"])
    placed = np.isfinite(points).all(axis=1)
    negative = placed & (table["f_sum"] < 0) & ~_listed(detections, settings)
    densities = _densities(points[placed & (table["f_sum"] > 0)], points[negative])
    scale = settings["reliability.scaleKernel"] if settings["reliability.scaleKernel"] > 0 else 0.4
    if densities is None:
        notes.append(
            f"Reliability unknown: {negative.sum()} negative detections are too few, or too alike "
            "in reliability.parameters, to estimate it. Only minSNR and minPixels were applied."
        )
        table["kept"] = eligible
    else:
        if negative.sum() < _FEW_NEGATIVES:
            notes.append(f"With only {negative.sum()} negative detections, reliability is rough.")
        if settings["reliability.autoKernel"]:
            if (automatic := _automatic_scale(densities, settings)) is None:
                notes.append(f"The automatic kernel did not converge; its scale is {scale:g}.")
            scale = automatic or scale
        real, noise = densities.at(points[eligible & placed], scale)
        table["rel"] = 0.0
        table["rel"][eligible & placed] = np.maximum((real - noise) / real, 0)
        table["kept"] = bright & (table["rel"] >= settings["reliability.threshold"])
    rated = replace(detections, table=table[detections.table.colnames])
    return Reliability(rated.select(table["kept"]), table, settings, scale, densities, tuple(notes))
