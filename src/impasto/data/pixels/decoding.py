"""Decoding one image. Training, `check` and inference all read through here."""

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from impasto.core.errors import UserError
from impasto.core.extras import require
from impasto.core.values import LUMA
from impasto.data.pixels import metadata, tiff
from impasto.data.pixels.headers import Header as Header
from impasto.data.pixels.headers import Unreadable as Unreadable
from impasto.data.pixels.headers import white_level
from impasto.data.pixels.metadata import DEEP_MODES, LEVELS, as_meant, packing, upright

VERSION = 3
"""The version of decoding, which a run stores so that it resumes with the same pixels.

Version 1 applies no RGB or grey profile, reads every TIFF with Pillow, and takes the images of a
PyTorch dataset as they come. Version 2 reads no stacks, and normalises no values.
"""
MAX_PIXELS = 178_956_970  # Pillow's own limit, which other libraries often switch off
MAX_SIDE = 2**18

SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jpe", ".apng", ".jp2", ".j2k", ".jpf", ".jpx", ".tga"),
    *(".heic", ".heif", ".hif"),
)
# Pictures that cannot be read: cameras' raw files, and formats that Pillow has no decoder for.
UNSUPPORTED = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".nef", ".nrw", ".orf", ".pef"),
    *(".raf", ".raw", ".rw2", ".srw", ".x3f"),
    *(".czi", ".dcm", ".dds", ".eps", ".exr", ".fits", ".hdr", ".ico", ".jxl", ".jxr", ".lif"),
    *(".nd2", ".nii", ".pcx", ".pfm", ".psd", ".qoi", ".svg", ".svs", ".xcf"),
)
# Named, because Pillow goes by content and would hand an EPS file to Ghostscript.
# TGA is last, as it has no signature.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000", "TGA")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]")
_TOO_LARGE = f"it has over {MAX_PIXELS:,} pixels, or {MAX_SIDE:,} on a side; scale it down"
_EIGHT_BITS = "converting the colours leaves 8 bits for each. To keep 16, save as sRGB."

CHANNEL_NAMES = {1: "grey", 3: "RGB", 4: "RGBA"}

Pixels = NDArray[np.uint8] | NDArray[np.uint16]
Background = Literal["white", "black"]


def signature() -> tuple[object, ...]:
    """All that decides how a file decodes, and whether: for a cache's key."""
    return VERSION, *(find_spec(name) is not None for name in ("pillow_heif", "imagecodecs"))


def _open(content: bytes) -> Image.Image:
    if not content:
        raise Unreadable("the file is empty")
    if content.startswith(b"\x93NUMPY"):
        raise Unreadable("it is a .npy array, which this model or setting does not read")
    if content.startswith(b"version https://git-lfs"):
        raise Unreadable("only a pointer of Git LFS; fetch the image with `git lfs pull`")
    try:
        image = _identified(content)
    except UnidentifiedImageError:
        raise Unreadable("not an image in a supported format, or damaged at its start") from None
    except Image.DecompressionBombError:
        raise Unreadable(_TOO_LARGE) from None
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


def require_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS or max(height, width) > MAX_SIDE:
        raise Unreadable(_TOO_LARGE)


def _damage(error: Exception) -> str:
    if "MAX_TEXT" in str(error):
        return "its metadata unpacks to over 1 MiB; save it without"
    return f"damaged or cut off: {error}"


def _open_tiff(content: bytes) -> tiff.Tiff | None:
    """Open a TIFF with tifffile. None for other formats, and for damage that Pillow may bear."""
    if content.startswith(tiff.MAGIC):
        with suppress(Exception):  # of every kind
            return tiff.Tiff(content)
    return None


def _open_unless_misread(content: bytes, file: tiff.Tiff) -> Image.Image | None:
    """A TIFF as Pillow opens it; None if it is one for tifffile."""
    require_size(file.header.height, file.header.width)
    with suppress(Unreadable):
        return _open(content) if file.suits_pillow else None
    return None


def read_header(content: bytes) -> Header:
    if (file := _open_tiff(content)) is None:
        return header_of(_open(content))
    own = file.header
    if (image := _open_unless_misread(content, file)) is None:
        image = Image.new("I;16" if own.deep and own.mode == "L" else own.mode, (1, 1))
        image.info["icc_profile"] = file.profile
        return _with_colour_notes(own, image)
    header = header_of(image)
    lost = (_EIGHT_BITS,) if own.deep and not header.deep else ()
    notes = tuple(dict.fromkeys((*own.notes, *header.notes, *lost)))
    return header._replace(orientation=own.orientation, notes=notes)


def header_of(image: Image.Image) -> Header:
    try:
        orientation, packed = metadata.orientation(image), packing(image)
        width, height = image.size[::-1] if orientation >= 5 else image.size
        # Pillow opens 16-bit grey with alpha as RGBA.
        mode = "LA" if packed == "LA;16B" else image.mode
        colour = mode not in ("1", "L", "LA", *DEEP_MODES)
        if image.mode in ("P", "PA"):
            palette = np.reshape(image.getpalette() or [], (-1, 3))
            colour = bool((palette != palette[:, :1]).any())
        deep = mode in DEEP_MODES or _DEEP_COLOUR.fullmatch(packed) is not None
        header = Header(height, width, mode, colour, image.has_transparency_data, deep, orientation)
        return _with_colour_notes(header, image)
    except Exception as error:
        raise Unreadable(_damage(error)) from error


