"""A denoiser for piano rolls, which mixes along time and along pitch."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.settings import Settings
from impasto.nn.blocks import time_features
from impasto.nn.limits import Blocks, Width


class RollMixer(nn.Module):
    """A gated network of long kernels: (B, C, T, P), a time and a condition -> (B, C, T, P).

    What matters to a note lies on its own row or column, and often far along it: an octave below,
    or a bar before. So each channel has one long kernel for either axis, where a U-Net would need
    many levels to see as far. The blocks are gated, as in gMLP (Liu et al. 2021).

    Inside, channels come first, (D, B, T, P): all mixing is then products of whole matrices.
    """

    class Config(Settings):
        width: Width = 32
        """Channels."""
        blocks: Blocks = 4
        """Blocks, each of which mixes once along both axes."""
        reach: tuple[Width, Width] = (15, 36)
        """How far a kernel sees to either side: in positions of time, and in semitones."""

    def __init__(self, config: Config, *, channels: int, condition: ConditionSpec) -> None:
        super().__init__()
        condition.require("grid", "vector", network="The roll mixer")
        width = config.width
        self.time = nn.Sequential(nn.Linear(32 + condition.vector, 2 * width), nn.SiLU())
        self.stem = _ChannelLinear(channels + condition.grid, width)
        self.blocks = nn.ModuleList(_Block(width, config.reach) for _ in range(config.blocks))
        self.out = _ChannelLinear(width, channels, gain=0)

    def forward(self, x: Tensor, time: Tensor, condition: Condition) -> Tensor:
        features = time_features(time, 32)
        if condition.vector is not None:
            features = torch.cat([features, condition.vector], 1)
        parts = [x] if condition.grid is None else [x, condition.grid]
        h = self.stem(torch.cat([part.transpose(0, 1) for part in parts]))
        embedding = self.time(features)
        for block in self.blocks:
            h = block(h, embedding)
        return self.out(h).transpose(0, 1)


class _ChannelLinear(nn.Module):
    """A linear layer on the first axis."""

    def __init__(self, inputs: int, width: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, inputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, x.flatten(1)).view(-1, *x.shape[1:])


class _ToeplitzKernel(nn.Module):
    """A convolution for each channel, as a matrix (D, N, N)."""

    def __init__(self, width: int, reach: int) -> None:
        super().__init__()
        distances = torch.arange(-reach, reach + 1).abs()
        self.weight = nn.Parameter(0.5 * torch.randn(width, 2 * reach + 1) / (1 + distances))

    def forward(self, size: int) -> Tensor:
        spare = size - 1 - self.weight.shape[1] // 2
        return pad(self.weight, (spare, spare)).unfold(1, size, 1).flip(1)


class _Block(nn.Module):
    def __init__(self, width: int, reach: tuple[int, int]) -> None:
        super().__init__()
        self.steer = nn.Linear(2 * width, 2 * width)
        nn.init.zeros_(self.steer.weight)
        self.gate, self.value = _ChannelLinear(width, width), _ChannelLinear(width, width)
        self.timed, self.pitched = _ChannelLinear(width, width), _ChannelLinear(width, width)
        self.along_time, self.along_pitch = (_ToeplitzKernel(width, far) for far in reach)
        self.out = _ChannelLinear(width, width, gain=0)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        width, _, steps, pitches = x.shape
        scale, shift = self.steer(embedding).T[:, :, None, None].chunk(2)
        h = torch.addcmul(shift, x * (x.square().mean(0) + 0.1).rsqrt(), 1 + scale)
        timed = self.along_time(steps)[:, None] @ self.timed(h)
        pitched = self.pitched(h).view(width, -1, pitches) @ self.along_pitch(pitches)
        gate, value = self.gate(h) + timed, self.value(h) + pitched.view(x.shape)
        return x + self.out(silu(gate) * value)
