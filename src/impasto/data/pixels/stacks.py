"""Reading TIFF and .npy files as arrays: any number of channels and slices, of any type."""

import io
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from impasto.core.specs import METRES, MOST_CHANNELS, FileForm
from impasto.core.values import LUMA
from impasto.data.pixels import decoding, tiff
from impasto.data.pixels.headers import Header, Slices, Unreadable

_NPY = b"\x93NUMPY"
_LIKELY_CHANNELS = 16
_GREY, _RGB, _PALETTE = 1, 2, 3  # photometric interpretations
_UNITS = {"micron": "um", "microns": "um", "µm": "um", "μm": "um", "\\u00B5m": "um"}
_OTHER_SERIES = "only the first series of pictures is read. To use others, save each on its own."


class Stack(NamedTuple):
    """An opened file. `axes` name those of `load()`, with C or S for channels."""

    header: Header
    axes: str
    load: Callable[[], NDArray[Any]]

    def read(self) -> NDArray[Any]:
        """All its slices, (N, H, W, C), in the file's own type."""
        values = self.load()
        order = [self.axes.index(axis) for axis in "YXCS" if axis in self.axes]
        values = np.moveaxis(values, order, range(-len(order), 0))
        if values.dtype.kind == "f" and not (abs(values) <= np.finfo("f4").max).all():
            raise Unreadable("it holds NaN or infinity; replace them with numbers")
        return values.reshape(-1, *self.header[:2], self.header.channels)


def read_header(content: bytes, axes: str | None) -> Header:
    """That of any image. It has `channels` if the file must be read as a `Stack`."""
    if (stack := _open(content, axes)) is None:
        return decoding.read_header(content)
    if stack.header.channels:
        return stack.header
    return decoding.read_header(content)._replace(file=stack.header.file)


def open_stack(content: bytes, axes: str | None) -> Stack | None:
    """None for what is decoded as a picture: one of grey or RGB, in 8 or 16 bits, unsigned."""
    stack = _open(content, axes)
    return stack if stack and stack.header.channels else None


def as_shares(values: NDArray[Any], white: int) -> NDArray[np.float32]:
    """Values of any type, as shares of the `white` of some data. 1 stands for its own units."""
    if white > 1 and values.dtype.kind != "f":
        white = 1 if values.dtype == bool else 255 if values.dtype == np.uint8 else 65_535
    elif white > 1 and max(values.max(), -values.min()) <= 2:  # they are shares already
        white = 1
    shares = values.astype(np.float32)
    shares /= white
    return shares


def with_channels(frames: NDArray[np.float32], channels: int) -> NDArray[np.float32]:
    """(N, H, W, C), from grey to three channels or back. Other counts must be right."""
    if (own := frames.shape[3]) == channels:
        return frames
    if (own, channels) == (1, 3):
        return frames.repeat(3, 3)
    if (own, channels) == (3, 1):
        return frames @ np.array(LUMA, np.float32)[:, None]
    raise Unreadable(
        f"its channels are {own}, where {channels} are needed; if its axes were mistaken, name "
        "them with data.axes"
    )


def _open(content: bytes, axes: str | None) -> Stack | None:
    if content.startswith(_NPY):
        return _open_npy(content, axes)
    if content.startswith(tiff.MAGIC):
        try:
            return _open_tiff(content, axes)
        except Unreadable:
            raise
        except Exception:  # of every kind. Pillow may bear the damage, and otherwise names it.
            return None
    return None


def _open_npy(content: bytes, named: str | None) -> Stack:
    try:
        file = io.BytesIO(content)
        is_first = np.lib.format.read_magic(file) == (1, 0)
        read = getattr(np.lib.format, f"read_array_header_{1 if is_first else 2}_0")
        shape, is_fortran, dtype = read(file)
        _require_numbers(dtype, shape)
        values = np.frombuffer(content, dtype, math.prod(shape), file.tell())
        values = values.reshape(shape, order="F" if is_fortran else "C")
    except Unreadable:
        raise
    except Exception as error:  # NumPy parses the header as Python
        raise Unreadable(f"damaged or cut off: {error}") from error
    axes = _named(named, shape) or guessed_axes(shape)
    layout: Any = "interleaved" if axes.endswith("C") else "pages"
    form = FileForm(format="npy", dtype=type_of(dtype), layout=layout, rgb=False)
    notes = [] if len(shape) == 2 or axes == named else [_guess(axes)]
    return Stack(_header(axes, shape, form, notes), axes, lambda: values)


def guessed_axes(shape: tuple[int, ...], *, channels_last: bool = True) -> str:
    """The channels are the shorter of the last axis and the third from it, if that is short."""
    if len(shape) == 2:
        return "YX"
    before, last = shape[-3], shape[-1]
    is_last = last <= _LIKELY_CHANNELS and (last <= before if channels_last else last < before)
    axes = "YXC" if is_last else "CYX" if before <= _LIKELY_CHANNELS else "ZYX"
    return ("T" if "Z" in axes else "TZ")[3 - len(shape) :] * (len(shape) > 3) + axes


