"""The axes of a file's array: naming those that have no name, and sorting them into slices."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from impasto.core.measurements import MOST_CHANNELS, FileForm
from impasto.io.reading.headers import (
    MAX_SLICES,
    MAX_STACK_BYTES,
    Header,
    Misfit,
    Slices,
    Unreadable,
    as_damage,
    require_bytes,
    require_size,
)

_IN_A_PICTURE = "YXCS"  # C is for channels, and S for those that a TIFF keeps within one page
_MODES = {(1, "uint8"): "L", (1, "uint16"): "I;16"}

Load = Callable[[int], NDArray[Any]]
"""Reads a slice by its number. It has the axes Y, X, C and S, as far as the file does."""


class Stack(NamedTuple):
    """An opened file, which is read a slice at a time. `axes` name those of its array."""

    header: Header
    axes: str
    load: Load

    def slice(self, number: int) -> NDArray[Any]:
        """One slice, upright and in the file's own type: (H, W, C)."""
        require_bytes(slice_bytes(self.header))
        with as_damage():
            values = self.load(number)
        inner = [axis for axis in self.axes if axis in _IN_A_PICTURE]
        values = values.transpose([inner.index(axis) for axis in _IN_A_PICTURE if axis in inner])
        if values.dtype.kind == "f" and not (abs(values) <= np.finfo("f4").max).all():
            raise Unreadable("it holds NaN or infinity; replace them with numbers")
        return turned_upright(values.reshape(*values.shape[:2], -1), self.header.orientation)


def slice_bytes(header: Header) -> int:
    """What one slice of an array takes in memory."""
    assert header.file is not None
    return header.height * header.width * header.channels * np.dtype(header.file.dtype).itemsize


def index_of(number: int, axes: str, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The index of a slice in an array. The last of the axes outside a picture changes fastest."""
    index: list[Any] = []
    for axis, size in zip(axes[::-1], shape[::-1], strict=True):
        if axis in _IN_A_PICTURE:
            index.append(slice(None))
        else:
            number, place = divmod(number, size)
            index.append(place)
    return tuple(reversed(index))


def turned_upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Apply an EXIF orientation, from 1 to 8, to an array (..., H, W, C)."""
    if orientation >= 5:
        pixels = pixels.swapaxes(-3, -2)
    mirrored = [(), (-2,), (-3, -2), (-3,)][(orientation - 1) % 4]
    return np.flip(pixels, mirrored)


def header_for(axes: str, shape: tuple[int, ...], form: FileForm, orientation: int = 1) -> Header:
    """The header of an array of measurements."""
    height, width = (shape[axes.index(axis)] for axis in ("XY" if orientation >= 5 else "YX"))
    require_size(height, width)
    if min(shape) < 1:
        raise Unreadable("damaged: it has no pixels")
    sizes = list(zip(axes, shape, strict=True))
    channels = math.prod(size for axis, size in sizes if axis in "CS")
    if channels > MOST_CHANNELS:
        raise Unreadable(
            f"it has {channels:,} channels, and the limit is {MOST_CHANNELS}; if they are slices, "
            "name its axes with data.axes"
        )
    outer = [(axis, size) for axis, size in sizes if axis not in _IN_A_PICTURE]
    is_too_large = math.prod(shape) * np.dtype(form.dtype).itemsize > MAX_STACK_BYTES
    if is_too_large or math.prod(size for _, size in outer) > MAX_SLICES:
        raise Unreadable(
            f"it unpacks to over {MAX_STACK_BYTES >> 40} TiB, or {MAX_SLICES:,} slices; split it"
        )
    mode = _MODES.get((channels, form.dtype), f"{channels} x {form.dtype}")
    return Header(
        height,
        width,
        mode,
        colour=channels > 1,
        alpha=False,
        deep=form.dtype != "uint8",
        orientation=orientation,
        channels=channels,
        slices=Slices("".join(axis for axis, _ in outer), tuple(size for _, size in outer)),
        file=form.model_copy(update={"axis_order": axes}),
        is_measurement=True,
    )


def require_real(dtype: np.dtype[Any] | None) -> None:
    if dtype is None or dtype.kind not in "buif":
        raise Unreadable(f"it holds {dtype} values; save it with real numbers")


def type_of(dtype: np.dtype[Any]) -> Any:
    """The type that results are written in. Networks compute in no more than 32 bits."""
    if dtype.kind == "f" or dtype.itemsize > 4:
        return "float32"
    return "uint8" if dtype.kind == "b" else dtype.name


def name_axes(shape: tuple[int, ...], channels: int = 0) -> str:
    """The axes of an array that names none, or `Misfit` if its shape does not tell.

    `channels` are those of the model that is to read it, which settle a doubt.
    """
    if len(shape) == 2:
        return "YX"
    before, last = shape[-3], shape[-1]
    if last <= 4 and last <= before:
        inner = "YXC"
    elif before in (1, 3):
        inner = "CYX"
    elif min(before, last) > MOST_CHANNELS or (channels == 1 and last >= min(before, shape[-2])):
        inner = "ZYX"
    elif channels in (before, last):
        inner = "CYX" if channels == before else "YXC"
    else:
        raise Misfit(_doubt(shape))
    outer = "TZ" if "C" in inner else "IT"
    return outer[5 - len(shape) :] + inner


def _doubt(shape: tuple[int, ...]) -> str:
    lead = ("", "T", "TZ")[len(shape) - 3]
    if shape[-1] < min(shape[-3:-1]):
        count, as_channels, as_slices = shape[-1], f"{lead}YXC", "YXZ"
    else:
        count, as_channels, as_slices = shape[-3], f"{lead}CYX", "ZYX"
    if len(shape) > 3:
        remedy = f"train with data.axes={as_channels} or the like (C for channels, Z for slices)"
    else:
        remedy = f"train with data.axes={as_slices} for slices or data.axes={as_channels}"
    return (
        f"its shape is {shape}, and it does not say whether the {count} are slices or channels; "
        f"{remedy}, or save it as an ImageJ or OME TIFF, which name their axes"
    )
