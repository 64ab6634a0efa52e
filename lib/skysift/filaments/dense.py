"""Running a trained dense UNet on blocks of a map."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from ..devices import pick_device
from ..errors import InputError
from ..modelfiles import read_model
from .features import Preprocessing
from .unet import DenseUNet

#: Pixels beyond the preprocessing's reach that change a probability noticeably.
CONTEXT = 66


class DenseDetector:
    """A model folder's network with its preprocessing.

    It computes in float32 (on CUDA, TF32 where there is that), so that a mask does not depend on
    tile size or units through rounding.
    """

    min_area = 16

    def __init__(self, folder: Path, device: str, name: str) -> None:
        card, weights = read_model(folder)
        where = pick_device(device)
        self.name, self.device = name, str(where)
        try:
            if card["architecture"] != "dense-unet":
                raise InputError(f"its architecture {card['architecture']!r} is unknown")
            with torch.device("meta"):  # The weights, not the card, decide how much is allocated.
                network = DenseUNet(**card["network"])
            network.load_state_dict(weights, assign=True)
            self.preprocessing = Preprocessing(**card["preprocessing"])
            pairs = [[item["offset"], item["slope"]] for item in card["outputs"]]
            self.offsets, self.slopes = torch.tensor(pairs, device=where).T[..., None, None]
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            reason = " ".join(str(error).split())[:200]
            raise InputError(f"{folder} is not a filament model: {reason}") from None
        self.network = network.to(where, memory_format=torch.channels_last).eval()  # type: ignore
        self.alignment = network.alignment
        self.reach = self.preprocessing.reach + CONTEXT

    def __call__(self, block: np.ndarray, rounding: float) -> np.ndarray:
        """Return the probability of the likeliest kind of filament at each pixel."""
        height, width = block.shape
        padding = [(0, -height % self.alignment), (0, -width % self.alignment), (0, 0)]
        features = np.pad(self.preprocessing(block, rounding), padding)
        with torch.inference_mode():
            inputs = torch.from_numpy(features)[None].to(self.device).permute(0, 3, 1, 2)
            logits = self.network(inputs)[0, :, :height, :width].contiguous()
            logits += self.offsets
            return torch.minimum(logits, self.slopes * logits).amax(0).sigmoid_().cpu().numpy()

    @contextmanager
    def shared_by(self, workers: int) -> Iterator[None]:
        """Divide torch's threads among the tiles that run at once."""
        threads = torch.get_num_threads()
        torch.set_num_threads(max(threads // workers, 1))
        try:
            yield
        finally:
            torch.set_num_threads(threads)