def _with_colour_notes(header: Header, image: Image.Image) -> Header:
    notes = (*header.notes, *metadata.notes_on(image))
    if header.deep and metadata.usable_conversion(image):
        return header._replace(deep=False, notes=(*notes, _EIGHT_BITS))
    return header._replace(notes=notes)


def load(content: bytes, *, at_least: int | None = None, version: int = VERSION) -> Image.Image:
    """Decode the first frame, upright and in sRGB. A JPEG is no larger than `at_least` needs."""
    if version > 1 and (file := _open_tiff(content)):
        if (image := _open_unless_misread(content, file)) is None:
            return _load_tiff(file)
    else:
        image = _open(content)
    tags = getattr(image, "tag_v2", {})
    is_planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    if is_planar and max(tags.get(ExifTags.Base.BitsPerSample, (8,))) > 8:  # Pillow gives noise
        raise Unreadable("its 16-bit channels are stored apart; save it as RGB")
    try:
        if at_least:
            image.draft(None, (2 * at_least, 2 * at_least))
        packed = packing(image)
        image.load()
        image = as_meant(image, packed, only_inks=version == 1)
    except Exception as error:
        raise Unreadable(_damage(error)) from error
    return in_range(image)


def _load_tiff(file: tiff.Tiff) -> Image.Image:
    pixels = file.read()
    levels = pixels if pixels.dtype == np.uint16 and pixels.shape[2] > 1 else None
    shown = pixels if levels is None else (levels >> 8).astype(np.uint8)
    image = Image.fromarray(shown[:, :, 0] if shown.shape[2] == 1 else shown)
    image.info = {LEVELS: levels, "icc_profile": file.profile}
    return as_meant(image)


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
    content: bytes = b"",
    half: str | None = None,
) -> Pixels:
    """Convert an image, or its left or right `half`, to (H, W, channels): uint16 if `deep`.

    Of 16-bit colour, `image` has only 8 bits. The others come from the `content` of its file.
    """
    width = image.width // 2 or 1 if half else image.width
    left = image.width - width if half == "right" else 0
    if image.mode in DEEP_MODES:
        unit = _deep_grey(image, channels, background)
    elif deep and (full := deep_colour(content, image, channels, background)) is not None:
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


def deep_colour(
    content: bytes, image: Image.Image, channels: int, background: Background = "white"
) -> NDArray[np.uint16] | None:
    """All 16 bits of a colour PNG or TIFF, of which `image` has the upper 8. None for any other."""
    if not content:
        return None
    pixels = image.info[LEVELS] if LEVELS in image.info else _with_lower_bytes(content, image)
    if pixels is None or pixels.shape[2] == channels:
        return pixels
    colour = pixels[:, :, :3].astype(np.float32)
    if pixels.shape[2] == 4:
        behind = 65_535 if background == "white" else 0
        colour = behind + (colour - behind) * (pixels[:, :, 3:] / np.float32(65_535))
    if channels == 1:
        colour = colour @ np.array(LUMA, np.float32)[:, None]
    elif channels == 4:
        colour = np.dstack([colour, np.full_like(colour[:, :, 0], 65_535)])
    return colour.round().clip(0, 65_535).astype(np.uint16)


def _with_lower_bytes(content: bytes, image: Image.Image) -> NDArray[np.uint16] | None:
    """Decode 16-bit colour with Pillow, which has no such mode.

    It unpacks either byte order, and told the wrong one, it gives the lower bytes. That takes
    0.3 s of CPU for a megapixel of PNG, where pypng takes 2.2 s; imagecodecs would add 82 MB to
    the install.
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
    below = np.asarray(upright(lower))[:, :, [1, 1, 1, 3] if is_grey else slice(None)]
    pixels = np.asarray(image).astype(np.uint16) << 8 | below
    if (key := lower.info.get("transparency")) is not None:
        pixels = np.dstack([pixels, (pixels != key).any(2) * np.uint16(65_535)])
    return pixels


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


def resize_values(
    values: NDArray[np.float32], size: tuple[int, int] | None, fit: str
) -> NDArray[np.float32]:
    """Resize (H, W, C) in any range. No channel overshoots its own extremes."""
    planes = (np.ascontiguousarray(plane) for plane in values.transpose(2, 0, 1))
    resized = np.dstack([np.asarray(_resize(Image.fromarray(p), size, fit)) for p in planes])
    return resized.clip(values.min((0, 1)), values.max((0, 1)))


def _resize(image: Image.Image, size: tuple[int, int] | None, fit: str) -> Image.Image:
    if size is None or image.size == size[::-1]:
        return image
    if fit == "crop":
        return ImageOps.fit(image, (size[1], size[0]), Image.Resampling.BICUBIC)
    return image.resize((size[1], size[0]), Image.Resampling.BICUBIC)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the warnings of Pillow and tifffile about odd metadata, which name no file."""
    loggers = [logging.getLogger(name) for name in ("tifffile", "PIL.TiffImagePlugin")]
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        for logger in loggers:
            stack.callback(setattr, logger, "disabled", logger.disabled)
            logger.disabled = True
        yield
