"""Commands on one thread, with their time and memory; and functions timed side by side."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

IMPASTO = [sys.executable, "-m", "impasto"]
DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")
"""Where everything trains and samples. `run.py --device` sets it."""


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_megabytes: float


def call(*words: object, threads: int = 1) -> Finished:
    start, environment = time.monotonic(), os.environ | {"OMP_NUM_THREADS": str(threads)}
    command = [str(word) for word in words]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(command)}")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Finished(output, time.monotonic() - start, usage.ru_maxrss / unit)


def train(
    recipe: str, data: Path, run: Path, seconds: float, seed: int, *more: str, threads: int = 1
) -> Finished:
    settings = f"train.minutes={seconds / 60}", f"train.seed={seed}", f"train.device={DEVICE}"
    return call(*IMPASTO, "train", recipe, data, "--out", run, *settings, *more, threads=threads)


def seconds_of(function: Callable[[], object]) -> float:
    import torch  # not sooner: a child's peak memory starts from what its parent holds

    wait = torch.get_device_module(torch.device(DEVICE)).synchronize
    wait()
    start = time.perf_counter()
    function()
    wait()
    return time.perf_counter() - start


def side_by_side(*functions: Callable[[], object], rounds: int) -> list[tuple[float, float]]:
    """For each function: its least time, and the median of its ratios to the first one's."""
    table = [[seconds_of(function) for function in functions] for _ in range(rounds + 1)][1:]
    return [
        (min(row[i] for row in table), statistics.median(row[i] / row[0] for row in table))
        for i in range(len(functions))
    ]


def matmul_peak() -> float:
    """Operations per second in a large product: float32 on a CPU, and bf16 on a GPU."""
    import torch

    side, dtype = (1536, torch.float32) if DEVICE == "cpu" else (8192, torch.bfloat16)
    matrix = torch.randn(side, side, dtype=dtype, device=DEVICE)
    return 2 * side**3 / side_by_side(lambda: matrix @ matrix, rounds=5)[0][0]


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print it in Markdown, each row as soon as it is there."""
    header = list(header)
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
