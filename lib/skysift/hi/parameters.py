"""The parameters of the H I notebooks."""

import re
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import astropy.units as u
from pydantic import NonNegativeInt, PositiveFloat, model_validator

from ..errors import InputError
from ..parameters import Blank, InputPath, Listed, PiecewiseParameters
from .distances import check_cosmology, read_distances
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

_SETTINGS = {"default": "DefaultSettings", "mto": "MtoSettings", "vnet": "VNetSettings"}


def _assignments(name: str, items: list[str] | None) -> dict[str, Any]:
    """Read a parameter that lists ``key=value``."""
    values = {}
    # Reading "[a=1, 2, b=3]" as a list has cut values that hold commas.
    for item in filter(None, re.split(r",\s*(?=[A-Za-z][\w.]*\s*=)", ",".join(items or ()))):
        key, equals, value = item.partition("=")
        if not equals:
            raise InputError(f"{name} holds {item!r}; write each as key=value.")
        values[key.strip()] = value.strip()
    return values


class SourceFindingParameters(PiecewiseParameters):
    """See the parameters cell of ``06_hi_source_finding.ipynb``."""

    notebook = "hi_source_finding"
    outputs = ("labels.fits", "sources.ecsv", "mom0.fits", "mom1.fits", "mom2.fits")

    cube_path: InputPath | None
    method: Literal["default", "sofia", "mto", "vnet"] | None
    finder_settings: Annotated[list[str] | None, Listed]
    inject_galaxies: NonNegativeInt
    sofia_par: InputPath | None
    sofia_changes: Annotated[list[str] | None, Listed]
    sofia_files: bool
    memory_limit: str | None
    hdu: str | None
    beam: str | None
    unit: str | None
    blank: Blank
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
        for_sofia = "sofia_par" if self.sofia_par else self.sofia_changes and "sofia_changes"
        self.method = self.method or ("sofia" if for_sofia else "default")
        if for_sofia and self.method != "sofia":
            raise InputError(
                f"{for_sofia} is for method='sofia'; for {self.method!r}, use finder_settings."
            )
        if self.finder_settings and self.method == "sofia":
            raise InputError("finder_settings is not for method='sofia'; use sofia_changes.")
        self.search_settings()
        # Both would otherwise be refused only after the search.
        self.distances()
        check_cosmology(self.cosmology)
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
        changes = _assignments("sofia_changes", self.sofia_changes)
        if self.sofia_files:
            changes |= FOR_IMAGE_PIPELINE | {"parameter.physical": True}
        if self.sofia_par:
            return read_sofia_settings(self.sofia_par).replace(changes)
        simulated = self.cube_path is None and not changes.get("input.data")
        start = {"parameter.physical": True} | (_FOR_SIMULATION if simulated else {})
        return SofiaSettings(start).replace(changes)

    def search_settings(self) -> Any:
        """Return the ``settings`` argument of `find`, whatever the method."""
        if self.method == "sofia":
            return self.settings()
        module = import_module(f"{__package__}.{self.method}.settings")
        kind = getattr(module, _SETTINGS[str(self.method)])
        return kind.check(_assignments("finder_settings", self.finder_settings))

    def distances(self) -> Any:
        """Return the ``distances`` argument of `measure`."""
        return read_distances(
            self.distance_mpc * u.Mpc if self.distance_mpc else self.distance_path
        )

    def read_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `skysift.read_cube`."""
        return self.model_dump(include=_READ_OPTIONS)

    def inputs(self) -> list[Path]:
        model = getattr(self.search_settings(), "model", None)
        named = [*self.settings().files, *([model] if model else [])]
        return [*super().inputs(), *(path for path in named if path.exists())]
