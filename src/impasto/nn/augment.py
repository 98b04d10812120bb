"""Differentiable augmentation (Zhao et al. 2020).

The discriminator sees real and generated images alike through these, and gradients pass through
them to the generator. It cannot learn a small dataset by heart, yet the generator is never asked
to produce an augmented image.
"""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from impasto.core.seeds import Noise

Augmentation = Literal["color", "translation", "cutout"]


def color(images: Tensor, noise: Noise) -> Tensor:
    """Random brightness, saturation and contrast. An alpha channel is left alone."""
    brightness, saturation, contrast = noise.uniform(3, 1, 1, 1).unbind(1)
    x = images[:, :3] + (brightness - 0.5)
    grey = x.mean(1, keepdim=True)
    x = grey + (x - grey) * (2 * saturation)
    mean = x.mean((1, 2, 3), keepdim=True)
    return torch.cat([mean + (x - mean) * (contrast + 0.5), images[:, 3:]], 1)


def translation(images: Tensor, noise: Noise) -> Tensor:
    """A shift by whole pixels, up to an eighth of each side, filled with zeros."""
    for axis, uniform in zip((2, 3), noise.uniform(2, 1, 1, 1).unbind(1), strict=True):
        side = images.shape[axis]
        reach = max(1, round(side / 8))
        padded = pad(images, (0, 0, reach, reach) if axis == 2 else (reach, reach))
        index = _positions(images, axis) + (uniform * (2 * reach + 1)).long()
        images = padded.gather(axis, index.expand(images.shape))
    return images


def cutout(images: Tensor, noise: Noise) -> Tensor:
    """Zeros over a box of half of each side, centred anywhere."""
    rows, columns = (
        ((_positions(images, axis) + 0.5) / images.shape[axis] - centre).abs() < 0.25
        for axis, centre in zip((2, 3), noise.uniform(2, 1, 1, 1).unbind(1), strict=True)
    )
    return images.masked_fill(rows & columns, 0)


def _positions(images: Tensor, axis: int) -> Tensor:
    positions = torch.arange(images.shape[axis], device=images.device)
    return positions[:, None] if axis == 2 else positions


def augment(images: Tensor, kinds: Iterable[Augmentation], noise: Noise) -> Tensor:
    """(B, C, H, W) in [-1, 1] through each of `kinds` in turn."""
    for kind in kinds:
        images = {"color": color, "translation": translation, "cutout": cutout}[kind](images, noise)
    return images


def random_crop(images: Tensor, side: int | None, noise: Noise) -> Tensor:
    """A square from anywhere in each image. A shorter side is kept whole."""
    if side is None:
        return images
    for axis, uniform in zip((2, 3), noise.uniform(2, 1, 1, 1).unbind(1), strict=True):
        if (spare := images.shape[axis] - side) > 0:
            window = images.narrow(axis, 0, side)
            index = _positions(window, axis) + (uniform * (spare + 1)).long().clamp(max=spare)
            images = images.gather(axis, index.expand(window.shape))
    return images


def resampled(images: Tensor, axis: int, step: Tensor, shift: Tensor) -> Tensor:
    """Linear interpolation along one axis, mirrored at its ends.

    `step` (B, 1) is the distance between two new pixels, and `shift` that between the centres.
    `grid_sample` does the same, but has no deterministic backward pass on CUDA.
    """
    side = images.shape[axis]
    last = side - 1
    at = (torch.arange(side, device=images.device) - last / 2) * step + last / 2 + shift
    at = (last - (last - at.abs()).abs()).clamp(0, last)
    at = at[:, None, :, None] if axis == 2 else at[:, None, None, :]
    below = at.long().clamp(max=last - 1)
    lower, upper = (images.gather(axis, n.expand(images.shape)) for n in (below, below + 1))
    return torch.lerp(lower, upper, at - below)
