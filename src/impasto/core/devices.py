"""Choosing a device, and the memory layout that suits it."""

import os
import shutil
import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import TypeVar

import torch
from torch import nn

from impasto.core.errors import UserError
from impasto.core.notices import warn

M = TypeVar("M", bound=nn.Module)

_INSTALL_PAGE = "https://pytorch.org/get-started/locally/"


def choose_device(name: str = "auto") -> torch.device:
    """The device that `name` means for this process: under torchrun, the GPU of its local rank."""
    several = int(os.environ.get("WORLD_SIZE", "1")) > 1
    has_mps = torch.backends.mps.is_available()
    if name == "auto":
        if torch.cuda.is_available():
            name = "cuda"
        elif has_mps and not several:
            name = "mps"
        else:
            name = "cpu"
            _warn_of_an_unused_gpu()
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


@cache  # once in a process
def _warn_of_an_unused_gpu() -> None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (card := _nvidia_card()):
        return
    cause = f"is a build without CUDA. Install one with CUDA: {_INSTALL_PAGE}"
    if torch.version.cuda:
        cause = (
            f"cannot start CUDA {torch.version.cuda} on it. Update the NVIDIA driver, check "
            f"CUDA_VISIBLE_DEVICES, or install a build for an older CUDA: {_INSTALL_PAGE}"
        )
    warn(
        f"THE GPU IS NOT BEING USED, and the CPU is many times slower. This machine has a GPU "
        f"({card}), but PyTorch {torch.__version__} {cause}\n"
        "To use the CPU without this warning, give train.device=cpu or --device cpu."
    )


def _nvidia_card() -> str:
    """The name of the first card that NVIDIA's driver knows, or nothing."""
    if program := shutil.which("nvidia-smi"):
        command = [program, "--query-gpu=name", "--format=csv,noheader"]
        with suppress(OSError, subprocess.SubprocessError):
            names = subprocess.run(command, capture_output=True, check=True, timeout=10).stdout
            return names.decode(errors="replace").partition("\n")[0].strip()
    return ""


def memory_format(device: torch.device) -> torch.memory_format:
    """The layout for images and convolutions' weights: channels-last, except on MPS.

    There it makes convolutions slow, and the gradients of pooling and batch norm wrong.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def place(module: M, device: torch.device) -> M:
    """`module.to(device)`, with its weights made contiguous where channels-last does not suit."""
    if memory_format(device) == torch.contiguous_format:
        module.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return module.to(device)


def eagerly() -> AbstractContextManager[object]:
    """Set compiled code aside. There is none before the slow import of the compiler."""
    is_loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_loaded else nullcontext()
