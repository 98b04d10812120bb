"""The encoders and decoders of tokenizers: their contract, the default kind, their pixel range."""

from typing import Annotated, Literal

import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from impasto.core.devices import memory_format
from impasto.core.settings import Settings
from impasto.nn.blocks import zero_
from impasto.nn.convolutions import PointConv, conv3
from impasto.nn.limits import MOST_WIDTH, BlocksOrZero


def _power_of_two(rate: int) -> int:
    if rate & (rate - 1):
        raise ValueError("give a power of two, such as 2, 4 or 8")
    return rate


Rate = Annotated[int, Field(ge=2, le=256), AfterValidator(_power_of_two)]


def octaves(rate: int) -> int:
    return rate.bit_length() - 1


class Autoencoder(Settings):
    """Settings that build a tokenizer's encoders and decoders, for either kind of tokenizer."""

    width: Annotated[int, Field(ge=2, le=MOST_WIDTH)] = 64
    """Channels on the grid of the tokens."""

    def encoder(self, channels: int, rate: int) -> nn.Module:
        """(B, channels, H, W) -> (B, width, H / rate, W / rate)."""
        raise NotImplementedError

    def decoder(self, inputs: int, channels: int, rate: int) -> nn.Module:
        """(B, inputs, h, w) -> (B, channels, h * rate, w * rate)."""
        raise NotImplementedError

    def handed_down(self, code_width: int) -> int:
        """The channels that the decoder of a coarse level gives to the level below."""
        return code_width

    def upscaler(self, code_width: int, rate: int) -> nn.Module | None:
        """What carries coarse codes to finer decoders. With None, those read `handed_down`."""
        return None


class Compact(Autoencoder):
    """The default autoencoder. It folds pixels into channels, and works on the tokens' own grid.

    There is no normalisation: a token depends on its neighbourhood alone, at any image size.
    """

    blocks: BlocksOrZero = 2
    """Residual blocks on each grid of each encoder and decoder."""
    patch: Rate = 8
    """The most of a rate that is taken by folding. The rest adds finer, narrower grids."""

    def encoder(self, channels: int, rate: int) -> nn.Module:
        layers: list[nn.Module] = []
        for fold, width in self._grids(rate):
            # A wide input has no need of its neighbours yet, and a 3x3 kernel would cost the most.
            inputs = channels * fold**2
            entry = PointConv(inputs, width) if inputs > width else conv3(inputs, width)
            layers += [nn.PixelUnshuffle(fold), entry, *self._blocks(width)]
            channels = width
        return ChannelsLast(*layers)

    def decoder(self, inputs: int, channels: int, rate: int) -> nn.Module:
        layers: list[nn.Module] = []
        for fold, width in self._grids(rate):
            outputs = channels * fold**2
            last = PointConv(width, outputs) if outputs > width else conv3(width, outputs)
            _start_smooth(last, fold)
            layers = [*self._blocks(width), last, nn.PixelShuffle(fold), *layers]
            channels = width
        return ChannelsLast(conv3(inputs, self.width), *layers)

    def handed_down(self, code_width: int) -> int:
        return max(code_width, self.width // 4)

    def _grids(self, rate: int) -> list[tuple[int, int]]:
        """The fold into each grid, and its width, finest first."""
        patch = min(self.patch, rate)
        finer = octaves(rate // patch)
        widths = (max(min(32, self.width), self.width >> n) for n in range(finer, -1, -1))
        return list(zip([patch, *[2] * finer], widths, strict=True))

    def _blocks(self, width: int) -> list[nn.Module]:
        return [Block(width) for _ in range(self.blocks)]


@torch.no_grad()
def _start_smooth(layer: nn.Conv2d, fold: int) -> None:
    """Make a layer draw gentle slopes at first, not speckles: colours are then learned at once."""
    for parameter in layer.parameters():
        squares = parameter.unflatten(0, (-1, fold, fold)).movedim((1, 2), (-2, -1))
        corners = squares[..., :2, :2].reshape(1, -1, 2, 2)
        slopes = nn.functional.interpolate(corners, (fold, fold), mode="bilinear")
        squares.copy_((slopes + corners.mean((2, 3), keepdim=True)).view(squares.shape))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = conv3(width, width)
        self.out = PointConv(width, width)
        zero_(self.out)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.out(nn.functional.silu(self.conv(x)))


class ChannelsLast(nn.Sequential):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, input: Tensor) -> Tensor:
        for layer in self:
            if isinstance(layer, nn.Conv2d):
                input = input.contiguous(memory_format=memory_format(input.device))
            input = layer(input)
        return input


Range = Literal["standard", "signed", "unit"]


class PixelRange(nn.Module):
    """Normalises images from [-1, 1] to a network's own range, and back.

    `signed` is [-1, 1], `unit` is [0, 1], and `standard` has the training data's mean and spread
    taken out. All channels share the spread, so a squared error keeps its meaning.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, kind: Range, channels: int) -> None:
        super().__init__()
        mean, spread = {"standard": (0.0, 0.0), "signed": (0.0, 1.0), "unit": (-1.0, 2.0)}[kind]
        self.register_buffer("mean", torch.full((channels, 1, 1), mean))
        self.register_buffer("spread", torch.tensor(spread))

    def start(self, images: Tensor) -> None:
        """Measure `standard`, unless that has been done."""
        if not self.spread:
            self.mean.copy_(images.mean((0, 2, 3))[:, None, None])
            self.spread.copy_((images - self.mean).square().mean().sqrt().clamp(min=0.05))

    def inward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.spread

    def outward(self, output: Tensor) -> Tensor:
        return output * self.spread + self.mean
