"""Conditioning on the coarser levels of a tokenizer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from impasto.core.settings import Settings
from impasto.models.prior.gated import GatedBlock, WeightNormConv
from impasto.nn.limits import BlocksOrZero, Width


class CodeConditioner(nn.Module):
    """Turns the coarser levels' code vectors (B, D, h, w), nearest first, into a grid condition."""

    class Config(Settings):
        width: Width = 64
        """Channels of the network that reads the coarser levels."""
        blocks: BlocksOrZero = 2
        """Its gated blocks, on the grid of the level that is drawn."""
        small_blocks: BlocksOrZero = 0
        """Gated blocks for each coarser level but the top one, on its own grid, before that."""

    def __init__(self, config: Config, *, widths: Sequence[int], size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size
        self.small = nn.ModuleList(
            _stack(width, width, config.small_blocks) if config.small_blocks else nn.Identity()
            for width in widths[:-1]
        )
        self.small.append(nn.Identity())
        self.large = _stack(sum(widths), config.width, config.blocks)

    def forward(self, vectors: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.small, vectors, strict=True)
        read = (small(level.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) for small, level in pairs)
        joined = torch.cat([interpolate(level.float(), self.size) for level in read], 1)
        return self.large(joined.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _stack(inputs: int, width: int, blocks: int) -> nn.Module:
    gated = (GatedBlock(width, width, 3) for _ in range(blocks))
    return nn.Sequential(WeightNormConv(inputs, width, 3), *gated)
