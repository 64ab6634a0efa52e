"""The parameters of the H I notebooks."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import astropy.units as u
import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from ..errors import InputError
from ..parameters import InputPath, Listed, Parameters
from .distances import hubble_distances, read_distances
from .sofia.parfile import read_sofia_settings
from .sofia.settings import SofiaSettings
from .sofia_files import FOR_IMAGE_PIPELINE

_READ_OPTIONS = {"hdu", "beam", "unit", "blank", "stokes"}
_READ_OPTIONS |= {"rest_frequency", "spectral_unit", "convention", "frame"}
# The simulated cube's noise rises towards its edges, and it has room for negative detections.
_FOR_SIMULATION = {
    "scaleNoise.enable": True,
    "scaleNoise.mode": "local",
    "scaleNoise.windowXY": 31,
    "scaleNoise.windowZ": 51,
    "scaleNoise.interpolate": True,
    "scfind.threshold": 3.5,
    "linker.minSizeXY": 3,
    "linker.minSizeZ": 3,
    "reliability.enable": True,
    "reliability.minSNR": 5,
}


class SourceFindingParameters(Parameters):
    """See the parameters cell of ``06_hi_source_finding.ipynb``."""

    notebook = "hi_source_finding"
    outputs = ("labels.fits", "sources.ecsv", "mom0.fits", "mom1.fits", "mom2.fits")

    cube_path: InputPath | None
    method: Literal["sofia"]
    sofia_par: InputPath | None
    sofia_changes: Annotated[list[str] | None, Listed]
    sofia_files: bool
    memory_limit: str | None
    hdu: str | None
    beam: str | None
    unit: str | None
    blank: Annotated[float | Literal["auto"] | None, Field(union_mode="left_to_right")]
    stokes: str | None
    rest_frequency: str | None
    spectral_unit: str | None
    convention: Literal["radio", "optical", "relativistic"] | None
    frame: str | None
    distance_mpc: PositiveFloat | None
    distance_path: InputPath | None
    cosmology: str | None
    gallery_size: NonNegativeInt
    seed: NonNegativeInt

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.distance_mpc and self.distance_path:
            raise InputError("Give distance_mpc or distance_path, not both.")
        # Both would otherwise be refused only after the search.
        self.distances()
        hubble_distances(np.empty(0), self.cosmology)
        settings, folder = self.settings(), self.output_dir / "sofia"
        # The notebook writes in an empty staging folder, where the writer sees no earlier file.
        if not settings["output.overwrite"] and any(p.is_file() for p in folder.rglob("*")):
            raise InputError(
                f"{folder} holds files and output.overwrite is false; give another output_dir."
            )
        named = settings["input.data"]
        if self.cube_path is None and named:
            self.cube_path = Path(named).expanduser().absolute()
            if not self.cube_path.is_file():
                raise InputError(f"input.data = {named} does not exist; give cube_path.")
        options = self.read_options().items()
        given = sorted(key for key, value in options if value not in (None, "auto"))
        if self.cube_path is None and given:
            raise InputError(f"{given[0]} describes a file; give cube_path too.")
        return self

    def settings(self) -> SofiaSettings:
        """Return those of ``sofia_par``, else SoFiA's defaults, with ``sofia_changes`` made."""
        changes: dict[str, Any] = {}
        # Reading "[a=1, 2, b=3]" as a list has cut values that hold commas.
        lines = re.split(r",\s*(?=[A-Za-z][\w.]*\s*=)", ",".join(self.sofia_changes or ()))
        for change in filter(None, lines):
            key, equals, value = change.partition("=")
            if not equals:
                raise InputError(f"sofia_changes holds {change!r}; write each as key=value.")
            changes[key.strip()] = value
        if self.sofia_files:
            changes |= FOR_IMAGE_PIPELINE | {"parameter.physical": True}
        if self.sofia_par:
            return read_sofia_settings(self.sofia_par).replace(changes)
        simulated = self.cube_path is None and not changes.get("input.data")
        start = {"parameter.physical": True} | (_FOR_SIMULATION if simulated else {})
        return SofiaSettings(start).replace(changes)

    def distances(self) -> Any:
        """Return the ``distances`` argument of `measure`."""
        return read_distances(
            self.distance_mpc * u.Mpc if self.distance_mpc else self.distance_path
        )

    def read_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `skysift.read_cube`."""
        return self.model_dump(include=_READ_OPTIONS)

    def inputs(self) -> list[Path]:
        return [*super().inputs(), *(path for path in self.settings().files if path.is_file())]
