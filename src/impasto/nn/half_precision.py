"""Operations that stay in 16 bits on a GPU.

CUDA's autocast runs these in float32, and so all that follows them up to the next convolution.
They are bound by memory, so that doubles their time, and each cast is a pass of its own.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from impasto.core.devices import memory_format


def _is_half_on_a_gpu(x: Tensor) -> bool:
    """Apple's GPUs have other kernels and no channels-last, so they keep PyTorch's own way."""
    return x.dtype in (torch.bfloat16, torch.float16) and x.device.type not in ("cpu", "mps")


def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """PyTorch's `group_norm`. In 16 bits its sums are still taken in float32."""
    if not (_is_half_on_a_gpu(x) and x.ndim == 4):
        return functional.group_norm(x, groups, weight, bias, eps)
    is_channels_last = x.stride(1) == 1
    with torch.autocast(x.device.type, enabled=False):
        if groups == 1 and weight is None and not torch.compiler.is_compiling():
            return _Standardized.apply(x, eps)
        weight, bias = (None if part is None else part.to(x.dtype) for part in (weight, bias))
        normed = functional.group_norm(x, groups, weight, bias, eps)
    # CUDA has no channels-last kernel for it.
    return normed.contiguous(memory_format=memory_format(x.device)) if is_channels_last else normed


class _Standardized(torch.autograd.Function):
    """A norm of one group, channels-last.

    PyTorch's own kernel gives each example's moments to one block of threads, so that a batch of
    32 fills a quarter of a card. Its gradient is spread well, and takes the axes in any order.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float) -> Tensor:
        pixels = x.permute(0, 2, 3, 1).contiguous()
        spread, mean = torch.std_mean(pixels, (1, 2, 3), correction=0, keepdim=True)
        gain = (spread.float().square() + eps).rsqrt().to(x.dtype)
        ctx.eps = eps
        ctx.save_for_backward(x, mean.flatten(1), gain.flatten(1))
        return torch.addcmul(-mean * gain, pixels, gain).permute(0, 3, 1, 2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, mean, gain = ctx.saved_tensors
        if torch.is_grad_enabled():  # a penalty on this gradient will need a gradient of its own
            normed = functional.group_norm(x.float(), 1, eps=ctx.eps)
            return torch.autograd.grad(normed, x, gradient.float(), create_graph=True)[0], None
        pixels = x.permute(0, 2, 3, 1).contiguous()
        batch, height, width, channels = pixels.shape
        gradient = gradient.permute(0, 2, 3, 1).contiguous()
        sizes, wanted = (batch, height, width * channels, 1), [True, False, False]
        of_pixels, _, _ = torch.ops.aten.native_group_norm_backward(
            gradient, pixels, mean, gain, None, *sizes, wanted
        )
        return of_pixels.permute(0, 3, 1, 2), None


def repeated(x: Tensor) -> Tensor:
    """Enlarge (B, C, H, W) by 2, with each pixel's nearest neighbour."""
    if not _is_half_on_a_gpu(x):
        return functional.interpolate(x, scale_factor=2.0)
    with torch.autocast(x.device.type, enabled=False):
        return functional.interpolate(x, scale_factor=2.0)


def doubled(x: Tensor) -> Tensor:
    """Enlarge (B, C, H, W) by 2, bilinearly."""
    if _is_half_on_a_gpu(x) and not torch.compiler.is_compiling():  # the compiler fuses the casts
        return _Doubled.apply(x)
    return functional.interpolate(x, scale_factor=2.0, mode="bilinear")


class _Doubled(torch.autograd.Function):
    """PyTorch's own gradient would add up 16-bit numbers atomically, rounding after each."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return functional.interpolate(x, scale_factor=2.0, mode="bilinear")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        """A [1, 3, 3, 1] / 4 filter at stride 2. An outermost pixel is a copy, and counts whole."""
        _, channels, height, width = gradient.shape
        taps = 1 - (torch.arange(4, device=gradient.device) - 1.5).abs() / 2
        kernel = taps.outer(taps).to(gradient.dtype).expand(channels, 1, 4, 4)
        rims = _rim(height, gradient.device).outer(_rim(width, gradient.device))
        weighted = gradient * rims.to(gradient.dtype)
        return functional.conv2d(weighted, kernel, stride=2, padding=1, groups=channels)


def _rim(length: int, device: torch.device) -> Tensor:
    return functional.pad(torch.ones(length - 2, device=device), (1, 1), value=4 / 3)
