"""The spectra of filaments, stretch by stretch, less those of the sky beside them."""

import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from scipy.sparse import csr_array

from ...cubes import Cube
from ...maps import SkyMap
from ..cataloguing import Catalog
from .noise import beam_in_pixels
from .spines import spine_lines, walk
from .surveys import Survey, channel_edges, grid_of

STRETCH_BEAMS = 2.5
_STEPS = 15  # samples along a stretch
#: Samples across a spine, in its FWHM, and their parts: the filament and its two sides.
_OFFSETS = np.array([-0.4, -0.2, 0, 0.2, 0.4, -1.5, -1.3, -1.1, 1.1, 1.3, 1.5])
_PARTS = np.array([0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2])
#: Channels are read beyond a narrow range of velocity, to have this many for the noise.
_NOISE_CHANNELS = 64
_SLAB_VOXELS = 2**22
_COORDINATES = threading.Lock()  # The groups share WCS objects, which threads must not use at once.


@dataclass(frozen=True)
class Track:
    """A spine's vertices ``(y, x)`` and its observed FWHM, in pixels."""

    line: np.ndarray
    fwhm: float


def tracks_of(sky: SkyMap, found: Catalog) -> list[Track]:
    """Return one track for each row of the catalogue."""
    pixel = u.pix if sky.pixel_size is None else sky.pixel_size.mean()
    widths = np.fmax((found.table["fwhm"] / pixel).to_value(u.one), 0.6 * beam_in_pixels(sky))
    return [Track(*pair) for pair in zip(spine_lines(sky, found), widths, strict=True)]


@dataclass(frozen=True)
class Spectra:
    """One filament's stretches: their middles ``(y, x)``, length in pixels and spectra."""

    middles: np.ndarray
    length: float
    excess: np.ndarray


