"""Draws contact sheets: pictures in a grid, with a label beside each row."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo
from rich.cells import set_cell_size
from rich.console import Console
from rich.text import Text
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d

from impasto.core.notices import notice
from impasto.core.recipe_monitoring import Sheet
from impasto.core.values import shown
from impasto.io.writing.fonts import Font, default_font, font_for, is_right_to_left
from impasto.io.writing.pictures import to_picture

_GAP = 2  # pixels
_LINE = 15  # pixels
_LABEL_WIDTH = 24  # Latin letters; a Chinese character counts as two
_PAPER, _INK = (238, 238, 238), (30, 30, 30)


class _Label(NamedTuple):
    lines: list[str]
    font: Font


def contact_sheet(sheet: Sheet) -> Image.Image:
    """Draw the grid. Small images are enlarged by a whole factor, so that they can be seen.

    A label that no font can draw becomes a number. The key is printed, and saved in a PNG's text.
    """
    images = shown(sheet.images)
    count, channels, height, width = images.shape
    columns = sheet.columns or math.ceil(math.sqrt(count))
    zoom = max(1, 64 // max(height, width))
    cell_width, cell_height = width * zoom + _GAP, height * zoom + _GAP
    labels, key = _labels(sheet.row_labels, max(1, min(4, cell_height // _LINE)))
    widths = (int(font.getlength(line)) + 12 for lines, font in labels for line in lines)
    margin = max(widths, default=0)
    size = margin + columns * cell_width + _GAP, math.ceil(count / columns) * cell_height + _GAP
    page = Image.new("RGB", size, _PAPER)
    for index, image in enumerate(images):
        tile = to_picture(image).resize((width * zoom, height * zoom), Image.Resampling.NEAREST)
        row, column = divmod(index, columns)
        corner = margin + _GAP + column * cell_width, _GAP + row * cell_height
        page.paste(tile, corner, tile if channels == 4 else None)
    draw = ImageDraw.Draw(page)
    for row, (lines, font) in enumerate(labels):
        top = row * cell_height + (cell_height - len(lines) * _LINE) // 2
        is_mirrored = is_right_to_left("".join(lines))
        for number, line in enumerate(lines):
            left = margin - 6 - font.getlength(line) if is_mirrored else 6
            baseline = top + number * _LINE + default_font().getmetrics()[0]
            direction = "rtl" if is_mirrored else None
            draw.text((left, baseline), line, _INK, font, anchor="ls", direction=direction)
    page = page.convert("L") if channels == 1 else page
    if key:
        _announce(key)
        text = PngInfo()
        text.add_itxt("Description", key)
        page.encoderinfo = {"pnginfo": text}
    return page


def _labels(texts: Sequence[str], most_lines: int) -> tuple[list[_Label], str]:
    """Each row's label, wrapped and with its font; and the key to those that became numbers."""
    labels: dict[str, _Label] = {}
    key: list[str] = []
    for text in dict.fromkeys(texts):
        plain = " ".join(text.encode(errors="backslashreplace").decode().split())  # any file name
        wrapped = Text(plain).wrap(Console(), _LABEL_WIDTH)
        lines = [line.plain.rstrip() for line in wrapped if line.plain]
        if len(lines) > most_lines:
            last = set_cell_size(lines[most_lines - 1], _LABEL_WIDTH - 3)
            lines[most_lines - 1 :] = [f"{last.rstrip()}..."]
        if font := font_for("".join(lines)):
            labels[text] = _Label(lines, font)
        else:
            number = f"#{len(key) + 1}"
            labels[text] = _Label([number], default_font())
            key.append(f"{number}: {plain}")
    return [labels[text] for text in texts], "\n".join(key)


@lru_cache(maxsize=64)  # as training draws the same rows at every validation
def _announce(key: str) -> None:
    notice(
        "Some rows of the sheet are numbered, as no font here can draw their labels (the Noto "
        f"fonts may). This key is also the PNG's description:\n{key}"
    )


def histogram(counts: Tensor) -> Tensor:
    """Draw the counts of each code (K,) as bars, (1, 96, 512). Many codes may share a bar."""
    height, width = 96, 512
    bars = adaptive_avg_pool1d(counts.detach().float().cpu()[None], width)[0]
    heights = (bars / bars.max().clamp(min=1e-9) * height).ceil()
    return torch.where(torch.arange(height, 0, -1)[:, None] <= heights, 0.2, 1.0)[None]
