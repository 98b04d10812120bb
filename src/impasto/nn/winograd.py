"""Convolutions with fewer multiplications, by minimal filtering (Lavin and Gray 2016).

Convolving is multiplying polynomials. So a tile of the input and the kernel are evaluated at a few
points, multiplied there, and interpolated back. For 4x4 outputs of a 3x3 kernel, that takes 36
products for each pair of channels, in place of 144. A 4x4 kernel at stride 2 is a 2x2 kernel on
four times the channels: 25 products in place of 64.

It is all gathers and matrix products, so derivatives of any order come from autograd. The padding
is always 1.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

TILE = 4
_NUMBERS_AT_ONCE, _PIXELS_AT_ONCE = 2**18, 4096


class _Transforms(NamedTuple):
    data: NDArray[np.float64]
    kernel: NDArray[np.float64]
    result: NDArray[np.float64]


def _toom_cook(*points: float) -> _Transforms:
    """For one axis. One more point lies at infinity, where a polynomial is its last coefficient."""

    def evaluation(terms: int) -> NDArray[np.float64]:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    span = len(points) + 1
    kernel = evaluation(span - TILE + 1)
    data = np.linalg.inv(evaluation(span)).T.astype(np.float64)
    return _Transforms(data, kernel, evaluation(TILE).T)


# Points near 1 in size keep the rounding to a few times that of a plain convolution.
_BY_STRIDE = {1: _toom_cook(0, 0.625, -0.625, 1.5, -1.5), 2: _toom_cook(0.5, -0.5, 1.5, -1.5)}


def convolve(x: Tensor, weight: Tensor, stride: int, *, reflect: bool = False) -> Tensor:
    """`conv2d` of (B, C, H, W), for a 3x3 kernel at stride 1 or a 4x4 kernel at stride 2."""
    data, kernel, result = (torch.from_numpy(m).to(x) for m in _BY_STRIDE[stride])
    evaluated = _evaluated(kernel, _phases(weight, stride).flatten(3, 5).mT)
    _, channels, height, width = x.shape

    def of_some(images: Tensor) -> Tensor:
        places = _places(len(images), height, width, stride, reflect=reflect)
        pixels = pad(images.permute(0, 2, 3, 1).reshape(-1, channels), (0, 0, 0, 1))
        tiles = _both_ways(data, pixels.index_select(0, places.flatten()))
        products = tiles.view(len(evaluated), -1, evaluated.shape[1]) @ evaluated
        squares = _both_ways(result, products).view(TILE, TILE, *places.shape[2:5], -1)
        return squares.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)

    # Few enough images for their tiles to stay in the cache, yet enough to repay each product.
    count = max(_NUMBERS_AT_ONCE // channels, _PIXELS_AT_ONCE * stride**2) // (height * width)
    if count >= len(x):
        grid = of_some(x)
    else:
        grid = torch.cat([of_some(images) for images in x.split(max(1, count))])
    return grid[:, : height // stride, : width // stride].permute(0, 3, 1, 2)


def convolve_transposed(x: Tensor, weight: Tensor) -> Tensor:
    """`conv_transpose2d` for a 4x4 kernel at stride 2: each step of `convolve`, transposed."""
    batch, channels, height, width = x.shape
    data, kernel, result = (torch.from_numpy(m).to(x) for m in _BY_STRIDE[2])
    places = _places(batch, 2 * height, 2 * width, 2, reflect=False).flatten()
    grid = x.permute(0, 2, 3, 1)
    if height % TILE or width % TILE:
        grid = pad(grid, (0, 0, 0, -width % TILE, 0, -height % TILE))
    squares = grid.unflatten(2, (-1, TILE)).unflatten(1, (-1, TILE)).permute(2, 4, 0, 1, 3, 5)
    products = _both_ways(result.T, squares).view(len(data) ** 2, -1, channels)
    taps = _phases(weight, 2).flatten(3, 5)
    tiles = _both_ways(data.T, products @ _evaluated(kernel, taps)).view(len(places), -1)
    pixels = tiles.new_zeros(4 * batch * height * width + 1, tiles.shape[1])
    pixels = pixels.index_add_(0, places, tiles)[:-1]
    return pixels.view(batch, 2 * height, 2 * width, -1).permute(0, 3, 1, 2)


def _places(batch: int, height: int, width: int, stride: int, *, reflect: bool) -> Tensor:
    """The number of each pixel of each tile: (span, span, B, rows, columns, stride, stride).

    The number after the last stands for a zero.
    """
    zero, step, span = batch * height * width, TILE * stride, len(_BY_STRIDE[stride].data)
    numbers = torch.arange(zero).view(batch, height, width)
    numbers = pad(numbers, (1,) * 4, "reflect") if reflect else pad(numbers, (1,) * 4, value=zero)
    numbers = pad(numbers, (0, -width % step, 0, -height % step), value=zero)
    tiles = numbers.unfold(1, span * stride, step).unfold(2, span * stride, step)
    tiles = tiles.unflatten(4, (span, stride)).unflatten(3, (span, stride))
    return tiles.permute(3, 5, 0, 1, 2, 4, 6)


def _both_ways(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Apply (M, N) down and across tiles that are laid out as (N, N, ...)."""
    down = matrix @ tiles.reshape(matrix.shape[1], -1)
    return torch.bmm(matrix.expand(len(matrix), -1, -1), down.view(*matrix.shape, -1))


def _phases(weight: Tensor, stride: int) -> Tensor:
    """(K, C, size, size) -> (taps, taps, K, stride, stride, C)."""
    return weight.unflatten(3, (-1, stride)).unflatten(2, (-1, stride)).permute(2, 4, 0, 3, 5, 1)


def _evaluated(kernel: Tensor, taps: Tensor) -> Tensor:
    """(taps, taps, M, N) -> (span * span, M, N)."""
    return _both_ways(kernel, taps.contiguous()).view(-1, *taps.shape[2:])


def pays(batch: int, height: int, width: int, fine: int, coarse: int, stride: int) -> bool:
    """Whether this beats a plain convolution between `fine` channels, and `coarse` on that grid.

    Costs are in multiply-adds of a plain convolution, as measured on a CPU with AVX2.
    """
    span, inputs = len(_BY_STRIDE[stride].data), stride**2 * fine
    plain = batch * height * width * inputs * coarse * (span - TILE + 1) ** 2
    points = batch * -(-height // TILE) * -(-width // TILE) * span**2
    products = 1.2 * points * inputs * coarse
    transforms = points * (45 * inputs + 30 * coarse) + 20 * span**2 * inputs * coarse
    return products + transforms + 5e6 < 0.9 * plain
