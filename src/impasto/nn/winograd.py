"""3x3 convolutions with fewer multiplications, by minimal filtering (Lavin and Gray 2016).

Convolving is multiplying polynomials. So a 6x6 tile of the input and the kernel are evaluated at
6x6 points, multiplied there, and interpolated back to 4x4 outputs. That takes 36 products for each
pair of channels, in place of 144.

The convolution is one operator, which the compiler leaves whole. It has derivatives of any order.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.nn.tiles import Tiling

_TILE = 4
_SPAN = _TILE + 2
# Points near 1 in size keep the rounding to a few times that of a plain convolution.
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
_NUMBERS_AT_ONCE = 2**18
_TILES_AT_ONCE = 128
_MOST_TILES = 4096  # of one picture. Larger ones leave the cache, and their tables grow.


def pays(shape: Sequence[int], outputs: int) -> bool:
    """Whether this beats a plain convolution of (B, C, H, W) to `outputs` channels.

    Costs are in multiply-adds of a plain convolution, as measured on a CPU with AVX2.
    """
    batch, inputs, height, width = shape
    tiles = _tiles(height, width)
    points = batch * tiles * _SPAN**2
    products = 1.2 * points * inputs * outputs
    transforms = 45 * points * (inputs + outputs)
    kernel = 40 * _SPAN**2 * inputs * outputs
    plain = batch * height * width * inputs * outputs * 9
    return tiles <= _MOST_TILES and products + transforms + kernel + 2e6 < 0.95 * plain


def evaluated(weight: Tensor) -> Tensor:
    """A weight (outputs, inputs, 3, 3) at each point of a tile: (36, outputs, inputs)."""
    outputs, inputs = weight.shape[:2]
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return (torch.from_numpy(_OF_KERNEL).to(weight) @ taps).view(-1, outputs, inputs)


def convolve(x: Tensor, kernel: Tensor, bias: Tensor | None, *, reflect: bool = False) -> Tensor:
    """`conv2d` of (B, C, H, W) with an `evaluated` kernel. The result is channels-last.

    The padding is 1: zeros, or else reflected.
    """
    return _forward_op(x.permute(0, 2, 3, 1), kernel, bias, reflect).permute(0, 3, 1, 2)


def _tiles(height: int, width: int) -> int:
    return math.ceil(height / _TILE) * math.ceil(width / _TILE)


def _evaluation(terms: int) -> NDArray[np.float64]:
    """Coefficients to values. The last point is infinity, which gives the last coefficient."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_OF_KERNEL = np.kron(_evaluation(3), _evaluation(3))


def _along(length: int, reflect: bool) -> tuple[NDArray[np.float64], ...]:
    """The transforms of Toom and Cook along an axis: of inputs, and of outputs transposed.

    Each is (tiles, points, `length`).
    """
    count = math.ceil(length / _TILE)
    of_input = np.linalg.inv(_evaluation(_SPAN)).T
    of_input[abs(of_input) < 1e-9] = 0
    inputs, outputs = np.zeros((2, count, _SPAN, count * _TILE + 2))
    for number in range(count):
        start = number * _TILE
        inputs[number, :, start : start + _SPAN] = of_input
        outputs[number, :, start : start + _TILE] = _evaluation(_TILE)
    if reflect:
        inputs[:, :, 2] += inputs[:, :, 0]
        inputs[:, :, length - 1] += inputs[:, :, length + 1]
    return inputs[:, :, 1 : length + 1], outputs[:, :, :length]


@lru_cache(maxsize=64)
def _tilings(
    batch: int, height: int, width: int, reflect: bool, dtype: torch.dtype
) -> tuple[Tiling, ...]:
    """Those of the inputs and of the outputs."""
    pairs = zip(_along(height, reflect), _along(width, reflect), strict=True)
    return tuple(
        Tiling(batch, torch.from_numpy(down).to(dtype), torch.from_numpy(across).to(dtype))
        for down, across in pairs
    )


