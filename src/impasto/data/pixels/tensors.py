"""Converting tensors of pictures as `io.reading.decoding` converts the pictures of files."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from impasto.core.values import LUMA


def in_unit_range(pixels: NDArray[Any]) -> Tensor:
    """Convert (H, W, C) to floats (1, C, H, W). Unsigned integers become shares of their white."""
    planes = torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))[None]
    if pixels.dtype.kind == "u":
        planes /= np.iinfo(pixels.dtype).max
    return planes


def with_channels(images: Tensor, channels: int, background: str) -> Tensor:
    """Convert images (N, C, H, W) in [0, 1] between grey, RGB and RGBA."""
    if images.shape[1] == channels:
        return images
    colours = images[:, :3].expand(-1, 3, -1, -1)
    if channels == 4:
        return torch.cat([colours, torch.ones_like(images[:, :1])], 1)
    if images.shape[1] == 4:
        alpha = images[:, 3:]
        colours = alpha * colours + (1 - alpha) * float(background == "white")
    if channels == 3:
        return colours.contiguous()
    return (colours * torch.tensor(LUMA)[:, None, None]).sum(1, keepdim=True).clamp(0, 1)


def resized_to(images: Tensor, size: tuple[int, int], fit: str) -> Tensor:
    """Crop images (N, C, H, W) around their centre, or stretch them, to `size`."""
    height, width = images.shape[2:]
    if fit == "crop":
        scale = min(height / size[0], width / size[1])
        rows, columns = (max(1, round(scale * side)) for side in size)
        images = images.narrow(2, (height - rows) // 2, rows)
        images = images.narrow(3, (width - columns) // 2, columns)
    if images.shape[2:] == size:
        return images
    resized = interpolate(images, size, mode="bicubic", antialias=True)
    return resized.clamp(min(0, float(images.min())), max(1, float(images.max())))
