"""Numbers that a network computes once for each cached image, and that are kept beside it."""

import hashlib
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.batches import Indices, Seeds
from impasto.core.notices import notice
from impasto.data.pixels.batches import CachedImages, is_flipped
from impasto.storage.atomic import written_aside
from impasto.storage.cache import build_once, has_size, mapped
from impasto.storage.hub import is_dry_run


class Derived:
    """A row of numbers for each of `images`, and if `mirrored` for its mirror image too.

    Args:
        compute: From at most `at_once` images (B, C, H, W) on the CPU to their rows (B, `size`).
        identity: Tells apart whatever `compute` works with.
        announcement: Shown if the rows are not in the cache yet.
    """

    def __init__(
        self,
        images: CachedImages,
        compute: Callable[[Tensor], Tensor],
        *,
        identity: str,
        size: int,
        dtype: np.dtype[Any],
        mirrored: bool,
        at_once: int,
        announcement: str,
    ) -> None:
        self.shape, self.dtype = (len(images), 2 if mirrored else 1, size), dtype
        key = hashlib.sha256(f"{identity} {self.shape}".encode() + images.rows.tobytes())
        # Under the pixels' own key, so that it is deleted when they are.
        self.path = images.path.with_suffix(f".{key.hexdigest()[:32]}.tokens")

        def write() -> None:
            notice(announcement)
            with written_aside(self.path) as aside, aside.open("wb") as file:
                for start in range(0, len(images), at_once):
                    rows = np.arange(start, min(start + at_once, len(images)))
                    plain = images.batch(rows)["image"]
                    views = [compute(view) for view in [plain, plain.flip(-1)][: self.shape[1]]]
                    file.write(torch.stack(views, 1).cpu().numpy().astype(dtype).tobytes())

        if is_dry_run():  # which needs only the shapes
            self._rows = np.broadcast_to(np.zeros((), dtype), self.shape)
            return
        is_whole = partial(has_size, self.path, math.prod(self.shape) * dtype.itemsize)
        build_once(images.path.stem, is_whole, write)
        _ = self._rows  # now, so that the run outlives the file

    @cached_property
    def _rows(self) -> NDArray[Any]:
        return mapped(self.path, self.dtype, self.shape)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_rows"}

    def of(self, indices: Indices, seeds: Seeds | None) -> NDArray[Any]:
        """The rows (B, `size`) of the very images, mirrored or not, that a batch would have."""
        views = is_flipped(seeds).astype(int) if seeds is not None and self.shape[1] > 1 else 0
        return np.asarray(self._rows[indices, views])
