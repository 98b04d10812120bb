"""The sketches of real pictures, from which the composer and the painter both learn."""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad

from impasto.nn.components import whitening
from impasto.nn.critic import FeaturePyramid
from impasto.nn.resampling import resized

CELL = 8
"""Pixels to a cell, in the picture that the backbone sees. It is the stride of its second stage."""
_MEASURED = 64
_COLOUR_GAIN = 2.0  # to about the spread of the features


class Sketcher(nn.Module):
    """Pictures -> their sketches (B, C + `features`, *`grid`) and their looks (B, F).

    A cell of a sketch is its mean colour, and the first principal components of the backbone's
    features there: an edge and its direction, a spot, a kind of texture. A look is all of the
    backbone's features, averaged over the picture. Nothing here is trained, so the target that the
    composer learns stands still; and as the backbone always sees 8 pixels to a cell, a picture has
    the same sketch at any size.
    """

    mean: Tensor
    gain: Tensor
    basis: Tensor

    def __init__(
        self, widths: list[int], *, features: int, rate: int, grid: tuple[int, int]
    ) -> None:
        """`widths` are those of the backbone's stages."""
        super().__init__()
        self.rate, self.grid = rate, grid
        self.stage = min(1, len(widths) - 1)
        ends = [sum(widths[:count]) for count in range(len(widths) + 1)]
        self.of_stage = slice(*list(pairwise(ends))[self.stage])
        self.register_buffer("mean", torch.zeros(sum(widths)))
        self.register_buffer("gain", torch.zeros(sum(widths)))
        self.register_buffer("basis", torch.zeros(widths[self.stage], features))

    def measure(self, pyramid: FeaturePyramid, batches: Iterable[Tensor]) -> None:
        """Fit the components to the first of these pictures, unless that has been done."""
        if self.gain.any():
            return
        stages: list[list[Tensor]] = []
        count = 0
        for images in batches:
            maps = self._maps(pyramid, images[: _MEASURED - count])
            stages.append([each.movedim(1, -1).flatten(0, 2).cpu().double() for each in maps])
            if (count := count + len(images)) >= _MEASURED:
                break
        cells = [torch.cat(stage) for stage in zip(*stages, strict=True)]
        spreads = [stage.std(0, correction=0) for stage in cells]
        mean = torch.cat([stage.mean(0) for stage in cells])
        gain = torch.cat([1 / (spread + 0.1 * spread.mean() + 1e-3) for spread in spreads])
        standard = (cells[self.stage] - mean[self.of_stage]) * gain[self.of_stage]
        self.mean.copy_(mean)
        self.gain.copy_(gain)
        self.basis.copy_(whitening(standard, self.basis.shape[1]))

    @torch.no_grad()
    def forward(self, pyramid: FeaturePyramid, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = [each.to(images.dtype) for each in self._maps(pyramid, images)]
        look = (torch.cat([each.mean((2, 3)) for each in maps], 1) - self.mean) * self.gain
        cells = interpolate(maps[self.stage], self.grid, mode="bilinear").movedim(1, -1)
        components = (cells - self.mean[self.of_stage]) * self.gain[self.of_stage] @ self.basis
        colours = _COLOUR_GAIN * avg_pool2d(self.padded(images), self.rate)
        return torch.cat([colours, components.movedim(-1, 1).to(images.dtype)], 1), look

    def padded(self, images: Tensor) -> Tensor:
        """The last row and column repeated, up to whole cells."""
        rows, columns = (-side % self.rate for side in images.shape[2:])
        return pad(images, (0, columns, 0, rows), mode="replicate") if rows or columns else images

    def _maps(self, pyramid: FeaturePyramid, images: Tensor) -> list[Tensor]:
        size = CELL * self.grid[0], CELL * self.grid[1]
        with torch.autocast(images.device.type, enabled=False):
            seen = resized(self.padded(images), size)
        return pyramid.raw(seen)
