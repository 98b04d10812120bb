"""3x3 convolutions with fewer multiplications, by minimal filtering (Lavin and Gray 2016).

Convolving is multiplying polynomials. So a 6x6 tile of the input and the kernel are evaluated at
6x6 points, multiplied there, and interpolated back to 4x4 outputs. That takes 36 products for each
pair of channels, in place of 144.

It is all gathers and matrix products, so derivatives of any order come from autograd.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

_TILE = 4
_SPAN = _TILE + 2
# Points near 1 in size keep the rounding to a few times that of a plain convolution.
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
_NUMBERS_AT_ONCE = 2**18
_PIXELS_AT_ONCE = 4096


def _evaluation(terms: int) -> NDArray[np.float64]:
    """Coefficients to values. The sixth point is infinity, which gives the last coefficient."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


# The transforms of Toom and Cook along one axis: of the input, the kernel and the products.
_TRANSFORMS = np.linalg.inv(_evaluation(_SPAN)).T, _evaluation(3), _evaluation(_TILE).T


def convolve(x: Tensor, weight: Tensor, *, reflect: bool = False) -> Tensor:
    """`conv2d` of (B, C, H, W) with a 3x3 kernel, and a padding of 1: zeros, or else reflected."""
    batch, channels, height, width = x.shape
    of_input, of_kernel, of_products = (torch.from_numpy(matrix).to(x) for matrix in _TRANSFORMS)
    taps = weight.permute(2, 3, 1, 0).contiguous()
    kernel = _both_ways(of_kernel, taps).view(_SPAN**2, channels, -1)

    def convolve_some(images: Tensor) -> Tensor:
        places = _places(len(images), height, width, reflect=reflect)
        pixels = pad(images.permute(0, 2, 3, 1).reshape(-1, channels), (0, 0, 0, 1))
        tiles = _both_ways(of_input, pixels.index_select(0, places.flatten()))
        products = tiles.view(_SPAN**2, -1, channels) @ kernel
        squares = _both_ways(of_products, products).view(_TILE, _TILE, *places.shape[2:], -1)
        return squares.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)

    # Few enough images for their tiles to stay in the cache, yet enough to repay each product.
    count = max(_NUMBERS_AT_ONCE // channels, _PIXELS_AT_ONCE) // (height * width)
    if count >= batch:
        grid = convolve_some(x)
    else:
        grid = torch.cat([convolve_some(images) for images in x.split(max(1, count))])
    return grid[:, :height, :width].permute(0, 3, 1, 2)


def pays(batch: int, height: int, width: int, inputs: int, outputs: int) -> bool:
    """Whether this beats a plain convolution from `inputs` channels to `outputs`.

    Costs are in multiply-adds of a plain convolution, as measured on a CPU with AVX2.
    """
    plain = batch * height * width * inputs * outputs * 9
    points = batch * math.ceil(height / _TILE) * math.ceil(width / _TILE) * _SPAN**2
    products = 1.2 * points * inputs * outputs
    transforms = points * (45 * inputs + 30 * outputs) + 20 * _SPAN**2 * inputs * outputs
    return products + transforms + 5e6 < 0.9 * plain


def _places(batch: int, height: int, width: int, *, reflect: bool) -> Tensor:
    """The number of each pixel of each tile: (span, span, B, rows, columns).

    The number after the last stands for a zero.
    """
    zero = batch * height * width
    numbers = torch.arange(zero).view(batch, height, width)
    if reflect:
        numbers = pad(numbers, (1, 1, 1, 1), "reflect")
    else:
        numbers = pad(numbers, (1, 1, 1, 1), value=zero)
    numbers = pad(numbers, (0, -width % _TILE, 0, -height % _TILE), value=zero)
    return numbers.unfold(1, _SPAN, _TILE).unfold(2, _SPAN, _TILE).permute(3, 4, 0, 1, 2)


def _both_ways(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Apply (M, N) down and across tiles that are laid out as (N, N, ...)."""
    down = matrix @ tiles.reshape(matrix.shape[1], -1)
    return torch.bmm(matrix.expand(len(matrix), -1, -1), down.view(*matrix.shape, -1))
