"""What a run's result depends on: its inputs, its parameters and the software."""

import hashlib
import platform
from importlib.metadata import version
from pathlib import Path

from .cache import file_state
from .parameters import Parameters

_LIBRARIES = ("skysift", "numpy", "scipy", "astropy", "numba", "scikit-image", "torch", "dask")


def versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that compute."""
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


def _files(paths: list[Path]) -> list[Path]:
    """Return the files among ``paths``, with the JSON files and weights of the folders."""
    return [
        item
        for path in paths
        for item in (
            sorted([*path.glob("*.json"), *path.glob("*.safetensors")]) if path.is_dir() else [path]
        )
    ]


def checksums(paths: list[Path]) -> dict[str, str]:
    """Return the SHA-256 of each input file."""
    sums = {}
    for path in _files(paths):
        with path.open("rb") as file:
            sums[str(path)] = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
    return sums


def fingerprint(parameters: Parameters) -> str:
    """Return a name that changes with the parameters, the inputs, the code or the shipped weights.

    It goes by the files' sizes and times, so that work need not wait for their checksums.
    """
    own = Path(__file__).parent.rglob("*")
    code = sorted(path for path in own if path.suffix in (".py", ".json", ".safetensors"))
    states = [(str(path), file_state(path)) for path in (*_files(parameters.inputs()), *code)]
    facts = parameters.model_dump_json(exclude={"scheduler"}), versions(), states
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]
