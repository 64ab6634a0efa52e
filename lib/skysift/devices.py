"""Choosing where, and at what precision, a network runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from .errors import InputError


def pick_device(name: str = "auto") -> torch.device:
    """Return the device called ``name``; ``"auto"`` is CUDA where there is one, else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if name not in present:
        raise InputError(
            f"device={name!r} is not on this machine; use 'auto' or one of {', '.join(present)}."
        )
    return torch.device(name)


def training_precision(device: torch.device, mixed: bool = True) -> torch.autocast:
    """Return a context that computes in bfloat16 where the hardware has it, else in float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=mixed and native)


@dataclass
class Portions:
    """Cuts batches into parts that fit a GPU's memory, and remembers the ``size`` that did."""

    size: int | None = None

    def run[Result](self, work: Callable[[list[slice]], Result], count: int) -> Result:
        """Return ``work(parts)`` for ``count`` samples, halving the parts until it fits."""
        while True:
            size = min(self.size or count, count)
            try:
                return work([slice(at, at + size) for at in range(0, count, size)])
            except torch.OutOfMemoryError:
                if size == 1:
                    raise InputError(
                        "The GPU has no memory for even one sample; free it, choose a smaller "
                        "network, or give device='cpu'."
                    ) from None
            # Only here has the exception let go of the tensors of the failed attempt.
            self.size = (size + 1) // 2
            torch.cuda.empty_cache()


@contextmanager
def threads_shared_by(workers: int) -> Iterator[None]:
    """Divide torch's threads among the pieces that run at once."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // workers, 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
