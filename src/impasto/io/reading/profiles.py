"""Converting colours to sRGB, by an image's ICC profile or by a camera's mark for Adobe RGB."""

import io
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

Conversion = Callable[[Image.Image], Image.Image]

_SPACES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_PROBES = {
    "RGB": np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8),
    "L": np.arange(256, dtype=np.uint8)[None],
}
# Linear Adobe RGB (1998) to linear sRGB. The two share their white, red and blue chromaticities.
_FROM_ADOBE = np.array([[1.39835, -0.39835, 0], [0, 1, 0], [0, -0.04293, 1.04293]], np.float32)
# From linear BT.2020 and Display P3, by their code points in ITU-T H.273.
_FROM_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.22494, -0.22494, 0], [-0.04206, 1.04206, 0], [-0.01964, -0.07864, 1.09827]],
}
_CODES = np.linspace(0, 1, 256, dtype=np.float32)
_ADOBE_CURVE = _CODES ** (563 / 256)
_SRGB_CURVE = np.where(_CODES < 0.04045, _CODES / 12.92, ((_CODES + 0.055) / 1.055) ** 2.4)


def conversion_of(image: Image.Image) -> Conversion | None:
    """What takes the image's colours to sRGB; None if they are sRGB, or if nothing says.

    A damaged profile is ignored, as viewers do.
    """
    mode = _colour_mode(image)
    if profile := image.info.get("icc_profile"):
        return _by_profile(profile, mode)
    if mode != "RGB":
        return None
    primaries = image.info.get("nclx_profile", {}).get("color_primaries")
    if primaries in _FROM_PRIMARIES:
        return partial(_by_matrix, _SRGB_CURVE, np.array(_FROM_PRIMARIES[primaries], np.float32))
    return partial(_by_matrix, _ADOBE_CURVE, _FROM_ADOBE) if _is_marked_adobe(image) else None


def deep_to_srgb(pixels: NDArray[np.uint16], profile: bytes | None) -> NDArray[np.uint16]:
    """Convert 16-bit RGB or RGBA by its profile, if it has one that is not sRGB."""
    if not profile or _by_profile(profile, "RGB") is None:
        return pixels
    import imagecodecs

    srgb = imagecodecs.cms_profile("srgb")
    colours = np.ascontiguousarray(pixels[:, :, :3])
    colours = imagecodecs.cms_transform(colours, profile, srgb, colorspace="rgb")
    return np.dstack([colours, pixels[:, :, 3:]])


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
    except (OSError, TypeError, ImageCms.PyCMSError):
        return None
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


def _by_matrix(
    to_linear: NDArray[np.float32], matrix: NDArray[np.float32], image: Image.Image
) -> Image.Image:
    """Convert from a colour space for which Pillow has no built-in profile."""
    pixels = np.array(image)
    for strip in np.array_split(pixels, 1 + pixels.size // 2**20):
        linear = (to_linear[strip] @ matrix.T).clip(0, 1)
        encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
        strip[:] = (255 * encoded).round()
    return Image.fromarray(pixels)
