"""Batches of images: {"image": (B, C, H, W) in [-1, 1]}, with "label" (B,) if there are classes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.batches import Batches, Blocks, Indices, Seeds, uniforms
from impasto.core.measurements import Values
from impasto.core.specs import DataSpec
from impasto.core.values import normalized
from impasto.data.kind import TrainingData
from impasto.data.pixels.cache import Cache
from impasto.data.pixels.ragged import Ragged
from impasto.data.pixels.settings import DataSettings
from impasto.data.pixels.uncached import InPlace
from impasto.storage.cache import mapped, mark_used


def is_flipped(seeds: Seeds) -> NDArray[np.bool_]:
    return (seeds & np.uint64(1)).astype(bool)


def augmented(images: Any, settings: DataSettings, seeds: Seeds | None) -> NDArray[Any]:
    """Crop, mirror and turn arrays (H, W, C) into (B, C, H, W). Without seeds, centre them."""
    (height, width, channels), margin, count = images[0].shape, settings.margin, len(images)
    height, width = height - margin, width - margin
    planes = np.empty((count, channels, height, width), images[0].dtype)
    flips = is_flipped(seeds) if settings.flip and seeds is not None else np.zeros(count, bool)
    places = (
        uniforms(seeds, "crop", 2) if margin and seeds is not None else np.full((count, 2), 0.5)
    )
    corners = (places * (margin + 1)).astype(int).tolist()
    turns = np.zeros(count, int)
    if getattr(settings, "turns", False) and seeds is not None:
        turns = (4 * uniforms(seeds, "turn", 1)[:, 0]).astype(int)
    choices = zip(planes, images, corners, flips, turns, strict=True)
    for target, pixels, (top, left), flip, turn in choices:
        window = pixels[top : top + height, left : left + width]
        target[:] = np.rot90(window[:, ::-1] if flip else window, turn).transpose(2, 0, 1)
    return planes


class CachedImages(Batches):
    """Batches of some rows of a cache: from its pixels, or else decoded from their files.

    Each slice of a stack is an example, so `rows` has its file's row once for each.
    """

    def __init__(
        self,
        cache: Cache,
        rows: Sequence[int] | Indices,
        labels: Sequence[int] | Indices | None,
        settings: DataSettings,
        values: Values | None = None,
    ) -> None:
        self.path, self.shape, self.dtype = cache.path, cache.shape, cache.format.dtype
        self.rows = np.asarray(rows, dtype=np.int64)
        self.labels = None if labels is None else np.asarray(labels, dtype=np.int64)
        self.settings, self.values, self.white = settings, values, cache.format.white
        self._count, self._is_ragged = len(cache.files), cache.format.is_ragged
        self._frames, self._slices = np.asarray(cache.frames, dtype=np.int64), None
        if cache.frames:
            counts = self._frames[self.rows]
            self._slices = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
            self._firsts = self._frames.cumsum() - self._frames
            self.rows = self.rows.repeat(counts)
            self.labels = None if self.labels is None else self.labels.repeat(counts)
        self.shapes = np.asarray(cache.shapes, dtype=np.int64)[self.rows] if cache.shapes else None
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
            return Ragged(self.path, self._count, self.shape[3], self.dtype)
        return mapped(self.path, self.dtype, self.shape)

    def __getstate__(self) -> dict[str, Any]:
        """A worker maps the file for itself: pickling the map would copy all of it."""
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, indices: Indices, *, keep: bool = False) -> Any:
        """Their pixels, (H, W, C) each. Those that are decoded now may be kept for a next time."""
        rows, files = self.rows[indices], self._in_place
        if self._slices is not None and not (files or self._is_ragged):
            return [self._pixels[place] for place in self._firsts[rows] + self._slices[indices]]
        found = files.read(rows, keep=keep) if files else [self._pixels[row] for row in rows]
        if self._slices is None:
            return found
        each = zip(found, self._frames[rows], self._slices[indices], strict=True)
        return [tall.reshape(count, -1, *tall.shape[1:])[number] for tall, count, number in each]

    def arrays(self, indices: Indices, seeds: Seeds | None) -> Any:
        """Whole pictures (H, W, C), which cost nothing until a part of them is copied."""
        if isinstance(pixels := vars(self).get("_pixels"), Ragged):
            pixels.release()
        return self.read(indices, keep=seeds is None)

    def scaled(self, planes: NDArray[Any]) -> Tensor:
        """Their pixels (B, C, H, W), as a network sees them."""
        levels = torch.from_numpy(planes.astype(np.float32))
        if self.values is None:
            return levels.div_(self.white / 2).sub_(1)
        return normalized(levels.div_(self.white), self.values)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Tensor]:
        found = self.read(indices, keep=seeds is None)
        batch = {"image": self.scaled(augmented(found, self.settings, seeds))}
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
        labels = numbers[rows] if spec.classes else None
        return CachedImages(cache, rows, labels, settings, spec.values)

    return TrainingData(spec, subset("train"), subset("val") or None)
