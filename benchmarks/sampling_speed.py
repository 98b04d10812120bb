"""Sampling an imported DDPM, beside diffusers, at the same error.

    python benchmarks/sampling_speed.py [--model google/ddpm-cifar10-32] [--images 4]

The error is the root mean square distance, out of 255, from what diffusers' DDIM gives in 250
steps from the same noise. No sampler clips on its way, so all solve one equation from one level.
"""

import argparse
import tempfile
from functools import partial

import torch
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, UNet2DModel
from running import DEVICE, matmul_peak, seconds_of, table
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import impasto
from impasto.core.seeds import Noise

TRAILING = {"timestep_spacing": "trailing"}


def theirs(unet: UNet2DModel, scheduler: DDIMScheduler, steps: int, x: Tensor) -> Tensor:
    scheduler.set_timesteps(steps)
    for time in scheduler.timesteps:
        x = scheduler.step(unet(x, time).sample, time, x).prev_sample
    return ((x + 1) / 2).clamp(0, 1).cpu()


def imported(name: str) -> impasto.Model:
    with tempfile.TemporaryDirectory() as folder:
        model = impasto.load(impasto.import_checkpoint(name, out=folder), device=DEVICE)
    sampling = model.config.sampling.model_copy(update={"clip": False})
    model.config = model.config.model_copy(update={"sampling": sampling})
    model.process = model.process.model_copy(update={"spacing": "trailing"})
    return model


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/ddpm-cifar10-32")
    parser.add_argument("--images", type=int, default=4)
    parser.add_argument("--steps", type=int, nargs="+", default=[18, 20], help="of the solvers")
    options = parser.parse_args()
    torch.set_num_threads(1)
    name, count = options.model, options.images
    model, unet = imported(name), UNet2DModel.from_pretrained(name).to(DEVICE)
    noise = Noise(0, "sample", rows=range(count), total=count).normal(*model.shape).to(DEVICE)
    ddim = DDIMScheduler.from_pretrained(name, clip_sample=False, **TRAILING)
    solver = DPMSolverMultistepScheduler.from_pretrained(name, **TRAILING)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        unet(noise, 0)
    exact, seconds_at_peak = (
        theirs(unet, ddim, 250, noise),
        counter.get_total_flops() / matmul_peak(),
    )

    entries = [("diffusers, DDIM", 50, partial(theirs, unet, ddim, 50, noise))]
    for steps in options.steps:
        entries.append(
            ("diffusers, DPM-Solver++", steps, partial(theirs, unet, solver, steps, noise))
        )
        entries.append(("impasto", steps, partial(model.sample, count, steps=steps)))
    rows, times = [], []
    for title, steps, draw in entries:
        drawn = []
        times.append(seconds_of(lambda: drawn.append(draw())))  # noqa: B023
        error, share = (
            255 * (drawn[0] - exact).square().mean().sqrt(),
            steps * seconds_at_peak / times[-1],
        )
        cells = f"{error:.2f}", f"{times[-1]:.1f}", f"{share:.0%}", f"{times[0] / times[-1]:.1f}x"
        rows.append([title, steps, *cells])
    table(["Sampler", "Steps", "Error", "Seconds", "Share of peak", "Speed-up"], rows)


if __name__ == "__main__":
    main()
