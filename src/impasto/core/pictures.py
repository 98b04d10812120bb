"""Tensors to PNG files, contact sheets and GIFs."""

import math
import struct
import textwrap
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from impasto.core.recipe import Sheet
from impasto.core.storage import written_aside

_GAP = 2
_LINE = 15
_PAPER = (238, 238, 238)


def to_picture(image: Tensor) -> Image.Image:
    """(C, H, W) in [0, 1], with 1, 3 or 4 channels, as an 8-bit picture."""
    levels = image.detach().float().cpu().clamp(0, 1).mul_(255).round_().to(torch.uint8)
    return Image.fromarray(levels.permute(1, 2, 0).squeeze(2).contiguous().numpy())


def contact_sheet(sheet: Sheet) -> Image.Image:
    """A grid. Small images are enlarged by a whole factor, so that they can be seen."""
    count, channels, height, width = sheet.images.shape
    columns = sheet.columns or math.ceil(math.sqrt(count))
    zoom = max(1, 64 // max(height, width))
    cell_width, cell_height = width * zoom + _GAP, height * zoom + _GAP
    font = ImageFont.load_default(13)
    lines = max(1, min(4, cell_height // _LINE))
    labels = [
        textwrap.wrap(label, 24, max_lines=lines, placeholder="...") for label in sheet.row_labels
    ]
    margin = max((int(font.getlength(line)) + 12 for label in labels for line in label), default=0)
    size = margin + columns * cell_width + _GAP, math.ceil(count / columns) * cell_height + _GAP
    page = Image.new("RGB", size, _PAPER)
    for index, image in enumerate(sheet.images):
        tile = to_picture(image).resize((width * zoom, height * zoom), Image.Resampling.NEAREST)
        row, column = divmod(index, columns)
        corner = margin + _GAP + column * cell_width, _GAP + row * cell_height
        page.paste(tile, corner, tile if channels == 4 else None)
    for row, label in enumerate(labels):
        top = row * cell_height + (cell_height - len(label) * _LINE) // 2
        for number, line in enumerate(label):
            ImageDraw.Draw(page).text((6, top + number * _LINE), line, fill=(30, 30, 30), font=font)
    return page.convert("L") if channels == 1 else page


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


def histogram(counts: Tensor) -> Tensor:
    """Bars for the counts of each code (K,), as a picture (1, 96, 512). Many codes share a bar."""
    height, width = 96, 512
    bars = adaptive_avg_pool1d(counts.detach().float().cpu()[None], width)[0]
    heights = (bars / bars.max().clamp(min=1e-9) * height).ceil()
    return torch.where(torch.arange(height, 0, -1)[:, None] <= heights, 0.2, 1.0)[None]
