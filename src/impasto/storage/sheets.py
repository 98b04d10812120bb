"""Contact sheets: pictures in a grid, with a label beside each row."""

import math
import textwrap

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from impasto.core.recipe import Sheet
from impasto.storage.pictures import to_picture

_GAP = 2


_LINE = 15


_PAPER = (238, 238, 238)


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


def histogram(counts: Tensor) -> Tensor:
    """Bars for the counts of each code (K,), as a picture (1, 96, 512). Many codes share a bar."""
    height, width = 96, 512
    bars = adaptive_avg_pool1d(counts.detach().float().cpu()[None], width)[0]
    heights = (bars / bars.max().clamp(min=1e-9) * height).ceil()
    return torch.where(torch.arange(height, 0, -1)[:, None] <= heights, 0.2, 1.0)[None]
