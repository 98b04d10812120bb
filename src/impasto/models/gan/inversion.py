"""GAN inversion: finding the noise from which a generator draws the picture nearest to a given one.

It compares pixels at several scales, as sampling has no pretrained network to compare features in.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from impasto.core.seeds import Noise

_CANDIDATES, _REFINED, _STEPS = 256, 4, 150
_RATE, _SHAKE = 0.15, 0.3
_SIDES = (8, 16, 32, 64)

Draw = Callable[[Tensor, Tensor], Tensor]
"""Images in [-1, 1], from normal numbers (B, D) and which of some conditions each has (B,)."""


def nearest_noise(
    draw: Draw, image: Tensor, width: int, *, conditions: int, at_once: int
) -> tuple[Tensor, int]:
    """The normal numbers (1, D) for an image (1, C, H, W) in [-1, 1], and its likeliest condition.

    The best of some random candidates are refined by gradient descent, shaken at first so that
    they can leave a poor valley (Karras et al. 2020), and kept as short as typical noise.
    """
    count = max(_CANDIDATES, conditions)
    device = image.device

    def drawn(key: object, rows: int) -> Tensor:
        return Noise("inversion", key, rows=range(rows), total=rows).normal(width).to(device)

    def errors(normals: Tensor, choices: Tensor) -> Tensor:
        parts = zip(normals.split(at_once), choices.split(at_once), strict=True)
        return torch.cat([_distance(draw(*part), image) for part in parts])

    normals = drawn("candidates", count)
    choices = torch.arange(count, device=device) % conditions
    with torch.no_grad():
        best = errors(normals, choices).argsort()[: min(_REFINED, at_once)]
    normals, choices = normals[best].requires_grad_(), choices[best]
    mean, square = torch.zeros_like(normals), torch.zeros_like(normals)
    for step in range(_STEPS):
        left = 1 - step / _STEPS
        with torch.enable_grad():
            shaken = normals + _SHAKE * max(0, 2 * left - 1) ** 2 * drawn(step, len(normals))
            (gradient,) = torch.autograd.grad(errors(shaken, choices).sum(), normals)
        with torch.no_grad():  # Adam, as torch.optim would import the compiler for it
            mean.lerp_(gradient, 0.2)
            square.lerp_(gradient.square(), 1 / min(step + 1, 20))
            normals -= _RATE * min(1, 3 * left) * mean / (square.sqrt() + 1e-12)
            normals *= (math.sqrt(width) / normals.norm(dim=1, keepdim=True)).clamp(max=1)
    with torch.no_grad():
        winner = int(errors(normals, choices).argmin())
    return normals.detach()[winner, None], int(choices[winner])


def _distance(images: Tensor, target: Tensor) -> Tensor:
    difference = images - target
    height, width = difference.shape[2:]
    sizes = {(min(side, height), min(side, width)) for side in _SIDES}
    pooled = (adaptive_avg_pool2d(difference, size) for size in sorted(sizes))
    return torch.stack([part.abs().mean((1, 2, 3)) for part in pooled]).mean(0)
