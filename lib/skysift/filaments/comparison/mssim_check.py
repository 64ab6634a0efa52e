"""Whether the MSSIM rewards true filaments and punishes false ones (the paper's Appendix D)."""

from collections.abc import Mapping
from functools import partial
from itertools import islice

import numpy as np
from astropy.table import Table
from scipy import ndimage

from ...arrays import Box
from ...maps import SkyMap
from ...tiling import run_pieces
from ..labelling import FILAMENT, TrainingData
from . import published
from .similarity import BLOCK, GAUSSIAN, WIDE_BLOCK, Window, local_similarity
from .tables import make_table

WINDOWS = (GAUSSIAN, BLOCK, WIDE_BLOCK)
_TRIES = 20  # places drawn for each copy wanted


class Truth:
    """A normalised image and its true mask, which tell what a local edit does to the MSSIM."""

    def __init__(self, image: np.ndarray, mask: np.ndarray, window: Window) -> None:
        self.window, self.margin = window, 2 * window.radius
        self.image = np.pad(image, self.margin, constant_values=np.nan)
        self.mask = np.pad(mask, self.margin)
        self.local = local_similarity(self.image, self.mask, window)

    def changes(self, shape: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """Return the change in the summed SSIM when ``shape`` is toggled at each of ``corners``.

        Only windows that reach the shape can change, so only its surroundings are computed.
        """
        toggle = np.pad(shape, self.margin)
        boxes = [np.s_[y : y + toggle.shape[0], x : x + toggle.shape[1]] for y, x in corners]
        image = np.vstack([self.image[box] for box in boxes])
        edited = np.vstack([self.mask[box] ^ toggle for box in boxes])
        after = local_similarity(image, edited, self.window).reshape(-1, *toggle.shape)
        change = after - [self.local[box] for box in boxes]
        inside = slice(self.window.radius, -self.window.radius)
        return np.nansum(change[:, inside, inside], axis=(1, 2))


def free_places(
    taken: np.ndarray, shape: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return up to ``count`` random corners at which ``shape`` covers no ``taken`` pixel."""
    corners = rng.integers(0, np.subtract(taken.shape, shape.shape) + 1, (_TRIES * count, 2))
    y, x = np.nonzero(shape)
    free = (corner for corner in corners if not taken[y + corner[0], x + corner[1]].any())
    return np.array(list(islice(free, count)), int).reshape(-1, 2)


def add_and_remove(
    data: TrainingData,
    normalized: SkyMap,
    regions: Mapping[str, Box],
    *,
    copies: int = 10,
    seed: int = 0,
) -> Table:
    """Return Table D.1: how often the MSSIM rises when the catalogue's mask is made worse.

    In each region, each filament is removed in turn, and copied to ``copies`` random places that
    hold neither a filament nor a blank. ``removed_rise`` and ``added_rise`` are the shares of those
    edits that raise the MSSIM; a sound score would give 0 for both.
    """
    rows = []
    for density, box in regions.items():
        image, mask = normalized.block(box), data.classes.block(box) == FILAMENT
        labels, _ = ndimage.label(mask, np.ones((3, 3)))
        taken, rng, edits = mask | np.isnan(image), np.random.default_rng(seed), []
        for number, bounds in enumerate(ndimage.find_objects(labels), start=1):
            shape = labels[bounds] == number
            own = [part.start for part in bounds]
            edits.append((shape, np.vstack([own, free_places(taken, shape, copies, rng)])))
        for window in WINDOWS:
            changes = list(
                run_pieces(partial(_edit, Truth(image, mask, window)), edits, local=True)
            )
            removed = np.array([change[0] for change in changes])
            added = np.array([value for change in changes for value in change[1:]])
            theirs = published.MSSIM_TEST.get((density, window.name), (np.nan, np.nan))
            rows.append((density, window.name, *_rises(removed), *_rises(added), *theirs))
    columns = {"density": str, "window": str, "removed": int, "removed_rise": float, "added": int}
    shares = ("added_rise", "paper_removed_rise", "paper_added_rise")
    return make_table(rows, columns | dict.fromkeys(shares, float))


def _edit(truth: Truth, edit: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    shape, corners = edit
    batch = max(2**20 // int(np.prod(np.add(shape.shape, 2 * truth.margin))), 1)
    starts = range(0, len(corners), batch)
    return np.concatenate([truth.changes(shape, corners[at : at + batch]) for at in starts])


def _rises(changes: np.ndarray) -> tuple[int, float]:
    """Count the edits that a whole window sees, and return the share of them that are gains."""
    seen = changes[changes != 0]
    return len(seen), float(np.mean(seen > 0)) if len(seen) else np.nan
