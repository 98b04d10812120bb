"""The token embedding and the output layer of an autoregressive network."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, pad

from impasto.core.specs import Grid

Vocabulary = Literal["vectors", "table"]

_HIDDEN = 128


class CodeEmbedding(nn.Module):
    """An embedding matrix (K, width), with a row for each code.

    In a `table` the rows are free. From `vectors`, a small network makes them out of the codebook,
    so that what is learned of one code holds for those that look like it. That takes far less data.
    """

    vectors: Tensor

    def __init__(
        self, kind: Vocabulary, grid: Grid, width: int, *, spread: float, bias: bool = True
    ) -> None:
        super().__init__()
        self.table = nn.Embedding(grid.codes, width) if kind == "table" else None
        if self.table is not None:
            nn.init.normal_(self.table.weight, std=spread)
            return
        self.register_buffer("vectors", torch.randn(grid.codes, grid.width))
        self.hidden = nn.Linear(grid.width, _HIDDEN)
        self.out = nn.Linear(_HIDDEN, width, bias)
        nn.init.normal_(self.hidden.weight, std=grid.width**-0.5)
        nn.init.normal_(self.out.weight, std=spread * _HIDDEN**-0.5)

    def start(self, codebook: Tensor) -> None:
        """Take in the codebook, standardised by medians, as unused codes may lie very far out."""
        if self.table is None:
            centred = codebook - codebook.median(0).values
            spread = centred.square().mean(1).median().sqrt().clamp(min=1e-6)
            self.vectors.copy_((centred / spread).clamp(-6, 6))

    def forward(self) -> Tensor:
        if self.table is not None:
            return self.table.weight
        return self.out(nn.functional.gelu(self.hidden(self.vectors)))


class NeighbourEmbedding(nn.Module):
    """Embeds each position as the sum of the embeddings of some earlier, neighbouring tokens."""

    sources: Tensor

    def __init__(
        self,
        kind: Vocabulary,
        grid: Grid,
        width: int,
        size: tuple[int, int],
        offsets: list[tuple[int, int]],
    ) -> None:
        super().__init__()
        assert all(offset < (0, 0) for offset in offsets)
        self.codes, self.width = grid.codes, width
        spread = 0.5 * len(offsets) ** -0.5
        self.rows = CodeEmbedding(kind, grid, len(offsets) * width, spread=spread)
        self.register_buffer("sources", _sources(size, offsets), persistent=False)

    def flattened(self, tokens: Tensor) -> Tensor:
        """(B, h, w) -> (B, T + 1). The last token stands for all that lies outside the grid."""
        return pad(tokens.flatten(1), (0, 1), value=self.codes)

    def reader(self) -> Callable[[Tensor, int | slice], Tensor]:
        """Gives a function from `flattened` tokens to (B, D) at a position, or (B, T, D)."""
        table = pad(self.rows(), (0, 0, 0, 1)).view(-1, self.width)
        count = self.sources.shape[1]
        neighbour = torch.arange(count, device=table.device)

        def read(flat: Tensor, positions: int | slice) -> Tensor:
            rows = torch.add(neighbour, flat[:, self.sources[positions]], alpha=count)
            return embedding(rows, table).sum(-2)

        return read

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, h, w) -> (B, T, D)."""
        return self.reader()(self.flattened(tokens), slice(None))


class Logits(nn.Module):
    def __init__(self, kind: Vocabulary, grid: Grid, width: int) -> None:
        super().__init__()
        # What all rows share would cancel in the softmax, and learn from rounding errors alone.
        self.rows = CodeEmbedding(kind, grid, width, spread=0.3 * width**-0.5, bias=False)
        self.bias = nn.Parameter(torch.zeros(grid.codes))

    def layer(self) -> Callable[[Tensor], Tensor]:
        """Gives `forward` with the rows made once, for a loop over positions."""
        return partial(linear, weight=self.rows(), bias=self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer()(x)


def _sources(size: tuple[int, int], offsets: list[tuple[int, int]]) -> Tensor:
    """For each position, those at some (row, column) offsets: (T, offsets). Outside, it is T."""
    height, width = size
    shifts = torch.tensor(offsets)
    positions = torch.arange(height * width)[:, None]
    rows, columns = positions // width + shifts[:, 0], positions % width + shifts[:, 1]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return torch.where(inside, rows * width + columns, height * width)
