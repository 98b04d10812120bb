"""Decoding one image. Training, `check` and inference all read through here."""

import io
import re
import sys
import warnings
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from impasto.data.pixels.metadata import as_meant, orientation, packing, upright

MAX_PIXELS = 178_956_970  # Pillow's own limit, which other libraries often switch off
MAX_SIDE = 2**18

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm"),
)
# Pictures that cannot be read: cameras' raw files, and formats that Pillow has no decoder for.
UNSUPPORTED = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef", ".nrw", ".orf", ".pef"),
    *(".raf", ".raw", ".rw2", ".srw", ".x3f", ".heic", ".heif", ".hif"),
    *(".czi", ".dcm", ".dds", ".eps", ".exr", ".fits", ".hdr", ".ico", ".jxl", ".jxr", ".lif"),
    *(".nd2", ".nii", ".pcx", ".pfm", ".psd", ".qoi", ".svg", ".svs", ".xcf"),
)
# Named, because Pillow goes by content and would hand an EPS file to Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
_DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]")
_TOO_LARGE = f"it has over {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} on a side; scale it down"

CHANNEL_NAMES = {1: "grey", 3: "RGB", 4: "RGBA"}

Pixels = NDArray[np.uint8] | NDArray[np.uint16]
Background = Literal["white", "black"]


class Unreadable(Exception):
    """A file cannot be read as an image. The message is the reason, in a few words."""


class Header(NamedTuple):
    """What can be told of an image before decoding it."""

    height: int
    width: int
    mode: str
    colour: bool
    alpha: bool
    """It has a way to be transparent; perhaps no pixel is."""
    deep: bool = False
    """It has more than 8 bits for each channel."""


def _open(content: bytes) -> Image.Image:
    if not content:
        raise Unreadable("the file is empty")
    try:
        Image.init()
        image = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
    except UnidentifiedImageError:
        raise Unreadable(_unidentified(content)) from None
    except Image.DecompressionBombError:
        raise Unreadable(_TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders raise errors of every kind
        raise Unreadable(_damage(error)) from error
    if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
        raise Unreadable(_TOO_LARGE)
    return image


def _unidentified(content: bytes) -> str:
    if content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "a damaged TIFF, or one of a rare kind, such as colour in floats; save it as PNG"
    if content[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        return "it is HEIC under another name; convert it to PNG or JPEG"
    if content.startswith(b"version https://git-lfs"):
        return "only a pointer of Git LFS; fetch the image with `git lfs pull`"
    return "not an image, or damaged at its start"


def _damage(error: Exception) -> str:
    if "MAX_TEXT" in str(error):
        return "its metadata unpacks to over 1 MiB; save it without"
    return f"damaged or cut off: {error}"


def read_header(content: bytes) -> Header:
    image = _open(content)
    try:
        return header_of(image)
    except Exception as error:
        raise Unreadable(f"damaged: {error}") from error


def header_of(image: Image.Image) -> Header:
    width, height = image.size
    if orientation(image) >= 5:
        width, height = height, width
    # Pillow opens 16-bit grey with alpha as RGBA.
    mode = "LA" if packing(image) == "LA;16B" else image.mode
    colour = mode not in ("1", "L", "LA", *_DEEP_MODES)
    if image.mode in ("P", "PA"):
        palette = np.reshape(image.getpalette() or [], (-1, 3))
        colour = bool((palette != palette[:, :1]).any())
    deep = mode in _DEEP_MODES or _DEEP_COLOUR.fullmatch(packing(image)) is not None
    return Header(height, width, mode, colour, image.has_transparency_data, deep)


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
        packed = packing(image)
        image.load()
        image = as_meant(image, packed)
    except Exception as error:
        raise Unreadable(_damage(error)) from error
    if image.mode in ("I", "F"):
        top = 1 if image.mode == "F" else 65_535
        values = np.asarray(image)
        if not ((values >= 0) & (values <= top)).all():
            raise Unreadable(f"its values are outside 0..{top}; save it with 8 or 16 bits")
    return image


def is_transparent(image: Image.Image) -> bool:
    if not image.has_transparency_data:
        return False
    if image.mode in _DEEP_MODES:
        return bool((np.asarray(image) == image.info["transparency"]).any())
    return bool(np.asarray(image.convert("RGBA").getchannel("A")).min() < 255)


def to_pixels(
    image: Image.Image,
    *,
    channels: int,
    size: tuple[int, int] | None = None,
    fit: Literal["crop", "stretch"] = "crop",
    background: Background = "white",
    deep: bool = False,
    content: bytes | None = None,
    half: str | None = None,
) -> Pixels:
    """Convert an image, or its left or right `half`, to (H, W, channels): uint16 if `deep`.

    Of 16-bit colour, `image` has only 8 bits. The others come from the `content` of its file.
    """
    width = image.width // 2 or 1 if half else image.width
    left = image.width - width if half == "right" else 0
    if image.mode in _DEEP_MODES:
        unit = _deep_grey(image, channels, background)
    elif (
        deep and content and (full := deep_colour(content, image, channels, background)) is not None
    ):
        unit = full.astype(np.float32) / np.float32(65_535)
    else:
        part = image.crop((left, 0, left + width, image.height)) if half else image
        pixels = np.atleast_3d(np.array(_resize(_shallow(part, channels, background), size, fit)))
        return pixels.astype(np.uint16) * np.uint16(257) if deep else pixels
    unit = _resize_planes(unit[:, left : left + width], size, fit)
    if deep:
        return (unit * 65_535).round().astype(np.uint16)
    return (unit * 255).round().astype(np.uint8)


def _shallow(image: Image.Image, channels: int, background: Background) -> Image.Image:
    if image.has_transparency_data and channels < 4:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, background), image.convert("RGBA")
        )
    if image.mode == "LAB":
        image = image.convert("RGB")
    return image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])


