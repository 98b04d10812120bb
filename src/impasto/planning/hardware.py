"""The speed and memory of a device, from which a run of `train.minutes` is sized."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch

from impasto.engine.settings import TrainSettings
from impasto.engine.tuning import DTYPES, choose_precision, tuned

NOMINAL_FLOPS = {"cpu": 3e10, "mps": 1e12, "cuda": 4e13}
"""What training achieves per second on an ordinary core, laptop GPU and data-centre GPU."""

# Measured on a core with a peak of 90 GFLOP/s. For GPUs it is an assumption.
_SHARE_OF_PEAK = 1 / 3
# A core that seems faster has a matrix coprocessor, which most of a step does not use.
_FASTEST_CORE = 4 * NOMINAL_FLOPS["cpu"]
_SECONDS_OF_TIMING = 0.25


@dataclass(frozen=True)
class Hardware:
    """One device. Speeds on a CPU are those of one core."""

    kind: str
    """cpu, cuda or mps."""
    name: str
    peak_flops: float
    """Operations per second in a large matrix product."""
    memory: int | None
    """All of its bytes, since what is free changes by the minute. None if they are not known."""

    @classmethod
    def nominal(cls, kind: str) -> Self:
        """An ordinary device of its kind, for which nothing is timed."""
        return cls(kind, kind, NOMINAL_FLOPS[kind] / _SHARE_OF_PEAK, None)

    @property
    def flops(self) -> float:
        """The operations per second that training can expect."""
        flops = _SHARE_OF_PEAK * self.peak_flops
        return min(flops, _FASTEST_CORE) if self.kind == "cpu" else flops

    @property
    def rounded_flops(self) -> float:
        """`flops` as the nominal speed times a power of two, so that noise moves no size.

        A core loses up to half of its speed while its other hardware thread is busy. So it is
        rounded towards the nominal speed, and not to the nearest.
        """
        nominal, rounded = NOMINAL_FLOPS[self.kind], math.trunc if self.kind == "cpu" else round
        return nominal * 2.0 ** rounded(math.log2(self.flops / nominal))

    def speedup(self, processes: int) -> float:
        """A run's speed over one core's or GPU's. They wait for each other, so two give 1.7."""
        workers = processes * torch.get_num_threads() if self.kind == "cpu" else processes
        return workers**0.8

    def memory_each(self, processes: int) -> int | None:
        """The bytes for one process of a run: those on a CPU share them."""
        if self.memory and self.kind == "cpu":
            return self.memory // processes
        return self.memory


def measure(device: torch.device, train: TrainSettings) -> Hardware:
    """Time the device for a quarter of a second: a GPU, in the precision that it will train in."""
    if device.type == "cpu":
        return Hardware("cpu", "CPU", _peak_of_a_core(), _main_memory())
    with tuned(device, deterministic=train.deterministic):
        peak = _matmul_peak(device, DTYPES[choose_precision(train.precision, device)], 4096)
    name = "Apple GPU" if device.type == "mps" else torch.cuda.get_device_properties(device).name
    return Hardware(device.type, name, peak, memory_of_gpu(device))


def memory_of_gpu(device: torch.device) -> int | None:
    """All of its bytes; None for a CPU."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None


def _peak_of_a_core() -> float:
    """Time one core, as on a busy machine one is often free for a moment, and all never are."""
    with using_threads(1):
        return _matmul_peak(torch.device("cpu"), torch.float32, 384)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _matmul_peak(device: torch.device, dtype: torch.dtype, side: int) -> float:
    """Time the fastest of many short products, since other work can only slow one down."""
    matrix = torch.arange(side**2, device=device).sin().view(side, side).to(dtype)
    product, synchronize = torch.empty_like(matrix), torch.get_device_module(device).synchronize

    def seconds() -> float:
        began = time.perf_counter()
        torch.mm(matrix, matrix, out=product)
        synchronize()
        return time.perf_counter() - began

    seconds()  # the first loads the kernels
    times = [seconds(), seconds()]
    while sum(times) < _SECONDS_OF_TIMING:
        times.append(seconds())
    return 2 * side**3 / min(times)


def _main_memory() -> int | None:
    if sys.platform == "win32":
        return None
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
