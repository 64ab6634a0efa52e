"""Model galaxies: thin rotating discs of H I, regular or disturbed."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError

ASYMMETRIC_KINDS = ("warped", "lopsided", "stripped", "interacting")
KINDS = ("disc", *ASYMMETRIC_KINDS, "unresolved")
_EDGE = 1.5  # Gas is drawn out to this many H I radii.


def diameter_kpc(mass_msun: Any) -> Any:
    """Return the diameter at 1 solar mass per square parsec, by the size-mass relation."""
    return 10 ** (0.506 * np.log10(mass_msun) - 3.293)


def rotation_kms(mass_msun: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw flat rotation speeds from a Tully-Fisher relation for the H I mass."""
    return 90 * (mass_msun / 1e9) ** 0.3 * 10 ** random.normal(0, 0.05, len(mass_msun))


class Clouds(NamedTuple):
    """Points of gas: offsets in H I radii, speeds of recession in km/s, and relative masses."""

    east: np.ndarray
    north: np.ndarray
    speed: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class Galaxy:
    """The shape of a galaxy, whatever its size and flux.

    Attributes
    ----------
    pa_deg : float
        The direction of its receding side, east of north.
    turnover : float
        The radius, in H I radii, within which the rotation curve rises.
    disturbance : float
        From -1 to 1: how strong the warp, lopsidedness, tail or companion is, and its sense.
    disturbance_deg : float
        Its direction from the receding side.
    """

    kind: str
    rotation_kms: float
    inclination_deg: float
    pa_deg: float
    dispersion_kms: float = 10.0
    turnover: float = 0.2
    disturbance: float = 0.0
    disturbance_deg: float = 0.0

    @property
    def smoothing(self) -> np.ndarray | None:
        """The covariance of a beam that the clouds have been seen through already."""
        return None

    @property
    def reach(self) -> tuple[float, float]:
        """About how far the gas extends from the centre, in H I radii and in km/s."""
        speed = self.rotation_kms * math.sin(math.radians(self.inclination_deg))
        radii, more = {"stripped": (2.5, 40), "interacting": (2.8, 70)}.get(self.kind, (1.2, 0))
        return radii, speed + more + 2.5 * self.dispersion_kms

    def clouds(self, radius_pixels: float, channel_kms: float) -> Clouds:
        """Return points that are close enough for several to fall in every voxel."""
        fewest = max(32, self.rotation_kms / channel_kms)
        rings = int(min(max(4 * radius_pixels, fewest), 400))
        disc = self._disc(rings)
        if self.kind == "stripped":
            return self._stripped(disc)
        return self._with_companion(disc, rings) if self.kind == "interacting" else disc

    def _disc(self, rings: int) -> Clouds:
        r = (np.arange(rings, dtype=np.float32)[:, None] + 0.5) / rings * _EDGE
        azimuth = np.linspace(0, 2 * np.pi, 6 * rings, endpoint=False, dtype=np.float32)
        weight = r * np.exp(-0.5 * ((r - 0.39) / 0.35) ** 2) * np.ones_like(azimuth)
        speed = self.rotation_kms * np.tanh(r / self.turnover)
        tilt: Any = math.radians(self.inclination_deg)
        pa: Any = math.radians(self.pa_deg)
        direction = math.radians(self.disturbance_deg)
        if self.kind == "warped":
            bend = self.disturbance * np.maximum(r - 0.4, 0)
            tilt, pa = tilt + 0.7 * bend * math.cos(direction), pa + bend
        if self.kind == "lopsided":
            side = self.disturbance * np.cos(azimuth - direction)
            weight, speed = weight * (1 + 0.8 * side), speed * (1 + 0.15 * side)
            r = r * (1 + 0.3 * side)
        major, minor = r * np.cos(azimuth), r * np.sin(azimuth) * np.cos(tilt)
        east = major * np.sin(pa) + minor * np.cos(pa)
        north = major * np.cos(pa) - minor * np.sin(pa)
        speed = speed * np.sin(tilt) * np.cos(azimuth)
        return Clouds(east.ravel(), north.ravel(), speed.ravel(), (weight / weight.sum()).ravel())

    @property
    def _towards(self) -> tuple[float, float]:
        angle = math.radians(self.pa_deg + self.disturbance_deg)
        return math.sin(angle), math.cos(angle)

    def _stripped(self, disc: Clouds) -> Clouds:
        """Blow the outer gas into a tail that lags in velocity."""
        east, north = self._towards
        loose = np.clip(np.hypot(disc.east, disc.north) / 0.7, 0, 1) ** 2 * abs(self.disturbance)
        kept = disc._replace(weight=disc.weight * (1 - 0.85 * loose))
        along = _spread(len(loose)) ** 1.5
        tail = Clouds(
            disc.east * (1 - 0.4 * along) + 2.5 * along * east,
            disc.north * (1 - 0.4 * along) + 2.5 * along * north,
            disc.speed * (1 - 0.6 * along) + 70 * along * self.disturbance,
            disc.weight - kept.weight,
        )
        return _joined(kept, tail)

    def _with_companion(self, disc: Clouds, rings: int) -> Clouds:
        """Add a smaller disc, and the bridge of gas that makes the two one source."""
        ratio = 0.6 * abs(self.disturbance)
        small = replace(
            self,
            rotation_kms=self.rotation_kms * ratio**0.3,
            inclination_deg=100 - self.inclination_deg,
            pa_deg=3 * self.disturbance_deg,
        )._disc(rings)
        east, north = (2 * step for step in self._towards)
        speed, size = 60 * self.disturbance, math.sqrt(ratio)
        companion = Clouds(
            small.east * size + east,
            small.north * size + north,
            small.speed + speed,
            small.weight * ratio,
        )
        along = _spread(len(disc.east))
        bridge = Clouds(
            0.4 * disc.east + along * east,
            0.4 * disc.north + along * north,
            0.3 * disc.speed + along * speed,
            0.2 * disc.weight,
        )
        return _joined(disc, companion, bridge)


