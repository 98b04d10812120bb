"""The items of a PyTorch dataset that are measurements: of any channels, type or range."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.measurements import MOST_CHANNELS, FileForm, Values, white_of
from impasto.core.values import normalized
from impasto.data.pixels import formats
from impasto.data.pixels.measuring import measure
from impasto.data.pixels.settings import DataSettings
from impasto.io.reading import stacks
from impasto.io.reading.axes import type_of
from impasto.io.reading.headers import Unreadable
from impasto.io.reading.metadata import DEEP_MODES


def measured(images: Sequence[Any], settings: DataSettings) -> Values | None:
    """The values of some training items. None if they are ordinary pictures."""
    if settings.normalize == "none" or not all(map(_may_be_measured, images)):
        return None
    arrays = [array_of(image, settings.axes) for image in images]
    if all(map(_is_picture, arrays)):
        return None
    dtype = type_of(np.result_type(*{array.dtype for array in arrays}))
    channels = arrays[0].shape[2] if settings.channels == "auto" else settings.channels
    form = FileForm(format="tiff", dtype=dtype, layout="pages")
    shares = (_shares(array, white_of(dtype), channels)[0] for array in arrays)
    return measure(shares, len(arrays), form, settings, white_of(dtype))


def converted(image: Any, values: Values, size: tuple[int, int], settings: DataSettings) -> Tensor:
    """Convert an item's image to (C, H, W) at `size`, as a network sees it."""
    frames = _shares(array_of(image, values.axes), values.white, len(values.low))
    planes = torch.from_numpy(formats.fitted(frames, size, settings.fit)).permute(0, 3, 1, 2)
    return normalized(planes, values)[0]


def array_of(image: Any, axes: str | None) -> NDArray[Any]:
    """(H, W, C). Unless `axes` say otherwise, the channels are the shorter of the outer axes."""
    is_tensor = isinstance(image, Tensor)
    if is_tensor:
        image = image.detach().cpu()
        image = image.float() if image.dtype == torch.bfloat16 else image
    array = np.asarray(image)
    if array.ndim == 2:
        array = array[:, :, None]
    elif array.ndim == 3:
        array = np.moveaxis(array, _channel_axis(array.shape, axes, is_tensor), 2)
    if array.ndim != 3 or array.dtype.kind not in "buif" or array.shape[2] > MOST_CHANNELS:
        raise UserError(
            f"The dataset gave {array.dtype} {array.shape} as an image. Give real numbers "
            f"(C, H, W), with at most {MOST_CHANNELS} channels. For others, use impasto.Trainer."
        )
    return array


def _may_be_measured(image: Any) -> bool:
    if isinstance(image, Image.Image):
        return image.mode in DEEP_MODES
    return isinstance(image, Tensor | np.ndarray) and image.ndim in (2, 3)


def _channel_axis(shape: tuple[int, ...], axes: str | None, is_tensor: bool) -> int:
    """An item is one picture, so its third axis has channels. Tensors usually have them first."""
    if axes and "C" in axes:
        return axes.index("C")
    first, _, last = shape
    if last <= 4 and (not is_tensor or first > 4):
        return 2
    return 2 if last < first or (last == first and not is_tensor) else 0


def _is_picture(array: NDArray[Any]) -> bool:
    """Whether it is of bytes, or of floats that lie in [0, 1] or [-1, 1] but for some overshoot."""
    if array.shape[2] not in (1, 3, 4):
        return False
    if array.dtype.kind == "f":
        return not (array.min() < -1.5 or array.max() > 1.25)  # NaN is left to the engine's guard
    return bool(array.dtype == np.uint8)


def _shares(array: NDArray[Any], white: int, channels: int) -> NDArray[np.float32]:
    try:
        return stacks.with_channels(stacks.counts_as_shares(array[None], white), channels)
    except Unreadable as error:
        raise UserError(f"The dataset gave an image that cannot be used: {error}.") from error
