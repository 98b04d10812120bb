"""Codecs, which turn pictures into what a generator works on and back (after edm2's encoders).

A generator calls its codec, and never asks which one it has. A new kind is a subclass of `Codec`
with a case in `latent_spec` and in `attach_codec`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from impasto.core.model import Model
from impasto.core.specs import DataSpec, Grid, latent_shape
from impasto.inference.coder import build_coder
from impasto.inference.tokenizer import Tokenizer, Tokens
from impasto.nn.search import nearest_codes

# About that of photographs in [-1, 1], so that the same noise levels suit both.
_SPREAD = 0.5


class LatentSpec(NamedTuple):
    """What sizing knows of a codec before it is built."""

    shape: tuple[int, int, int]
    redundancy: float
    """How many of its values one channel of a network can carry."""
    levels: tuple[Grid, ...] = ()
    """The grids of tokens, finest first, if it is discrete."""


def latent_spec(spec: DataSpec) -> LatentSpec:
    if spec.tokenizer is None:
        return LatentSpec(spec.shape, 1.5)
    discrete = tuple(level for level in spec.tokenizer.levels if level.codes)
    return LatentSpec(latent_shape(spec), 1.0, discrete)


class Codec:
    """The contract, and the identity codec: its latents are the pixels."""

    def __init__(self, spec: DataSpec) -> None:
        self.spec = spec
        self.shape = latent_spec(spec).shape

    @property
    def limit(self) -> Any:
        """A number or a (C, 1, 1) that bounds the magnitude of clean latents."""
        return 1

    def initialize(self, batch: Mapping[str, Any]) -> None:
        """Measure what starts from the training data, unless that has been done."""

    def encode(self, batch: Mapping[str, Any]) -> Tensor:
        """The latents (B, *shape) of a batch, from its `image` in [-1, 1] or its cached form."""
        return batch["image"]

    def decode(self, latents: Tensor) -> Tensor:
        """Images (B, C, H, W) in [-1, 1], at the size of the data."""
        return latents

    def encode_mask(self, mask: Tensor) -> Tensor:
        """A mask of pixels (B, 1, H, W) as one of latents, each with the most of its pixels."""
        return mask


class TokenCodec:
    """Pictures to a tokenizer's discrete tokens and back, for autoregressive models."""

    def __init__(self, spec: DataSpec, tokenizer: Tokenizer) -> None:
        self.spec = spec
        self.tokenizer = tokenizer

    def encode(self, batch: Mapping[str, Any]) -> Tokens:
        """A batch's tokens. A PyTorch dataset may have random transforms, so its are not cached."""
        if "tokens" in batch:
            return batch["tokens"]
        with torch.no_grad(), torch.autocast(self.tokenizer.device.type, enabled=False):
            return self.tokenizer.tokenize(self.tokenizer.padded(batch["image"]))

    def decode(self, tokens: Tokens) -> Tensor:
        """Images (B, C, H, W) in [-1, 1], at the size of the data."""
        _, height, width = self.spec.shape
        count = self.tokenizer.at_once(height * width)
        parts = zip(*(level.split(count) for level in tokens), strict=True)
        return torch.cat([self.tokenizer.detokenize(part) for part in parts])[:, :, :height, :width]


class LatentCodec(Codec):
    """A frozen coder's vectors as latents (Rombach et al. 2022), each channel at one scale."""

    tokenizer: Any

    def __init__(self, spec: DataSpec) -> None:
        super().__init__(spec)
        self.tokenizer = build_coder(spec)
        self.latents: Any = nn.Module()  # holds each channel's statistics for the model to store
        for name in ("mean", "scale", "limit"):
            self.latents.register_buffer(name, torch.zeros(self.shape[0], 1, 1))

    @property
    def limit(self) -> Tensor:
        return self.latents.limit

    def initialize(self, batch: Mapping[str, Any]) -> None:
        if not self.latents.scale.any():
            spread, mean = torch.std_mean(self._vectors(batch), (0, 2, 3), correction=0)
            # The floor keeps a channel that hardly varies from being blown up into noise.
            spread = spread.clamp(min=0.1 * float(spread.max()) + 1e-6)
            self.latents.mean.copy_(mean[:, None, None])
            self.latents.scale.copy_(spread[:, None, None] / _SPREAD)
            self.latents.limit.copy_(self.encode(batch).abs().amax((0, 2, 3))[:, None, None])

    def encode(self, batch: Mapping[str, Any]) -> Tensor:
        return (self._vectors(batch) - self.latents.mean) / self.latents.scale

    def decode(self, latents: Tensor) -> Tensor:
        images = self._images(latents * self.latents.scale + self.latents.mean)
        return images[:, :, : self.spec.height, : self.spec.width]

    def encode_mask(self, mask: Tensor) -> Tensor:
        return max_pool2d(self.tokenizer.padded(mask.float()), self.tokenizer.levels[0].stride)

    def _vectors(self, batch: Mapping[str, Any]) -> Tensor:
        if "latents" in batch:
            return batch["latents"]
        with torch.no_grad():
            return self.tokenizer.to_latents(self.tokenizer.padded(batch["image"]))

    def _images(self, vectors: Tensor) -> Tensor:
        return self.tokenizer.from_latents(vectors)


class CodeVectorCodec(LatentCodec):
    """A discrete tokenizer's code vectors as latents, all levels stacked on the finest grid."""

    def _vectors(self, batch: Mapping[str, Any]) -> Tensor:
        tokens = TokenCodec(self.spec, self.tokenizer).encode(batch)
        vectors = (self.tokenizer.embed(level, number) for number, level in enumerate(tokens))
        return torch.cat([interpolate(level, tokens[0].shape[1:]) for level in vectors], 1)

    def _images(self, vectors: Tensor) -> Tensor:
        """Through the nearest codes: the decoder has never seen anything else."""
        levels = self.tokenizer.levels
        tokens = []
        for n, part in enumerate(vectors.split([level.width for level in levels], 1)):
            grid = avg_pool2d(part, levels[n].stride // levels[0].stride).permute(0, 2, 3, 1)
            nearest = nearest_codes(grid.flatten(0, 2), self.tokenizer.codebook(n))
            tokens.append(nearest.view(grid.shape[:3]))
        return self.tokenizer.detokenize(tokens) + 0 * vectors.sum()  # tokens would hide a NaN


def attach_codec(model: Model) -> Codec:
    """Build the codec of a model's data. Its modules join the model, which stores them."""
    spec = model.spec
    if spec.tokenizer is None:
        model.add_module("tokenizer", None)
        model.add_module("latents", None)
        return Codec(spec)
    codec = CodeVectorCodec(spec) if latent_spec(spec).levels else LatentCodec(spec)
    model.add_module("tokenizer", codec.tokenizer)
    model.add_module("latents", codec.latents)
    return codec
