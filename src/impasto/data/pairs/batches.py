"""Batches of two domains: {"a": (B, C, H, W), "b": (B, C', H, W)}, in [-1, 1]."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

from impasto.core.batches import Batches, DatasetBatches, Indices, Seeds, uniforms
from impasto.core.errors import UserError
from impasto.core.specs import DataSpec, Domains
from impasto.data.file_table import FileTable
from impasto.data.layout import unlabelled, with_validation
from impasto.data.pairs.layout import LAYOUTS, Sides, shared_names
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pixels.batches import CachedImages, TrainingData
from impasto.data.pixels.cache import Cache, build_cache, cache_key, find_cache, settled
from impasto.data.pixels.datasets import from_dataset
from impasto.data.pixels.files import choose_format
from impasto.data.pixels.survey import Survey, choose_size, survey

# Two squares make 2. Ordinary photographs and screens stay below it.
_ASPECT_OF_PAIRS = 1.9
_PREVIEWED = 10


class Paired(Batches):
    """Batches of aligned pairs. A and B get the same seeds, and so one crop and one flip."""

    def __init__(self, a: Batches, b: Batches) -> None:
        self.sides, self.blocks = {"a": a, "b": b}, a.blocks

    def __len__(self) -> int:
        return len(self.sides["a"])

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        return {key: side.batch(indices, seeds)["image"] for key, side in self.sides.items()}


class Unpaired(Batches):
    """Batches of unrelated pictures from A and B.

    An epoch passes once over the larger domain, beside random pictures of the other. Held out,
    it is as long as the smaller one, so that no picture counts twice, but fills a preview.
    """

    def __init__(self, a: Batches, b: Batches, *, held_out: bool = False) -> None:
        self.sides = {"a": a, "b": b}
        fewer, more = sorted((len(a), len(b)))
        self._length = max(fewer, min(more, _PREVIEWED)) if held_out else more
        self._drawn = "b" if len(b) <= len(a) else "a"
        self.blocks = None if held_out else (a if self._drawn == "b" else b).blocks

    def __len__(self) -> int:
        return self._length

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        batch = {}
        for key, side in self.sides.items():
            rows, own = indices * len(side) // self._length, seeds
            if seeds is not None and key == self._drawn:
                row, seed = uniforms(seeds, "partner", 2).T
                rows, own = (row * len(side)).astype(np.int64), (seed * 2**53).astype(np.uint64)
            batch[key] = side.batch(rows, own)["image"]
        return batch


def looks_like_pairs(found: Survey) -> bool:
    return median(h.width / h.height for h in found.headers.values()) >= _ASPECT_OF_PAIRS


def decode(sides: Sides, settings: DomainSettings, largest_side: int) -> tuple[Cache, Cache]:
    """The caches of A and of B, after any `reverse`. They are built only if something is new."""
    listings = {"left": sides.a, "right": sides.b}
    order = ("right", "left") if settings.reverse else ("left", "right")
    roots = [str(source.path.resolve()) for source in sides.a.sources]
    request = settings.model_dump(exclude={"flip", "holdout", "cache"}), largest_side, sides.layout
    files = FileTable.of([*sides.a.files, *sides.b.files])
    keys = [cache_key(files, roots, sides.a.skipped, sides.b.skipped, request, s) for s in order]
    if (a := find_cache(keys[0])) and (b := find_cache(keys[1])):
        return settled(a, sides.a, settings.cache), settled(b, sides.b, settings.cache)

    is_halved = sides.layout == "side_by_side"
    surveys = {"left": survey(sides.a, sides.a.files)}
    surveys["right"] = surveys["left"] if is_halved else survey(sides.b, sides.b.files)
    if is_halved and settings.layout == "auto" and not looks_like_pairs(surveys["left"]):
        raise UserError(
            f"This recipe needs two kinds of picture, A and B, but {', '.join(roots)} seems to "
            f"hold one. {LAYOUTS} If these are such pictures, set data.layout=side_by_side."
        )
    is_unclear = settings.layout == "auto" and not (is_halved or sides.is_named)
    if is_unclear and all(map(looks_like_pairs, surveys.values())):
        raise UserError(
            "Both folders hold pictures wide enough to be pairs. If they are, set "
            f"data.layout=side_by_side; if the folders are A and B, data.layout={sides.layout}."
        )
    if settings.size == "auto":
        headers = (header for found in surveys.values() for header in found.headers.values())
        size = choose_size(
            [(h.height, h.width // (1 + is_halved) or 1) for h in headers], largest_side
        )
        settings = settings.model_copy(update={"size": size})

    caches = []
    for key, side, channels in zip(
        keys, order, (settings.channels, settings.channels_b), strict=True
    ):
        found, listing = surveys[side], listings[side]
        form = choose_format(
            found, settings.model_copy(update={"channels": channels}), largest_side
        )
        form = replace(form, half=side if is_halved else None)
        skipped = [*listing.skipped, *found.skipped]
        usable, modes, wish = list(found.headers), found.modes, settings.cache
        caches.append(
            build_cache(key, listing, usable, form, skipped=skipped, modes=modes, wish=wish)
        )
    return caches[0], caches[1]


def spec_of(
    a: Cache, b: Cache, settings: DomainSettings, *, paired: bool, in_pairs: bool
) -> DataSpec:
    margin = settings.margin
    bits = 8 * a.format.dtype.itemsize, 8 * b.format.dtype.itemsize
    return DataSpec(
        channels=a.format.channels,
        height=a.format.height - margin,
        width=a.format.width - margin,
        domains=Domains(
            channels_b=b.format.channels,
            paired=paired,
            in_pairs=in_pairs,
            bits=bits,
            **_reading(settings),
        ),
    )


def _reading(settings: DomainSettings) -> dict[str, Any]:
    return {"swapped": settings.reverse, "margin": settings.margin, "fit": settings.fit}


def from_caches(
    a: Cache,
    b: Cache,
    spec: DataSpec,
    settings: DomainSettings,
    *,
    in_pairs: bool,
    trains: bool = True,
) -> TrainingData:
    """Split two caches into batches. Without `in_pairs`, only held-out ones stay paired."""
    assert spec.domains is not None
    (train_a, held_a), (train_b, held_b) = (_rows(c, settings.holdout) for c in (a, b))
    if spec.domains.paired:
        shared = shared_names(a.files, b.files)
        files = [file for file in a.files if file.label in shared]
        keyed = [replace(file, key=str(file.label), label=None) for file in files]
        splits = {file.key: file.split for file in with_validation(keyed, settings.holdout)}
        (train_a, held_a), (train_b, held_b) = (_partners(c, splits, in_pairs) for c in (a, b))
        if trains and not (train_a and train_b):
            raise UserError("No training picture has a partner that can be read. Mend the pairs.")

    def images(rows_a: Sequence[int], rows_b: Sequence[int]) -> tuple[Batches, Batches]:
        return CachedImages(a, rows_a, None, settings), CachedImages(b, rows_b, None, settings)

    a.mark_used()
    b.mark_used()
    train = (Paired if in_pairs else Unpaired)(*images(train_a, train_b))
    held_out = Unpaired(*images(held_a or train_a, held_b or train_b), held_out=True)
    return TrainingData(spec, train, held_out if held_a or held_b else None)


def _rows(cache: Cache, holdout: float) -> tuple[list[int], list[int]]:
    files = with_validation(unlabelled(cache.files), holdout)
    train, held_out = (
        [row for row, file in enumerate(files) if file.split == split] for split in ("train", "val")
    )
    return train, held_out


def _partners(cache: Cache, splits: Mapping[str, str], only: bool) -> tuple[list[int], list[int]]:
    """The rows to train and to validate on, in the order of `splits`, which has the pairs."""
    row_of = {file.label: row for row, file in enumerate(cache.files)}
    train, held_out = (
        [row_of[name] for name, own in splits.items() if own == split] for split in ("train", "val")
    )
    files = () if only else enumerate(cache.files)
    return train + [n for n, f in files if f.split == "train" and f.label not in splits], held_out


@dataclass
class _Side:
    """A dataset of one domain, over a dataset whose items are (a, b) or {"a": a, "b": b}."""

    dataset: Any
    number: int

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        item = self.dataset[index]
        if isinstance(item, Mapping):
            item = [
                value for key in "ab" for name, value in item.items() if name in (key, key.upper())
            ]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise UserError(
                'To translate, each item must be two images: (a, b), or {"a": a, "b": b}.'
            )
        return item[self.number]


def from_pair_dataset(
    dataset: Any, settings: DomainSettings, largest_side: int, *, in_pairs: bool
) -> TrainingData:
    """Adapt a dataset of pairs. Each item is read once for A and once for B, under one seed."""
    DatasetBatches(dataset)  # its checks
    if settings.layout != "auto":
        raise UserError("data.layout is about files, and this is a dataset. Leave it out.")
    a = from_dataset(_Side(dataset, int(settings.reverse)), settings, largest_side, classes=())
    like_a = {"size": (a.spec.height, a.spec.width), "channels": settings.channels_b}
    second = _Side(dataset, int(not settings.reverse))
    b = from_dataset(second, settings.model_copy(update=like_a), largest_side, classes=())
    domains = Domains(
        channels_b=b.spec.channels, paired=in_pairs, in_pairs=in_pairs, **_reading(settings)
    )
    return TrainingData(
        a.spec.model_copy(update={"domains": domains}),
        (Paired if in_pairs else Unpaired)(a.train, b.train),
        Paired(a.validation, b.validation) if a.validation and b.validation else None,
    )
