"""Random patches of pictures at their own resolution, and when to train on those."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from impasto.core.batches import Batches, Indices, Seeds, uniforms
from impasto.core.errors import UserError, listed
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pixels.batches import augmented
from impasto.nn.resampling import enlarged, resized

Size = tuple[int, int]
_MOST_FACTOR = 16
_COMPARED = 8
THUMBNAIL = 32
_FILTER_REACH = 5
# Fewer whole pictures than this are too few to learn from.
_FEWEST_WHOLE = 100


class Patches(Batches):
    """Batches of patches. An epoch has as many from each picture as would cover it.

    The `pictures` are `factor` times as large as their `inputs` or, with `enlarges`, are such
    inputs, and enlarged here. Either way a seed gives both sides of a pair the same place.
    Without `inputs`, those will be made from the patches.
    """

    def __init__(
        self,
        pictures: Any,
        size: Size,
        settings: DomainSettings,
        *,
        factor: int = 1,
        enlarges: bool = False,
        inputs: Any = None,
    ) -> None:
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

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Tensor]:
        """Without seeds, each index has a place of its own."""
        places = uniforms(indices.astype(np.uint64) if seeds is None else seeds, "patch", 2)
        numbers = np.searchsorted(self._ends, indices, "right")
        pictures = self.pictures.arrays(numbers, seeds)
        grids = self._grids(pictures, numbers, seeds)
        cuts = list(map(self._cut, pictures, grids, places))
        images = self.pictures.scaled(augmented(cuts, self.settings, seeds))
        return {"image": enlarged(images, self.factor // self.cell)}

    def whole(self, number: int) -> Tensor:
        """One of the pictures, (1, C, H, W), as far as it lines up with its input."""
        numbers = np.array([number])
        (pixels,) = self.pictures.arrays(numbers, None)
        (grid,) = self._grids([pixels], numbers, None)
        if not self._are_stretched:
            pixels = _of_size(pixels, (grid[0] * self.cell, grid[1] * self.cell))
        return self.pictures.scaled(pixels[None].transpose(0, 3, 1, 2))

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
            stretched, cropped = (
                _likeness(_grey(small), _grey(x, size)) for x in (large, cornered)
            )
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


def _likeness(a: NDArray[Any], b: NDArray[Any]) -> float:
    """The correlation of two pictures; 0 if they differ in shape."""
    if a.shape != b.shape:
        return 0.0
    first, second = (torch.from_numpy(x.astype(np.float32)).flatten() for x in (a, b))
    return float(torch.cosine_similarity(first - first.mean(), second - second.mean(), 0))


class Largest(NamedTuple):
    """The sides that a run's budget buys."""

    side: int
    of_photographs: int
    """For ordinary pictures that are not to be restored, on which a recipe may afford more."""

    def whole(self, *, is_measured: bool) -> int:
        return self.side if is_measured else self.of_photographs


class Cut(NamedTuple):
    """How the pictures become examples."""

    patch: Size | None
    """In B's pixels. None is whole pictures, at one size."""
    factor: int = 1
    notes: Sequence[str] = ()


def factor_of(a: Size, b: Size) -> int | None:
    """How many times as large `b` is, if that is a whole number but for the rounding of `a`."""

    def excess(factor: int) -> int:
        return max(abs(large - factor * small) for small, large in zip(a, b, strict=True))

    factors = [factor for factor in range(1, _MOST_FACTOR + 1) if excess(factor) < factor]
    return min(factors, key=excess, default=None)


def _usual_factor(pairs: Sequence[tuple[Size, Size]], settings: DomainSettings) -> int | None:
    """The factor of most pairs of sizes. Larger targets without one are refused by default."""
    if not pairs:
        return settings.made_factor
    factor, count = Counter(factor_of(a, b) for a, b in pairs).most_common(1)[0]
    if factor and 2 * count >= len(pairs):
        return factor
    larger = [(a, b) for a, b in pairs if _is_enlarged(a, b)]
    is_open = settings.patch == settings.size == "auto" and not settings.margin
    if is_open and 2 * len(larger) > len(pairs):
        sizes = ["{}x{} and {}x{}".format(*a, *b) for a, b in dict.fromkeys(larger)]
        raise UserError(
            f"The targets are larger than their inputs, but not by one whole factor up to "
            f"{_MOST_FACTOR}: A and B are {listed(sizes, 3)}. For a model that enlarges, resize "
            "them to one, or train on B alone with data.input=shrunk2. For one that keeps the "
            "size, set data.patch=none."
        )
    return None


