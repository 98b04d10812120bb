"""Choosing a device."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext

import torch

from impasto.core.errors import UserError


def choose_device(name: str = "auto") -> torch.device:
    """The device that `name` means for this process: under torchrun, the GPU of its local rank."""
    several = int(os.environ.get("WORLD_SIZE", "1")) > 1
    has_mps = torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps and not several else "cpu"
    kind, _, number = name.partition(":")
    if name == "cpu":
        return torch.device("cpu")
    if name == "mps":
        if not has_mps or several:
            reason = "MPS cannot be shared by processes" if has_mps else "there is no MPS here"
            raise UserError(f"The device is mps, but {reason}. Choose cpu, or auto.")
        return torch.device("mps")
    if kind != "cuda" or not (number or "0").isdecimal():
        raise UserError(f"There is no device {name!r}. Choose auto, cpu, mps, cuda or cuda:N.")
    index = int(number or 0) + int(os.environ.get("LOCAL_RANK", "0"))
    if index >= (count := torch.cuda.device_count()):
        raise UserError(
            f"This needs GPU cuda:{index}, but PyTorch {torch.__version__} sees {count} GPUs. "
            "Use fewer devices, choose cpu, or install a CUDA build of PyTorch."
        )
    return torch.device("cuda", index)


def eagerly() -> AbstractContextManager[object]:
    """Set compiled code aside. There is none before the slow import of the compiler."""
    is_loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_loaded else nullcontext()
