"""Resizing pictures (B, C, H, W) as the bicubic filter of Pillow does."""

from torch import Tensor
from torch.nn.functional import interpolate


def resized(images: Tensor, size: tuple[int, ...]) -> Tensor:
    if images.shape[2:] == size:
        return images
    return interpolate(images, size, mode="bicubic", antialias=True)


def enlarged(images: Tensor, factor: int) -> Tensor:
    return resized(images, tuple(side * factor for side in images.shape[2:]))


def shrunk(images: Tensor, factor: int) -> Tensor:
    return resized(images, tuple(max(1, side // factor) for side in images.shape[2:]))
