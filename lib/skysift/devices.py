"""Choosing where, and at what precision, a network runs."""

from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def threads_shared_by(workers: int) -> Iterator[None]:
    """Divide torch's threads among the pieces that run at once."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // workers, 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
