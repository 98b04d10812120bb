"""Sketches: pictures as small grids of colour and of a pretrained network's features."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from impasto.nn.blocks import pad_to_multiple
from impasto.nn.components import whitening
from impasto.nn.critic import FeaturePyramid, feature_gains
from impasto.nn.resampling import resized

CELL = 8
"""Pixels to a cell, in the picture that the backbone sees. It is the stride of its second stage."""
SKETCHED_FROM = 96
"""The side from which a picture has enough cells for its sketch to serve in its place."""
_MEASURED = 64
_COLOUR_GAIN = 2.0  # to about the spread of the features


class Sketcher(nn.Module):
    """Pictures -> sketches (B, C + `features`, H / `rate`, W / `rate`) and looks (B, F).

    A cell of a sketch is its mean colour, and the first principal components of the backbone's
    features there: an edge and its direction, a spot, a kind of texture. A look is all of the
    backbone's features, averaged over the picture. A sketch says what is where, but not on which
    pixel, and that makes it far easier to learn than the latents of a faithful autoencoder. As the
    backbone always sees 8 pixels to a cell, a picture has the same sketch at any size.
    """

    mean: Tensor
    gain: Tensor
    basis: Tensor

    def __init__(self, widths: list[int], *, features: int, rate: int) -> None:
        """`widths` are those of the backbone's stages."""
        super().__init__()
        self.rate = rate
        self.stage = min(1, len(widths) - 1)
        self.of_stage = slice(sum(widths[: self.stage]), sum(widths[: self.stage + 1]))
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
        mean = torch.cat([stage.mean(0) for stage in cells])
        gain = feature_gains(stage.std(0, correction=0) for stage in cells)
        standard = (cells[self.stage] - mean[self.of_stage]) * gain[self.of_stage]
        self.mean.copy_(mean)
        self.gain.copy_(gain)
        self.basis.copy_(whitening(standard, self.basis.shape[1]))

    @torch.no_grad()
    def forward(self, pyramid: FeaturePyramid, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = [each.to(images.dtype) for each in self._maps(pyramid, images)]
        look = (torch.cat([each.mean((2, 3)) for each in maps], 1) - self.mean) * self.gain
        colours = colours_of(self.padded(images), self.rate)
        cells = interpolate(maps[self.stage], colours.shape[2:], mode="bilinear").movedim(1, -1)
        components = (cells - self.mean[self.of_stage]) * self.gain[self.of_stage] @ self.basis
        return torch.cat([colours, components.movedim(-1, 1).to(images.dtype)], 1), look

    def padded(self, images: Tensor) -> Tensor:
        """The last row and column repeated, up to whole cells."""
        return pad_to_multiple(images, self.rate, "replicate")

    def _maps(self, pyramid: FeaturePyramid, images: Tensor) -> list[Tensor]:
        padded = self.padded(images)
        with torch.autocast(images.device.type, enabled=False):
            seen = resized(padded, tuple(side // self.rate * CELL for side in padded.shape[2:]))
        return pyramid.raw(seen)


def colours_of(padded: Tensor, rate: int) -> Tensor:
    """The first channels of a sketch, from pictures of whole cells."""
    return _COLOUR_GAIN * avg_pool2d(padded, rate)
