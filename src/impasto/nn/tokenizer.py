"""The base class of tokenizers, and measures of how they use their codes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate, pad

from impasto.core import catalog
from impasto.core.errors import NotFinite, UserError
from impasto.core.model import Model, evaluating, require_images
from impasto.core.notices import notice
from impasto.core.settings import validate
from impasto.core.specs import DataSpec, Grid, TokenizerSpec, grid_sizes
from impasto.nn.tiling import Network, Tiler
from impasto.storage.atomic import digest

Tokens = Sequence[Tensor]
"""Whole numbers (B, h, w) for each level, finest first."""

_SURELY_FITS = 512**2
# Of the largest tensor of a tile. It leaves room for a 48-megapixel picture and its result in 2 GB.
_TILE_BYTES = 2**24


class Tokenizer(Model):
    """Images to grids of tokens and back.

    A family implements the first three methods, which work on the model's device, in [-1, 1] and
    on whole tokens. The rest check their input, pad and crop, and work in bounded batches; a
    large picture goes in overlapping tiles.
    """

    levels: tuple[Grid, ...]
    """Finest first."""

    def tokens_and_features(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Padded images (B, C, H, W) -> tokens, and the (B, h, w, D) that decide the finest."""
        raise NotImplementedError

    def decode_vectors(self, vectors: Sequence[Tensor]) -> Tensor:
        """Each level's code vectors (B, D, h, w) -> padded images."""
        raise NotImplementedError

    def codebook(self, level: int) -> Tensor:
        """The vector of each code: (K, D)."""
        raise NotImplementedError

    def tokenize(self, images: Tensor) -> list[Tensor]:
        return self.tokens_and_features(images)[0]

    def detokenize(self, tokens: Tokens) -> Tensor:
        return self.decode_vectors([self.embed(level, n) for n, level in enumerate(tokens)])

    def embed(self, tokens: Tensor, level: int) -> Tensor:
        """(B, h, w) -> (B, D, h, w)."""
        return self.codebook(level)[tokens].permute(0, 3, 1, 2)

    def padded(self, images: Tensor) -> Tensor:
        """The last row and column repeated, up to whole tokens of the coarsest level."""
        rows, columns = (-side % self.levels[-1].stride for side in images.shape[2:])
        return pad(images, (0, columns, 0, rows), mode="replicate") if rows or columns else images

    def encode(self, images: Tensor) -> list[Tensor]:
        """Images (N, C, H, W) of any size, in [0, 1] -> (N, h, w) for each level, finest first."""
        stacked = self.map_images(self._encode_stacked, images)
        if not stacked.isfinite().all():
            raise NotFinite()
        return [level.long() for level in self._unstacked(stacked)]

    def decode(
        self, tokens: Tokens | Tensor, *, size: tuple[int, int] | None = None, clip: bool = True
    ) -> Tensor:
        """Tokens -> images (N, C, H, W) in [0, 1], cropped to `size`, as (height, width).

        Without `clip`, the decoder's overshoot beyond that range is kept.
        """
        levels = self.checked(tokens)
        height, width = size or (side * self.levels[0].stride for side in levels[0].shape[1:])
        if grid_sizes(self.levels, height, width)[0] != levels[0].shape[1:]:
            raise UserError(
                f"An image of {height}x{width} pixels does not have {tuple(levels[0].shape[1:])} "
                "tokens. Give the size of the images that were encoded, or none."
            )
        cells = self.levels[0].stride, 1
        images = self._map(self._decode_stacked, _stacked(levels), cells, (height, width))
        images.add_(1).div_(2)
        return images.clamp_(0, 1) if clip else images

    def reconstruct(self, images: Tensor) -> Tensor:
        """Images (N, C, H, W) in [0, 1], through hard tokens and back to their own size."""
        return self.decode(self.encode(images), size=(images.shape[2], images.shape[3]))

    def map_images(self, network: Network, images: Tensor) -> Tensor:
        """Run `network`, from padded images in [-1, 1] to the finest grid, on a user's images."""
        require_images(images, self.spec.channels)
        stride = self.levels[0].stride
        rows, columns = grid_sizes(self.levels, *images.shape[2:])[0]

        def from_unit_range(part: Tensor) -> Tensor:
            return network(self.padded(2 * part - 1))

        return self._map(from_unit_range, images, (1, stride), (rows * stride, columns * stride))

    def _map(
        self, network: Network, inputs: Tensor, cells: tuple[int, int], size: tuple[int, int]
    ) -> Tensor:
        """Run `network` in batches or in tiles, to the CPU. `cells` and `size` are as `Tiler`'s."""
        rows, columns = (side // cells[1] for side in size)
        pixels = min(math.prod(size), inputs[0, 0].numel() * cells[0] ** 2)  # without padding
        with self.inferring():
            if tiler := self._tiler(network, inputs.shape[1], cells, pixels):
                parts = [tiler(x, exact=True, size=size) for x in inputs.cpu().split(1)]
            else:
                split = inputs.split(self.at_once(pixels))
                batches = (x.to(self.device, torch.float32) for x in split)
                parts = [network(x)[:, :, :rows, :columns].cpu() for x in batches]
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).contiguous()

    def _tiler(
        self, network: Network, channels: int, cells: tuple[int, int], pixels: int
    ) -> Tiler | None:
        """None if a picture of so many pixels fits into one pass, or has to."""
        if pixels <= _SURELY_FITS:
            return None
        tiler = Tiler(
            network,
            channels=channels,
            stride=self.levels[-1].stride,
            device=self.device,
            cells=cells,
            most_bytes=_TILE_BYTES,
        )
        tiler.most_pixels = max(tiler.most_pixels, _SURELY_FITS)  # or halos would be most of it
        if pixels <= tiler.most_pixels:
            return None
        if tiler.halo is None:
            notice(
                "This tokenizer sees too far to work in tiles, so a large picture takes much "
                "memory. --resize would shrink it first."
            )
            return None
        return tiler

    # A tiler takes one map of floats, and finds a network's reach by how far a NaN spreads. So the
    # levels travel stacked on the finest grid, and adding 0 * x carries a NaN past the tokens.

    def _encode_stacked(self, images: Tensor) -> Tensor:
        tokens, features = self.tokens_and_features(images)
        return _stacked(tokens) + 0 * features.float().sum(3)[:, None]

    def _decode_stacked(self, stacked: Tensor) -> Tensor:
        levels = enumerate(self._unstacked(stacked))
        return self.decode_vectors(
            [self.embed(x.nan_to_num().long(), n).add_(0 * x[:, None]) for n, x in levels]
        )

    def _unstacked(self, stacked: Tensor) -> list[Tensor]:
        steps = (level.stride // self.levels[0].stride for level in self.levels)
        return [stacked[:, n, ::step, ::step] for n, step in enumerate(steps)]

    @contextmanager
    def inferring(self) -> Iterator[None]:
        """Tokens would hide a NaN, so the weights are checked."""
        tensors = [t for t in (*self.parameters(), *self.buffers()) if t.is_floating_point()]
        if not torch.stack([t.detach().sum() for t in tensors]).isfinite().all():
            raise NotFinite(
                "This tokenizer's weights are not finite (NaN), so it is unusable. "
                "Use an earlier model, such as RUN/best, or train with a lower learning rate."
            )
        with torch.no_grad(), evaluating(self):
            yield

    def checked(self, tokens: Tokens | Tensor) -> list[Tensor]:
        """A user's tokens as int64, if this tokenizer could have made them."""
        levels = [tokens] if isinstance(tokens, Tensor) else [torch.as_tensor(t) for t in tokens]
        if len(levels) != len(self.levels):
            raise UserError(
                f"This tokenizer has {len(self.levels)} levels, but the tokens have {len(levels)}. "
                "Use the tokenizer that made them."
            )
        for number, (level, grid) in enumerate(zip(levels, self.levels, strict=True)):
            is_whole = not (level.is_floating_point() or level.is_complex())
            if level.ndim != 3 or not (level.numel() and is_whole) or len(level) != len(levels[0]):
                raise UserError(
                    f"The tokens of level {number} are {level.dtype} {tuple(level.shape)}. Give "
                    "whole numbers (N, h, w), with the same N on every level."
                )
            low, high = map(int, level.long().aminmax())
            if low < 0 or high >= grid.codes:
                raise UserError(
                    f"Level {number} holds the code {low if low < 0 else high}, which is out of "
                    f"range: this tokenizer has 0 to {grid.codes - 1}. Use the one that made it."
                )
        found = [tuple(level.shape[1:]) for level in levels]
        if found != grid_sizes(self.levels, *(side * self.levels[0].stride for side in found[0])):
            raise UserError(
                f"The grids {found} do not fit this tokenizer, whose tokens are "
                f"{[grid.stride for grid in self.levels]} pixels apart. Give the finest first."
            )
        return [level.long() for level in levels]

    def identity(self) -> str:
        """A hash of the weights. Tokens, and what is trained on them, belong to it."""
        return digest(self.state_dict(), {})

    def described(self) -> TokenizerSpec:
        return TokenizerSpec(
            type=catalog.name_of("model", type(self)),
            config=self.config.model_dump(mode="json"),
            data=self.spec,
            levels=self.levels,
            identity=self.identity(),
        )


def _stacked(tokens: Tokens) -> Tensor:
    """All levels on the finest grid, (B, levels, h, w), as float32, which holds codes exactly."""
    size = tokens[0].shape[1:]
    return torch.cat([interpolate(level[:, None].float(), size) for level in tokens], 1)


def build_tokenizer(spec: DataSpec) -> Tokenizer:
    """The frozen tokenizer of a model that is built on one. Its weights are loaded afterwards."""
    assert spec.tokenizer is not None
    cls = catalog.find("model", spec.tokenizer.type)
    tokenizer: Tokenizer = cls(validate(cls.Config, spec.tokenizer.config), spec.tokenizer.data)
    return tokenizer.eval().requires_grad_(False)


def perplexity(counts: NDArray[Any]) -> float:
    """The number of codes that, used evenly, would carry as much as these do."""
    shares = counts[counts > 0] / counts.sum()
    return math.exp(-float((shares * np.log(shares)).sum()))


def usage(counts: NDArray[Any]) -> float:
    """The share of codes that occur at all."""
    return float((counts > 0).mean())
