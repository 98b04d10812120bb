"""PyTorch's convolutions, with the same weights and results, computed the cheapest way on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, interpolate, linear, pad

from impasto.nn import winograd

# Wider vectors speed up a plain convolution, but not the passes over memory that replace it.
_IS_MEASURED_CPU = torch.backends.cpu.get_cpu_capability() == "AVX2"


def on_plain_cpu(x: Tensor) -> bool:
    """In float32 on a CPU, and not on the way into another runtime."""
    return (
        x.is_cpu
        and x.dtype == torch.float32
        and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting())
    )


class Conv(nn.Conv2d):
    """`nn.Conv2d` that trains wide 3x3 layers, and 4x4 ones at stride 2, by Winograd's method."""

    in_inference = False
    """Take it in eval mode too. Its rounding depends on the batch, and it holds more memory."""

    def forward(self, input: Tensor) -> Tensor:
        if not ((self.training or self.in_inference) and self._winograd_is_faster(input)):
            return super().forward(input)
        reflect = self.padding_mode == "reflect"
        result = winograd.convolve(input, self.weight, self.stride[0], reflect=reflect)
        return _finished(result, self.bias, like=input)

    def _winograd_is_faster(self, x: Tensor) -> bool:
        if not (_IS_MEASURED_CPU and on_plain_cpu(x) and _suits_winograd(self)):
            return False
        (batch, _, height, width), stride = x.shape, self.stride[0]
        sizes = batch, height // stride, width // stride, self.in_channels, self.out_channels
        return height % stride == width % stride == 0 and winograd.pays(*sizes, stride)


class PointConv(nn.Conv2d):
    """A 1x1 convolution. On channels-last features it is one matrix product, with no copies."""

    def __init__(self, inputs: int, width: int, *, bias: bool = True) -> None:
        super().__init__(inputs, width, 1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and on_plain_cpu(input)):
            return super().forward(input)
        pixels = input.permute(0, 2, 3, 1).contiguous()
        return linear(pixels, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


class DoublingConv(nn.ConvTranspose2d):
    """A transposed 4x4 convolution at stride 2, which doubles the grid."""

    def __init__(self, inputs: int, width: int, *, bias: bool = True) -> None:
        super().__init__(inputs, width, 4, 2, 1, bias=bias)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.training and output_size is None:
            return _doubled(input, self.weight, self.bias)
        return super().forward(input, output_size)


class EnlargingConv(nn.Conv2d):
    """Nearest-neighbour upsampling by 2 and a 3x3 convolution, fused.

    Taps that meet copies of one pixel can be summed first. That leaves a `DoublingConv`, with four
    products for each output in place of nine.
    """

    def __init__(self, inputs: int, width: int, *, bias: bool = True) -> None:
        super().__init__(inputs, width, 3, padding=1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if not on_plain_cpu(input):
            return super().forward(interpolate(input, scale_factor=2.0))
        taps = self.weight.flip(2, 3).transpose(0, 1)
        taps = pad(taps, (0, 1)) + pad(taps, (1, 0))
        return _doubled(input, pad(taps, (0, 0, 0, 1)) + pad(taps, (0, 0, 1, 0)), self.bias)


class OuterConv(nn.Conv2d):
    """A large-kernel convolution from or to a few image channels, at stride 1.

    Three channels leave most of a CPU's vector lanes idle. So the kernel's rows are set side by
    side as channels of the thin end, and shifted outside of the convolution.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and self.training):
            return super().forward(input)
        size, height = self.kernel_size[0], input.shape[2]
        x = pad(input, [size // 2] * 4, "reflect" if self.padding_mode == "reflect" else "constant")
        if self.in_channels < self.out_channels:
            rows = torch.cat([x[:, :, row : row + height] for row in range(size)], 1)
            return conv2d(rows, self.weight.transpose(1, 2).flatten(1, 2)[:, :, None], self.bias)
        parts = conv2d(x, self.weight.movedim(2, 0).flatten(0, 1)[:, :, None]).chunk(size, 1)
        total = torch.stack([part[:, :, n : n + height] for n, part in enumerate(parts)]).sum(0)
        return total if self.bias is None else total + self.bias[:, None, None]


def conv3(in_width: int, out_width: int, *, bias: bool = True) -> Conv:
    return Conv(in_width, out_width, 3, padding=1, bias=bias)


def _suits_winograd(layer: Conv) -> bool:
    return (
        (*layer.kernel_size, *layer.stride) in ((3, 3, 1, 1), (4, 4, 2, 2))
        and (layer.padding, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
        and layer.padding_mode in ("zeros", "reflect")
    )


def _doubled(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    batch, channels, height, width = x.shape
    sizes = batch, height, width, weight.shape[1], channels
    if _IS_MEASURED_CPU and on_plain_cpu(x) and winograd.pays(*sizes, 2):
        return _finished(winograd.convolve_transposed(x, weight), bias, like=x)
    return conv_transpose2d(x, weight, bias, 2, 1)


def _finished(result: Tensor, bias: Tensor | None, *, like: Tensor) -> Tensor:
    """With its bias, and in the layout that the layers around it were chosen for."""
    result = result if bias is None else result + bias[:, None, None]
    is_last = like.stride(1) == 1
    return result.contiguous(memory_format=torch.channels_last) if is_last else result.contiguous()
