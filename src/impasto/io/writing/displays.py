"""Results as a notebook shows them."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from impasto.core.measurements import Values
from impasto.core.recipe_monitoring import Sheet
from impasto.core.values import shown, stretched
from impasto.io.writing.sheets import contact_sheet

_MOST_PICTURES = 64
_MOST_SOUNDS = 4
_LARGEST_SIDE = 1400


def png_of(picture: Image.Image) -> bytes:
    picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    file = io.BytesIO()
    picture.save(file, "png")
    return file.getvalue()


def sheet_png(images: Tensor, values: Values | None = None, columns: int | None = None) -> bytes:
    seen = shown(stretched(images[:_MOST_PICTURES], values), values)
    return png_of(contact_sheet(Sheet(seen, columns)))


def _embedded(tag: str, kind: str, content: bytes) -> str:
    return f'<{tag} src="data:{kind};base64,{base64.b64encode(content).decode()}">'


class Pictured(list[Any]):
    """A list of things that draw themselves."""

    def _repr_html_(self) -> str:
        pictures = (item._repr_png_() for item in self[:_MOST_PICTURES])
        return "<br>".join(_embedded("img", "image/png", png) for png in pictures)


class Written(list[Path]):
    """The paths of a command's results. A notebook shows their sheet, or pictures, and sounds."""

    def __init__(self, paths: Sequence[Path], sheet: Path | None = None) -> None:
        super().__init__(paths)
        self._sheet = sheet

    def _repr_html_(self) -> str | None:
        files = [path.with_suffix(".png") for path in self[:_MOST_PICTURES]]
        if self._sheet and self._sheet.is_file():
            files = [self._sheet]
        parts = []
        for file in filter(Path.is_file, files):
            with Image.open(file) as picture:
                parts.append(_embedded("img", "image/png", png_of(picture)))
        for file in filter(Path.is_file, (p.with_suffix(".wav") for p in self[:_MOST_SOUNDS])):
            parts.append(_embedded("audio controls", "audio/wav", file.read_bytes()) + "</audio>")
        return " ".join(parts) or None
