"""The plain baseline: a DCGAN (Radford, Metz and Chintala 2016) at 64 pixels, for a given time.

    python benchmarks/dcgan_peer.py DATA OUT SECONDS RATE SEED

It has the paper's networks, Adam and loss, at a batch that gives a CPU enough steps. It writes 200
samples to OUT.
"""

import sys
import time
from itertools import pairwise
from pathlib import Path

import torch
from photo_scoring import photographs, resized
from running import DEVICE, fastest_precision
from scoring import write_pictures
from torch import Tensor, nn
from torch.nn.functional import softplus
from trials import SAMPLES

BATCH, NOISE, WIDTHS = 32, 100, (512, 256, 128, 64)


def networks() -> tuple[nn.Module, nn.Module]:
    up = [nn.ConvTranspose2d(NOISE, WIDTHS[0], 4, bias=False)]
    for wide, narrow in pairwise((*WIDTHS, 3)):
        up += [
            nn.BatchNorm2d(wide),
            nn.ReLU(),
            nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=False),
        ]
    down = [nn.Conv2d(3, WIDTHS[-1], 4, 2, 1, bias=False), nn.LeakyReLU(0.2)]
    for narrow, wide in pairwise(WIDTHS[::-1]):
        down += [
            nn.Conv2d(narrow, wide, 4, 2, 1, bias=False),
            nn.BatchNorm2d(wide),
            nn.LeakyReLU(0.2),
        ]
    both = nn.Sequential(*up, nn.Tanh()), nn.Sequential(*down, nn.Conv2d(WIDTHS[0], 1, 4))
    for weight in (weight for network in both for weight in network.parameters()):
        if weight.ndim == 4:
            nn.init.normal_(weight, std=0.02)
    return tuple(network.to(DEVICE, memory_format=torch.channels_last) for network in both)


def train(images: Tensor, seconds: float, rate: float) -> nn.Module:
    generator, discriminator = both = networks()
    optimizers = [torch.optim.Adam(n.parameters(), rate, (0.5, 0.999), fused=True) for n in both]

    def update(number: int, loss: Tensor) -> None:
        optimizers[number].zero_grad()
        loss.backward(inputs=list(both[number].parameters()))
        optimizers[number].step()

    deadline, steps = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        real = images[torch.randint(len(images), (BATCH,))].to(DEVICE)
        with fastest_precision():
            fake = generator(torch.randn(BATCH, NOISE, 1, 1, device=DEVICE))
            losses = softplus(-discriminator(real)) + softplus(discriminator(fake.detach()))
        update(1, losses.float().mean())
        with fastest_precision():
            losses = softplus(-discriminator(fake))
        update(0, losses.float().mean())
        steps += 1
    print(steps)
    return generator


if __name__ == "__main__":
    data, out, seconds, rate, seed = sys.argv[1:]
    torch.manual_seed(int(seed))
    trained = train(
        2 * resized(photographs(Path(data, "train")), 64) - 1, float(seconds), float(rate)
    )
    with torch.no_grad():
        write_pictures(trained(torch.randn(SAMPLES, NOISE, 1, 1, device=DEVICE)), Path(out))
