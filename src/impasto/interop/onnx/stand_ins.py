"""Equal forms of the few functions that are written for speed in a way no tracer can follow.

They stand in only while a graph is traced. It is then checked against the real ones.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional

from impasto.models.music import conditioner
from impasto.models.translation import resizing
from impasto.models.translation.networks import resnet
from impasto.nn import blocks, search
from impasto.nn.tokenizer import Tokenizer


@contextmanager
def traceable(model: nn.Module) -> Iterator[None]:
    """They are put into each file that defines a part of the model, a user's own too."""
    homes = {sys.modules[type(part).__module__] for part in model.modules()}
    homes |= {search, resnet}
    with ExitStack() as stack:
        for home in (home for home in homes if not home.__name__.startswith("torch.")):
            stack.enter_context(mock.patch.object(home, "len", length, create=True))
            for real, stand_in in STAND_INS.items():
                if vars(home).get(name := real.__name__) is real:
                    stack.enter_context(mock.patch.object(home, name, stand_in))
        stack.enter_context(mock.patch.object(Tokenizer, "padded", padded))
        yield


def length(sized: Any) -> Any:
    """`len` must give an int, which would fix the batch at the example's."""
    return sized.shape[0] if isinstance(sized, Tensor) else len(sized)


def highest_scoring(vectors: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """At once, and without NumPy."""
    return torch.addmm(bias, vectors, weight.T).argmax(1)


def _rounded_up(side: int, multiple: int) -> int:
    """Without negative numbers, which ONNX divides towards zero."""
    return (side + multiple - 1) // multiple * multiple


def pad_to_multiple(images: Tensor, multiple: int, mode: str = "constant") -> Tensor:
    """Without a branch, and in a form from which the tracer sees that the sides divide."""
    rows, columns = (_rounded_up(side, multiple) - side for side in images.shape[-2:])
    return functional.pad(images, (0, columns, 0, rows), mode)


def padded(tokenizer: Tokenizer, images: Tensor) -> Tensor:
    return pad_to_multiple(images, tokenizer.levels[-1].stride, "replicate")


def mirror_to_multiple(images: Tensor, multiple: int, least: int = 0) -> Tensor:
    for axis in (2, 3):
        side = images.shape[axis]
        period = torch.full((), 2 * side, dtype=torch.int64)
        places = torch.arange(_rounded_up(torch.sym_max(side, least), multiple)) % period
        images = images.index_select(axis, torch.minimum(places, period - 1 - places))
    return images


def adaptive_max_pool2d(x: Tensor, size: Any) -> Tensor:
    return x.amax((2, 3), keepdim=True) if size == 1 else functional.adaptive_max_pool2d(x, size)


def lengths(rolls: Tensor) -> Tensor:
    """Of the notes of (B, 2, T, P), at their onsets, without NumPy."""
    onsets, sustains = (rolls > 0.5).float().unbind(1)
    breaks = (1 - sustains * (1 - onsets)).cumsum(1)
    # The cells of a note are those that have seen as many breaks as its onset.
    return (breaks[:, :, None] == breaks[:, None]).float().sum(2) * onsets


STAND_INS: dict[Any, Any] = {
    search.highest_scoring: highest_scoring,
    conditioner._lengths: lengths,
    blocks.pad_to_multiple: pad_to_multiple,
    resizing.mirror_to_multiple: mirror_to_multiple,
    functional.adaptive_max_pool2d: adaptive_max_pool2d,
}
