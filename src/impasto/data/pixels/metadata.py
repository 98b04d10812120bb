"""Applying the metadata that Pillow leaves alone: orientation, bit depth and colour profiles."""

import io
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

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
    arguments = tiles[0].args if (tiles := getattr(image, "tile", None)) else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, from 1 to 8. Damaged EXIF counts as 1, upright, as in viewers."""
    with suppress(Exception):  # of every kind
        # Not the PNG reader's own method, which would decode all of the image.
        found = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        # Pillow turns a TIFF itself.
        return found if found in _TURNS and image.format != "TIFF" else 1
    return 1


def upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation. `ImageOps.exif_transpose` fails on any malformed tag."""
    if (number := orientation(image)) == 1:
        return image
    turned = image.transpose(_TURNS[number])
    turned.info = {
        key: v for key, v in image.info.items() if key in ("transparency", "icc_profile")
    }
    return turned


def as_meant(image: Image.Image, packed: str) -> Image.Image:
    """A decoded image, upright and with the values that it stands for. `packed`: its `packing`."""
    photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    key, image = image.info.get("transparency"), upright(image)
    if packed in ("L;2", "L;4") and key is not None:  # Pillow scales the pixels, but not this
        top = 2 ** int(packed[-1]) - 1
        image.info["transparency"] = key * 255 // top if key <= top else key
    if packed == "RGB;16B" and key is not None:
        image.info["transparency"] = tuple(value >> 8 for value in key)
    if packed == "I;12":
        image = Image.fromarray((np.asarray(image) * (65_535 / 4095)).round().astype(np.uint16))
    if photometric == 0 and image.mode.startswith(("I;16", "F")):  # zero is white, as in X-rays
        image = Image.fromarray((1 if image.mode == "F" else 65_535) - np.asarray(image))
    return _inks_as_printed(image) if image.mode == "CMYK" else image


def _inks_as_printed(image: Image.Image) -> Image.Image:
    """Without a usable profile, Pillow's formula applies later, which takes inks for ideal."""
    if profile := image.info.get("icc_profile"):
        from PIL import ImageCms  # some builds of Pillow lack it

        with suppress(ImageCms.PyCMSError):
            screen = ImageCms.createProfile("sRGB")
            shown = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
            return shown or image
    return image
