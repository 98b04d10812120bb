"""The pictures that a caller hands to a model's methods, read as their files would be."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.measurements import Values
from impasto.core.model import Pictures, require_images
from impasto.core.specs import DataSpec
from impasto.data.pixels.inputs import Inputs
from impasto.data.pixels.tensors import in_unit_range, resized_to, with_channels
from impasto.io.reading import decoding, stacks
from impasto.io.reading.headers import Unreadable
from impasto.io.reading.metadata import DEEP_MODES, upright_srgb

_CHANNELS = (1, 3, 4)


def as_batch(
    pictures: Pictures, spec: DataSpec, channels: int, values: Values | None, *, fitted: bool
) -> Tensor:
    """(N, C, H, W) in [0, 1], or in any range if the model has measured `values`.

    `fitted` brings each to the size of training, as training did.
    """
    if isinstance(pictures, Tensor):
        require_images(pictures, channels, any_range=values is not None)
        if values is not None:
            tensor = pictures.detach().cpu()
            array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
            pictures = torch.from_numpy(stacks.as_shares(array, values.white))
        return fitted_to(pictures.cpu().float(), spec) if fitted else pictures
    batches = list(_each(pictures, spec, channels, values, fitted))
    if not batches:
        raise UserError("No picture was given. Give one or more.")
    sizes = {tuple(batch.shape[2:]) for batch in batches}
    if len(sizes) > 1:
        raise UserError(f"The pictures have {len(sizes)} sizes. Give one size at a time.")
    return torch.cat(batches)


def _each(
    pictures: Any, spec: DataSpec, channels: int, values: Values | None, fitted: bool
) -> Iterator[Tensor]:
    size = (spec.height, spec.width) if fitted else None
    form: Any = {"channels": channels, "size": size, "fit": spec.fit, "background": spec.background}
    if isinstance(pictures, str | os.PathLike):
        yield from (picture.tensor(**form) for _, picture in Inputs(pictures, values).each())
    elif values is not None and (isinstance(pictures, np.ndarray) or _has_values(pictures)):
        planes = torch.from_numpy(_planes(np.array(pictures), channels))
        yield as_batch(planes, spec, channels, values, fitted=fitted)
    elif isinstance(pictures, Image.Image):
        yield _from_pillow(pictures, form)
    elif isinstance(pictures, np.ndarray):
        for array in _channels_last(pictures):
            if array.dtype == np.uint8:
                is_grey = array.shape[2] == 1
                yield _from_pillow(Image.fromarray(array.squeeze(2) if is_grey else array), form)
            else:
                planes = with_channels(_from_array(array), channels, spec.background)
                yield fitted_to(planes, spec) if fitted else planes
    elif isinstance(pictures, Tensor):
        batch = pictures[None] if pictures.ndim == 3 else pictures
        yield as_batch(batch, spec, channels, values, fitted=fitted)
    elif isinstance(pictures, list | tuple):
        for part in pictures:
            yield from _each(part, spec, channels, values, fitted)
    else:
        raise UserError(
            f"Give images as a tensor (N, {channels}, H, W), Pillow images, NumPy arrays or "
            f"paths, not {type(pictures).__name__}."
        )


def _has_values(pictures: Any) -> bool:
    return isinstance(pictures, Image.Image) and pictures.mode in DEEP_MODES


def _planes(array: np.ndarray[Any, Any], channels: int) -> np.ndarray[Any, Any]:
    """(N, C, H, W), from one picture or a stack, whose number of channels is known."""
    if array.dtype.kind not in "buif":
        raise UserError(f"An array of {array.dtype} is no picture. Give real numbers.")
    array = array.astype(array.dtype.newbyteorder("="))
    if array.ndim == 2 or (array.ndim == 3 and channels == 1 and array.shape[2] != 1):
        return array.reshape(-1, 1, *array.shape[-2:])
    batch = array[None] if array.ndim == 3 else array
    is_first, is_last = (batch.ndim == 4 and batch.shape[axis] == channels for axis in (1, 3))
    if is_first == is_last:
        raise UserError(
            f"It is unclear which axis of an array {array.shape} holds its {channels} channels. "
            f"Give a tensor (N, {channels}, H, W)."
        )
    return batch if is_first else np.ascontiguousarray(batch.transpose(0, 3, 1, 2))


def _from_pillow(image: Image.Image, form: Any) -> Tensor:
    try:
        with decoding.quietly():
            image.load()
            image = decoding.in_range(upright_srgb(image.copy()))
            pixels = decoding.to_pixels(image, deep=image.mode in DEEP_MODES, **form)
    except (Unreadable, OSError, ValueError) as error:
        raise UserError(f"Cannot read a Pillow image: {error}. Open it again.") from error
    return in_unit_range(pixels)


def _channels_last(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """(N, H, W, C), from one picture or a batch, with its channels wherever they must be."""
    batch = array
    if array.ndim == 2:
        batch = array[None, :, :, None]
    elif array.ndim == 3:
        batch = array[None]
    is_batch = batch.ndim == 4 and batch.size > 0
    is_last = is_batch and batch.shape[3] in _CHANNELS
    is_first = is_batch and array.ndim > 2 and batch.shape[1] in _CHANNELS
    if is_last == is_first:
        raise UserError(
            f"It is unclear which axis of an array {array.shape} holds its 1, 3 or 4 channels. "
            "Give (H, W) or (H, W, C), a list of those, or a tensor (N, C, H, W)."
        )
    return batch if is_last else batch.transpose(0, 2, 3, 1)


def _from_array(array: np.ndarray[Any, Any]) -> Tensor:
    """Convert an array (H, W, C) whose white is plain to (1, C, H, W) in [0, 1]."""
    is_levels = array.dtype.kind == "u" and array.itemsize <= 2
    if not (is_levels or (array.dtype.kind in "bf" and ((array >= 0) & (array <= 1)).all())):
        raise UserError(
            f"An array of {array.dtype} runs from {array.min()} to {array.max()}, so it is unclear "
            "what white is. Give uint8, uint16, or floats in [0, 1]."
        )
    return in_unit_range(array)


def fitted_to(images: Tensor, spec: DataSpec) -> Tensor:
    """Images (N, C, H, W) in [0, 1], cropped or stretched to the size of training."""
    return resized_to(images, spec.shape[1:], spec.fit)
