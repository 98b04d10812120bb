"""The steps of step_speed.py at the sizes of their presets, which are large enough to fill a card.

    BENCHMARK_DEVICE=cuda python benchmarks/gpu_speed.py [NAME ...] [--compile]

The plain loops are eager and in float32. On the CPU the sizes are tiny, and only try the script.
"""

import argparse
import gc
from typing import NamedTuple

import torch
from running import DEVICE, matmul_peak, seconds_of, table
from step_speed import CASES, stepper
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from impasto.core.devices import choose_device
from impasto.core.errors import UserError
from impasto.engine.learner import MicroBatchTooLarge

IS_TRIAL, IS_CUDA = DEVICE == "cpu", DEVICE.startswith("cuda")
# The first steps choose kernels, find a loss scale and capture graphs.
WARM_UP, TIMED = (0, 1) if IS_TRIAL else (10, 20)
_AS_IN_DIFFUSERS = {"dropout": 0, "head_width": 8, "attention_bias": True}
SIZES = {
    "unet": {"batch_size": 64, "settings": {"model.network": _AS_IN_DIFFUSERS, "ema.decay": 0}},
    "vqvae": {"side": 128, "batch_size": 32},
    "cyclegan": {"side": 256, "settings": {"pool": 0}},
    "biggan_deep": {"batch_size": 32, "settings": {}},
    "dvae": {"side": 128, "batch_size": 32, "settings": {}},
}


class Speed(NamedTuple):
    steps_per_second: float
    peak_bytes: int
    operations: int
    """In one step. They are counted for a plain loop only."""


def measure(name: str, form: str) -> Speed:
    gc.collect()
    operations = 0
    with stepper(name, form) as step:
        if form == "plain":
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                step()
            operations = counter.get_total_flops()
        for number in range(WARM_UP):
            # Leave out what the count and the search for kernels have needed.
            if number == 1 and IS_CUDA:
                torch.cuda.reset_peak_memory_stats()
            step()
        seconds = seconds_of(lambda: [step() for _ in range(TIMED)])
    return Speed(TIMED / seconds, torch.cuda.max_memory_allocated() if IS_CUDA else 0, operations)


def row(name: str, form: str, peak: float) -> list[str]:
    sizes = {"side": 32, "batch_size": 2} if IS_TRIAL else SIZES[name]
    case = CASES[name] = CASES[name]._replace(**sizes)
    title = f"{case.title}, {case.side} px, batch {case.batch_size}"
    try:
        plain, ours = measure(name, "plain"), measure(name, form)
    except (torch.OutOfMemoryError, MicroBatchTooLarge):
        return [title, "too large for this card", "", ""]
    cells = [
        f"{speed:,.1f}, {speed * plain.operations / peak:.0%}, "
        + (f"{size / 2**20:,.0f} MB" if size else "not measured")
        for speed, size, _ in (ours, plain)
    ]
    return [title, *cells, f"{ours.steps_per_second / plain.steps_per_second:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIZES))
    parser.add_argument("--compile", action="store_true", help="ours with train.compile=true")
    options = parser.parse_args()
    try:
        choose_device(DEVICE)
    except UserError as error:
        raise SystemExit(str(error)) from None
    peak, form = matmul_peak(), "compiled" if options.compile else "ours"
    print(f"The matmul peak is {peak / 1e12:,.3g} TFLOP/s, in {'fp32' if IS_TRIAL else 'bf16'}.\n")
    rows = (row(name, form, peak) for name in options.names)
    table(["Step", "Ours: steps/s, share of peak, memory", "Plain", "Speed-up"], rows)


if __name__ == "__main__":
    main()
