"""Random patches of pictures at their own resolution, and when to train on those."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.batches import Batches, Indices, Seeds, uniforms
from impasto.core.errors import UserError
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pixels.batches import augmented
from impasto.nn.resampling import enlarged

Size = tuple[int, int]
_MOST_FACTOR = 16
# Fewer whole pictures than this are too few to learn from.
_FEWEST_WHOLE = 100


class Patches(Batches):
    """Batches of patches. An epoch has as many from each picture as would cover it.

    The `pictures` are `factor` times as large as their partners' or, with `enlarges`, that much
    smaller, and enlarged here. Either way a seed gives both sides of a pair the same place.
    """

    def __init__(
        self,
        pictures: Any,
        size: Size,
        settings: DomainSettings,
        *,
        factor: int = 1,
        enlarges: bool = False,
    ) -> None:
        self.pictures, self.settings, self.factor = pictures, settings, factor
        self.cells = size[0] // factor, size[1] // factor
        self.cell = 1 if enlarges else factor
        if pictures.shapes is None:  # a dataset's are not known before they are read
            counts = np.ones(len(pictures), np.int64)
        else:
            counts = -(-(pictures.shapes // self.cell).prod(1) // math.prod(self.cells))
        self._ends = counts.clip(1).cumsum()

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Tensor]:
        """Without seeds, each index has a place of its own."""
        places = uniforms(indices.astype(np.uint64) if seeds is None else seeds, "patch", 2)
        pictures = self.pictures.arrays(np.searchsorted(self._ends, indices, "right"), seeds)
        cuts = [self._cut(picture, place) for picture, place in zip(pictures, places, strict=True)]
        images = self.pictures.scaled(augmented(cuts, self.settings, seeds))
        return {"image": enlarged(images, self.factor // self.cell)}

    def whole(self, number: int) -> Tensor:
        """One of the pictures, (1, C, H, W), at its own size."""
        (pixels,) = self.pictures.arrays(np.array([number]), None)
        rows, columns = (side - side % self.cell or side for side in pixels.shape[:2])
        return self.pictures.scaled(pixels[None, :rows, :columns].transpose(0, 3, 1, 2))

    def _cut(self, picture: NDArray[Any], place: NDArray[np.float64]) -> NDArray[Any]:
        window, lacks = [], []
        for side, cells, share in zip(picture.shape, self.cells, place, strict=False):
            own = side // self.cell or 1
            start = int(share * max(1, own - cells + 1))
            window.append(slice(start * self.cell, min(own, start + cells) * self.cell))
        patch = picture[*window]
        lacks = [
            (0, self.cell * want - own) for want, own in zip(self.cells, patch.shape, strict=False)
        ]
        return np.pad(patch, [*lacks, (0, 0)], "symmetric") if np.any(lacks) else patch


class Cut(NamedTuple):
    """How the pictures become examples."""

    patch: Size | None
    """In B's pixels. None is whole pictures, at one size."""
    factor: int = 1
    notes: Sequence[str] = ()


def factor_of(a: Size, b: Size) -> int | None:
    """How many times as large `b` is, if that is a whole number but for a remainder."""
    factor = b[0] // a[0]
    is_whole = 1 <= factor <= _MOST_FACTOR and all(
        y // factor == x for x, y in zip(a, b, strict=True)
    )
    return factor if is_whole else None


def choose_cut(
    sizes: Sequence[Size],
    factors: Sequence[int | None],
    settings: DomainSettings,
    largest_side: int,
    *,
    is_measured: bool,
    are_alike: Callable[[], bool] = lambda: False,
) -> Cut:
    """Choose between patches and whole pictures, for B's `sizes` and the `factors` of any pairs."""
    factor, count = Counter(factors).most_common(1)[0] if factors else (settings.made_factor, 0)
    factor = factor if 2 * count >= len(factors) else None
    asked = None if isinstance(settings.patch, str) else settings.patch
    size = None if isinstance(settings.size, str) else settings.size
    if asked and factor is None:
        raise UserError(
            "Patches need pairs of one size, or with B a whole number of times as large as A. Most "
            "of these are neither. Mend them, or set data.patch=none."
        )
    if asked and size not in (None, asked):
        raise UserError("Patches are not resized, so data.size does not apply. Give only one.")
    is_enlarging = bool(factors) and factor != 1
    if factor is None or settings.patch == "none" or (not asked and settings.margin):
        return Cut(None, settings.made_factor)
    if not asked and size and not is_enlarging:
        return Cut(None, settings.made_factor)

    usual = median(math.sqrt(math.prod(own)) for own in sizes)
    is_large, is_mixed = usual > 1.1 * largest_side, len(set(sizes)) > 1
    if asked or factor > 1:
        reason = "" if asked else f", as the model enlarges {factor} times"
    elif is_measured and (is_large or is_mixed):
        reason = ", as resizing would change measured values"
    elif is_large and (settings.input == "noisy" or (not settings.input and are_alike())):
        reason = ", as A and B differ mostly in their fine detail"
    elif is_large and len(sizes) < _FEWEST_WHOLE and usual > 2 * largest_side:
        reason = ", as the pictures are large and few"
    else:
        hint = f"Training sees whole pictures. data.patch={largest_side} would keep their detail."
        return Cut(None, notes=[hint] * is_large)
    patch = asked or size or _usual_patch(sizes, factor, largest_side)
    if patch[0] % factor or patch[1] % factor:
        raise UserError(f"To enlarge {factor} times, a patch's side must be a multiple of that.")
    way_out = " data.patch=none would shrink them whole." * (factor == 1 and not asked)
    note = "Training sees {}x{} patches of the pictures as they are".format(*patch)
    return Cut(patch, factor, [f"{note}{reason}.{way_out}"])


def _usual_patch(sizes: Sequence[Size], factor: int, largest_side: int) -> Size:
    """Most pictures hold it. An enlarged one has less in it, so it is wider."""
    shortest = sorted(map(min, sizes))[len(sizes) // 10]
    side = min(int(largest_side * math.sqrt(factor)), shortest)
    unit = factor * (8 if side >= 32 * factor else 1)
    return (max(-(-4 // factor) * factor, side // unit * unit),) * 2


def are_alike(pairs: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> bool:
    """Whether thumbnails of A and of B are nearly the same, but for a gain and an offset."""

    def likeness(a: NDArray[Any], b: NDArray[Any]) -> float:
        if a.shape != b.shape:
            return 0.0
        first, second = (torch.from_numpy(x.astype(np.float32)).flatten() for x in (a, b))
        return float(torch.cosine_similarity(first - first.mean(), second - second.mean(), 0))

    return bool(pairs) and median(likeness(*pair) for pair in pairs) > 0.95
