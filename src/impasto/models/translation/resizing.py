"""Bringing batches of pictures (B, C, H, W) in [-1, 1] to other channels and sizes."""

import torch
from torch import Tensor

from impasto.core.values import LUMA


def as_channels(images: Tensor, channels: int) -> Tensor:
    """Convert between grey, RGB and RGBA, with any new alpha opaque. Others go by their mean."""
    if images.shape[1] == channels:
        return images
    if not {images.shape[1], channels} <= {1, 3, 4}:
        return images.mean(1, keepdim=True).expand(-1, channels, -1, -1)
    colour = images[:, :3].expand(-1, 3, -1, -1)
    if channels == 1:
        red, green, blue = colour.split(1, 1)
        return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    return colour if channels == 3 else torch.cat([colour, torch.ones_like(colour[:, :1])], 1)


def mirror_to_multiple(images: Tensor, multiple: int, least: int = 0) -> Tensor:
    """Pad by mirroring at the bottom and right, to sides of `least` that divide by `multiple`."""
    for axis in (2, 3):
        side = images.shape[axis]
        padded = -(-max(side, least) // multiple) * multiple
        if padded != side:
            places = torch.arange(padded, device=images.device) % (2 * side)
            images = images.index_select(axis, torch.minimum(places, 2 * side - 1 - places))
    return images
