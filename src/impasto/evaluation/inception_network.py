"""Inception v3 (Szegedy et al. 2016) as in TensorFlow's graph of 2015-12-05, which defines FID.

The layers have the names under which torch-fidelity publishes that graph's weights.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d, relu

WIDTH = 2048
_SIDE, _CLASSES = 299, 1008


class _Conv(NamedTuple):
    name: str
    channels: int
    kernel: tuple[int, int] = (1, 1)
    stride: int = 1
    is_padded: bool = True


_Layer = _Conv | list[_Conv] | Callable[[Tensor], Tensor]
"""A convolution; several side by side, whose outputs are joined; or a pooling."""
_Branches = Sequence[Sequence[_Layer]]

_HALVE = partial(max_pool2d, kernel_size=3, stride=2)
_AVERAGE = partial(avg_pool2d, kernel_size=3, stride=1, padding=1, count_include_pad=False)
_LARGEST = partial(max_pool2d, kernel_size=3, stride=1, padding=1)
_SQUARE, _ROW, _COLUMN = (3, 3), (1, 7), (7, 1)


def _chain(name: str, *layers: tuple[int, tuple[int, int]]) -> list[_Conv]:
    """Convolutions of these channels and kernels, named NAME_1, NAME_2 and so on."""
    return [_Conv(f"{name}_{number}", *layer) for number, layer in enumerate(layers, 1)]


def _ending_halved(chain: list[_Conv]) -> list[_Conv]:
    return [*chain[:-1], chain[-1]._replace(stride=2, is_padded=False)]


def _fork(name: str) -> list[_Conv]:
    return [_Conv(f"{name}a", 384, (1, 3)), _Conv(f"{name}b", 384, (3, 1))]


def _fine(pooled: int) -> _Branches:
    """A block on the grid of 35x35."""
    return (
        [_Conv("branch1x1", 64)],
        _chain("branch5x5", (48, (1, 1)), (64, (5, 5))),
        _chain("branch3x3dbl", (64, (1, 1)), (96, _SQUARE), (96, _SQUARE)),
        [_AVERAGE, _Conv("branch_pool", pooled)],
    )


def _middle(inner: int) -> _Branches:
    """A block on the grid of 17x17."""
    first, row, column = (inner, (1, 1)), (inner, _ROW), (inner, _COLUMN)
    return (
        [_Conv("branch1x1", 192)],
        _chain("branch7x7", first, row, (192, _COLUMN)),
        _chain("branch7x7dbl", first, column, row, column, (192, _ROW)),
        [_AVERAGE, _Conv("branch_pool", 192)],
    )


def _coarse(pool: Callable[[Tensor], Tensor]) -> _Branches:
    """A block on the grid of 8x8."""
    return (
        [_Conv("branch1x1", 320)],
        [_Conv("branch3x3_1", 384), _fork("branch3x3_2")],
        [*_chain("branch3x3dbl", (448, (1, 1)), (384, _SQUARE)), _fork("branch3x3dbl_3")],
        [pool, _Conv("branch_pool", 192)],
    )


_STEM: Sequence[_Layer] = (
    _Conv("Conv2d_1a_3x3", 32, _SQUARE, stride=2, is_padded=False),
    _Conv("Conv2d_2a_3x3", 32, _SQUARE, is_padded=False),
    _Conv("Conv2d_2b_3x3", 64, _SQUARE),
    _HALVE,
    _Conv("Conv2d_3b_1x1", 80),
    _Conv("Conv2d_4a_3x3", 192, _SQUARE, is_padded=False),
    _HALVE,
)
_BLOCKS: dict[str, _Branches] = {
    "Mixed_5b": _fine(32),
    "Mixed_5c": _fine(64),
    "Mixed_5d": _fine(64),
    "Mixed_6a": (
        _ending_halved([_Conv("branch3x3", 384, _SQUARE)]),
        _ending_halved(_chain("branch3x3dbl", (64, (1, 1)), (96, _SQUARE), (96, _SQUARE))),
        [_HALVE],
    ),
    "Mixed_6b": _middle(128),
    "Mixed_6c": _middle(160),
    "Mixed_6d": _middle(160),
    "Mixed_6e": _middle(192),
    "Mixed_7a": (
        _ending_halved(_chain("branch3x3", (192, (1, 1)), (320, _SQUARE))),
        _ending_halved(
            _chain("branch7x7x3", (192, (1, 1)), (192, _ROW), (192, _COLUMN), (192, _SQUARE))
        ),
        [_HALVE],
    ),
    "Mixed_7b": _coarse(_AVERAGE),
    "Mixed_7c": _coarse(_LARGEST),  # the graph departs from the paper here
}


class _Unit(nn.Module):
    """A convolution, a batch norm and a ReLU."""

    def __init__(self, in_channels: int, layer: _Conv) -> None:
        super().__init__()
        rows, columns = layer.kernel
        padding = (rows // 2, columns // 2) if layer.is_padded else (0, 0)
        self.conv = nn.Conv2d(
            in_channels, layer.channels, layer.kernel, layer.stride, padding, bias=False
        )
        self.bn = nn.BatchNorm2d(layer.channels, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.bn(self.conv(x)))


class _Block(nn.Module):
    """Branches that each take the input, and whose outputs are joined."""

    def __init__(self, in_channels: int, branches: _Branches) -> None:
        super().__init__()
        self._branches = branches
        self.out_channels = sum(self._add(in_channels, branch) for branch in branches)

    def _add(self, channels: int, branch: Sequence[_Layer]) -> int:
        """Add a branch's convolutions, and give the channels of its output."""
        for layer in branch:
            if not callable(layer):
                convolutions = layer if isinstance(layer, list) else [layer]
                for convolution in convolutions:
                    self.add_module(convolution.name, _Unit(channels, convolution))
                channels = sum(convolution.channels for convolution in convolutions)
        return channels

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self._through(branch, x) for branch in self._branches], 1)

    def _through(self, branch: Sequence[_Layer], x: Tensor) -> Tensor:
        for layer in branch:
            if isinstance(layer, _Conv):
                x = self.get_submodule(layer.name)(x)
            elif isinstance(layer, list):
                x = torch.cat([self.get_submodule(part.name)(x) for part in layer], 1)
            else:
                x = layer(x)
        return x


class InceptionNetwork(_Block):
    """The stem, which is a block of one branch; and after it the other blocks."""

    def __init__(self) -> None:
        super().__init__(3, [_STEM])
        channels = self.out_channels
        for name, branches in _BLOCKS.items():
            block = _Block(channels, branches)
            self.add_module(name, block)
            channels = block.out_channels
        self.fc = nn.Linear(WIDTH, _CLASSES)

    def features_and_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """From uint8 (B, 3, H, W), the features (B, 2048), and the logits without their biases."""
        x = self((_resized(_resized(images.float(), 3), 2) - 128) / 128)
        for name in _BLOCKS:
            x = self.get_submodule(name)(x)
        features = x.mean((2, 3))
        return features, features @ self.fc.weight.T


def _resized(images: Tensor, axis: int) -> Tensor:
    """Interpolate one axis to 299 as TensorFlow 1 did: from pixels' corners, and with aliasing."""
    length = images.shape[axis]
    places = torch.arange(_SIDE, device=images.device) * (length / _SIDE)
    before = places.long()
    low = images.index_select(axis, before)
    high = images.index_select(axis, (before + 1).clamp(max=length - 1))
    shares = (places - before).view(-1, *[1] * (images.ndim - 1 - axis))
    return low + (high - low) * shares
