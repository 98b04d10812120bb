"""Decoding one image. Training, `check` and inference all read through here."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from impasto.core.errors import UserError
from impasto.core.extras import require
from impasto.core.values import LUMA
from impasto.io.reading import foreign, levels, metadata, tiff
from impasto.io.reading.content import Content, as_bytes, start_of
from impasto.io.reading.headers import (
    TOO_LARGE,
    Header,
    Unreadable,
    require_bytes,
    require_size,
    white_level,
)
from impasto.io.reading.metadata import DEEP_MODES, packing, upright_srgb
from impasto.io.reading.microscopy import formats as microscopy

VERSION = 4
"""Part of the caches' keys. Raise it when the same file would decode to other pixels."""

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jpe", ".apng", ".jp2", ".j2k", ".jpf", ".jpx", ".tga"),
    *(".heic", ".heif", ".hif", ".lsm", ".stk", ".btf", ".tf8"),
    *microscopy.SUFFIXES,
)
STACK_SUFFIXES = (".tif", ".tiff", ".lsm", ".stk", ".btf", ".tf8", ".npy", *microscopy.SUFFIXES)
"""The formats that can be read a slice at a time."""
NPY_MAGIC = b"\x93NUMPY"
# Named, because Pillow goes by content and would hand an EPS file to Ghostscript.
# TGA is last, as it has no signature.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000", "TGA")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]")

CHANNEL_NAMES = {1: "grey", 3: "RGB", 4: "RGBA"}

Pixels = NDArray[np.uint8] | NDArray[np.uint16]
Background = Literal["white", "black"]


def signature() -> tuple[object, ...]:
    """All that decides how a file decodes, and whether: for a cache's key."""
    return VERSION, find_spec("pillow_heif") is not None, microscopy.installed()


def _open(source: Content) -> Image.Image:
    if suffix := microscopy.format_of(source):
        raise Unreadable(f"it is a {suffix} file, which this model or setting does not read")
    if start_of(source, len(NPY_MAGIC)) == NPY_MAGIC:
        raise Unreadable("it is a .npy array, which this model or setting does not read")
    content = as_bytes(source)
    if not content:
        raise Unreadable("the file is empty")
    if content.startswith(b"version https://git-lfs"):
        raise Unreadable("only a pointer of Git LFS; fetch the image with `git lfs pull`")
    try:
        image = _identified(content)
    except UnidentifiedImageError:
        unknown = "not an image in a supported format, or damaged at its start"
        raise Unreadable(foreign.reason_in(content) or unknown) from None
    except Image.DecompressionBombError:
        raise Unreadable(TOO_LARGE) from None
    except UserError as error:
        raise Unreadable(str(error)) from error
    except Exception as error:  # Pillow's decoders raise errors of every kind
        raise Unreadable(_damage(error)) from error
    require_size(image.height, image.width)
    return image


def _identified(content: bytes) -> Image.Image:
    Image.init()
    try:
        return Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
    except UnidentifiedImageError:
        if content[4:8] != b"ftyp" or content[8:12] not in _HEIF_BRANDS:
            raise
    # Called directly, since registering the plugin would change the user's own Pillow.
    return require("pillow_heif", extra="heic", purpose="HEIC").HeifImageFile(io.BytesIO(content))


def _damage(error: Exception) -> str:
    if "MAX_TEXT" in str(error):
        return "its metadata unpacks to over 1 MiB; save it without"
    return f"damaged or cut off: {error}"


def _as_tiff(content: Content) -> tiff.Tiff | None:
    return None if microscopy.format_of(content) else tiff.open_tiff(content, channels=1)


def read_header(content: Content) -> Header:
    """The header of a file that is read as one picture."""
    file = _as_tiff(content)
    return header_of(_open(content)) if file is None else file.picture_header()


def header_of(image: Image.Image) -> Header:
    """The header of a Pillow image, whose pixels need not have been decoded."""
    try:
        orientation = metadata.orientation(image)
        packed = packing(image)
        width, height = image.size[::-1] if orientation >= 5 else image.size
        # Pillow opens 16-bit grey with alpha as RGBA.
        mode = "LA" if packed == "LA;16B" else image.mode
        colour = mode not in ("1", "L", "LA", *DEEP_MODES)
        if image.mode in ("P", "PA"):
            palette = np.reshape(image.getpalette() or [], (-1, 3))
            colour = bool((palette != palette[:, :1]).any())
        deep = mode in DEEP_MODES or _DEEP_COLOUR.fullmatch(packed) is not None
        alpha = image.has_transparency_data
        notes = tuple(metadata.notes_on(image))
    except Exception as error:
        raise Unreadable(_damage(error)) from error
    metadata.require_standard_range(image)
    return Header(height, width, mode, colour, alpha, deep, orientation, notes)


