"""The completeness of a search of a real cube, measured by inserting mock galaxies."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from astropy.table import Table
from numpy.typing import ArrayLike

from ...cubes import Cube
from ...errors import InputError
from ..mocks.galaxies import Population
from ..mocks.making import insert
from .matching import match
from .scores import Matches, pool

#: From below what any finder sees to where all should.
INJECTED = Population(snr=(3, 30), log_snr=True)
SNR_EDGES = (3, 4, 5, 6, 7, 8, 10, 14, 20, 30)
_MOST_ROUNDS = 10
_BEAM_CHANNELS_A_GALAXY = 5000


def room_for(cube: Cube) -> int:
    """Return how many galaxies a cube takes before they would disturb its noise estimates."""
    return max(int(math.prod(cube.shape) / (cube.beam_pixels or 1) / _BEAM_CHANNELS_A_GALAXY), 2)


def completeness_by_injection(
    cube: Cube,
    find: Callable[[Cube], Any],
    *,
    galaxies: int = 100,
    population: Population = INJECTED,
    before: Any = None,
    seed: int = 0,
) -> Matches:
    """Insert galaxies clear of the cube's own sources, search again, and match the result.

    Parameters
    ----------
    find : function
        Takes a cube and returns a `Found` or labels, as `hi.find` does.
    galaxies : int
        A cube too small for all is searched up to ten times, with as many as it has room for.
    before : Found or labels, optional
        What `find` gives for the untouched cube, if that is at hand. None of it counts as false,
        so the result's purity says little; see `completeness_table`.
    """
    if galaxies < 1:
        raise InputError(f"galaxies={galaxies} must be 1 or more.")
    before = find(cube) if before is None else before
    rounds = min(math.ceil(galaxies / room_for(cube)), _MOST_ROUNDS)
    shares = np.array_split(np.arange(min(galaxies, rounds * room_for(cube))), rounds)
    seeds = np.random.SeedSequence(seed).generate_state(rounds).tolist()
    avoid, parts = getattr(before, "labels", before), []
    for share, own in zip(shares, seeds, strict=True):
        loud = insert(cube, galaxies=len(share), population=population, avoid=avoid, seed=own)
        parts.append(match(find(loud.cube), loud, before=before))
    return pool(parts)


def completeness_table(matches: Matches, *, by: str = "snr", edges: ArrayLike = SNR_EDGES) -> Table:
    """Return the share of galaxies found in bins of a column, with its 68% Wilson interval."""
    truth, edges = matches.truth, np.asarray(edges, float)
    values = np.asarray(truth[by], float)
    count, found = (np.histogram(part, edges)[0] for part in (values, values[truth["found"]]))
    known = np.where(count > 0, count, np.nan)
    middle = (found + 0.5) / (known + 1)
    half = np.sqrt(found * (count - found) / known + 0.25) / (known + 1)
    table = Table({f"{by}_from": edges[:-1], f"{by}_to": edges[1:]})
    table["galaxies"], table["found"] = count, found
    shares = {"completeness": found / known, "lower": middle - half, "upper": middle + half}
    for name, share in shares.items():
        table[name] = Table.Column(share, format=".2f")
    return table
