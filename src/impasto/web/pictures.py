"""Pictures as a browser can show them. Measured values are stretched over their own range."""

import base64
import io
from pathlib import Path

import torch
from PIL import Image

from impasto.core.errors import UserError
from impasto.core.measurements import FileForm
from impasto.core.values import shown, stretched
from impasto.data.pixels.inputs import content_of
from impasto.data.pixels.measuring import measure
from impasto.data.pixels.settings import DataSettings
from impasto.data.sources import OneImage, Source
from impasto.io.reading import decoding, stacks
from impasto.io.reading.content import Content
from impasto.io.reading.headers import Unreadable
from impasto.io.writing.pictures import to_picture


def view_in(source: Source, name: str, side: int) -> Image.Image:
    """A picture of a source's file, no larger than `side`. Of a stack, it is the middle slice."""
    try:
        content = content_of(source, name)
        with decoding.quietly():
            picture = _stretched(content) or decoding.load(content, at_least=side)
            picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    except Unreadable as error:
        raise UserError(f"{Path(name).name} cannot be read as a picture: {error}.") from error
    picture.thumbnail((side, side))
    return picture


def view_of(file: Path, side: int) -> Image.Image:
    return view_in(OneImage(file), file.name, side)


def _stretched(content: Content) -> Image.Image | None:
    """Draw measured values. None for an ordinary picture."""
    header = stacks.read_header(content, None, channels=1)
    if stack := stacks.open_stack(content, None, channels=1):
        pixels = stack.slice(header.frames // 2)
    elif header.deep or header.file:
        channels = 3 if header.colour else 1
        if header.alpha:
            channels = 4
        pixels = decoding.to_pixels(decoding.load(content), channels=channels, deep=True)
    else:
        return None
    pixels = pixels.astype("f4")
    values = measure([pixels], 1, FileForm(dtype="float32"), DataSettings())
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    return to_picture(shown(stretched(planes, values), values)[0])


def as_webp(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "webp", quality=88, method=0)
    return file.getvalue()


def embedded(picture: Image.Image) -> str:
    """A picture as the `src` of an image, with no further request."""
    return f"data:image/webp;base64,{base64.b64encode(as_webp(picture)).decode()}"