def _parts(
    pictures: Tensor, channels: int, reflect: bool
) -> Iterator[tuple[slice, Tiling, Tiling]]:
    """Few enough pictures for their tiles to stay in the cache, yet enough to repay a product."""
    batch, height, width, _ = pictures.shape
    wanted = max(_NUMBERS_AT_ONCE // (_SPAN**2 * channels), _TILES_AT_ONCE)
    parts = max(1, batch * _tiles(height, width) // wanted)
    size = max(1, math.ceil(batch / parts))
    for start in range(0, batch, size):
        count = min(size, batch - start)
        of_input, of_output = _tilings(count, height, width, reflect, pictures.dtype)
        yield slice(start, start + count), of_input, of_output


def _forward(x: Tensor, kernel: Tensor, bias: Tensor | None, reflect: bool) -> Tensor:
    """(B, H, W, inputs) -> (B, H, W, outputs)."""
    result = _forward_shape(x, kernel, bias, reflect)
    for rows, of_input, of_output in _parts(x, max(kernel.shape[1:]), reflect):
        part = of_output.collect(torch.bmm(of_input.spread(x[rows]), kernel.mT))
        torch.add(part, 0 if bias is None else bias, out=result[rows])
    return result


def _backward(
    gradient: Tensor, x: Tensor | None, kernel: Tensor | None, reflect: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of x, which takes the kernel, and of the kernel, which takes x.

    One that lacks its factor is empty. The tiles of x are made again: that is faster than fetching
    them from memory, where they would take over twice its room.
    """
    of_x, of_kernel = _backward_shapes(gradient, x, kernel, reflect)
    channels = max(gradient.shape[3], of_x.shape[-1], of_kernel.shape[-1])
    for rows, of_input, of_output in _parts(gradient, channels, reflect):
        products = of_output.spread(gradient[rows])
        if kernel is not None:
            of_x[rows] = of_input.collect(torch.bmm(products, kernel))
        if x is not None:
            of_kernel.baddbmm_(products.mT, of_input.spread(x[rows]), beta=1 if rows.start else 0)
    return of_x, of_kernel


def _forward_shape(x: Tensor, kernel: Tensor, bias: Tensor | None, reflect: bool) -> Tensor:
    return x.new_empty(*x.shape[:3], kernel.shape[1])


def _backward_shapes(
    gradient: Tensor, x: Tensor | None, kernel: Tensor | None, reflect: bool
) -> tuple[Tensor, Tensor]:
    of_x = (0,) if kernel is None else (*gradient.shape[:3], kernel.shape[2])
    of_kernel = (0,) if x is None else (_SPAN**2, gradient.shape[3], x.shape[3])
    return gradient.new_empty(of_x), gradient.new_empty(of_kernel)


def _save_forward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, kernel, _, ctx.reflect = inputs
    ctx.save_for_backward(x if kernel.requires_grad else None, kernel if x.requires_grad else None)


def _derive_forward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, kernel = ctx.saved_tensors
    of_x, of_kernel = _backward_op(gradient, x, kernel, ctx.reflect)
    return (
        None if kernel is None else of_x,
        None if x is None else of_kernel,
        gradient.sum((0, 1, 2)) if ctx.needs_input_grad[2] else None,
        None,
    )


def _save_backward(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    *tensors, ctx.reflect = inputs
    ctx.save_for_backward(*tensors)


def _derive_backward(ctx: Any, for_x: Tensor, for_kernel: Tensor) -> tuple[Tensor | None, ...]:
    """Both operators are derivatives of one form that is linear in each of its three tensors."""
    gradient, x, kernel = ctx.saved_tensors
    terms = []
    if kernel is not None:
        terms.append(_forward_op(for_x, kernel, None, ctx.reflect))
    if x is not None:
        terms.append(_forward_op(x, for_kernel, None, ctx.reflect))
    factors = None if kernel is None else for_x, None if x is None else for_kernel
    of_x, of_kernel = _backward_op(gradient, *factors, ctx.reflect)
    return (
        sum(terms[1:], terms[0]) if terms else None,
        None if x is None else of_x,
        None if kernel is None else of_kernel,
        None,
    )


def _operator(name: str, schema: str, compute: Any, shapes: Any, save: Any, derive: Any) -> Any:
    """What `torch.library.custom_op` does, without its slow import of the compiler."""
    qualified = f"impasto::{name}"
    torch.library.define(qualified, schema)
    torch.library.impl(qualified, "cpu", compute)
    torch.library.register_fake(qualified, shapes)
    torch.library.register_autograd(qualified, derive, setup_context=save)
    return getattr(torch.ops.impasto, name).default


_forward_op = _operator(
    "winograd",
    "(Tensor x, Tensor kernel, Tensor? bias, bool reflect) -> Tensor",
    _forward,
    _forward_shape,
    _save_forward,
    _derive_forward,
)
_backward_op = _operator(
    "winograd_backward",
    "(Tensor gradient, Tensor? x, Tensor? kernel, bool reflect) -> (Tensor, Tensor)",
    _backward,
    _backward_shapes,
    _save_backward,
    _derive_backward,
)
