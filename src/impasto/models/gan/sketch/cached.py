"""Batches that carry their pictures' sketches and looks, which are computed once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.batches import Indices, PackedBatches, Seeds
from impasto.data.pixels.batches import CachedImages
from impasto.data.pixels.derived import Derived

_AT_ONCE = 8


class Sketched(PackedBatches):
    """The batches of `images`, with `sketch` (B, *`shape`) and `look` (B, `look_width`).

    `identity` tells apart whatever `sketch` computes with.
    """

    def __init__(
        self,
        images: CachedImages,
        sketch: Callable[[Tensor], tuple[Tensor, Tensor]],
        identity: str,
        *,
        shape: tuple[int, int, int],
        look_width: int,
    ) -> None:
        self.images, self.shape = images, shape
        self.rows, self.blocks = images.rows, images.blocks
        self.derived = Derived(
            images,
            lambda pictures: torch.cat([part.flatten(1) for part in sketch(pictures)], 1),
            identity=identity,
            size=math.prod(shape) + look_width,
            dtype=np.dtype("<f4"),
            mirrored=images.settings.flip,
            at_once=_AT_ONCE,
            announcement=f"Sketching {len(images):,} images. The sketches are kept for later runs.",
        )

    def __len__(self) -> int:
        return len(self.images)

    def packed(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        flat, size = torch.from_numpy(self.derived.of(indices, seeds)), math.prod(self.shape)
        more = {"sketch": flat[:, :size].unflatten(1, self.shape), "look": flat[:, size:]}
        return self.images.packed(indices, seeds) | more
