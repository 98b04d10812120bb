"""The base class of tokenizers, and measures of how they use their codes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from impasto.core.errors import NotFinite, UserError
from impasto.core.model import Pictures
from impasto.core.specs import DataSpec, grid_sizes
from impasto.inference.coder import Coder, build_coder

Tokens = Sequence[Tensor]
"""Whole numbers (B, h, w) for each level, finest first."""


class Tokenizer(Coder):
    """Images to grids of tokens and back.

    A family implements the first three methods, which work on the model's device, in [-1, 1] and
    on whole tokens. The rest check their input, pad and crop, and work in bounded batches; a
    large picture goes in overlapping tiles.
    """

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

    def codes_of(self, images: Tensor) -> list[Tensor]:
        return self.tokenize(images)

    def detokenize(self, tokens: Tokens) -> Tensor:
        return self.decode_vectors([self.embed(level, n) for n, level in enumerate(tokens)])

    def embed(self, tokens: Tensor, level: int) -> Tensor:
        """(B, h, w) -> (B, D, h, w)."""
        return self.codebook(level)[tokens].permute(0, 3, 1, 2)

    def encode(self, images: Pictures) -> list[Tensor]:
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
        return self.map_grids(self._decode_stacked, _stacked(levels), size, clip=clip)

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
        sizes = [tuple(level.shape[1:]) for level in levels]
        if sizes != grid_sizes(self.levels, *(side * self.levels[0].stride for side in sizes[0])):
            raise UserError(
                f"The grids {sizes} do not fit this tokenizer, whose tokens are "
                f"{[grid.stride for grid in self.levels]} pixels apart. Give the finest first."
            )
        return [level.long() for level in levels]


def _stacked(tokens: Tokens) -> Tensor:
    """All levels on the finest grid, (B, levels, h, w), as float32, which holds codes exactly."""
    size = tokens[0].shape[1:]
    return torch.cat([interpolate(level[:, None].float(), size) for level in tokens], 1)


def build_tokenizer(spec: DataSpec) -> Tokenizer:
    """The frozen tokenizer of a model that is built on one. Its weights are loaded afterwards."""
    tokenizer = build_coder(spec)
    if not isinstance(tokenizer, Tokenizer):
        raise UserError(
            "This model predicts discrete tokens, but its tokenizer is a continuous autoencoder. "
            "Name a run of dvae, vqvae or vqgan; or train diffusion on this one."
        )
    return tokenizer


def perplexity(counts: NDArray[Any]) -> float:
    """The number of codes that, used evenly, would carry as much as these do."""
    shares = counts[counts > 0] / counts.sum()
    return math.exp(-float((shares * np.log(shares)).sum()))


def usage(counts: NDArray[Any]) -> float:
    """The share of codes that occur at all."""
    return float((counts > 0).mean())