class SpectrumReader:
    """Reads spectra from a survey's cubes at places on ``sky``, on one set of channels."""

    def __init__(self, sky: SkyMap, survey: Survey) -> None:
        self.sky, self.survey, self.band = sky, survey, survey.band
        self.beam, self.velocities = beam_in_pixels(sky), self._channels()

    def _channels(self) -> np.ndarray:
        """Return the first cube's channels in km/s, ascending and continued over the others."""
        every = [np.sort(channel_edges(cube)) for cube in self.survey.tiles]
        start, step = every[0][:2].mean(), np.diff(every[0]).mean()
        limits = min(edges[0] for edges in every), max(edges[-1] for edges in every)
        low, high = np.clip(self.band, *limits)
        margin = max((_NOISE_CHANNELS * step - (high - low)) / 2, 2 * step)
        low, high = (np.clip([low - margin, high + margin], *limits) - start) / step
        return start + step * np.arange(np.ceil(low), np.floor(high) + 1)

    @cached_property
    def _discs(self) -> tuple[SkyCoord, u.Quantity]:
        """The middle of each cube, and the radius within which it lies."""
        middles, radii = [], []
        for cube in self.survey.tiles:
            y, x = np.meshgrid(*(np.linspace(-1, size, 3) for size in cube.shape[1:]))
            places = grid_of(cube).pixel_to_world(x, y)
            middles.append(places[1, 1].galactic.cartesian.xyz.value)
            radii.append(np.nan_to_num(places.separation(places[1, 1]).deg, nan=180).max())
        unit_vectors = SkyCoord(
            *np.transpose(middles), frame="galactic", representation_type="cartesian"
        )
        return unit_vectors, radii * u.deg

    def __call__(self, tracks: list[Track]) -> list[Spectra]:
        """Return the spectra of some filaments, which should be neighbours."""
        stretch = STRETCH_BEAMS * self.beam
        stretches = [walk(track.line, stretch) for track in tracks]
        samples = []
        for track, (middles, _, length) in zip(tracks, stretches, strict=True):
            points, directions, _ = walk(track.line, max(length, 1e-9) / _STEPS)
            across = directions[:, None, ::-1] * [1, -1] * track.fwhm * _OFFSETS[:, None]
            shape = (len(middles) * _STEPS, len(_OFFSETS), 2)
            samples.append(np.broadcast_to(points[:, None] + across, shape))
        y, x = np.concatenate(samples).reshape(-1, 2).T
        count = sum(len(middles) for middles, _, _ in stretches)
        rows = (3 * np.arange(count).repeat(_STEPS)[:, None] + _PARTS).ravel()
        sums = np.zeros((2, 3 * count, len(self.velocities)))
        with _COORDINATES:
            places = self._pixels(x, y)
        for cube, (column, row) in places:
            self._add(sums, cube, rows, np.round(row), np.round(column))
        total, seen = sums.reshape(2, count, 3, -1)
        means = total / np.maximum(seen, 1e-9)
        sides = means[:, 1:].sum(axis=1) / np.maximum((seen[:, 1:] > 0).sum(axis=1), 1)
        excess = np.where(seen[:, 0] > 0, means[:, 0] - sides, 0)
        parts = np.split(excess, np.cumsum([len(middles) for middles, _, _ in stretches])[:-1])
        return [Spectra(s[0], s[2], part) for s, part in zip(stretches, parts, strict=True)]

    def _pixels(self, x: np.ndarray, y: np.ndarray) -> list[tuple[Cube, tuple]]:
        """Return the cubes that may hold these places, each with the places in its pixels."""
        if self.sky.wcs is None:
            return [(self.survey.tiles[0], (x, y))]
        places = self.sky.pixel_to_world(x, y)
        middles, radii = self._discs
        anchor = places[len(places) // 2]
        far = anchor.separation(middles) > radii + np.nanmax(anchor.separation(places))
        near = (self.survey.tiles[k] for k in np.flatnonzero(~far).tolist())
        return [(cube, grid_of(cube).world_to_pixel(places)) for cube in near]

    def _add(
        self, sums: np.ndarray, cube: Cube, rows: np.ndarray, y: np.ndarray, x: np.ndarray
    ) -> None:
        """Add the cube's voxels at ``(y, x)``, and their number, to those ``rows`` of ``sums``."""
        with _COORDINATES:
            edges = channel_edges(cube)
        centres = (edges[:-1] + edges[1:]) / 2
        order = np.argsort(centres)
        at = np.interp(self.velocities, centres[order], order)
        covered = np.flatnonzero((self.velocities > edges.min()) & (self.velocities < edges.max()))
        inside = (y >= 0) & (y < cube.shape[1]) & (x >= 0) & (x < cube.shape[2])
        if not (inside.any() and len(covered)):
            return
        y, x = y[inside].astype(int), x[inside].astype(int)
        box = slice(y.min(), y.max() + 1), slice(x.min(), x.max() + 1)
        area = (np.ptp(y) + 1) * (np.ptp(x) + 1)
        flat = (y - y.min()) * (np.ptp(x) + 1) + x - x.min()
        pixels, columns = np.unique(flat, return_inverse=True)
        gather = csr_array(
            (np.ones(len(flat), np.float32), (rows[inside], columns)), (sums.shape[1], len(pixels))
        )
        # The nearest channel is taken: interpolating would smooth the noise of some tiles only.
        channels = np.round(at[covered]).astype(int)
        first = self.survey.tiles[0]
        scale = 1.0 if cube.unit is None or first.unit is None else cube.unit.to(first.unit)
        depth = max(_SLAB_VOXELS // area, 1)
        for start in range(channels.min(), channels.max() + 1, depth):
            block = cube.data[start : min(start + depth, channels.max() + 1), *box]
            wanted = (channels >= start) & (channels < start + depth)
            values = block.reshape(len(block), area)[channels[wanted] - start][:, pixels].T
            valid = np.isfinite(values)
            sums[0][:, covered[wanted]] += scale * (gather @ np.where(valid, values, 0))
            sums[1][:, covered[wanted]] += gather @ valid.astype(np.float32)
