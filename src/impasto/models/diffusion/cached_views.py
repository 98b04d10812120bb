"""Latents for training with augmentation, as far as they can be encoded once before the run."""

import math
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.batches import Batches, Indices, PackedBatches, Seeds, uniforms
from impasto.core.seeds import Noise
from impasto.core.specs import grid_sizes
from impasto.data.pixels.batches import CachedImages
from impasto.data.pixels.derived import Derived
from impasto.inference.coder import ContinuousCoder
from impasto.models.diffusion.augmentation import LABELS, augmented, labels_of


class CachedViews(Batches):
    """Batches of `latents`, and of the labels `changes` that say how each picture was augmented.

    Each picture is encoded as it is, and in `views` augmented ways, which the `share` of examples
    draw from. With a `share` of 0, as for validation, mirror images are left out too.
    """

    def __init__(
        self, images: CachedImages, coder: ContinuousCoder, *, views: int, share: float
    ) -> None:
        self.rows, self.labels, self.blocks = images.rows, images.labels, images.blocks
        self.views, self.share = views, share
        self.shape = coder.levels[0].width, *grid_sizes(coder.levels, *images.shape[1:3])[0]
        draws = count()

        def encoded(pictures: Tensor) -> Tensor:
            parts = []
            for view in range(1 + views):
                noise = Noise("view", next(draws), rows=range(len(pictures)), total=len(pictures))
                changed, labels = pictures, torch.zeros(len(pictures), LABELS)
                if view:
                    changed, labels = augmented(pictures, 1, noise)
                latents = coder.to_latents(coder.padded(changed.to(coder.device)))
                parts += [labels, latents.flatten(1).cpu()]
            return torch.cat(parts, 1)

        mirrored = bool(share) and images.settings.flip
        with coder.inferring():
            self.derived = Derived(
                images,
                encoded,
                identity=f"{coder.identity()} {coder.device.type} views",
                size=(1 + views) * (LABELS + math.prod(self.shape)),
                dtype=np.dtype("<f4"),
                mirrored=mirrored,
                at_once=coder.at_once(math.prod(images.shape[1:3])),
                announcement=(
                    f"Encoding {len(images):,} images, in {(1 + mirrored) * (1 + views)} views "
                    "each. The latents are kept for later runs."
                ),
            )

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        chosen = np.zeros(len(indices), int)
        if seeds is not None and self.views:
            whether, which = uniforms(seeds, "view", 2).T
            chosen = np.where(whether < self.share, 1 + (which * self.views).astype(int), 0)
        stored = self.derived.of(indices, seeds).reshape(len(indices), 1 + self.views, -1)
        flat = torch.from_numpy(stored[np.arange(len(indices)), chosen])
        batch = {"changes": flat[:, :LABELS], "latents": flat[:, LABELS:].unflatten(1, self.shape)}
        if self.labels is not None:
            batch["label"] = torch.from_numpy(self.labels[indices])
        return batch


class FreshViews(PackedBatches):
    """Batches in which the `share` of examples get an augmentation that is drawn anew.

    All have their cached `latents`, and `changes`. Only those to augment bring their pixels too:
    `fresh` has their `rows` and their `image`, for the step to change and encode.
    """

    def __init__(self, images: CachedImages, coder: ContinuousCoder, *, share: float) -> None:
        self.images, self.share, self.blocks = images, share, images.blocks
        self.plain = CachedViews(images, coder, views=0, share=share)
        # A GPU tunes its kernels for each size of batch, so it gets few sizes.
        self.multiple = 1 if coder.device.type == "cpu" else 8

    def __len__(self) -> int:
        return len(self.images)

    def packed(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        batch = self.plain.batch(indices, seeds)
        if seeds is None:
            return batch
        draws = torch.from_numpy(uniforms(seeds, "view", 1 + LABELS)).float()
        is_chosen = draws[:, 0] < self.share
        batch["changes"] = labels_of(draws[:, 1:], self.images.shape[1:3]) * is_chosen[:, None]
        chosen = int(is_chosen.sum())
        rows = draws[:, 0].argsort()[: chosen + -chosen % self.multiple]
        if chosen:
            pictures = self.images.packed(indices[rows.numpy()], seeds[rows.numpy()])
            batch["fresh"] = {"rows": rows, "image": pictures["image"]}
        return batch
