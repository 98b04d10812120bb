"""Applying the metadata that Pillow leaves alone: orientation, bit depth and colour profiles."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageFile

from impasto.io.reading import profiles
from impasto.io.reading.headers import FIRST_FRAME, Unreadable

DEEP_MODES = ("I", "I;16", "I;16L", "I;16B", "I;16N", "F")

_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def packing(image: Image.Image) -> str:
    """Pillow's raw mode of the file, such as RGB;16B. Empty once the image is decoded."""
    if not (isinstance(image, ImageFile.ImageFile) and image.tile):
        return ""
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. Damaged EXIF counts as 1, upright, as in viewers."""
    with suppress(Exception):  # of every kind
        # Not the PNG reader's own method, which would decode all of the image.
        number = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        # Pillow turns a TIFF itself.
        return number if number in _TURNS and image.format != "TIFF" else 1
    return 1


def upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation. `ImageOps.exif_transpose` fails on any malformed tag."""
    number = orientation(image)
    if number == 1:
        return image
    turned = image.transpose(_TURNS[number])
    turned.info = {k: v for k, v in image.info.items() if k in ("transparency", "icc_profile")}
    return turned


def upright_srgb(image: Image.Image, packed: str = "") -> Image.Image:
    """Make a decoded image upright and sRGB, with black as 0. `packed` is its `packing`."""
    conversion = None if image.mode in DEEP_MODES else profiles.conversion_of(image)
    photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    key = image.info.get("transparency")
    image = upright(image)
    if packed in ("L;2", "L;4") and key is not None:  # Pillow scales the pixels, but not this
        top = 2 ** int(packed[-1]) - 1
        image.info["transparency"] = key * 255 // top if key <= top else key
    if photometric == 0 and image.mode.startswith(("I;16", "F")):  # zero is white, as in X-rays
        image = Image.fromarray((1 if image.mode == "F" else 65_535) - np.asarray(image))
    return profiles.converted(image, conversion) if conversion else image


def notes_on(image: Image.Image) -> Iterator[str]:
    """What reading one picture of an image leaves out, as `Header.notes` words it."""
    # Phones put a gain map or a preview in a JPEG's second frame.
    if image.format != "MPO" and _is_animated(image):
        yield FIRST_FRAME


def require_standard_range(image: Image.Image) -> None:
    """Refuse HDR colours that no profile converts, which would come out flat and grey."""
    coded = image.info.get("nclx_profile", {})  # HEIF's code points, from ITU-T H.273
    if coded.get("transfer_characteristics") in (16, 18) and not image.info.get("icc_profile"):
        raise Unreadable("it is an HDR picture without a colour profile; export it as sRGB")


def _is_animated(image: Image.Image) -> bool:
    with suppress(Exception):  # a damaged second frame costs no first one
        return bool(getattr(image, "is_animated", False))
    return True
