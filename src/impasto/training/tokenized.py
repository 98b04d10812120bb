"""Cached images, encoded once: {"tokens": [(B, h, w), ...]} or {"latents": (B, D, h, w)}."""

import copy
import hashlib
import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.batches import Batches, Indices, Seeds
from impasto.core.notices import notice
from impasto.core.specs import grid_sizes
from impasto.data.kind import TrainingData
from impasto.data.pixels.batches import CachedImages, is_flipped
from impasto.data.text.embeddings import Captioned
from impasto.inference.coder import Coder
from impasto.storage.atomic import written_aside
from impasto.storage.cache import build_once, has_size, mapped


class CachedTokens(Batches):
    """Batches of the tokens of the very images, mirrored or not, that `images` would give."""

    def __init__(self, images: CachedImages, tokenizer: Coder, *, mirrored: bool) -> None:
        """`mirrored` says whether the tokens of the mirror images are needed too."""
        self.rows, self.labels, self.blocks = images.rows, images.labels, images.blocks
        self.sizes: list[Any] = grid_sizes(tokenizer.levels, *images.shape[1:3])
        finest = tokenizer.levels[0]
        self.dtype: np.dtype[Any] = np.dtype("<u2" if finest.codes <= 2**16 else "<u4")
        if not finest.codes:
            self.sizes, self.dtype = [(finest.width, *self.sizes[0])], np.dtype("<f4")
        views = 2 if mirrored else 1
        self.shape = len(images), views, sum(map(math.prod, self.sizes))
        request = f"{tokenizer.identity()} {self.shape} {tokenizer.device.type}".encode()
        key = hashlib.sha256(request + images.rows.tobytes()).hexdigest()[:32]
        # Under the pixels' own key, so that it is deleted when they are.
        self.path = images.path.with_suffix(f".{key}.tokens")
        is_whole = partial(has_size, self.path, math.prod(self.shape) * self.dtype.itemsize)
        build_once(images.path.stem, is_whole, partial(self._extract, images, tokenizer))
        _ = self._tokens  # now, so that the run outlives the file

    def _extract(self, images: CachedImages, tokenizer: Coder) -> None:
        notice(f"Tokenizing {len(images):,} images. The tokens are kept for later runs.")
        count = tokenizer.at_once(math.prod(images.shape[1:3]))
        with written_aside(self.path) as aside, aside.open("wb") as file, tokenizer.inferring():
            for start in range(0, len(images), count):
                rows = np.arange(start, min(start + count, len(images)))
                plain = images.batch(rows)["image"].to(tokenizer.device)
                views = [plain, plain.flip(-1)][: self.shape[1]]
                levels = (tokenizer.codes_of(tokenizer.padded(view)) for view in views)
                flat = [torch.cat([t.flatten(1) for t in tokens], 1) for tokens in levels]
                file.write(torch.stack(flat, 1).cpu().numpy().astype(self.dtype).tobytes())

    @cached_property
    def _tokens(self) -> NDArray[Any]:
        return mapped(self.path, self.dtype, self.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tokens"}

    def __len__(self) -> int:
        return self.shape[0]

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        views = is_flipped(seeds).astype(int) if seeds is not None and self.shape[1] > 1 else 0
        is_discrete, stored = self.dtype.kind == "u", self._tokens[indices, views]
        flat = torch.from_numpy(stored.astype(np.int64 if is_discrete else np.float32))
        levels = zip(flat.split([math.prod(s) for s in self.sizes], 1), self.sizes, strict=True)
        grids = [level.reshape(-1, *size) for level, size in levels]
        batch: dict[str, Any] = {"tokens": grids} if is_discrete else {"latents": grids[0]}
        if self.labels is not None:
            batch["label"] = torch.from_numpy(self.labels[indices])
        return batch


def tokenized(data: TrainingData, tokenizer: Coder) -> TrainingData:
    """Swap cached images for tokens. A PyTorch dataset may have random transforms, and stays."""

    def swapped(batches: Any, trains: bool) -> Any:
        if isinstance(batches, Captioned):
            batches = copy.copy(batches)
            batches.images = swapped(batches.images, trains)
        elif isinstance(batches, CachedImages):
            return CachedTokens(batches, tokenizer, mirrored=trains and batches.settings.flip)
        return batches

    return TrainingData(data.spec, swapped(data.train, True), swapped(data.validation, False))
