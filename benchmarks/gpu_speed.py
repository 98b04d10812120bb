"""The steps of the default networks for half an hour on a GPU, beside plain loops.

    BENCHMARK_DEVICE=cuda python benchmarks/gpu_speed.py [NAME ...] [--compile]

The batches are random, and on the card already. The batch is halved until the plain loop fits.
On the CPU the sizes are tiny, and only try the script.
"""

import argparse
import gc
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import torch
from gpu_runs import MINUTES, sized_for_a_gpu, write_resnet18
from running import DEVICE, matmul_peak, seconds_of, table
from steppers import Built, Stepper, in_a_plain_loop, operations_of, through_the_engine

from impasto.core.devices import choose_device, place
from impasto.core.errors import UserError
from impasto.engine.learner import MicroBatchTooLarge

IS_TRIAL, IS_CUDA = DEVICE == "cpu", DEVICE.startswith("cuda")
# The first steps choose kernels, find a loss scale and capture graphs.
WARM_UP, TIMED = (0, 1) if IS_TRIAL else (5, 10)
SIZES = {"side": 128, "share": 1e-4} if IS_TRIAL else {}


def built(name: str, backbone: Path, device: torch.device, halvings: int) -> Built:
    gc.collect()
    recipe, settings, shapes = sized_for_a_gpu(name, backbone, **SIZES)
    size = 2 if IS_TRIAL else max(1, settings.train.batch_size >> halvings)
    batch = {key: 2 * torch.rand(size, *shape, device=device) - 1 for key, shape in shapes.items()}
    with torch.no_grad():
        place(recipe, device).initialize(batch)
    run = Built(recipe, settings, lambda _: batch)
    return run.with_train(batch_size=size, micro_batch_size=size)


def measured(stepper: AbstractContextManager[Stepper]) -> tuple[float, str]:
    """Steps per second, and the most memory that they hold."""
    with stepper as step:
        for number in range(WARM_UP):
            step(number)
            if number == 0 and IS_CUDA:  # leave out what the search for kernels has needed
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
        seconds = seconds_of(lambda: [step(number) for number in range(TIMED)])
    memory = f"{torch.cuda.max_memory_reserved() / 2**20:,.0f} MB" if IS_CUDA else "not measured"
    return TIMED / seconds, memory


def cells(build: Callable[[], Built], device: torch.device, peak: float, choice: object) -> list:
    run = build()
    size = run.settings.train.batch_size
    with in_a_plain_loop(run, device) as step:
        operations = operations_of(partial(step, 0))
    del run, step
    plain = measured(in_a_plain_loop(build(), device))
    ours = measured(
        through_the_engine(build().with_train(precision="auto", compile=choice), device)
    )
    both = (f"{rate:,.1f}, {rate * operations / peak:.0%}, {held}" for rate, held in (ours, plain))
    return [size, *both, f"{ours[0] / plain[0]:.2f}x"]


def row(name: str, backbone: Path, device: torch.device, peak: float, choice: object) -> list:
    for halvings in range(6):
        try:
            build = partial(built, name, backbone, device, halvings)
            return [f"`{name}`", *cells(build, device, peak, choice)]
        except (torch.OutOfMemoryError, MicroBatchTooLarge):
            continue
    return [f"`{name}`", "too large for this card", "", "", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MINUTES))
    parser.add_argument("--compile", action="store_true", help="ours with train.compile=true")
    options = parser.parse_args()
    try:
        device = choose_device(DEVICE)
    except UserError as error:
        raise SystemExit(str(error)) from None
    if IS_CUDA:
        torch.cuda.set_device(device)
    peak, choice = matmul_peak(), options.compile or "auto"
    print(f"The matmul peak is {peak / 1e12:,.3g} TFLOP/s, in {'fp32' if IS_TRIAL else 'bf16'}.\n")
    with tempfile.TemporaryDirectory() as folder:
        backbone = write_resnet18(Path(folder))
        rows = (row(name, backbone, device, peak, choice) for name in options.names)
        table(["Step", "Batch", "Ours: steps/s, share of peak, memory", "Plain", "Speed-up"], rows)


if __name__ == "__main__":
    main()
