"""Tensors to PNG files and GIFs."""

import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from impasto.storage.atomic import written_aside


def to_picture(image: Tensor) -> Image.Image:
    """(C, H, W) in [0, 1], with 1, 3 or 4 channels, as an 8-bit picture."""
    levels = image.detach().float().cpu().clamp(0, 1).mul_(255).round_().to(torch.uint8)
    return Image.fromarray(levels.permute(1, 2, 0).squeeze(2).contiguous().numpy())


def save_png(picture: Image.Image, path: Path) -> None:
    with written_aside(path) as aside:
        picture.save(aside, format="PNG")


def save_deep_png(image: Tensor, path: Path) -> None:
    """(C, H, W) in [0, 1], with 16 bits for each channel. Pillow could write only grey."""
    channels, height, width = image.shape

    def chunk(kind: bytes, content: bytes) -> bytes:
        checksum = zlib.crc32(content, zlib.crc32(kind))
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)

    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    stream, above = zlib.compressobj(3), np.zeros(2 * width * channels, np.uint8)
    with written_aside(path) as aside, aside.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header))
        for planes in image.unbind(1):
            row = (planes.T * 65_535).round().numpy().astype(">u2").ravel().view(np.uint8)
            # Filter 2 stores the difference from the row above.
            if packed := stream.compress(b"\2" + (row - above).tobytes()):
                file.write(chunk(b"IDAT", packed))
            above = row
        file.write(chunk(b"IDAT", stream.flush()) + chunk(b"IEND", b""))


def save_gif(images: Tensor, path: Path) -> None:
    """(N, C, H, W) in [0, 1], there and back again without end."""
    zoom = max(1, 128 // max(images.shape[2:]))
    enlarged = images.repeat_interleave(zoom, 2).repeat_interleave(zoom, 3)
    first, *rest = (to_picture(image) for image in enlarged)
    with written_aside(path) as aside:
        frames = [*rest, *rest[-2::-1]]
        first.save(
            aside, "GIF", save_all=True, append_images=frames, duration=80, loop=0, disposal=2
        )
