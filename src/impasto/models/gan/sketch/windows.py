"""Windows: the parts of pictures that are painted in training, and how the critic sees them."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from impasto.core.seeds import Noise
from impasto.models.gan.sketch.painter import MARGIN, with_margin
from impasto.nn.augment import window
from impasto.nn.sketcher import CELL

# The widest view has the shapes, which take longer to learn than the grain of the closer ones.
_SHARE_OF_WIDEST = 0.6


class Windows:
    """The sizes of the windows, for a sketch of `grid` cells with `rate` pixels to a cell.

    The critic always sees `crop` pixels a side. At the widest zoom they are the whole window,
    shrunk to 8 pixels a cell. Each further zoom is the middle half of the one before, and the last
    has the picture's own pixels. So a larger picture does not make the critic dearer.
    """

    def __init__(self, crop: int, rate: int, grid: tuple[int, int]) -> None:
        self.rate, self.grid = rate, grid
        cell = min(rate, CELL)
        self.cells = [min(side, max(1, crop // cell)) for side in grid]
        self.seen = cell * self.cells[0], cell * self.cells[1]
        self.zooms = (rate // cell).bit_length()

    def corners(self, noise: Noise) -> Tensor:
        """Draw each window's first cell (B, 2). Borders get extra, as few windows reach them."""
        places = []
        for uniform, side, cells in zip(noise.uniform(2).T, self.grid, self.cells, strict=True):
            places.append(((side - cells + 3) * uniform - 1).floor().clamp(0, side - cells))
        return torch.stack(places, 1).long()

    def of_sketches(self, sketches: Tensor, corners: Tensor) -> Tensor:
        return window(with_margin(sketches), corners, [n + 2 * MARGIN for n in self.cells])

    def of_pictures(self, padded: Tensor, corners: Tensor) -> Tensor:
        return window(padded, self.rate * corners, [self.rate * n for n in self.cells])

    def zoom(self, noise: Noise) -> Tensor:
        """Draw a zoom for each window, as one-hot rows (B, `zooms`) with the widest first."""
        closer = (noise.uniform(1) - _SHARE_OF_WIDEST) / (1 - _SHARE_OF_WIDEST) * (self.zooms - 1)
        chosen = closer.ceil().clamp(min=0)
        return (chosen == torch.arange(self.zooms, device=chosen.device)).to(chosen.dtype)

    def zoomed(self, windows: Tensor, zoom: Tensor) -> Tensor:
        """What the critic sees of windows (B, C, h, w): (B, C, *`seen`)."""
        views = []
        for number, is_chosen in enumerate(zoom.T):
            factor = 2 ** (self.zooms - 1 - number)
            middle = windows
            for axis, side in enumerate(self.seen, 2):
                length = factor * side
                middle = middle.narrow(axis, (windows.shape[axis] - length) // 2, length)
            views.append(is_chosen[:, None, None, None] * avg_pool2d(middle, factor))
        return torch.stack(views).sum(0)
