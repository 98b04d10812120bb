"""Performance settings: mixed precision, compilation, and PyTorch's process-wide switches."""

import importlib.util
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal

import torch
from torch import nn

from impasto.core.errors import UserError
from impasto.engine import cpu
from impasto.engine.compiler import Compiler

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

# A cold compile takes minutes and saves about a tenth of a CPU step, or more of a GPU's.
_STEPS_THAT_REPAY = {"cpu": 30_000, "cuda": 20_000}
_MINUTES_THAT_REPAY = {"cpu": 180, "cuda": 30}


def choose_precision(name: str, device: torch.device) -> str:
    if device.type != "cuda":
        # Most CPUs emulate the 16-bit types, ten or more times slower than float32.
        return "fp32" if name == "auto" else name
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if name == "bf16" and not has_bf16:
        raise UserError("train.precision=bf16 needs a newer GPU than this one. Use fp16, or auto.")
    if name != "auto":
        return name
    return "bf16" if has_bf16 else "fp16"


def _can_compile(device: torch.device) -> bool:
    compilers = os.environ.get("CXX", "g++"), "clang++", "cl"
    if not any(map(shutil.which, compilers)):
        return False
    if device.type == "cuda":
        return (
            bool(importlib.util.find_spec("triton")) and torch.cuda.get_device_capability()[0] > 6
        )
    return True


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def repays_compiling(
    device: torch.device, steps: int | None, minutes: float | None
) -> bool | Literal["cuda_graphs"]:
    """What `train.compile=auto` comes to. With neither length, the run has no end.

    Graphs add seconds to the minutes of compiling. A step that is not bound by its launches
    loses only memory to them, and they are dropped if that runs out.
    """
    if device.type not in _STEPS_THAT_REPAY or not _can_compile(device):
        return False
    if minutes is not None:
        repays = minutes >= _MINUTES_THAT_REPAY[device.type]
    else:
        repays = steps is None or steps >= _STEPS_THAT_REPAY[device.type]
    return "cuda_graphs" if repays and can_capture(device) else repays


def compile_in_place(network: nn.Module, mode: str, device: torch.device) -> Compiler:
    """Compile `network`, or say what this machine lacks for that."""
    if mode == "cuda_graphs" and not can_capture(device):
        raise UserError("train.compile=cuda_graphs needs a CUDA device. Set it to true or false.")
    if mode != "aot_eager" and not _can_compile(device):
        raise UserError(
            "train.compile needs a C++ compiler, and on a GPU also Triton. "
            "Install them, or set train.compile=false."
        )
    return Compiler(network, mode)


def make_cublas_deterministic() -> None:
    """cuBLAS needs a fixed workspace for that, and its size is read at the first matrix product."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


@contextmanager
def tuned(device: torch.device, *, deterministic: bool) -> Iterator[None]:
    """The process-wide switches for training, set for a while and then put back."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    with ExitStack() as stack:
        if device.type == "cpu":
            stack.enter_context(cpu.managed_heap())
            stack.enter_context(cpu.fastest_products())
        if device.type == "cuda":
            stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            cudnn.benchmark = not deterministic  # it times its kernels, and takes the fastest
        if device.type == "cuda" and matmul.fp32_precision == "none":  # or the caller has chosen
            # The older switch sets both. PyTorch raises if the two are found to disagree.
            stack.callback(setattr, matmul, "fp32_precision", "none")
            stack.callback(setattr, matmul, "allow_tf32", False)
            matmul.allow_tf32 = True  # convolutions have TF32 already
        if deterministic:
            before = torch.are_deterministic_algorithms_enabled()
            stack.callback(torch.use_deterministic_algorithms, before)
            torch.use_deterministic_algorithms(True)
        yield
