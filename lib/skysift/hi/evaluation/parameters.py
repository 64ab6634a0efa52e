"""The parameters of notebook 07, and the fields and finders that they describe."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field as Limits
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ...cubes import Cube, read_cube
from ...devices import pick_device
from ...errors import InputError
from ...parameters import InputPath, InputPaths, Listed, Parameters
from ...vetting import Decisions
from ..finding import find
from ..mocks.galaxies import Population
from ..mocks.making import insert
from ..sofia.parfile import read_sofia_settings
from .fields import Field, mirrored_field, observed_field, simulated_field
from .injection import room_for
from .tuning import GRIDS, PAPER_SOFIA


class Preset(NamedTuple):
    """The size of a study. The first four describe the simulated cubes."""

    masses_msun: dict[str, tuple[float, float]]
    noise_factor: float
    shape: tuple[int, int, int]
    galaxies: int
    tuning_trials: int
    vnet: dict[str, Any]


# At the paper's depth the far windows show hardly any galaxy, which would waste small cubes. These
# masses run from about each window's detection limit, at 0.4 times its noise, to well above it.
_NEAR_THE_LIMIT = {
    "C": (1e8, 2e9),
    "D": (5e8, 8e9),
    "E": (1.3e9, 2e10),
    "F": (2.5e9, 3e10),
    "G": (5e9, 4e10),
    "H": (1e10, 5e10),
}
_ENDS = {window: _NEAR_THE_LIMIT[window] for window in "CH"}
_PAPER_MASSES = dict.fromkeys(_NEAR_THE_LIMIT, (3e8, 2.7e10))
_SHIPPED = {"start": "default", "learning_rate": 2e-4}
_PAPER_VNET = {"width": 16, "depth": 5, "kernel": 5, "stride": 1, "patch": (64, 128, 128)}
_PAPER_VNET |= {"steps": 30_000}
PRESETS = {
    "default": Preset(_NEAR_THE_LIMIT, 0.4, (128, 136, 136), 25, 7, _SHIPPED | {"steps": 100}),
    "paper": Preset(_PAPER_MASSES, 1.0, (652, 1000, 1600), 300, 12, _PAPER_VNET),
    "smoke": Preset(_ENDS, 0.4, (48, 56, 64), 3, 1, _SHIPPED | {"steps": 2, "batch_size": 1}),
}
_IN_REAL_CUBES = Population(snr=(4, 40), log_snr=True)


class ComparisonParameters(Parameters):
    """See the parameters cell of ``07_hi_finder_comparison.ipynb``."""

    notebook = "hi_finder_comparison"
    outputs = ("scores.ecsv", "ranking.ecsv", "counts.ecsv", "percentiles.ecsv", "timings.ecsv")

    cube_paths: InputPaths | None
    methods: Annotated[
        list[Literal["sofia", "mto", "vnet", "default"]], Limits(min_length=1), Listed
    ]
    preset: Literal["default", "paper", "smoke"]
    training_paths: InputPaths | None
    decisions_path: InputPath | None
    library_paths: InputPaths | None
    galaxies: PositiveInt | None
    mass_range_msun: Annotated[tuple[PositiveFloat, PositiveFloat] | None, Listed]
    distance_mpc: PositiveFloat | None
    sofia_par: InputPath | None
    tuning_trials: NonNegativeInt | None
    vnet_steps: NonNegativeInt | None
    beam: str | None
    unit: str | None
    rest_frequency: str | None
    device: str
    seed: NonNegativeInt

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for_cubes = ("training_paths", "decisions_path", "library_paths", "distance_mpc")
        for name in (*for_cubes, "beam", "unit", "rest_frequency"):
            if getattr(self, name) and not self.cube_paths:
                raise InputError(f"{name} is for your own cubes; give cube_paths too.")
        if self.library_paths and self.mass_range_msun:
            raise InputError("Give library_paths or mass_range_msun, not both.")
        if self.mass_range_msun and self.mass_range_msun[0] > self.mass_range_msun[1]:
            raise InputError("mass_range_msun must be [lowest, highest].")
        if set(self.training_paths or ()) & set(self.cube_paths or ()):
            raise InputError("training_paths must not repeat a cube of cube_paths, the test cubes.")
        pick_device(self.device)
        self.finders()
        if self.decisions_path:
            Decisions(self.decisions_path).history()
        return self

    @property
    def most_trials(self) -> int:
        """How many settings to try for each finder."""
        given = self.tuning_trials
        return PRESETS[self.preset].tuning_trials if given is None else given

    def vnet_options(self) -> dict[str, Any] | None:
        """Return the keywords for `vnet.train_vnet`, or None if no network is to be trained."""
        options = PRESETS[self.preset].vnet | {"seed": self.seed, "device": self.device}
        options |= {} if self.vnet_steps is None else {"steps": self.vnet_steps}
        return options if "vnet" in self.methods and options["steps"] else None

    def finders(self) -> dict[str, dict[str, Any]]:
        """Return the settings from which each method starts."""
        sofia = PAPER_SOFIA
        if self.sofia_par:
            own = read_sofia_settings(self.sofia_par)
            # A parameter file's inputs and outputs belong to one cube.
            keys = (key for key in own.changed if not key.startswith(("input.", "output.")))
            sofia = {key: own[key] for key in (*keys, *GRIDS["sofia"])}
        starts: dict[str, dict[str, Any]] = {"sofia": sofia, "vnet": {"device": self.device}}
        return {method: dict(starts.get(method, {})) for method in self.methods}

    def fields(self) -> tuple[list[Field], list[Field]]:
        """Return the fields to train and tune on, and those to test on."""
        preset, random = PRESETS[self.preset], np.random.default_rng(self.seed)

        def seed() -> int:
            return int(random.integers(2**63))

        def pointing() -> list[Field]:
            return [
                simulated_field(
                    window,
                    preset.shape,
                    galaxies=self.galaxies or preset.galaxies,
                    mass_msun=self.mass_range_msun or masses,
                    noise_factor=preset.noise_factor,
                    seed=seed(),
                )
                for window, masses in preset.masses_msun.items()
            ]

        if not self.cube_paths:
            return pointing(), pointing()
        cubes = {
            path: self._read(path) for path in (*self.cube_paths, *(self.training_paths or ()))
        }
        decisions = Decisions(self.decisions_path) if self.decisions_path else None
        unique = len({path.stem for path in cubes}) == len(cubes)
        training, test = list[Field](), list[Field]()
        for number, (path, cube) in enumerate(cubes.items(), 1):
            name = path.stem if unique else f"{number} {path.stem}"
            finds = [find(cube, method=m, settings=s) for m, s in self.finders().items()]
            options, tested = self._insertion(cube), path in self.cube_paths
            if tested or decisions:
                own = observed_field(name, cube, finds, decisions=decisions, seed=seed(), **options)
                (test if tested else training).append(own)
            if not (tested and self.training_paths):
                training.append(mirrored_field(name, cube, finds, seed=seed(), **options))
        return training, test

    def _insertion(self, cube: Cube) -> dict[str, Any]:
        galaxies = self.galaxies or min(room_for(cube), PRESETS["paper"].galaxies)
        options: dict[str, Any] = {"galaxies": galaxies, "distance_mpc": self.distance_mpc}
        if self.library_paths:
            return options | {"library": self.library_paths}
        masses = self.mass_range_msun
        population = Population(snr=None, mass_msun=masses) if masses else _IN_REAL_CUBES
        return options | {"population": population}

    def _read(self, path: Path) -> Cube:
        """Open a cube, and refuse it before any search if it cannot take the mocks."""
        cube = read_cube(path, beam=self.beam, unit=self.unit, rest_frequency=self.rest_frequency)
        options = self._insertion(cube)
        options["galaxies"] = 1
        try:
            insert(cube, **options)
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from None
        return cube
