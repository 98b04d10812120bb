"""Linear maps between pictures and their tiles, as sparse matrix products.

`embedding_bag` is PyTorch's one sparse product with generated vector code. It pads, gathers and
combines in a single pass, where dense products would need a pass for each.
"""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag


class _Sparse(NamedTuple):
    """A matrix in compressed rows."""

    starts: Tensor
    columns: Tensor
    values: Tensor

    @classmethod
    def of(
        cls, rows: NDArray[np.intp], columns: NDArray[np.intp], values: Tensor, height: int
    ) -> Self:
        """From the places (N, K) of its entries, each of whose N rows has the same K values."""
        order = np.argsort(rows, axis=None, kind="stable")
        starts = np.append(0, np.bincount(rows.ravel(), minlength=height).cumsum())
        return cls(
            torch.from_numpy(starts.astype(np.int32)),
            torch.from_numpy(columns.ravel()[order].astype(np.int32)),
            values[torch.from_numpy(order % len(values))],
        )

    def times(self, dense: Tensor, width: int) -> Tensor:
        """The product with `dense`, taken as rows of this width."""
        return embedding_bag(
            self.columns,
            dense.reshape(-1, width),
            self.starts,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


class Tiling:
    """A separable map from pictures (B, H, W, C) to S x S numbers for each tile, and its adjoint.

    Args:
        down: (tiles, S, H): the weight of each row of a picture in each row of a tile.
        across: (tiles, S, W): the same for columns.
    """

    def __init__(self, batch: int, down: Tensor, across: Tensor) -> None:
        self.batch, self.down, self.across = batch, down, across
        self.height, self.width = down.shape[2], across.shape[2]
        self.span = down.shape[1]
        self.bands = batch * len(down)
        """Rows of tiles, in all pictures."""
        self.count = self.bands * len(across)

    def spread(self, pictures: Tensor) -> Tensor:
        """(B, H, W, C) -> (S * S, tiles, C), with each tile's numbers together in memory."""
        channels = pictures.shape[3]
        down, across = self._spreading
        tiles = across.times(down.times(pictures, self.width * channels), channels)
        return tiles.view(self.count, self.span**2, channels).transpose(0, 1)

    def collect(self, tiles: Tensor) -> Tensor:
        """(S * S, tiles, C) -> (B, H, W, C)."""
        channels = tiles.shape[2]
        across, down = self._collecting
        pictures = down.times(across.times(tiles, channels), self.width * channels)
        return pictures.view(self.batch, self.height, self.width, channels)

    @cached_property
    def _spreading(self) -> tuple[_Sparse, _Sparse]:
        line, picture_row, down = self._down()
        tile, point, pixel, across = self._across()
        return (
            _Sparse.of(line, picture_row, down, self.bands * self.span),
            _Sparse.of(tile * self.span**2 + point, pixel, across, self.count * self.span**2),
        )

    @cached_property
    def _collecting(self) -> tuple[_Sparse, _Sparse]:
        line, picture_row, down = self._down()
        tile, point, pixel, across = self._across()
        return (
            _Sparse.of(
                pixel, point * self.count + tile, across, self.bands * self.span * self.width
            ),
            _Sparse.of(picture_row, line, down, self.batch * self.height),
        )

    def _down(self) -> tuple[NDArray[np.intp], NDArray[np.intp], Tensor]:
        """The entries that join a line, which is one row of a band, to a row of its picture."""
        band, place, row = np.nonzero(self.down.numpy())
        picture = np.arange(self.batch)[:, None]
        line = (picture * len(self.down) + band) * self.span + place
        return line, picture * self.height + row, self.down[self.down != 0]

    def _across(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp], Tensor]:
        """The entries that join a point of a tile to a pixel of a line."""
        tile, place, column = np.nonzero(self.across.numpy())
        line = np.arange(self.bands * self.span)[:, None]
        tiles = line // self.span * len(self.across) + tile
        points = line % self.span * self.span + place
        return tiles, points, line * self.width + column, self.across[self.across != 0]
