"""The plain baseline of restoration: a U-Net of three levels on 48 px patches, for a given time.

It is residual, and trains with Adam on the squared error, at a rate that falls to 0.
"""

import time
from collections.abc import Callable, Sequence

import torch
from running import DEVICE, fastest_precision
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, mse_loss

WIDTHS, PATCH, BATCH, RATE = (16, 32, 64), 48, 8, 2e-3


def _pair(inputs: int, width: int) -> nn.Module:
    first, second = (nn.Conv2d(own, width, 3, padding=1) for own in (inputs, width))
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


class PlainUNet(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.down = nn.ModuleList(map(_pair, (channels, fine, middle), WIDTHS))
        self.up = nn.ModuleList([_pair(coarse + middle, middle), _pair(middle + fine, fine)])
        self.out = nn.Conv2d(fine, channels, 1)

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.down[0](images)]
        for layers in self.down[1:]:
            skips.append(layers(max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for layers in self.up:
            x = layers(torch.cat([interpolate(x, scale_factor=2.0), skips.pop()], 1))
        return images + self.out(x)


def train(
    inputs: Sequence[Tensor], targets: Sequence[Tensor], seconds: float
) -> tuple[Callable[[Tensor], Tensor], int]:
    """On pairs (C, H, W) of one size each. Gives what restores a picture, and the steps taken."""
    torch.manual_seed(0)
    (spread_a, mean_a), (spread_b, mean_b) = (
        torch.std_mean(torch.stack(list(own[:64]))) for own in (inputs, targets)
    )
    network = PlainUNet(len(inputs[0])).to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), RATE, fused=True)

    def patches() -> Tensor:
        number = int(torch.randint(len(inputs), ()))
        top, left = (int(torch.randint(side - PATCH + 1, ())) for side in inputs[number].shape[1:])
        window = slice(None), slice(top, top + PATCH), slice(left, left + PATCH)
        return torch.stack([inputs[number][window], targets[number][window]])

    start, steps = time.monotonic(), 0
    while (done := (time.monotonic() - start) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = RATE * min(1, (steps + 1) / 20, 2 * (1 - done))
        a, b = torch.stack([patches() for _ in range(BATCH)], 1).to(DEVICE)
        with fastest_precision():
            result = network((a - mean_a) / spread_a)
        optimizer.zero_grad()
        mse_loss(result.float(), (b - mean_b) / spread_b).backward()
        optimizer.step()
        steps += 1

    @torch.no_grad()
    def restore(image: Tensor) -> Tensor:
        return mean_b + spread_b * network(((image - mean_a) / spread_a)[None].to(DEVICE))[0].cpu()

    return restore, steps
