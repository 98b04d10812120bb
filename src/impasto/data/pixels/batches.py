"""Batches of images: {"image": (B, C, H, W) in [-1, 1]}, with "label" (B,) if there are classes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.batches import Blocks, Indices, PackedBatches, Seeds, uniforms
from impasto.core.measurements import Values
from impasto.core.specs import DataSpec
from impasto.core.values import Levels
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
    count = len(images)
    places = np.full((count, 2), 0.5)
    flips = np.zeros(count, bool)
    turns = np.zeros(count, int)
    if seeds is not None:
        if settings.margin:
            places = uniforms(seeds, "crop", 2)
        if settings.flip:
            flips = is_flipped(seeds)
        if settings.is_turned:
            turns = (4 * uniforms(seeds, "turn", 1)[:, 0]).astype(int)
    corners = (places * (settings.margin + 1)).astype(int).tolist()

    height, width = (side - settings.margin for side in images[0].shape[:2])
    planes = np.empty((count, images[0].shape[2], height, width), images[0].dtype)
    choices = zip(planes, images, corners, flips, turns, strict=True)
    for target, pixels, (top, left), flip, turn in choices:
        window = pixels[top : top + height, left : left + width]
        target[:] = np.rot90(window[:, ::-1] if flip else window, turn).transpose(2, 0, 1)
    return planes


class CachedImages(PackedBatches):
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
        self.path = cache.path
        self.shape = cache.shape
        self.dtype = cache.format.dtype
        self.rows = np.asarray(rows, dtype=np.int64)
        self.labels = None if labels is None else np.asarray(labels, dtype=np.int64)
        self.settings = settings
        self.values = values
        self.white = cache.format.white
        self._count = len(cache.files)
        self._is_ragged = cache.format.is_ragged
        self._frames = np.asarray(cache.frames, dtype=np.int64)
        self._slices = None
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
        """The examples' pixels, (H, W, C) each. `keep` holds uncached ones for the next time."""
        rows = self.rows[indices]
        if self._in_place:
            pictures = self._in_place.read(rows, keep=keep)
        elif self._slices is None or self._is_ragged:
            pictures = [self._pixels[row] for row in rows]
        else:  # each slice has its own row of the map
            return [self._pixels[place] for place in self._firsts[rows] + self._slices[indices]]
        if self._slices is None:
            return pictures
        each = zip(pictures, self._frames[rows], self._slices[indices], strict=True)
        return [tall.reshape(count, -1, *tall.shape[1:])[number] for tall, count, number in each]

    def arrays(self, indices: Indices, seeds: Seeds | None) -> Any:
        """Whole pictures (H, W, C), which cost nothing until a part of them is copied."""
        if self._in_place is None and isinstance(self._pixels, Ragged):
            self._pixels.release()
        return self.read(indices, keep=seeds is None)

    def levels(self, planes: NDArray[Any]) -> Levels:
        """Cached pixels (B, C, H, W), with what scales them for a network."""
        return Levels.of(planes, self.white, self.values)

    def packed(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        pictures = self.read(indices, keep=seeds is None)
        batch: dict[str, Any] = {"image": self.levels(augmented(pictures, self.settings, seeds))}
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
