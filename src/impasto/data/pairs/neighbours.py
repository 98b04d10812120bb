"""A slice together with those around it, as further channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.batches import Indices, Seeds
from impasto.core.measurements import FileForm
from impasto.data.pixels.batches import CachedImages
from impasto.io.units import METRES

# Slices that are more pixels apart than this share only coarse shapes.
_FAR_APART = 5


def around(place: int, length: int, count: int, step: int = 1) -> list[int]:
    """A place in a stack, and then the `count` on each side: -1, +1, -2, +2 times `step`.

    The stack is mirrored at its ends. One that is too short repeats the place itself.
    """
    if length <= 2 * count * step:
        return [place] * (2 * count + 1)
    offsets = (sign * step * distance for distance in range(1, count + 1) for sign in (-1, 1))
    places = (place + x if 0 <= place + x < length else place - x for x in offsets)
    return [place, *places]


def pixels_apart(form: FileForm | None) -> float | None:
    """The distance between a file's slices, in pixels, if it says."""
    if form is None or not (form.spacing and form.pixel_size):
        return None
    unit, z_unit = (METRES.get(name, 1) for name in (form.unit, form.z_unit or form.unit))
    return form.spacing * z_unit / (form.pixel_size[1] * unit)


def usual_neighbours(frames: Sequence[int], form: FileForm) -> int:
    """How many slices to read on each side, if most of the data is in stacks that have as many."""
    count = 1 if (pixels_apart(form) or 0) > _FAR_APART else 2
    while count and 2 * sum(n for n in frames if n > 2 * count) <= sum(frames):
        count -= 1
    return count


class WithNeighbours:
    """Pictures for `Patches`, of which each has the channels of the slices `around` it."""

    def __init__(self, pictures: CachedImages, count: int) -> None:
        self.pictures, self.count, self.shapes = pictures, count, pictures.shapes
        self.levels = pictures.levels
        self._starts = np.flatnonzero(np.diff(pictures.rows, prepend=-1, append=-1))

    def __len__(self) -> int:
        return len(self.pictures)

    def arrays(self, indices: Indices, seeds: Seeds | None) -> list["_Stacked"]:
        stacked = []
        for index, file in zip(indices, self._starts.searchsorted(indices, "right"), strict=True):
            start, stop = self._starts[file - 1 : file + 1]
            places = start + np.array(around(index - start, stop - start, self.count))
            stacked.append(_Stacked(self.pictures.arrays(places, seeds)))
        return stacked


class _Stacked:
    """Pictures (H, W, C) as one. Only a window that is cut from it is ever copied."""

    def __init__(self, pictures: Sequence[NDArray[Any]]) -> None:
        self.pictures = pictures
        self.shape = *pictures[0].shape[:2], len(pictures) * pictures[0].shape[2]

    def __getitem__(self, window: Any) -> NDArray[Any]:
        return np.dstack([picture[window] for picture in self.pictures])
