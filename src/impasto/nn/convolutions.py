"""PyTorch's convolutions, with the same weights and results, computed the cheapest way on a CPU."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, linear, pad, pixel_unshuffle
from torch.utils.weak import WeakTensorKeyDictionary

from impasto.nn import winograd
from impasto.nn.half_precision import repeated

# Wider vectors speed up a plain convolution, but not the passes over memory that replace it.
_IS_MEASURED_CPU = torch.backends.cpu.get_cpu_capability() == "AVX2"
_KERNELS = WeakTensorKeyDictionary()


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
        kernel, reflect = winograd.evaluated(self.weight), self.padding_mode == "reflect"
        output = winograd.convolve(input, kernel, self.bias, reflect=reflect)
        # Keep the layout that the layers around it were chosen for.
        return output if input.stride(1) == 1 else output.contiguous()

    def _winograd_is_faster(self, x: Tensor) -> bool:
        return (
            _is_measured(x)
            and self.kernel_size == (3, 3)
            and self.stride == self.padding == self.dilation == (1, 1)
            and self.groups == 1
            and self.padding_mode in ("zeros", "reflect")
            and winograd.pays(x.shape, self.out_channels)
        )


def take_winograd_in_inference(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, Conv):
            layer.in_inference = True


class FrozenConv(nn.Conv2d):
    """A 3x3 convolution at stride 1 whose weights are never trained. See `frozen_conv3`."""

    def forward(self, input: Tensor) -> Tensor:
        return frozen_conv3(input, self.weight, self.bias)


class FrozenStem(nn.Conv2d):
    """A ResNet's first convolution: 7x7, at stride 2.

    On a CPU, three channels leave its gradient's vectors mostly empty. With the pixels folded
    into twelve, that takes half the time.
    """

    def forward(self, input: Tensor) -> Tensor:
        is_even = input.shape[2] % 2 == input.shape[3] % 2 == 0
        if not (input.requires_grad and is_even and input.is_cpu):
            return super().forward(input)
        folded = pixel_unshuffle(pad(input, (4, 2, 4, 2)), 2)
        return conv2d(folded, pixel_unshuffle(pad(self.weight, (1, 0, 1, 0)), 2), self.bias)


def frozen_conv3(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`conv2d` with a padding of 1, by a 3x3 weight that needs no gradient and seldom changes.

    On a CPU, its 16-bit copy or its kernel in Winograd's form is kept until the weight changes.
    """
    is_eager = not (torch.compiler.is_compiling() or torch.is_inference_mode_enabled())
    if is_eager and x.is_cpu and torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
        weight = _kept(weight, dtype, lambda w: w.to(dtype))
    elif is_eager and _is_measured(x) and winograd.pays(x.shape, len(weight)):
        kernel = _kept(weight, "winograd", lambda w: winograd.evaluated(w).mT.contiguous().mT)
        return winograd.convolve(x, kernel, bias)
    return conv2d(x, weight, bias, padding=1)


def _kept(weight: Tensor, form: object, convert: Callable[[Tensor], Tensor]) -> Tensor:
    """`convert(weight)`. Only the latest `form` of each weight is kept."""
    state = form, weight.data_ptr(), weight._version
    if weight not in _KERNELS or _KERNELS[weight][0] != state:
        _KERNELS[weight] = state, convert(weight.detach())
    return _KERNELS[weight][1]


def _is_measured(x: Tensor) -> bool:
    return _IS_MEASURED_CPU and on_plain_cpu(x)


class PointConv(nn.Conv2d):
    """A 1x1 convolution. On channels-last features it is one matrix product, with no copies."""

    def __init__(self, inputs: int, width: int, *, bias: bool = True) -> None:
        super().__init__(inputs, width, 1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and on_plain_cpu(input)):
            return super().forward(input)
        pixels = input.permute(0, 2, 3, 1).contiguous()
        return linear(pixels, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


class FoldingConv(nn.Conv2d):
    """`pixel_unshuffle` and a 1x1 convolution, with the weights of that, as one strided one."""

    def __init__(self, channels: int, width: int, fold: int) -> None:
        super().__init__(channels * fold**2, width, 1)
        self.fold = fold

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight.reshape(self.out_channels, -1, self.fold, self.fold)
        return conv2d(input, weight, self.bias, stride=self.fold)


class EnlargingConv(nn.Conv2d):
    """Nearest-neighbour upsampling by 2 and a 3x3 convolution, fused.

    Taps that meet copies of one pixel can be summed first. That leaves a transposed 4x4
    convolution, with four products for each output in place of nine.
    """

    def __init__(self, inputs: int, width: int, *, bias: bool = True) -> None:
        super().__init__(inputs, width, 3, padding=1, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        if not on_plain_cpu(input):
            return super().forward(repeated(input))
        taps = self.weight.flip(2, 3).transpose(0, 1)
        taps = pad(taps, (0, 1)) + pad(taps, (1, 0))
        taps = pad(taps, (0, 0, 0, 1)) + pad(taps, (0, 0, 1, 0))
        return conv_transpose2d(input, taps, self.bias, stride=2, padding=1)


def conv3(in_width: int, out_width: int, *, bias: bool = True) -> Conv:
    return Conv(in_width, out_width, 3, padding=1, bias=bias)


def doubling_conv(in_width: int, out_width: int, *, bias: bool = True) -> nn.ConvTranspose2d:
    """A transposed 4x4 convolution at stride 2, which doubles the grid."""
    return nn.ConvTranspose2d(in_width, out_width, 4, 2, 1, bias=bias)
