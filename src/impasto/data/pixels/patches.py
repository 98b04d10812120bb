"""Random patches of pictures at their own resolution."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from impasto.core.batches import Indices, PackedBatches, Seeds, uniforms
from impasto.data.pixels.batches import augmented
from impasto.data.pixels.settings import DataSettings
from impasto.nn.resampling import enlarged, resized

Size = tuple[int, int]
_COMPARED = 8
_FILTER_REACH = 5


class Patches(PackedBatches):
    """Batches of patches. An epoch has as many from each picture as would cover it.

    The `pictures` are `factor` times as large as their `inputs` or, with `enlarges`, are such
    inputs, and enlarged here. Either way a seed gives both sides of a pair the same place.
    Without `inputs`, any are made from the patches. `labels` are the pictures' classes.
    """

    def __init__(
        self,
        pictures: Any,
        size: Size,
        settings: DataSettings,
        *,
        factor: int = 1,
        enlarges: bool = False,
        inputs: Any = None,
        labels: Indices | None = None,
    ) -> None:
        self.labels = labels
        self.pictures = pictures
        self.settings = settings
        self.factor = factor
        self.cells = size[0] // factor, size[1] // factor
        self.cell = 1 if enlarges else factor
        self.inputs = inputs
        if pictures.shapes is None:  # a dataset's are not known before they are read
            counts = np.ones(len(pictures), np.int64)
        else:
            grids = pictures.shapes // self.cell if inputs is None else inputs.shapes
            counts = -(-grids.prod(1) // math.prod(self.cells))
        self._ends = counts.clip(1).cumsum()

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def packed(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        """Without seeds, each index has a place of its own."""
        places = uniforms(indices.astype(np.uint64) if seeds is None else seeds, "patch", 2)
        numbers = np.searchsorted(self._ends, indices, "right")
        pictures = self.pictures.arrays(numbers, seeds)
        grids = self._grids(pictures, numbers, seeds)
        cuts = list(map(self._cut, pictures, grids, places))
        images = self.pictures.levels(augmented(cuts, self.settings, seeds))
        if self.cell < self.factor:
            images = enlarged(images.scaled(), self.factor // self.cell)
        batch = {"image": images}
        if self.labels is not None:
            batch["label"] = torch.from_numpy(self.labels[numbers])
        return batch

    def whole(self, number: int) -> Tensor:
        """One of the pictures, (1, C, H, W), as far as it lines up with its input."""
        numbers = np.array([number])
        (pixels,) = self.pictures.arrays(numbers, None)
        (grid,) = self._grids([pixels], numbers, None)
        if not self._are_stretched:
            pixels = _of_size(pixels, (grid[0] * self.cell, grid[1] * self.cell))
        return self.pictures.levels(pixels[None].transpose(0, 3, 1, 2)).scaled()

    def _grids(self, pictures: Any, numbers: Indices, seeds: Seeds | None) -> list[Size]:
        """The rows and columns of each picture's input, which may have been rounded either way."""
        if self.inputs is None:
            return [(p.shape[0] // self.cell or 1, p.shape[1] // self.cell or 1) for p in pictures]
        if self.inputs.shapes is None:
            return [small.shape[:2] for small in self.inputs.arrays(numbers, seeds)]
        return [(rows, columns) for rows, columns in self.inputs.shapes[numbers].tolist()]

    @cached_property
    def _are_stretched(self) -> bool:
        """Whether an input of a rounded size spans all of its target, as after Pillow's resize.

        Otherwise the two line up from the top left corner, as after a crop or MATLAB's imresize.
        """
        if self.inputs is None:
            return False
        numbers = np.arange(min(len(self.inputs), len(self.pictures)))
        if self.inputs.shapes is not None:
            is_rounded = self.inputs.shapes[numbers] * self.cell != self.pictures.shapes[numbers]
            numbers = numbers[is_rounded.any(1)]
        lead = 0.0
        for number in numbers[:: 1 + len(numbers) // _COMPARED, None]:
            seeds = np.zeros(1, np.uint64)
            (small,), (large,) = (p.arrays(number, seeds) for p in (self.inputs, self.pictures))
            size = small.shape[:2]
            cornered = _of_size(large, (size[0] * self.cell, size[1] * self.cell))
            stretched, cropped = (likeness(_grey(small), _grey(x, size)) for x in (large, cornered))
            lead += stretched - cropped
        return lead > 0

    def _cut(self, picture: NDArray[Any], grid: Size, place: NDArray[np.float64]) -> NDArray[Any]:
        window = []
        for total, cells, share in zip(grid, self.cells, place, strict=True):
            first = int(share * max(1, total - cells + 1))
            window.append(slice(first * self.cell, min(total, first + cells) * self.cell))
        if self._are_stretched:
            patch = _window_as_resized(picture, (grid[0] * self.cell, grid[1] * self.cell), *window)
        else:
            patch = picture[*window]
        return _of_size(patch, (self.cells[0] * self.cell, self.cells[1] * self.cell))


def _window_as_resized(
    picture: NDArray[Any], size: Size, rows: slice, columns: slice
) -> NDArray[np.float32]:
    """A window of (H, W, C) as if all of it had been resized, which is by a few pixels at most."""
    down, across = picture.shape[0] / size[0], picture.shape[1] / size[1]
    top = max(0, int(rows.start * down) - _FILTER_REACH)
    left = max(0, int(columns.start * across) - _FILTER_REACH)
    bottom, right = rows.stop * down, columns.stop * across
    part = picture[top : int(bottom) + _FILTER_REACH, left : int(right) + _FILTER_REACH]
    box = (
        columns.start * across - left,
        rows.start * down - top,
        min(part.shape[1], right - left),
        min(part.shape[0], bottom - top),
    )
    sides = columns.stop - columns.start, rows.stop - rows.start
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in part.transpose(2, 0, 1))
    windows = (plane.resize(sides, Image.Resampling.LANCZOS, box) for plane in planes)
    patch = np.dstack([np.asarray(window, np.float32) for window in windows])
    return patch.clip(float(part.min()), float(part.max()))


def _of_size(picture: NDArray[Any], size: Size) -> NDArray[Any]:
    """(H, W, C), cropped or mirrored at the bottom and the right."""
    picture = picture[: size[0], : size[1]]
    if picture.shape[:2] == size:
        return picture
    lacks = [(0, size[0] - picture.shape[0]), (0, size[1] - picture.shape[1]), (0, 0)]
    return np.pad(picture, lacks, "symmetric")


def _grey(picture: NDArray[Any], size: Size | None = None) -> NDArray[np.float32]:
    """The mean of the channels of (H, W, C), at `size`."""
    plane = torch.from_numpy(picture.mean(2, dtype=np.float32))[None, None]
    return resized(plane, size or picture.shape[:2]).numpy()


def likeness(a: NDArray[Any], b: NDArray[Any]) -> float:
    """The correlation of two pictures; 0 if they differ in shape."""
    if a.shape != b.shape:
        return 0.0
    first, second = (torch.from_numpy(x.astype(np.float32)).flatten() for x in (a, b))
    return float(torch.cosine_similarity(first - first.mean(), second - second.mean(), 0))


def usual_patch(sizes: Sequence[Size], factor: int, largest_side: int) -> Size:
    """Most pictures hold it. An enlarged one has less in it, so it is wider."""
    shortest = sorted(map(min, sizes))[len(sizes) // 10]
    side = min(int(largest_side * math.sqrt(factor)), shortest)
    unit = factor * (8 if side >= 32 * factor else 1)
    side = max(math.ceil(4 / factor) * factor, side // unit * unit)
    return side, side
