"""Random changes to pictures (B, C, H, W) in [-1, 1], through which gradients pass.

An adversary sees real and generated pictures alike through them (Zhao et al. 2020). So it cannot
learn a small dataset by heart, yet the generator is never asked to draw the change.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from impasto.core.seeds import Noise

Augmentation = Literal["color", "translation", "cutout"]


def augment(images: Tensor, kinds: Iterable[Augmentation], noise: Noise) -> Tensor:
    """Put the images through each of `kinds` in turn, with a new draw for each image."""
    functions = {"color": _color, "translation": _translation, "cutout": _cutout}
    for kind in kinds:
        images = functions[kind](images, noise)
    return images


def _color(images: Tensor, noise: Noise) -> Tensor:
    """Random brightness, saturation and contrast. An alpha channel is left alone."""
    brightness, saturation, contrast = noise.uniform(3, 1, 1, 1).unbind(1)
    colours = _saturated(images[:, :3] + (brightness - 0.5), 2 * saturation)
    mean = colours.mean((1, 2, 3), keepdim=True)
    return torch.cat([mean + (colours - mean) * (contrast + 0.5), images[:, 3:]], 1)


def _translation(images: Tensor, noise: Noise) -> Tensor:
    """A shift by whole pixels, up to an eighth of each side, filled with zeros."""
    for axis, uniform in _per_axis(noise):
        side = images.shape[axis]
        reach = max(1, round(side / 8))
        padded = pad(images, (0, 0, reach, reach) if axis == 2 else (reach, reach))
        images = _random_window(padded, axis, side, uniform)
    return images


def _cutout(images: Tensor, noise: Noise) -> Tensor:
    """Zeros over a box of half of each side, centred anywhere."""
    rows, columns = (
        ((_positions(images, axis) + 0.5) / images.shape[axis] - centre).abs() < 0.25
        for axis, centre in _per_axis(noise)
    )
    return images.masked_fill(rows & columns, 0)


def random_crop(images: Tensor, side: int | None, noise: Noise) -> Tensor:
    """A square from anywhere in each image. A shorter side is kept whole."""
    if side is None:
        return images
    for axis, uniform in _per_axis(noise):
        if images.shape[axis] > side:
            images = _random_window(images, axis, side, uniform)
    return images


def window(images: Tensor, corners: Tensor, size: Sequence[int]) -> Tensor:
    """A part of each image, of this height and width, from its own top left corner in (B, 2)."""
    for axis, first, length in zip((2, 3), corners.T, size, strict=True):
        images = _from(images, axis, length, first)
    return images


class Jitter:
    """A small shift, a zoom, perhaps a mirror, and a tint, drawn once for each row of a batch.

    A frozen network is blind to some patterns, and a generator that always meets it on the same
    grid learns to fill its pictures with them. One draw can be applied to several batches, so that
    a reconstruction still lies on its original.
    """

    SHIFT = 1 / 16
    LOG_ZOOM = 0.15
    TINT = 0.3
    # At a half, a picture and its mirror image would look alike, and the generator could draw
    # either (Karras et al. 2020).
    MIRRORED = 0.25

    def __init__(self, noise: Noise, strength: float = 1.0, *, sharp: bool = False) -> None:
        """`sharp` does without the zoom, as interpolation softens a picture."""
        signed = 2 * noise.uniform(7, 1) - 1
        log_zoom = 0.0 if sharp else strength * self.LOG_ZOOM
        is_mirrored = signed[:, 3] < 2 * min(1, strength) * self.MIRRORED - 1
        self._shifts = strength * self.SHIFT * signed[:, :2]
        self._zoom = (log_zoom * signed[:, 2]).exp()
        self._direction = torch.where(is_mirrored, -1, 1)
        self._tint = strength * self.TINT * signed[:, 4:, :, None, None]

    def __call__(self, images: Tensor) -> Tensor:
        """Change the images by this draw. An alpha channel moves, but is not tinted."""
        down = (self._shifts[:, 0] * images.shape[2]).round()
        across = (self._shifts[:, 1] * images.shape[3]).round()
        images = resampled(images.float(), 2, self._zoom, down)
        images = resampled(images, 3, self._zoom * self._direction, across)
        brightness, saturation, contrast = self._tint.unbind(1)
        colours = _saturated(images[:, :3], 1 + saturation) * (1 + contrast / 2) + brightness / 2
        return torch.cat([colours, images[:, 3:]], 1)


def resampled(images: Tensor, axis: int, step: Tensor, shift: Tensor) -> Tensor:
    """Linear interpolation along one axis, mirrored at its ends.

    `step` (B, 1) is the distance between two new pixels, and `shift` that between the centres.
    `grid_sample` does the same, but has no deterministic backward pass on CUDA.
    """
    side = images.shape[axis]
    last = side - 1
    at = (torch.arange(side, device=images.device) - last / 2) * step + last / 2 + shift
    at = (last - (last - at.abs()).abs()).clamp(0, last)
    below = at.long().clamp(max=last - 1)
    share = (at - below)[:, None, :, None] if axis == 2 else (at - below)[:, None, None, :]
    return torch.lerp(_taken(images, axis, below), _taken(images, axis, below + 1), share)


def _taken(images: Tensor, axis: int, places: Tensor) -> Tensor:
    """Each image's own rows or columns: those at its `places` (B, N)."""
    batch, channels, height, width = images.shape
    if axis == 3:
        return images.gather(3, places[:, None, None].expand(-1, channels, height, -1))
    # Copying whole rows is four times as fast as gathering their pixels.
    firsts = torch.arange(0, batch * channels * height, height, device=images.device)
    rows = firsts.view(batch, channels, 1) + places[:, None]
    return images.reshape(-1, width).index_select(0, rows.flatten()).view(*rows.shape, width)


def _saturated(colours: Tensor, factor: Tensor) -> Tensor:
    grey = colours.mean(1, keepdim=True)
    return grey + (colours - grey) * factor


def _per_axis(noise: Noise) -> Iterable[tuple[int, Tensor]]:
    """The axes of the rows and of the columns, each with a uniform number (B, 1, 1, 1)."""
    return zip((2, 3), noise.uniform(2, 1, 1, 1).unbind(1), strict=True)


def _random_window(images: Tensor, axis: int, length: int, uniform: Tensor) -> Tensor:
    """Cut `length` pixels along an axis, from the place that `uniform` gives for each image."""
    spare = images.shape[axis] - length
    return _from(images, axis, length, (uniform * (spare + 1)).long().clamp(max=spare))


def _from(images: Tensor, axis: int, length: int, first: Tensor) -> Tensor:
    return _taken(images, axis, torch.arange(length, device=images.device) + first.reshape(-1, 1))


def _positions(images: Tensor, axis: int) -> Tensor:
    positions = torch.arange(images.shape[axis], device=images.device)
    return positions[:, None] if axis == 2 else positions