def load(content: Content, *, at_least: int | None = None) -> Image.Image:
    """Decode the first frame, upright and in sRGB. A JPEG is no larger than `at_least` needs."""
    if file := _as_tiff(content):
        return levels.from_tiff(file)
    image = _open(content)
    try:
        packed = packing(image)
        if image.format == "PNG" and _DEEP_COLOUR.fullmatch(packed):
            return levels.from_png(as_bytes(content), image)
        if at_least:
            image.draft(None, (2 * at_least, 2 * at_least))
        image.load()
        image = upright_srgb(image, packed)
    except Exception as error:
        raise Unreadable(_damage(error)) from error
    return in_range(image)


def load_frames(content: Content, channels: int) -> tuple[NDArray[np.uint8], float | None]:
    """All frames of an animation or a document, (N, H, W, channels); and the seconds of one."""
    image = _open(content)
    frames: list[Any] = []
    try:
        for frame in ImageSequence.Iterator(image):
            require_bytes((len(frames) + 1) * frame.height * frame.width * channels)
            frames.append(to_pixels(upright_srgb(frame.copy()), channels=channels))
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(_damage(error)) from error
    if len({frame.shape for frame in frames}) > 1:
        raise Unreadable("its pages differ in size; save each on its own")
    return np.stack(frames), image.info.get("duration", 0) / 1000 or None


def in_range(image: Image.Image) -> Image.Image:
    """Return the image, or raise `Unreadable` if it has values below black or above white."""
    if image.mode in ("I", "F"):
        white_level(np.asarray(image))
    return image


def is_transparent(image: Image.Image) -> bool:
    if not image.has_transparency_data:
        return False
    if image.mode in DEEP_MODES:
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
    half: str | None = None,
) -> Pixels:
    """Convert an image, or its left or right `half`, to (H, W, channels): uint16 if `deep`."""
    width = max(1, image.width // 2) if half else image.width
    left = image.width - width if half == "right" else 0
    if image.mode in DEEP_MODES:
        unit = _deep_grey(image, channels, background)
    elif deep and levels.LEVELS in image.info:
        unit = _deep_colour(image.info[levels.LEVELS], channels, background)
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
        behind = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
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


def _deep_colour(
    pixels: NDArray[np.uint16], channels: int, background: Background
) -> NDArray[np.float32]:
    """Convert 16-bit RGB or RGBA to [0, 1]."""
    unit = pixels.astype(np.float32) / np.float32(65_535)
    if unit.shape[2] == channels:
        return unit
    if channels == 4:
        return np.dstack([unit, np.ones_like(unit[:, :, 0])])
    if unit.shape[2] == 4:
        behind = float(background == "white")
        unit = behind + (unit[:, :, :3] - behind) * unit[:, :, 3:]
    if channels == 1:
        unit = unit @ np.array(LUMA, np.float32)[:, None]
    return unit.clip(0, 1)


def _resize_planes(
    unit: NDArray[np.float32], size: tuple[int, int] | None, fit: str
) -> NDArray[np.float32]:
    """Resize (H, W, C) in [0, 1], with premultiplied alpha so that hidden colours do not bleed."""
    if size is None or unit.shape[:2] == size:
        return unit
    has_alpha = unit.shape[2] == 4
    if has_alpha:
        unit = np.dstack([unit[:, :, :3] * unit[:, :, 3:], unit[:, :, 3]])
    unit = _resize_each_channel(unit, size, fit)
    if has_alpha:
        unit[:, :, :3] /= unit[:, :, 3:].clip(1e-6)
    return unit.clip(0, 1)


def resize_values(
    values: NDArray[np.float32], size: tuple[int, int] | None, fit: str
) -> NDArray[np.float32]:
    """Resize (H, W, C) in any range. No channel overshoots its own extremes."""
    return _resize_each_channel(values, size, fit).clip(values.min((0, 1)), values.max((0, 1)))


def _resize_each_channel(
    values: NDArray[np.float32], size: tuple[int, int] | None, fit: str
) -> NDArray[np.float32]:
    """Resize (H, W, C). Pillow holds floats only in pictures of one channel."""
    planes = (np.ascontiguousarray(plane) for plane in values.transpose(2, 0, 1))
    return np.dstack([np.asarray(_resize(Image.fromarray(p), size, fit)) for p in planes])


def _resize(image: Image.Image, size: tuple[int, int] | None, fit: str) -> Image.Image:
    if size is None or image.size == size[::-1]:
        return image
    if fit == "crop":
        return ImageOps.fit(image, (size[1], size[0]), Image.Resampling.BICUBIC)
    return image.resize((size[1], size[0]), Image.Resampling.BICUBIC)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the warnings of the readers about odd metadata, which name no file."""
    loggers = [logging.getLogger(name) for name in ("tifffile", "liffile", "PIL.TiffImagePlugin")]
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        for logger in loggers:
            stack.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        yield
