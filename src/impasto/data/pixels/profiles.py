"""Converting colours to sRGB, by an image's ICC profile or by a camera's mark for Adobe RGB."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import ExifTags, Image, ImageCms

Conversion = Callable[[Image.Image], Image.Image]

_SPACES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_PROBES = {
    "RGB": np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8),
    "L": np.arange(256, dtype=np.uint8)[None],
}
# Linear Adobe RGB (1998) to linear sRGB. The two share their white, red and blue chromaticities.
_FROM_ADOBE = np.array([[1.39835, -0.39835, 0], [0, 1, 0], [0, -0.04293, 1.04293]], np.float32)


def conversion_of(image: Image.Image) -> Conversion | None:
    """What takes the image's colours to sRGB; None if they are sRGB, or if nothing says.

    A profile that cannot be used raises ValueError.
    """
    mode = _colour_mode(image)
    if profile := image.info.get("icc_profile"):
        return _by_profile(profile, mode)
    return _from_adobe if mode == "RGB" and _is_marked_adobe(image) else None


def converted(image: Image.Image, conversion: Conversion) -> Image.Image:
    """A converted copy of an 8-bit image, with its alpha and without its metadata."""
    mode = _colour_mode(image)
    if image.has_transparency_data:
        image = image.convert(f"{mode}A")
    result = conversion(image if image.mode == mode else image.convert(mode))
    result.info = {}
    if image.has_transparency_data:
        result.putalpha(image.getchannel("A"))
    return result


def _colour_mode(image: Image.Image) -> str:
    if image.mode in ("CMYK", "LAB"):
        return image.mode
    return "L" if Image.getmodebase(image.mode) == "L" and image.mode != "PA" else "RGB"


@lru_cache(maxsize=32)
def _by_profile(content: bytes, mode: str) -> Conversion | None:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        # Editors often keep the profile of another mode, which viewers then ignore.
        if _SPACES.get(profile.profile.xcolor_space) != mode:
            return None
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, TypeError, ImageCms.PyCMSError) as error:
        raise ValueError("the colour profile is damaged") from error
    if mode == "CMYK":
        return transform.apply
    probe = _PROBES[mode]
    shown = np.asarray(transform.apply(Image.fromarray(probe)).convert(mode))
    # sRGB has many profiles, which differ by rounding. Their images keep their exact values.
    if np.abs(shown.astype(int) - probe).max() <= 2:
        return None
    return transform.apply if mode == "RGB" else lambda image: image.point(shown[0].tolist())


def _is_marked_adobe(image: Image.Image) -> bool:
    """Cameras embed no profile. They set EXIF's interoperability index to R03, as DCF says."""
    with suppress(Exception):  # damaged EXIF raises errors of every kind
        exif = Image.Image.getexif(image)
        if exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == 0xFFFF:
            return exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
    return False


def _from_adobe(image: Image.Image) -> Image.Image:
    """Pillow has no built-in profile for Adobe RGB, so this applies its gamma and its matrix."""
    pixels, to_linear = np.array(image), np.linspace(0, 1, 256, dtype=np.float32) ** (563 / 256)
    for strip in np.array_split(pixels, 1 + pixels.size // 2**20):
        linear = (to_linear[strip] @ _FROM_ADOBE.T).clip(0, 1)
        encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
        strip[:] = (255 * encoded).round()
    return Image.fromarray(pixels)