def _is_enlarged(a: Size, b: Size) -> bool:
    """Whether `b` is larger than `a`, and of about its shape."""
    least, most = sorted((b[0] / a[0], b[1] / a[1]))
    return least > 1.1 and most < 1.15 * least


def choose_cut(
    sizes: Sequence[Size],
    pairs: Sequence[tuple[Size, Size]],
    settings: DomainSettings,
    largest: Largest,
    *,
    is_measured: bool,
    are_alike: Callable[[], bool] = lambda: False,
) -> Cut:
    """Choose between patches and whole pictures, for B's `sizes` and the sizes of any `pairs`."""
    factor = _usual_factor(pairs, settings)
    chosen_patch = None if isinstance(settings.patch, str) else settings.patch
    size = None if isinstance(settings.size, str) else settings.size
    if chosen_patch and factor is None:
        raise UserError(
            "Patches need pairs of one size, or with B a whole number of times as large as A. Most "
            "of these are neither. Mend them, or set data.patch=none."
        )
    if chosen_patch and size not in (None, chosen_patch):
        raise UserError("Patches are not resized, so data.size does not apply. Give only one.")
    is_enlarging = bool(pairs) and factor != 1
    if factor is None or settings.patch == "none" or (not chosen_patch and settings.margin):
        return Cut(None, settings.made_factor)
    if not chosen_patch and size and not is_enlarging:
        return Cut(None, settings.made_factor)

    usual = median(math.sqrt(math.prod(size)) for size in sizes)
    side = largest.side
    is_large = usual > 1.1 * side
    is_mixed = len(set(sizes)) > 1
    if chosen_patch:
        reason = ""
    elif factor > 1:
        reason = f", as the model enlarges {factor} times"
    elif is_measured and (is_large or is_mixed):
        reason = ", as resizing would change measured values"
    elif is_large and (settings.input == "noisy" or (not settings.input and are_alike())):
        reason = ", as A and B differ mostly in their fine detail"
    elif is_large and len(sizes) < _FEWEST_WHOLE and usual > 2 * largest.of_photographs:
        reason, side = ", as the pictures are large and few", largest.of_photographs
    else:
        return Cut(None)
    patch = chosen_patch or size or _usual_patch(sizes, factor, side)
    if patch[0] % factor or patch[1] % factor:
        raise UserError(f"To enlarge {factor} times, a patch's side must be a multiple of that.")
    way_out = (
        " data.patch=none would shrink them whole." if factor == 1 and not chosen_patch else ""
    )
    note = "Training sees {}x{} patches of the pictures as they are".format(*patch)
    return Cut(patch, factor, [f"{note}{reason}.{way_out}"])


def _usual_patch(sizes: Sequence[Size], factor: int, largest_side: int) -> Size:
    """Most pictures hold it. An enlarged one has less in it, so it is wider."""
    shortest = sorted(map(min, sizes))[len(sizes) // 10]
    side = min(int(largest_side * math.sqrt(factor)), shortest)
    unit = factor * (8 if side >= 32 * factor else 1)
    side = max(math.ceil(4 / factor) * factor, side // unit * unit)
    return side, side


def are_alike(pairs: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> bool:
    """Whether pictures (H, W, C) of A and B differ only by noise, fine detail, gain and offset."""
    verdicts = [_is_alike(_thumbnail(a), _thumbnail(b)) for a, b in pairs]
    return 2 * sum(verdicts) > len(verdicts)


def _is_alike(a: NDArray[np.float32], b: NDArray[np.float32]) -> bool:
    if a.shape[2] == 1:  # a dim exposure keeps some of its noise even in a thumbnail
        return _likeness(a, b) > 0.8
    # A colouring has much the same brightness as its input too, but other hues.
    hues = a - a.mean(2, keepdims=True), b - b.mean(2, keepdims=True)
    return _likeness(a, b) > 0.95 and (_likeness(*hues) > 0.9 or np.abs(hues).max() < 1e-3)


def _thumbnail(picture: NDArray[Any]) -> NDArray[np.float32]:
    planes = torch.from_numpy(picture.astype(np.float32)).permute(2, 0, 1)[None]
    return resized(planes, (THUMBNAIL, THUMBNAIL))[0].permute(1, 2, 0).numpy()
