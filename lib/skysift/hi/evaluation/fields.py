"""The cubes on which finders are trained, tuned and tested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...arrays import Box, LazyArray
from ...cubes import Cube
from ...errors import InputError
from ...vetting import Decisions
from ..finding import Found
from ..mocks.artefacts import ARTEFACTS
from ..mocks.galaxies import Population
from ..mocks.making import insert, simulate
from ..mocks.surveys import APERTIF_WINDOWS
from ..mocks.truth import SimulatedCube
from ..sofia.memory import Derived
from ..vnet.real_sources import add_real_sources

# No peak of the noise reaches this S/N over its mask.
_SURE_SNR = 10


@dataclass(frozen=True, eq=False)
class Field:
    """A cube with mock galaxies, and what else is known to be in it.

    Attributes
    ----------
    original : Cube or None
        The cube without the mocks, if it may hold real sources. What a finder detects there does
        not count as false, unless `decisions` reject it.
    real : Cube or None
        The labels of the vetted real sources.
    all_labels : Cube or None
        Those and the mocks' together.
    """

    name: str
    truth: SimulatedCube
    original: Cube | None = None
    decisions: Decisions | None = None
    real: Cube | None = None
    all_labels: Cube | None = None

    @property
    def example(self) -> tuple[Cube, Cube]:
        """The cube and the labels of all that is true in it, for `vnet.train_vnet`."""
        return self.truth.cube, self.truth.labels if self.all_labels is None else self.all_labels


def simulated_field(
    window: str,
    shape: tuple[int, int, int],
    *,
    galaxies: int,
    mass_msun: tuple[float, float],
    noise_factor: float = 1.0,
    seed: int = 0,
) -> Field:
    """Simulate one of `mocks.APERTIF_WINDOWS`, with every kind of galaxy and artefact.

    Masses are log-uniform over `mass_msun`. A `noise_factor` below 1 makes a deeper survey.
    """
    if window not in APERTIF_WINDOWS:
        raise InputError(f"window={window!r} must be one of {', '.join(APERTIF_WINDOWS)}.")
    survey = APERTIF_WINDOWS[window]
    truth = simulate(
        shape,
        galaxies=galaxies,
        population=Population(snr=None, mass_msun=mass_msun),
        survey=replace(survey, noise_mjy=survey.noise_mjy * noise_factor),
        artefacts=ARTEFACTS,
        seed=seed,
    )
    return Field(window, truth)


def observed_field(
    name: str,
    cube: Cube,
    finds: Sequence[Found],
    *,
    decisions: Decisions | None = None,
    **options: Any,
) -> Field:
    """Insert mocks into a real cube, clear of the bright sources that `finds` hold for it.

    Detections that `decisions` accept are the real sources, each with the union of the finders'
    masks. `options` are those of `mocks.insert`.
    """
    real = None if decisions is None else add_real_sources(None, finds, decisions)
    truth = insert(cube, avoid=_Sure(finds, real), **options)
    both = None if decisions is None else add_real_sources(truth.labels, finds, decisions)
    return Field(name, truth, cube, decisions, real, both)


def mirrored_field(name: str, cube: Cube, finds: Sequence[Found], **options: Any) -> Field:
    """Insert mocks into a real cube with its sign flipped and its bright sources blanked.

    That keeps its noise and artefacts but no emission, so every unmatched detection is false.
    """
    sure = _Sure(finds, None)

    def mirror(block: np.ndarray, box: Box) -> None:
        np.negative(block, out=block)
        block[sure[box]] = np.nan

    return Field(name, insert(cube.with_data(Derived(cube.data, mirror)), **options))


class _Sure(LazyArray):
    """True in the masks of the finders' bright detections, and in those of real sources."""

    def __init__(self, finds: Sequence[Found], real: Cube | None) -> None:
        self.real, self.shape, self.dtype = real, finds[0].labels.shape, np.dtype(bool)
        self.layers = [
            (found.labels.data, found.catalog["id"][found.catalog["snr"] > _SURE_SNR])
            for found in finds
        ]

    def _read(self, box: Box) -> np.ndarray:
        marked = np.any([np.isin(labels[box], ids) for labels, ids in self.layers], axis=0)
        return marked if self.real is None else marked | (self.real.data[box] > 0)
