"""The parameters of the explorer's notebook."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import NonNegativeInt, model_validator

from .errors import InputError
from .parameters import InputPath, Listed, OutputPath, Parameters
from .runs import Run, open_run


def searched(run: Run) -> object:
    """Return a value that is the same for runs on the same map or cube."""
    if "searched" in run.record:
        return run.folder
    path = run.parameters.get("map_path") or run.parameters.get("cube_path")
    return (path, run.parameters.get("hdu")) if path else (run.notebook, run.record["seed"])


class ExploreParameters(Parameters):
    """See the parameters cell of ``08_explore.ipynb``."""

    notebook = "explore"

    run_dirs: Annotated[list[InputPath] | None, Listed]
    layer_paths: Annotated[list[InputPath] | None, Listed]
    optical: str | None
    decisions_path: OutputPath | None
    seed: NonNegativeInt

    @model_validator(mode="after")
    def _runs_have_catalogues(self) -> Self:
        for run in map(open_run, self.run_dirs or ()):
            if "filaments" not in run and "sources" not in run:
                raise InputError(f"{run.folder} is a {run.notebook} run, which has no catalogue.")
        return self

    def inputs(self) -> list[Path]:
        return [*(self.run_dirs or ()), *(self.layer_paths or ())]

    def decisions_file(self) -> Path:
        """Return where decisions go. Those on simulated sources never mix with real ones."""
        name = "decisions.ecsv" if self.run_dirs else f"simulated-{self.seed}.decisions.ecsv"
        return self.decisions_path or self.output_dir / name

    def groups(self, catalogue: str) -> list[list[Run]]:
        """Return the runs that have this product, in one list for each map or cube."""
        groups: dict[object, list[Run]] = {}
        for run in map(open_run, self.run_dirs or ()):
            if catalogue in run:
                groups.setdefault(searched(run), []).append(run)
        return list(groups.values())
