"""The peer: diffusers' class-conditional U-Net in a plain loop, for a given time.

    python benchmarks/diffusers_peer.py DATA OUT SECONDS RATE SEED

It writes 200 samples, classes in turn, to OUT. It samples with DPM-Solver++, which scores better
than its DDPM sampler at these 20 steps. Photographs train at 64 pixels, with one more level. It
trains in bf16 where the device has it.
"""

import math
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import torch
from diffusers import DDPMScheduler, DPMSolverMultistepScheduler, UNet2DModel
from PIL import Image
from running import DEVICE, fastest_precision
from scoring import read_split, write_pictures
from torch.nn.attention import SDPBackend, sdpa_kernel
from trials import SAMPLES

BATCH, WARMUP_STEPS, SAMPLING_STEPS = 16, 30, 20
# With diffusers' defaults, which predict the noise, it takes many times as long to form shapes.
PROCESS = {"prediction_type": "v_prediction", "beta_schedule": "squaredcos_cap_v2"}


def solver() -> DPMSolverMultistepScheduler:
    return DPMSolverMultistepScheduler(thresholding=True, **PROCESS)


def unet(images: torch.Tensor, classes: int) -> UNet2DModel:
    is_large = images.shape[-1] > 32
    return UNet2DModel(
        sample_size=images.shape[-1],
        in_channels=images.shape[1],
        out_channels=images.shape[1],
        block_out_channels=(32,) * is_large + (32, 64, 64),
        down_block_types=("DownBlock2D",) * (2 + is_large) + ("AttnDownBlock2D",),
        up_block_types=("AttnUpBlock2D",) + ("UpBlock2D",) * (2 + is_large),
        num_class_embeds=classes,
    ).to(DEVICE)  # not channels-last, in which its narrow group norms are slow


def loss(
    network: UNet2DModel, process: DDPMScheduler, images: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    times, noise = torch.randint(1000, (len(images),), device=DEVICE), torch.randn_like(images)
    clean = 2 * images - 1
    noisy = process.add_noise(clean, noise, times)
    # On a CPU, the fused attention's backward pass is slower than the plain form in bf16.
    with fastest_precision(), sdpa_kernel(SDPBackend.MATH) if DEVICE == "cpu" else nullcontext():
        predicted = network(noisy, times, labels).sample
    return (predicted - process.get_velocity(clean, noise, times)).square().mean()


def update(network: UNet2DModel, optimizer: torch.optim.Optimizer) -> None:
    torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


def train(images: torch.Tensor, labels: torch.Tensor, seconds: float, rate: float) -> UNet2DModel:
    network = unet(images, int(labels.max()) + 1)
    images, labels = images.to(DEVICE), labels.to(DEVICE)
    optimizer, process = (
        torch.optim.AdamW(network.parameters(), fused=True),
        DDPMScheduler(**PROCESS),
    )
    start, step = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / seconds) < 1:
        step += 1
        cosine = (1 + math.cos(math.pi * progress)) / 2
        optimizer.param_groups[0]["lr"] = rate * min(1, step / WARMUP_STEPS) * cosine
        rows = torch.randint(len(images), (BATCH,))
        loss(network, process, images[rows], labels[rows]).backward()
        update(network, optimizer)
    print(step)
    return network.eval()


@torch.no_grad()
def sample(network: UNet2DModel, scheduler: DPMSolverMultistepScheduler, folder: Path) -> None:
    classes, side = network.config.num_class_embeds, network.config.sample_size
    labels = torch.arange(SAMPLES, device=DEVICE) % classes
    x = torch.randn(len(labels), network.config.in_channels, side, side, device=DEVICE)
    scheduler.set_timesteps(SAMPLING_STEPS)
    for t in scheduler.timesteps:
        chunks = zip(x.split(25), labels.split(25), strict=True)
        noise = torch.cat([network(part, t, label).sample for part, label in chunks])
        x = scheduler.step(noise, t, x).prev_sample
    write_pictures(x, folder)


def training_data(folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    is_grey = Image.open(next(folder.glob("*/*.*"))).mode == "L"
    images, labels = read_split(folder, "L" if is_grey else "RGB")
    if images.shape[-1] > 64:
        images = torch.nn.functional.interpolate(images, 64, mode="bicubic", antialias=True)
    return images.clamp(0, 1), labels


if __name__ == "__main__":
    data, out, seconds, rate, seed = sys.argv[1:]
    torch.manual_seed(int(seed))
    trained = train(*training_data(Path(data, "train")), float(seconds), float(rate))
    sample(trained, solver(), Path(out))
