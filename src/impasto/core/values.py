"""Between the values of measured pictures, what a network sees of them, and what a screen shows.

In Python, pictures are floats (N, C, H, W) in shares of `Values.white`. Networks see about [-1, 1].
"""

import colorsys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.measurements import Values

LUMA = 0.299, 0.587, 0.114
"""The shares of red, green and blue in grey (ITU-R BT.601)."""
# Beyond the usual range, bounded values grow by this share of it for each factor of e.
_KNEE = 0.25
# A network's overshoot would grow exponentially, so it counts only this far.
_FARTHEST = 1.25


class Levels(NamedTuple):
    """Pictures as their files hold them. In 8 bits, that is a quarter of the bytes of floats."""

    planes: Tensor
    """(B, C, H, W), as uint8, as the bits of uint16 in an int16, or as float32."""
    white: float | None
    """None if they are scaled already."""
    values: Values | None

    @classmethod
    def of(cls, planes: NDArray[Any], white: float | None, values: Values | None) -> Self:
        if planes.dtype == np.uint16:  # which not every device has
            planes = planes.view(np.int16)
        elif planes.dtype != np.uint8:
            planes = planes.astype(np.float32)
        return cls(torch.from_numpy(np.require(planes, requirements="W")), white, values)

    def scaled(self) -> Tensor:
        """What a network sees. A stack's slices may follow each other as further channels."""
        planes = self.planes
        if self.white is None:
            return planes
        if planes.dtype == torch.int16:
            planes = planes.int().bitwise_and_(0xFFFF)
        levels = planes.to(torch.float32, copy=True)
        if self.values is None:
            return levels.div_(self.white / 2).sub_(1)
        slices = levels.div_(self.white).unflatten(1, (-1, len(self.values.low)))
        return normalized(slices, self.values).flatten(1, 2)


def normalized(images: Tensor, values: Values | None) -> Tensor:
    """What a network sees. Nothing is clipped, so rare values lie outside [-1, 1]."""
    if values is None:
        return 2 * images - 1
    low, span, first, last = _ends(values, images)
    share = (images - low) / span
    return 2 * ((_compressed(share) - first) / (last - first) if values.bounded else share) - 1


def restored(x: Tensor, values: Values | None) -> Tensor:
    """Pictures from a network's output. Ordinary ones are clipped to [0, 1], measured ones not."""
    if values is None:
        return ((x + 1) / 2).clamp(0, 1)
    low, span, first, last = _ends(values, x)
    if not values.bounded:
        return low + span * (x + 1) / 2
    share = first + (last - first) * (x.clamp(-_FARTHEST, _FARTHEST) + 1) / 2
    above, below = (torch.exp(excess.relu() / _KNEE) for excess in (share - 1, -share))
    return low + span * (share.clamp(0, 1) + _KNEE * (above - below))


def stretched(images: Tensor, values: Values | None) -> Tensor:
    """Pictures with their own range filling [0, 1]."""
    return images if values is None else restored(normalized(images, values), None)


def unstretched(images: Tensor, values: Values | None) -> Tensor:
    """Pictures whose range fills [0, 1], back in the units of their files."""
    return images if values is None else restored(2 * images - 1, values)


def with_crisp_alpha(images: Tensor, soft: float | None) -> Tensor:
    """RGBA in [0, 1], of whose pixels at most the share `soft` are still partly transparent.

    A network hits neither 0 nor 1, which leaves a haze around a sprite, and a sprite that shows
    what is behind it. So each picture's alpha is stretched about a half, no further than needed.
    """
    if soft is None:
        return images
    centred = images[:, 3:] - 0.5
    distances = centred.abs().flatten(1)
    count = min(int(soft * distances.shape[1]) + 1, distances.shape[1])
    reach = distances.topk(count, largest=False).values[:, -1, None, None, None]
    alpha = torch.where(centred.abs() < reach, 0.5 + 0.5 * centred / reach, (centred >= 0) * 1.0)
    return torch.cat([images[:, :3], alpha], 1)


def shown(images: Tensor, *values: Values | None) -> Tensor:
    """Stretched pictures as grey, RGB or RGBA. Other channels each get a hue, and are overlaid.

    A fourth channel is alpha unless one of `values` says that they are no colours.
    """
    count = images.shape[1]
    are_colours = all(domain is None or domain.file.rgb for domain in values)
    if count in (1, 3) or (count == 4 and are_colours):
        return images
    hues = [colorsys.hsv_to_rgb(1 / 3 + n / count, 1, 1) for n in range(count)]  # green first
    colours = torch.tensor(hues).to(images)[:, :, None, None]
    layers = (images[:, n, None].clamp(0, 1) * colour for n, colour in enumerate(colours))
    return sum(layers, images.new_zeros(())).div((count / 2) ** 0.5).clamp(0, 1)


def _ends(values: Values, like: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each channel: its low value, the span to its high one, and its extremes once bounded."""

    def each(numbers: Sequence[float]) -> Tensor:
        return (
            torch.tensor([n / values.white for n in numbers], dtype=like.dtype)
            .to(like, non_blocking=like.is_cuda)
            .view(-1, 1, 1)
        )

    low = each(values.low)
    span = each([b - a for a, b in zip(values.low, values.high, strict=True)])
    first, last = (_compressed((each(end) - low) / span) for end in (values.least, values.most))
    return low, span, first, last


def _compressed(share: Tensor) -> Tensor:
    above, below = (torch.log(1 + excess.relu() / _KNEE) for excess in (share - 1, -share))
    return share.clamp(0, 1) + _KNEE * (above - below)
