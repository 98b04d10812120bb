"""Telling a pair side by side from a panorama, for a model that was trained on such pairs."""

from collections import defaultdict
from contextlib import suppress
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from impasto.core.errors import UserError, listed
from impasto.data.pixels.inputs import Inputs
from impasto.io.reading.headers import Unreadable

Reading = Literal["whole", "pair", "unclear"]

_WIDE = 1.9
# The step between the two middle columns, over the usual step beside them, and over the variation
# along them. In photographs these stay under about 2 and 0.7.
_SEAM = 2.5
_CONTINUOUS = 0.75
# The correlation of the edges in two halves that show one thing.
_ALIGNED, _CLOSELY_ALIGNED = 0.6, 0.85
_CELLS = 8
_FLAT = 5e-3


def pairs_among(inputs: Inputs, usual_aspect: float) -> set[str]:
    """The names of the inputs that are pairs, where A was `usual_aspect` times as wide as high.

    One that is unclear goes with the others of its size. It is refused if those do not agree.
    """
    by_size: dict[tuple[int, int], dict[str, Reading]] = defaultdict(dict)
    for name in inputs.names:
        with suppress(Unreadable, UserError):  # translating it will say why
            picture = inputs.read(name)
            height, width = picture.size
            if width >= _WIDE * usual_aspect * height:
                by_size[picture.size][name] = reading_of(picture.tensor(channels=3), usual_aspect)
    pairs: set[str] = set()
    unclear: list[str] = []
    for readings in by_size.values():
        clear = set(readings.values()) - {"unclear"}
        if clear == {"pair"}:
            pairs.update(readings)
        elif clear != {"whole"}:
            pairs.update(name for name, reading in readings.items() if reading == "pair")
            unclear += (name for name, reading in readings.items() if reading == "unclear")
    if unclear:
        raise UserError(
            f"This model was trained on pairs side by side, and {listed(unclear, 3)} may or may "
            "not be such. Pass --whole to translate all of each picture, or --half for only the "
            "half that is the input."
        )
    return pairs


def reading_of(image: Tensor, usual_aspect: float) -> Reading:
    """Whether a wide picture (1, C, H, W) is one or two, by its shape, its middle and its edges."""
    height, width = image.shape[2:]
    widths = width / height / usual_aspect
    picture = (image[0] - image.min()) / (image.max() - image.min()).clamp(min=1e-9)
    half = width // 2
    steps = picture[:, :, max(0, half - 4) : half + 4].diff(dim=2).abs().mean((0, 1))
    middle = steps[len(steps) // 2]
    beside = (steps.sum() - middle) / max(1, len(steps) - 1)
    columns = picture[:, :, half - 1 : half + 1]
    variation = (columns - columns.mean(1, keepdim=True)).abs().mean()
    alignment = _alignment(picture[:, :, :half], picture[:, :, -half:])
    has_pair_shape = abs(widths - 2) < 0.05
    is_blank = max(middle, variation) < _FLAT
    has_seam = middle > max(_SEAM * beside + _FLAT, variation)
    if has_seam or alignment > (_ALIGNED if is_blank else _CLOSELY_ALIGNED):
        return "pair" if has_pair_shape else "unclear"
    is_continuous = not is_blank and middle < _CONTINUOUS * variation and alignment < _ALIGNED
    return "whole" if is_continuous or not has_pair_shape else "unclear"


def _alignment(left: Tensor, right: Tensor) -> float:
    """The correlation of where two pictures (C, H, W) have edges, leaving out any horizon."""

    def edges(picture: Tensor) -> Tensor:
        slopes = (picture - picture.roll(1, 1)).abs() + (picture - picture.roll(1, 2)).abs()
        cells = adaptive_avg_pool2d(slopes.amax(0, keepdim=True), _CELLS)
        return (cells - cells.mean(2, keepdim=True)).flatten()

    return float(torch.cosine_similarity(edges(left), edges(right), 0))
