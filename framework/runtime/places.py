"""Where a program runs."""

from __future__ import annotations

import re
from dataclasses import dataclass

from framework.ir import InvalidArgumentError
from framework.ops.lazy import torch


@dataclass(frozen=True)
class CPUPlace:
    def __str__(self) -> str:
        return "cpu"


@dataclass(frozen=True)
class CUDAPlace:
    device_id: int = 0

    def __str__(self) -> str:
        return f"cuda:{self.device_id}"


Place = CPUPlace | CUDAPlace | str


def why_no_cuda() -> str | None:
    """None if CUDA can be used, else the reason as a sentence."""
    if torch.cuda.is_available():
        return None
    if torch.version.cuda is None:
        return f"CUDA is not available: torch {torch.version.__version__} is a CPU-only build."
    return "CUDA is not available: torch finds no NVIDIA GPU or driver."


def usable_devices() -> tuple[list[str], str | None]:
    """Their names, and why there is no GPU among them if there is none."""
    reason = why_no_cuda()
    return ["cpu", *(f"cuda:{index}" for index in range(0 if reason else torch.cuda.device_count()))], reason


def device_of(place: Place) -> torch.device:
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", str(place))
    if match is None:
        raise InvalidArgumentError(f"The device must be 'cpu', 'cuda' or 'cuda:N'. But received '{place}'.")
    if str(place) == "cpu":
        return torch.device("cpu")
    if reason := why_no_cuda():
        raise InvalidArgumentError(f"{reason} Run on 'cpu' instead.")
    index = int(match[1] or 0)
    if index >= torch.cuda.device_count():
        raise InvalidArgumentError(f"There is no CUDA device {index}: torch finds {torch.cuda.device_count()}.")
    return torch.device("cuda", index)
