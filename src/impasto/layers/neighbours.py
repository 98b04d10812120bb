"""The first layer of an autoregressive network."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad


class NeighbourEmbedding(nn.Module):
    """A convolution of one-hot tokens, as a sum of rows: a table for each earlier neighbour."""

    sources: Tensor
    starts: Tensor

    def __init__(
        self, codes: int, width: int, size: tuple[int, int], offsets: list[tuple[int, int]]
    ) -> None:
        super().__init__()
        assert all(offset < (0, 0) for offset in offsets)
        self.outside = codes
        self.tables = nn.Embedding(len(offsets) * (codes + 1), width)
        nn.init.normal_(self.tables.weight, std=0.2 * len(offsets) ** -0.5)
        self.register_buffer("sources", _sources(size, offsets), persistent=False)
        self.register_buffer("starts", torch.arange(len(offsets)) * (codes + 1), persistent=False)

    def flattened(self, tokens: Tensor) -> Tensor:
        """(B, h, w) -> (B, T + 1). The last token stands for all that lies outside the grid."""
        return pad(tokens.flatten(1), (0, 1), value=self.outside)

    def forward(self, flat: Tensor, positions: int | slice = slice(None)) -> Tensor:
        """(B, T + 1) -> (B, T, D); or (B, D), at one position."""
        return embedding(flat[:, self.sources[positions]] + self.starts, self.tables.weight).sum(-2)


def _sources(size: tuple[int, int], offsets: list[tuple[int, int]]) -> Tensor:
    """For each position, those at some (row, column) offsets: (T, offsets). Outside, it is T."""
    height, width = size
    shifts, positions = torch.tensor(offsets), torch.arange(height * width)[:, None]
    rows, columns = positions // width + shifts[:, 0], positions % width + shifts[:, 1]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return torch.where(inside, rows * width + columns, height * width)
