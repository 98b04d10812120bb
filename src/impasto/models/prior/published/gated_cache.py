"""Cached sampling through stacks of causal gated blocks, one position at a time.

A causal kernel leaves out its own centre. So what each block adds at a position depends only on
earlier positions, not on the block before it, and all blocks can be run at once: one convolution
per row for the rows above, and two batched products per token for the columns to its left.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import conv2d, elu, glu

from impasto.models.prior.published.gated import GatedBlock, WeightNormConv


class GatedCache:
    def __init__(self, blocks: Sequence[GatedBlock], stacks: int, batch: int, columns: int) -> None:
        """`blocks` are `stacks` runs of equal length, in each of which one feeds the next."""
        self._stacks = stacks
        self._first = _Convolutions([block.first for block in blocks], batch, columns)
        self._second = _Convolutions([block.second for block in blocks], batch, columns)

    def next_row(self, modulations: Sequence[Tensor]) -> None:
        """`modulations` are empty, or for each block what broadcasts to (B, 1, w, 2C)."""
        self._first.next_row(())
        self._second.next_row(modulations)

    def added(self, column: int) -> Tensor:
        """What each stack adds to its input here: (stacks, B, 1, C)."""
        self._second.record(column, elu(self._first.at(column)))
        self._gates = glu(self._second.at(column), -1).unflatten(0, (self._stacks, -1))
        self._sums = self._gates.cumsum(1)
        return self._sums[:, -1, :, None]

    def record(self, column: int, inputs: list[Tensor]) -> None:
        """Take each stack's input (B, 1, C) at the position of the last `added`."""
        seen = torch.stack(inputs).transpose(1, 2) + (self._sums - self._gates)
        self._first.record(column, elu(seen).flatten(0, 1))


class _Convolutions:
    """N causal convolutions of one shape, each with the last rows of its own input."""

    def __init__(self, layers: Sequence[WeightNormConv], batch: int, columns: int) -> None:
        kernels = torch.stack([layer.kernel() for layer in layers])
        count, outputs, size, _, inputs = kernels.shape
        self._reach = size // 2
        self._biases = [layer.bias for layer in layers]
        self._upper = kernels[:, :, :-1].contiguous().permute(0, 1, 4, 2, 3)
        self._left = kernels[:, :, -1, : self._reach].flatten(2).mT.contiguous()
        self._rows = kernels.new_zeros(count, batch, size - 1, columns + size - 1, inputs)
        self._row = kernels.new_zeros(count, batch, columns + size - 1, inputs)
        self._from_above = kernels.new_empty(columns, count, batch, outputs)

    def next_row(self, extras: Sequence[Tensor]) -> None:
        self._rows = torch.cat([self._rows[:, :, 1:], self._row[:, :, None]], 2)
        for index, (rows, kernel) in enumerate(zip(self._rows, self._upper, strict=True)):
            above = conv2d(rows.permute(0, 3, 1, 2), kernel, self._biases[index]).movedim(1, 3)
            if extras:
                above = above + extras[index]
            self._from_above[:, index] = above[:, 0].transpose(0, 1)

    def at(self, column: int) -> Tensor:
        """The outputs (N, B, C) at a column, once those before it are recorded."""
        left = self._row[:, :, column : column + self._reach].flatten(2)
        return torch.baddbmm(self._from_above[column], left, self._left)

    def record(self, column: int, inputs: Tensor) -> None:
        self._row[:, :, column + self._reach] = inputs
