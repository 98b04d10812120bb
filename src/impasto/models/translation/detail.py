"""Bringing a result that was drawn at a small size to that of its input, with the input's detail.

Around each pixel of the small pictures, the result's fine structure is fitted as a linear map of
the input's, as in a guided filter (He et al. 2010). The same maps then act on the detail that
shrinking took from the input, which is added to the enlarged result. So an edge whose contrast the
model has changed gets no halo, and a texture that it has removed stays away.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from impasto.models.translation.resizing import as_channels
from impasto.nn.resampling import resized

# Variances of fine structure in [-1, 1]. With less, a place is taken to change as the whole picture
# does, and the whole picture to keep its detail as it is.
_LOCAL_FLOOR, _WHOLE_FLOOR = 2e-3, 2e-4
_MOST_GAIN = 2.0
# How closely a result follows its input: too loosely for any detail, and enough for all.
_UNRELATED, _RELATED = 0.35, 0.6
# Enlarged so many times, a network's faint mesh of single pixels would show as blotches.
_BLOTCHY = 4


def with_detail(result: Tensor, small: Tensor, full: Tensor, *, is_related: bool) -> Tensor:
    """Enlarge `result` (1, C', h, w), drawn from `small` (1, C, h, w), to the size of `full`.

    `full` (1, C, H, W) is what `small` was shrunk from. Unless the model `is_related` to its input
    by its very method, the detail is added only as far as `result` shows that it belongs there.
    Beside the two large pictures, only a few planes are held.
    """
    size = full.shape[2:]
    x, y = _fine(small), _fine(result)
    squares, products = x[:, None] * x, y[:, None] * x
    copy = as_channels(torch.eye(len(x))[:, :, None, None], len(y))[:, :, 0, 0].T
    whole = _fit(squares.mean((2, 3)), products.mean((2, 3)), copy, _WHOLE_FLOOR)
    share = 1.0 if is_related else _share_of_detail(x, y, whole)
    if not share:
        return resized(result, size)

    squares, products = (_blurred(sums, 5).permute(2, 3, 0, 1) for sums in (squares, products))
    maps = _fit(squares, products, whole, _LOCAL_FLOOR).clamp(-_MOST_GAIN, _MOST_GAIN)
    gains = share * _blurred(maps.permute(2, 3, 0, 1), 3)
    if size[0] >= _BLOTCHY * small.shape[2]:
        result, small = (picture.lerp(_without_mesh(picture), share) for picture in (result, small))
    enlarged = resized(result, size)
    for channel in range(len(x)):
        detail = full[:, channel, None] - resized(small[:, channel, None], size)
        for plane, gain in zip(enlarged.split(1, 1), gains[:, channel], strict=True):
            plane.addcmul_(resized(gain[None, None], size), detail)
    return enlarged


def _fit(squares: Tensor, products: Tensor, prior: Tensor, floor: float) -> Tensor:
    """Ridge regression of y on x, towards `prior` (C', C), from xx' (..., C, C) and yx'."""
    left = squares + floor * torch.eye(squares.shape[-1])
    return torch.linalg.solve(left, (products + floor * prior).mT).mT


def _share_of_detail(x: Tensor, y: Tensor, whole: Tensor) -> float:
    """From 0 to 1: how far the fine structure x (C, h, w) of an input lives on in y (C', h, w).

    In a colouring it does. In a photograph that is drawn from labels it does not, nor in the
    reverse. `whole` (C', C) is the map from x to y that suits all of the picture.
    """
    fitted = (whole @ x.flatten(1)).square().mean()
    of_result = fitted / y.square().mean().clamp(min=1e-12)
    of_input = (fitted + _WHOLE_FLOOR) / (x.square().mean() + _WHOLE_FLOOR)
    closeness = float(max(of_result, of_input))
    return min(1.0, max(0.0, (closeness - _UNRELATED) / (_RELATED - _UNRELATED)))


def _fine(picture: Tensor) -> Tensor:
    """The fine structure (C, h, w) of a picture (1, C, h, w): what a slight blur takes away."""
    return (picture - _blurred(picture, 3))[0]


def _blurred(planes: Tensor, side: int) -> Tensor:
    return avg_pool2d(pad(planes, [side // 2] * 4, "replicate"), side, 1)


def _without_mesh(picture: Tensor) -> Tensor:
    """Filtered by [1, 2, 1] / 4 along both axes, which removes all that alternates by the pixel."""
    return avg_pool2d(avg_pool2d(pad(picture, [1] * 4, "replicate"), 2, 1), 2, 1)