def _open_tiff(content: bytes, named: str | None) -> Stack | None:
    import tifffile

    # An OME file may name other files, which must not be opened.
    file = tifffile.TiffFile(io.BytesIO(content), _multifile=False)
    series, *others = file.series
    page: Any = series.keyframe
    is_plain = page.photometric in (_GREY, _RGB) or (
        page.photometric == _PALETTE and file.is_imagej
    )
    if not is_plain or page.dtype.kind in "bc" or (len(series) > 1 and None in list(series)):
        return None
    shape, axes = series.shape, _named(named, series.shape) or series.axes
    sizes = dict(zip(axes, shape, strict=True))
    is_rgb = page.photometric == _RGB and "S" in axes and "C" not in axes and sizes["S"] <= 4
    layout: Any = "interleaved" if axes[-1] in "CS" else "planar" if "S" in axes else "pages"
    form = FileForm(
        format="ome" if file.is_ome else "imagej" if file.is_imagej else "tiff",
        dtype=type_of(page.dtype),
        layout=layout,
        rgb=is_rgb,
        **_calibration(file, page),
    )
    notes = [_guess(re.sub("[QI]", "Z", axes))] * bool(set(axes) & set("QI"))
    notes += [_OTHER_SERIES] * any(not other.keyframe.is_reduced for other in others)
    header = _header(axes, shape, form, notes)
    has_alpha = any(kind in (1, 2) for kind in page.extrasamples) and header.channels == 2
    is_picture = (is_rgb or has_alpha or header.channels == 1) and header.frames == 1
    if is_picture and page.dtype in ("u1", "u2"):
        header = header._replace(channels=0)
    return Stack(header, axes, lambda: _unpacked(series, content))


def _unpacked(series: Any, content: bytes) -> NDArray[Any]:
    if series.nbytes > tiff.MAX_BYTES:
        raise Unreadable(f"it unpacks to over {tiff.MAX_BYTES >> 30} GiB; split or shrink it")
    try:
        return series.asarray(maxworkers=1).reshape(series.shape)
    except Exception as error:  # decompressors raise errors of every kind
        if "imagecodecs" not in str(error) and not isinstance(error, ImportError):
            raise Unreadable(f"damaged or cut off: {error}") from error
    # Pillow unpacks LZW, which is what most programs compress with, for the types that it has.
    keyframe = series.keyframe
    is_known = keyframe.dtype == "u1" or (
        keyframe.samplesperpixel == 1 and series.parent.byteorder == "<"
    )
    if is_known and keyframe.dtype in ("u1", "u2", "i2", "i4", "f4") and keyframe.planarconfig == 1:
        with suppress(Exception), Image.open(io.BytesIO(content), formats=["TIFF"]) as image:
            pages = zip(series, ImageSequence.Iterator(image), strict=False)
            return np.stack([np.array(own, series.dtype) for _, own in pages]).reshape(series.shape)
    raise Unreadable("its compression needs another package: pip install imagecodecs")


def _calibration(file: Any, page: Any) -> dict[str, Any]:
    """The size of a pixel, the distance between slices, and their unit."""
    if file.is_ome:
        found = dict(re.findall(r'\bPhysicalSize(\w+)="([^"]*)"', file.ome_metadata)[::-1])
        sizes, unit = [found.get(axis) for axis in "YXZ"], found.get("XUnit", "um")
    else:
        about = file.imagej_metadata or {}
        across, down = (page.tags.valueof(f"{axis}Resolution", (1, 1)) for axis in "XY")
        sizes = [own[1] / own[0] if own[0] else None for own in (down, across)]
        sizes.append(about.get("spacing"))
        unit = about.get("unit") or {2: "inch", 3: "cm"}.get(page.tags.valueof("ResolutionUnit"))
    y, x, z = (float(size) if size and 0 < float(size) < math.inf else None for size in sizes)
    unit = own if (own := _UNITS.get(unit, unit)) in METRES else ""
    is_set = x and (unit or (y, x) != (1, 1))
    return {"pixel_size": (y or x, x) if is_set else None, "spacing": z, "unit": unit}


def _require_numbers(dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    if dtype.kind not in "buif" or not 2 <= len(shape) <= 5 or not math.prod(shape):
        raise Unreadable(f"it holds {dtype} {shape}, which is no picture or stack of real numbers")


def type_of(dtype: np.dtype[Any]) -> Any:
    """The type that results are written in. Networks compute in no more than 32 bits."""
    if dtype.kind == "f" or dtype.itemsize > 4:
        return "float32"
    return "uint8" if dtype.kind == "b" else dtype.name


def _named(axes: str | None, shape: tuple[int, ...]) -> str | None:
    """The user's names apply to the files that have that many axes."""
    return axes if axes and len(axes) == len(shape) else None


def _guess(axes: str) -> str:
    return (
        f"the file does not name its axes, so they are taken as {axes} (C for channels, Z for "
        "slices). If that is wrong, name them with data.axes."
    )


def _header(axes: str, shape: tuple[int, ...], form: FileForm, notes: list[str]) -> Header:
    if len(axes) != len(shape):
        raise Unreadable(f"its shape {shape} has too many axes to guess; name them with data.axes")
    sizes = list(zip(axes, shape, strict=True))
    height, width = (shape[axes.index(axis)] for axis in "YX")
    decoding.require_size(height, width)
    if (channels := math.prod(size for axis, size in sizes if axis in "CS")) > MOST_CHANNELS:
        raise Unreadable(
            f"it has {channels:,} channels, and the limit is {MOST_CHANNELS}; if they are slices, "
            "name its axes with data.axes"
        )
    outer = [(axis, size) for axis, size in sizes if axis not in "YXCS"]
    slices = Slices("".join(axis for axis, _ in outer), tuple(size for _, size in outer))
    mode = f"{channels} x {form.dtype}" if channels > 1 else form.dtype
    known = mode, channels > 1, False, form.dtype != "uint8", 1, tuple(notes)
    return Header(height, width, *known, channels=channels, slices=slices, file=form)
