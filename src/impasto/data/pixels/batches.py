"""Batches of images: {"image": (B, C, H, W) in [-1, 1]}, with "label" (B,) if there are classes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.batches import Batches, Blocks, Indices, Seeds, uniforms
from impasto.core.specs import DataSpec
from impasto.data.kind import TrainingData
from impasto.data.pixels.cache import Cache
from impasto.data.pixels.ragged import Ragged
from impasto.data.pixels.settings import DataSettings
from impasto.data.pixels.uncached import InPlace
from impasto.storage.cache import mapped, mark_used


def is_flipped(seeds: Seeds) -> NDArray[np.bool_]:
    return (seeds & np.uint64(1)).astype(bool)


def augmented(images: Any, settings: DataSettings, seeds: Seeds | None) -> NDArray[Any]:
    """Crop and mirror arrays (H, W, C) into (B, C, H, W). Without seeds, centre them."""
    (height, width, channels), margin, count = images[0].shape, settings.margin, len(images)
    height, width = height - margin, width - margin
    planes = np.empty((count, channels, height, width), images[0].dtype)
    flips = is_flipped(seeds) if settings.flip and seeds is not None else np.zeros(count, bool)
    places = (
        uniforms(seeds, "crop", 2) if margin and seeds is not None else np.full((count, 2), 0.5)
    )
    corners = (places * (margin + 1)).astype(int).tolist()
    for target, pixels, (top, left), flip in zip(planes, images, corners, flips, strict=True):
        window = pixels[top : top + height, left : left + width]
        target[:] = (window[:, ::-1] if flip else window).transpose(2, 0, 1)
    return planes


class CachedImages(Batches):
    """Batches of some rows of a cache: from its pixels, or else decoded from their files."""

    def __init__(
        self,
        cache: Cache,
        rows: Sequence[int] | Indices,
        labels: Sequence[int] | Indices | None,
        settings: DataSettings,
    ) -> None:
        self.path, self.shape, self.dtype = cache.path, cache.shape, cache.format.dtype
        self.rows = np.asarray(rows, dtype=np.int64)
        self.labels = None if labels is None else np.asarray(labels, dtype=np.int64)
        self.settings, self._is_ragged = settings, bool(cache.format.step)
        self._in_place = InPlace(cache) if cache.roots else None
        mark_used(cache.path, cache.path.with_suffix(".json"))
        if self._in_place is None:
            _ = self._pixels  # now, so that the run outlives the file
        if cache.window and len(self.rows):
            blocks = cache.files.column("block")[self.rows]
            # What has no block may go in any window, so it need not fill one on its own.
            begins = (blocks[1:] != blocks[:-1]) | (blocks[1:] == 0) & (self.rows[1:] % 128 == 0)
            self.blocks = Blocks(np.append(0, begins.cumsum()), cache.window)

    @cached_property
    def _pixels(self) -> NDArray[Any] | Ragged:
        if self._is_ragged:
            return Ragged(self.path, self.shape[0], self.shape[3], self.dtype)
        return mapped(self.path, self.dtype, self.shape)

    def __getstate__(self) -> dict[str, Any]:
        """A worker maps the file for itself: pickling the map would copy all of it."""
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, indices: Indices, *, keep: bool = False) -> Any:
        """Their pixels, (H, W, C) each. Those that are decoded now may be kept for a next time."""
        rows, files = self.rows[indices], self._in_place
        return files.read(rows, keep=keep) if files else [self._pixels[row] for row in rows]

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Tensor]:
        found = self.read(indices, keep=seeds is None)
        levels = torch.from_numpy(augmented(found, self.settings, seeds).astype(np.float32))
        batch = {"image": levels.div_(np.iinfo(self.dtype).max / 2).sub_(1)}
        if self.labels is not None:
            batch["label"] = torch.from_numpy(self.labels[indices])
        return batch


def from_cache(
    cache: Cache, splits: Sequence[str] | NDArray[np.str_], spec: DataSpec, settings: DataSettings
) -> TrainingData:
    """`splits[i]` is the split of row i. With classes, a row that has none of them is left out."""
    numbers = cache.files.numbers_among(spec.classes)

    def subset(split: str) -> CachedImages:
        rows = np.flatnonzero((np.asarray(splits) == split) & ((numbers >= 0) | (not spec.classes)))
        return CachedImages(cache, rows, numbers[rows] if spec.classes else None, settings)

    return TrainingData(spec, subset("train"), subset("val") or None)
