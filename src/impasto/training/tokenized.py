"""Cached images, encoded once: {"tokens": [(B, h, w), ...]} or {"latents": (B, D, h, w)}."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.batches import Batches, Indices, Seeds
from impasto.core.specs import grid_sizes
from impasto.data.kind import TrainingData
from impasto.data.pixels.batches import CachedImages
from impasto.data.pixels.derived import Derived
from impasto.data.text.embeddings import with_pictures_as
from impasto.inference.coder import Coder


class CachedTokens(Batches):
    """Batches of the tokens of the very images, mirrored or not, that `images` would give."""

    def __init__(self, images: CachedImages, tokenizer: Coder, *, mirrored: bool) -> None:
        """`mirrored` says whether the tokens of the mirror images are needed too."""
        self.rows, self.labels, self.blocks = images.rows, images.labels, images.blocks
        self.sizes: list[Any] = grid_sizes(tokenizer.levels, *images.shape[1:3])
        finest = tokenizer.levels[0]
        dtype = "<u2" if finest.codes <= 2**16 else "<u4"
        if not finest.codes:
            self.sizes, dtype = [(finest.width, *self.sizes[0])], "<f4"

        def codes(pictures: Tensor) -> Tensor:
            levels = tokenizer.codes_of(tokenizer.padded(pictures.to(tokenizer.device)))
            return torch.cat([level.flatten(1) for level in levels], 1)

        with tokenizer.inferring():
            self.derived = Derived(
                images,
                codes,
                identity=f"{tokenizer.identity()} {tokenizer.device.type}",
                size=sum(map(math.prod, self.sizes)),
                dtype=np.dtype(dtype),
                mirrored=mirrored,
                at_once=tokenizer.at_once(math.prod(images.shape[1:3])),
                announcement=(
                    f"Tokenizing {len(images):,} images. The tokens are kept for later runs."
                ),
            )

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        stored = self.derived.of(indices, seeds)
        is_discrete = stored.dtype.kind == "u"
        flat = torch.from_numpy(stored.astype(np.int64 if is_discrete else np.float32))
        levels = zip(flat.split([math.prod(s) for s in self.sizes], 1), self.sizes, strict=True)
        grids = [level.reshape(-1, *size) for level, size in levels]
        batch: dict[str, Any] = {"tokens": grids} if is_discrete else {"latents": grids[0]}
        if self.labels is not None:
            batch["label"] = torch.from_numpy(self.labels[indices])
        return batch


def tokenized(data: TrainingData, tokenizer: Coder) -> TrainingData:
    """Swap cached images for their tokens."""

    def swapped(batches: Any, trains: bool) -> Any:
        return with_pictures_as(
            batches,
            lambda images: CachedTokens(
                images, tokenizer, mirrored=trains and images.settings.flip
            ),
        )

    return TrainingData(data.spec, swapped(data.train, True), swapped(data.validation, False))
