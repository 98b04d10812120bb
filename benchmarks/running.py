"""Commands on one thread, with their time and memory; and functions timed side by side."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

IMPASTO = [sys.executable, "-m", "impasto"]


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
    settings = f"train.minutes={seconds / 60}", f"train.seed={seed}", "train.device=cpu", *more
    return call(*IMPASTO, "train", recipe, data, "--out", run, *settings, threads=threads)


def side_by_side(*functions: Callable[[], object], rounds: int) -> list[tuple[float, float]]:
    """For each function: its least time, and the median of its ratios to the first one's."""

    def seconds(function: Callable[[], object]) -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    table = [[seconds(function) for function in functions] for _ in range(rounds + 1)][1:]
    return [
        (min(row[i] for row in table), statistics.median(row[i] / row[0] for row in table))
        for i in range(len(functions))
    ]
