"""A pixel file whose pictures differ in size: one after another, and then a table of the sizes."""

import math
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.storage.cache import mapped

_SIDE = np.dtype("<u4")
_MOST_ASPECT = 3
_BYTES_KEPT = 2**26


def table_of(sizes: Sequence[tuple[int, ...]]) -> bytes:
    """What ends the file, given each picture's height and width."""
    return np.asarray(sizes, _SIDE).tobytes()


class Ragged:
    """Reads a pixel file of `count` pictures of any sizes. A picture (H, W, C) is a view."""

    def __init__(self, path: Path, count: int, channels: int, dtype: np.dtype[Any]) -> None:
        self.channels = channels
        content = mapped(path, np.uint8)
        end = len(content) - 2 * count * _SIDE.itemsize
        self.sizes = np.frombuffer(content[end:].tobytes(), _SIDE).reshape(count, 2).astype(int)
        self._starts = np.append(0, (channels * self.sizes.prod(1)).cumsum())
        if self._starts[-1] * dtype.itemsize != end:
            raise ValueError("the file does not end with its sizes")
        self._values = content[:end].view(dtype)

    def release(self) -> None:
        """Hand the pages that were read back to the system's cache, where they count for no one."""
        if hasattr(mmap, "MADV_DONTNEED") and self._values.nbytes > _BYTES_KEPT:
            base: Any = self._values
            while not isinstance(base, mmap.mmap):
                base = base.base
            base.madvise(mmap.MADV_DONTNEED)

    def __getitem__(self, row: int) -> NDArray[Any]:
        values = self._values[self._starts[row] : self._starts[row + 1]]
        return values.reshape(*self.sizes[row], self.channels)


def bucket_of(size: tuple[int, int], area: int, step: int) -> tuple[int, int]:
    """The height and width nearest in shape to `size` that fill `area` with multiples of `step`."""
    cells = max(1, area // step**2)
    shorter = range(max(1, math.isqrt(cells // _MOST_ASPECT)), math.isqrt(cells) + 1)
    shapes = [(side, cells // side) for side in shorter]
    aspect = abs(math.log(size[0] / size[1]))
    short, long = min(shapes, key=lambda shape: abs(math.log(shape[1] / shape[0]) - aspect))
    return (step * long, step * short) if size[0] > size[1] else (step * short, step * long)