def _spread(count: int) -> np.ndarray:
    """Return fractions that fill 0 to 1 evenly along any stretch of the sequence."""
    return np.arange(count) * 0.6180339887498949 % 1


def _joined(*parts: Clouds) -> Clouds:
    return Clouds(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, kw_only=True)
class Population:
    """Which galaxies to draw. Each range is (lowest, highest), and log-uniform unless stated.

    Attributes
    ----------
    snr : range or None
        The S/N that the ideal matched filter would measure, uniform unless `log_snr`. Sizes and
        speeds then come from `diameter_beams` and `rotation_kms`, at any redshift. With None,
        flux, size and speed follow from `mass_msun` by the scaling relations.
    kinds : tuple of str
        From `KINDS`, equally likely; repeat a name to make it likelier. An unresolved galaxy is
        at most a fifth of a beam across.
    """

    snr: tuple[float, float] | None = (3.0, 15.0)
    log_snr: bool = False
    kinds: tuple[str, ...] = KINDS
    diameter_beams: tuple[float, float] = (0.7, 5.0)
    rotation_kms: tuple[float, float] = (35.0, 220.0)
    mass_msun: tuple[float, float] = (1e8, 2e10)

    def __post_init__(self) -> None:
        if not self.kinds or set(self.kinds) - set(KINDS):
            raise InputError(f"kinds={self.kinds!r} must be a list from {', '.join(KINDS)}.")
        for name in ("snr", "diameter_beams", "rotation_kms", "mass_msun"):
            ends = getattr(self, name)
            if name == "snr" and ends is None:
                continue
            if np.shape(ends) != (2,) or not 0 < ends[0] <= ends[1] < math.inf:
                raise InputError(f"{name}={ends} must be (lowest, highest), both positive.")

    def draw_shapes(self, speeds: np.ndarray, random: np.random.Generator) -> list[Galaxy]:
        """Return a galaxy of random kind and orientation for each rotation speed."""
        count = len(speeds)
        kinds = random.choice(self.kinds, count)
        strengths = random.uniform(0.5, 1, count) * random.choice([-1, 1], count)
        columns = (
            kinds,
            speeds,
            np.degrees(np.arccos(random.uniform(0.1, 0.95, count))),
            random.uniform(0, 360, count),
            random.uniform(8, 12, count),
            # Dwarfs' curves rise over most of the disc, and giants' at once.
            np.clip(22 / speeds, 0.1, 0.6),
            np.where(np.isin(kinds, ASYMMETRIC_KINDS), strengths, 0),
            random.uniform(0, 360, count),
        )
        return [Galaxy(*row) for row in zip(*(c.tolist() for c in columns), strict=True)]


def log_uniform(ends: tuple[float, float], count: int, random: np.random.Generator) -> np.ndarray:
    low, high = np.log(ends)
    return np.exp(random.uniform(low, high, count))
