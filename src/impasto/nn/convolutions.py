"""PyTorch's convolutions, with the same weights and results, computed the cheapest way on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv_transpose2d, interpolate, linear, pad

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
    """`nn.Conv2d` that trains wide 3x3 layers by Winograd's method, on a CPU with AVX2."""

    in_inference = False
    """Take it in eval mode too. Its rounding depends on the batch, and it holds more memory."""

    def forward(self, input: Tensor) -> Tensor:
        if not ((self.training or self.in_inference) and self._winograd_is_faster(input)):
            return super().forward(input)
        output = winograd.convolve(input, self.weight, reflect=self.padding_mode == "reflect")
        if self.bias is not None:
            output = output + self.bias[:, None, None]
        if input.stride(1) == 1:  # keep the layout that the layers around it were chosen for
            return output.contiguous(memory_format=torch.channels_last)
        return output.contiguous()

    def _winograd_is_faster(self, x: Tensor) -> bool:
        if not (_IS_MEASURED_CPU and on_plain_cpu(x)):
            return False
        batch, _, height, width = x.shape
        return (
            self.kernel_size == (3, 3)
            and self.stride == self.padding == self.dilation == (1, 1)
            and self.groups == 1
            and self.padding_mode in ("zeros", "reflect")
            and winograd.pays(batch, height, width, self.in_channels, self.out_channels)
        )


class PointConv(nn.Conv2d):
    """A 1x1 convolution. On channels-last features it is one matrix product, with no copies."""

    def __init__(self, inputs: int, width: int, *, bias: bool = True) -> None:
        super().__init__(inputs, width, 1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and on_plain_cpu(input)):
            return super().forward(input)
        pixels = input.permute(0, 2, 3, 1).contiguous()
        return linear(pixels, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


class EnlargingConv(nn.Conv2d):
    """Nearest-neighbour upsampling by 2 and a 3x3 convolution, fused.

    Taps that meet copies of one pixel can be summed first. That leaves a transposed 4x4
    convolution, with four products for each output in place of nine.
    """

    def __init__(self, inputs: int, width: int, *, bias: bool = True) -> None:
        super().__init__(inputs, width, 3, padding=1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if not on_plain_cpu(input):
            return super().forward(interpolate(input, scale_factor=2.0))
        taps = self.weight.flip(2, 3).transpose(0, 1)
        taps = pad(taps, (0, 1)) + pad(taps, (1, 0))
        taps = pad(taps, (0, 0, 0, 1)) + pad(taps, (0, 0, 1, 0))
        return conv_transpose2d(input, taps, self.bias, stride=2, padding=1)


def conv3(in_width: int, out_width: int, *, bias: bool = True) -> Conv:
    return Conv(in_width, out_width, 3, padding=1, bias=bias)


def doubling_conv(in_width: int, out_width: int, *, bias: bool = True) -> nn.ConvTranspose2d:
    """A transposed 4x4 convolution at stride 2, which doubles the grid."""
    return nn.ConvTranspose2d(in_width, out_width, 4, 2, 1, bias=bias)
