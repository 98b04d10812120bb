"""Decoding one image. Training, `check` and inpainting all read through here."""

import io
import re
import sys
import warnings
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm"),
)
# Named, because Pillow goes by content and would hand an EPS file to Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
_DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")

CHANNEL_NAMES = {1: "grey", 3: "RGB", 4: "RGBA"}

Pixels = NDArray[np.uint8] | NDArray[np.uint16]
Background = Literal["white", "black"]


class Unreadable(Exception):
    """Its text is the reason, in a few words."""


class Header(NamedTuple):
    """What can be told of an image before decoding it."""

    height: int
    width: int
    mode: str
    colour: bool
    alpha: bool
    """It has a way to be transparent; perhaps no pixel is."""

    @property
    def deep(self) -> bool:
        return self.mode in _DEEP_MODES


def _open(content: bytes) -> Image.Image:
    if not content:
        raise Unreadable("the file is empty")
    try:
        Image.init()
        return Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
    except UnidentifiedImageError:
        raise Unreadable("not an image, or damaged at its start") from None
    except Exception as error:  # Pillow's decoders raise errors of every kind
        raise Unreadable(str(error)) from error


def read_header(content: bytes) -> Header:
    image = _open(content)
    try:
        return header_of(image)
    except Exception as error:
        raise Unreadable(f"damaged: {error}") from error


def header_of(image: Image.Image) -> Header:
    width, height = image.size
    # Looking for a PNG's EXIF would decode all of it; TIFF gives its size upright already.
    has_exif = image.format != "TIFF" and "exif" in image.info
    if has_exif and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
        width, height = height, width
    colour = image.mode not in ("1", "L", "LA", *_DEEP_MODES)
    if image.mode in ("P", "PA"):
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        colour = bool((palette != palette[:, :1]).any())
    return Header(height, width, image.mode, colour, image.has_transparency_data)


def load(content: bytes, *, at_least: int | None = None) -> Image.Image:
    """The first frame, upright. A JPEG is decoded no larger than `at_least` needs, for speed."""
    image = _open(content)
    tags = getattr(image, "tag_v2", {})
    is_planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    if is_planar and max(tags.get(ExifTags.Base.BitsPerSample, (8,))) > 8:  # Pillow gives noise
        raise Unreadable("its 16-bit channels are stored apart; save it interleaved, or as PNG")
    try:
        if at_least:
            image.draft(None, (2 * at_least, 2 * at_least))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Exception as error:
        raise Unreadable(f"damaged or cut off: {error}") from error
    if image.mode in ("I", "F"):
        top = 1 if image.mode == "F" else 65_535
        values = np.asarray(image)
        if not ((values >= 0) & (values <= top)).all():
            raise Unreadable(f"its values are outside 0..{top}; save it with 8 or 16 bits")
    return image


def is_transparent(image: Image.Image) -> bool:
    if not image.has_transparency_data or image.mode in _DEEP_MODES:
        return False
    return bool(np.asarray(image.convert("RGBA").getchannel("A")).min() < 255)


def to_pixels(
    image: Image.Image,
    *,
    channels: int,
    size: tuple[int, int] | None = None,
    fit: Literal["crop", "stretch"] = "crop",
    background: Background = "white",
    deep: bool = False,
) -> Pixels:
    """(H, W, channels), in 16 bits if `deep` and otherwise in 8."""
    if image.mode in _DEEP_MODES:
        # Pillow's own conversions clip these to 255, which turns a picture white.
        unit = np.asarray(image, dtype=np.float32) / (1 if image.mode == "F" else 65_535)
        grey = np.asarray(_resize(Image.fromarray(unit), size, fit)).clip(0, 1)
        planes = np.dstack([grey, grey, grey, np.ones_like(grey)][:channels])
        if deep:
            return (planes * 65_535).round().astype(np.uint16)
        return (planes * 255).round().astype(np.uint8)
    if image.has_transparency_data and channels < 4:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, background), image.convert("RGBA")
        )
    if image.mode == "LAB":
        image = image.convert("RGB")
    image = _resize(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]), size, fit)
    pixels = np.atleast_3d(np.array(image))
    return pixels.astype(np.uint16) * np.uint16(257) if deep else pixels


def deep_colour(content: bytes, image: Image.Image, channels: int) -> NDArray[np.uint16] | None:
    """All 16 bits of a colour PNG or TIFF, of which `image` has the upper 8. None for any other.

    Pillow has no such mode, but it unpacks either byte order. Told the wrong one, it gives the
    lower bytes.
    """
    lower: Any = _open(content)
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    arguments = [(t.args,) if isinstance(t.args, str) else t.args or ("",) for t in lower.tile]
    orders = (re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", str(own[0])) for own in arguments)
    if not arguments or not all(orders):
        return None
    is_grey = arguments[0][0] == "LA;16B"  # its four bytes can simply be taken as they lie
    lower.tile = [
        tile._replace(args=("RGBA" if is_grey else first[:-1] + other[first[-1]], *rest))
        for tile, (first, *rest) in zip(lower.tile, arguments, strict=True)
    ]
    lower.load()
    ImageOps.exif_transpose(lower, in_place=True)
    below = np.asarray(lower)[:, :, [1, 1, 1, 3]] if is_grey else np.asarray(lower)
    pixels = np.asarray(image).astype(np.uint16) << 8 | below
    if pixels.shape[2] == channels:
        return pixels
    colour = pixels[:, :, :3].astype(np.float32)
    if pixels.shape[2] == 4:  # on white
        colour = 65_535 + (colour - 65_535) * (pixels[:, :, 3:] / np.float32(65_535))
    if channels == 1:
        colour = colour @ np.array([[0.299], [0.587], [0.114]], np.float32)
    elif channels == 4:
        colour = np.dstack([colour, np.full_like(colour[:, :, 0], 65_535)])
    return colour.round().clip(0, 65_535).astype(np.uint16)


def _resize(image: Image.Image, size: tuple[int, int] | None, fit: str) -> Image.Image:
    if size is None or image.size == size[::-1]:
        return image
    if fit == "crop":
        return ImageOps.fit(image, (size[1], size[0]), Image.Resampling.BICUBIC)
    return image.resize((size[1], size[0]), Image.Resampling.BICUBIC)


def quietly() -> AbstractContextManager[object]:
    """Pillow warns of odd metadata without naming the file, which helps nobody in a scan."""
    return warnings.catch_warnings(action="ignore")