def _deep_grey(image: Image.Image, channels: int, background: Background) -> NDArray[np.float32]:
    """Convert 16-bit or float grey to [0, 1]. Pillow would clip it to 255, which is all white."""
    values = np.asarray(image, dtype=np.float32)
    grey = values / np.float32(1 if image.mode == "F" else 65_535)
    is_shown = values != image.info.get("transparency", -1)
    if channels < 4:
        grey[~is_shown] = background == "white"
    return np.dstack([grey, grey, grey, is_shown][:channels])


def deep_colour(
    content: bytes, image: Image.Image, channels: int, background: Background = "white"
) -> NDArray[np.uint16] | None:
    """All 16 bits of a colour PNG or TIFF, of which `image` has the upper 8. None for any other.

    Pillow has no such mode, but it unpacks either byte order. Told the wrong one, it gives the
    lower bytes. That takes 0.3 s of CPU for a megapixel of PNG, where pypng takes 2.2 s;
    imagecodecs would add 82 MB to the install.
    """
    lower: Any = _open(content)
    if not _DEEP_COLOUR.fullmatch(packed := packing(lower)):
        return None
    is_grey = packed == "LA;16B"  # its four bytes can simply be taken as they lie
    other = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    wrong = "RGBA" if is_grey else packed[:-1] + other[packed[-1]]
    lower.tile = [
        tile._replace(args=wrong if isinstance(tile.args, str) else (wrong, *tile.args[1:]))
        for tile in lower.tile
    ]
    lower.load()
    below = np.asarray(upright(lower))
    pixels = np.asarray(image).astype(np.uint16) << 8 | (
        below[:, :, [1, 1, 1, 3]] if is_grey else below
    )
    if (key := lower.info.get("transparency")) is not None:
        pixels = np.dstack([pixels, (pixels != key).any(2) * np.uint16(65_535)])
    if pixels.shape[2] == channels:
        return pixels
    colour = pixels[:, :, :3].astype(np.float32)
    if pixels.shape[2] == 4:
        behind = 65_535 if background == "white" else 0
        colour = behind + (colour - behind) * (pixels[:, :, 3:] / np.float32(65_535))
    if channels == 1:
        colour = colour @ np.array([[0.299], [0.587], [0.114]], np.float32)
    elif channels == 4:
        colour = np.dstack([colour, np.full_like(colour[:, :, 0], 65_535)])
    return colour.round().clip(0, 65_535).astype(np.uint16)


def _resize_planes(
    unit: NDArray[np.float32], size: tuple[int, int] | None, fit: str
) -> NDArray[np.float32]:
    """Resize (H, W, C) in [0, 1], with premultiplied alpha so that hidden colours do not bleed."""
    if size is None or unit.shape[:2] == size:
        return unit
    has_alpha = unit.shape[2] == 4
    if has_alpha:
        unit = np.dstack([unit[:, :, :3] * unit[:, :, 3:], unit[:, :, 3]])
    planes = (_resize(Image.fromarray(plane), size, fit) for plane in unit.transpose(2, 0, 1))
    unit = np.dstack([np.asarray(plane) for plane in planes])
    if has_alpha:
        unit[:, :, :3] /= unit[:, :, 3:].clip(1e-6)
    return unit.clip(0, 1)


def _resize(image: Image.Image, size: tuple[int, int] | None, fit: str) -> Image.Image:
    if size is None or image.size == size[::-1]:
        return image
    if fit == "crop":
        return ImageOps.fit(image, (size[1], size[0]), Image.Resampling.BICUBIC)
    return image.resize((size[1], size[0]), Image.Resampling.BICUBIC)


def quietly() -> AbstractContextManager[object]:
    """Silence Pillow's warnings of odd metadata, which do not name the file."""
    return warnings.catch_warnings(action="ignore")
