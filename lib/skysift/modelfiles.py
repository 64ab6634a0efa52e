"""The one format for trained networks: a folder with weights and a JSON card. No pickle."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from .errors import InputError
from .files import PathLike, atomic_path

FORMAT_VERSION = 1
CARD = "model.json"
WEIGHTS = "weights.safetensors"


def write_tensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    """Write ``tensors`` atomically as safetensors."""
    with atomic_path(path) as partial:
        partial.write_bytes(save({name: t.cpu().contiguous() for name, t in tensors.items()}))


def tensors_under(prefix: str, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return the tensors whose names start with ``prefix``, by the rest of their names."""
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}


def save_model(folder: PathLike, network: torch.nn.Module, card: dict[str, Any]) -> None:
    """Write ``network`` and its ``card``: the architecture, preprocessing and origin."""
    write_tensors(Path(folder) / WEIGHTS, network.state_dict())
    with atomic_path(Path(folder) / CARD) as partial:
        partial.write_text(json.dumps({"format_version": FORMAT_VERSION, **card}, indent=2) + "\n")


def read_model(folder: PathLike) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """Return a model folder's card and weights."""
    folder = Path(folder)
    try:
        card = json.loads((folder / CARD).read_bytes())
        version = card["format_version"]
        weights = load_file(folder / WEIGHTS)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(
            f"{folder} is not a model folder with a readable {CARD} and {WEIGHTS}: {error}"
        ) from None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{folder} has model format {version} and this skysift reads {FORMAT_VERSION}; "
            "upgrade skysift."
        )
    return card, weights
