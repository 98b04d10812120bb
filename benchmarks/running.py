"""Commands on one thread, with their time and memory; and functions timed side by side."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trials import SCALE, timed

IMPASTO = [sys.executable, "-m", "impasto"]
DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")
"""Where everything trains and samples. `run.py --device` sets it."""


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_megabytes: float


# A process's peak memory starts from that of its parent, so a small one goes between.
_BETWEEN = """
import os, sys, time
start = time.monotonic()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.monotonic() - start} {usage.ru_maxrss}", end="")
sys.exit(bool(status))
"""


def call(*words: object, threads: int = 1) -> Finished:
    command, environment = list(map(str, words)), os.environ | {"OMP_NUM_THREADS": str(threads)}
    between = sys.executable, "-S", "-c", _BETWEEN
    done = subprocess.run([*between, *command], env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(f"Failed: {' '.join(command)}")
    output, _, last = done.stdout.rpartition("\n")
    seconds, peak = map(float, last.split())
    return Finished(output, seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))


def train(
    recipe: str, data: Path, run: Path, seconds: float, seed: int, *more: str, threads: int = 1
) -> Finished:
    """Train through the command line, unless that run has been trained whole."""
    minutes = SCALE * seconds / 60
    settings = f"train.minutes={minutes}", f"train.seed={seed}", f"train.device={DEVICE}", *more
    command = *IMPASTO, "train", recipe, data, "--out", run, *settings
    task = [recipe, data.name, *settings]
    return Finished(*timed(run, task, lambda: call(*command, threads=threads)))


def train_peer(
    script: str, data: Path, run: Path, seconds: float, *more: object, python: str = sys.executable
) -> int:
    """Run a peer's script, which writes RUN/results, unless that has been done. Gives its steps."""
    words = SCALE * seconds, *more
    command = python, Path(__file__).with_name(script), data, run / "results", *words
    return timed(run, [script, data.name, *words], lambda: int(call(*command).output.split()[-1]))


def sample(run: Path, **options: object) -> Path:
    """Draw into RUN/results, and give that folder."""
    import impasto

    model = impasto.load(run, device=DEVICE)
    impasto.sample(model, out=run / "results", overwrite=True, **options)
    return run / "results"


def translate(run: Path, inputs: Path) -> Path:
    """Translate into RUN/results, and give that folder."""
    import impasto

    model = impasto.load(run, device=DEVICE)
    impasto.translate(model, inputs, out=run / "results", overwrite=True)
    return run / "results"


def steps_of(run: Path) -> int:
    import impasto

    return impasto.Run(run).step


def folders(description: str | None) -> argparse.ArgumentParser:
    """The arguments that every part takes: the folder of datasets, and one for its work."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="holds the datasets of docs/benchmarks.md")
    parser.add_argument("--out", type=Path, required=True)
    return parser


def seconds_of(function: Callable[[], object]) -> float:
    import torch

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


def matmul_peak(
    precision: str = "fp32" if DEVICE == "cpu" else "bf16",
    timer: Callable[[Callable[[], object]], float] = seconds_of,
) -> float:
    """Operations per second in a large product. On a CPU, by the faster of PyTorch's libraries."""
    import torch

    from impasto.engine.tuning import DTYPES

    side = 1536 if DEVICE == "cpu" else 8192
    forms = [torch.randn(side, side, dtype=DTYPES[precision], device=DEVICE)]
    if DEVICE == "cpu" and precision == "fp32" and torch.backends.mkldnn.is_available():
        forms.append(forms[0].to_mkldnn())
    products = [partial(torch.nn.functional.linear, matrix, matrix) for matrix in forms]
    return 2 * side**3 / min(map(timer, products * 5))


def fastest_precision() -> AbstractContextManager[object]:
    """bf16 where the device has it, as a timed run of ours may choose."""
    import torch

    from impasto.engine.cpu import has_bf16

    return torch.autocast(torch.device(DEVICE).type, torch.bfloat16, DEVICE != "cpu" or has_bf16())


def median_and_range(values: list[float], digits: int) -> str:
    spread = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{statistics.median(values):.{digits}f}{spread}"


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Print it in Markdown, each row as soon as it is there."""
    header = list(header)
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
