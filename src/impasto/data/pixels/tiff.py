"""Reading with tifffile the TIFFs that Pillow refuses or misreads.

Those have channels on separate pages, bands other than RGB, 16-bit planes or most kinds of float.
The rest stay with Pillow, since tifffile needs imagecodecs (82 MB) for LZW and JPEG.
"""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags

from impasto.data.pixels.headers import FIRST_FRAME, Header, Unreadable, white_level

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_BYTES = 2**30
"""The most that tifffile may unpack from one file."""

_ZERO_IS_WHITE, _RGB = 0, 2  # photometric interpretations
_PREMULTIPLIED, _STRAIGHT = 1, 2  # kinds of alpha
_CHANNEL_AXES = "CS"  # channels on pages of their own, and samples within a page


class Tiff:
    """The first image of a TIFF file. Opening a damaged file raises errors of every kind."""

    def __init__(self, content: bytes) -> None:
        import tifffile

        # An OME file may name other files, which must not be opened.
        file = tifffile.TiffFile(io.BytesIO(content), _multifile=False)
        first, *others = file.series
        self._page: Any = file.pages.first
        self._is_big_endian = file.byteorder == ">"
        self._has_channel_pages = "C" in first.axes and first.size > self._page.size
        self._has_channel_pages &= "S" not in first.axes and None not in list(first)
        self._array: Any = first if self._has_channel_pages else self._page
        self._sizes = dict(zip(self._array.axes, self._array.shape, strict=True))
        self._bands = math.prod(self._sizes.get(axis, 1) for axis in _CHANNEL_AXES)
        self._colours = 3 if self._page.photometric == _RGB else 1
        # Old programs write RGBA without saying what the fourth sample is.
        unnamed = _STRAIGHT if (self._colours, self._bands) == (3, 4) else None
        self._extra = next(iter(self._page.extrasamples), unnamed)
        self._alpha = self._extra in (_PREMULTIPLIED, _STRAIGHT)
        one_picture = self._sizes["Y"] * self._sizes["X"] * self._bands
        self._has_more = first.size > one_picture or any(not s.keyframe.is_reduced for s in others)
        self.profile: bytes | None = self._page.iccprofile
        self.header, self.suits_pillow = self._header(), self._suits_pillow()

    def _suits_pillow(self) -> bool:
        """Whether Pillow gives the right pixels, if it opens the file at all."""
        page = self._page
        if self._has_channel_pages:
            return False
        if page.photometric > _RGB:  # palettes, inks and the like, which only Pillow converts
            return True
        if self._bands == 1:
            is_unsigned = page.dtype.kind in "bu" and page.bitspersample <= 16
            return is_unsigned or (page.dtype in ("f4", "i2", "i4") and not self._is_big_endian)
        is_interleaved = page.planarconfig == 1
        if self._bands > self._colours + self._alpha:
            return self._colours == 3 and is_interleaved and page.dtype.kind == "u"
        if self._colours == 1:
            return is_interleaved and page.dtype == "u1"
        return page.dtype == "u1" or (is_interleaved and page.dtype == "u2")

    def _header(self) -> Header:
        notes = [FIRST_FRAME] * self._has_more
        used = self._colours + 1 if self._alpha else min(self._bands, 3)
        if self._page.photometric > _RGB and not self._has_channel_pages:
            used = self._bands
        if used < self._bands:
            notes.append(
                f"only the first {used} of {self._bands} channels are read. To use others, save "
                "a file with just those."
            )
        colour = used - self._alpha > 1
        if used == 2 and colour:
            notes.append("the 2 channels are read as red and green, and blue stays empty.")
        orientation = self._page.tags.valueof(ExifTags.Base.Orientation)
        orientation = int(orientation) if orientation in range(1, 9) else 1
        height, width = (self._sizes[axis] for axis in ("XY" if orientation >= 5 else "YX"))
        mode = ("RGB" if colour else "L") + "A" * self._alpha
        deep = self._page.dtype.itemsize > 1
        return Header(height, width, mode, colour, self._alpha, deep, orientation, tuple(notes))

    def read(self) -> NDArray[np.uint8] | NDArray[np.uint16]:
        """The upright pixels: (H, W, C) with 1, 3 or 4 channels, and uint16 if `header.deep`."""
        page, header = self._page, self.header
        values = self._values()[:, :, : self._colours + 1 if self._alpha else 3]
        white = min(white_level(values), 2**page.bitspersample - 1)
        unit = values.astype(np.float32) / np.float32(white)
        colours, alpha = (unit[:, :, :-1], unit[:, :, -1:]) if self._alpha else (unit, None)
        if alpha is not None and self._extra == _PREMULTIPLIED:
            colours = (colours / alpha.clip(1e-6)).clip(0, 1)
        if page.photometric == _ZERO_IS_WHITE and not self._has_channel_pages:
            colours = 1 - colours
        if alpha is not None:
            colours = np.dstack([colours] * (3 // self._colours) + [alpha])
        elif colours.shape[2] == 2:
            colours = np.pad(colours, [(0, 0), (0, 0), (0, 1)])
        dtype: Any = np.uint16 if header.deep else np.uint8
        return _upright((colours * np.iinfo(dtype).max).round().astype(dtype), header.orientation)

    def _values(self) -> NDArray[Any]:
        """All channels of the first picture, as they are stored: (H, W, C)."""
        page, array = self._page, self._array
        if page.dtype.kind == "c" or (page.photometric > _RGB and not self._has_channel_pages):
            kind = f"{getattr(page.photometric, 'name', page.photometric)}, {page.dtype}"
            raise Unreadable(f"this kind of TIFF ({kind}) is not supported; save it as grey or RGB")
        if not array.size:
            raise Unreadable("damaged: it has no pixels")
        if array.nbytes > MAX_BYTES:
            raise Unreadable(f"it unpacks to over {MAX_BYTES >> 30} GiB; split or shrink it")
        try:
            values = array.asarray(maxworkers=1).reshape(array.shape)
        except Exception as error:  # decompressors raise errors of every kind
            if "imagecodecs" in str(error) or isinstance(error, ImportError):
                raise Unreadable(
                    "its compression needs another package: pip install imagecodecs"
                ) from error
            raise Unreadable(f"damaged or cut off: {error}") from error
        order = [array.axes.index(axis) for axis in "YX" + _CHANNEL_AXES if axis in array.axes]
        values = np.moveaxis(values, order, range(-len(order), 0))
        first = values[(0,) * (values.ndim - len(order))]
        return first.reshape(*first.shape[:2], -1)


def _upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return np.flip(pixels, [(), (1,), (0, 1), (0,)][(orientation - 1) % 4])
