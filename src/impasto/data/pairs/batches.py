"""Batches of two domains: {"a": (B, C, H, W), "b": (B, C', H, W)}, in [-1, 1]."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from statistics import median
from typing import Any

import numpy as np

from impasto.core.batches import Batches, DatasetBatches, Indices, Seeds, uniforms
from impasto.core.errors import UserError, listed
from impasto.core.specs import DataSpec, Domains
from impasto.data.file_table import FileTable
from impasto.data.kind import TrainingData
from impasto.data.layout import File, Listing, unlabelled, with_validation
from impasto.data.pairs.layout import LAYOUTS, Sides, names_by_folder, shared_names
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pixels import datasets, decoding, findings
from impasto.data.pixels.batches import CachedImages
from impasto.data.pixels.cache import Cache, Format, Plan, cache_for, cache_key
from impasto.data.pixels.decoding import Header
from impasto.data.pixels.survey import Survey, choose_size, survey

# Two squares make 2. Ordinary photographs and screens stay below it.
_ASPECT_OF_PAIRS = 1.9
_PREVIEWED = 10
_CROPPED_APART = (
    "the partner has another shape, so cropping keeps different parts of the two. If both show "
    "the same view, set data.fit=stretch."
)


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
    roots = [str(source.path.resolve()) for source in sides.a.sources]
    request = settings.model_dump(exclude={"flip", "holdout", "cache"}), largest_side, sides.layout
    inputs = roots, sides.a.skipped, sides.b.skipped, request, decoding.signature()
    files = FileTable.of([*sides.a.files, *sides.b.files])
    planned = cache(partial(plans, sides, settings, largest_side))

    def decoded(half: str, listing: Listing) -> Cache:
        key = cache_key(files, *inputs, half)
        return cache_for(key, listing, lambda: planned()[half], settings.cache)

    a, b = decoded("left", sides.a), decoded("right", sides.b)
    a, b = (b, a) if settings.reverse else (a, b)
    return a, replace(b, notes=[note for note in b.notes if note not in a.notes])


def plans(sides: Sides, settings: DomainSettings, largest_side: int) -> dict[str, Plan]:
    """Survey the files, and choose formats for `left` and `right`: A and B before `reverse`."""
    is_halved, a = sides.layout == "side_by_side", survey(sides.a)
    b = a if is_halved else survey(sides.b)
    if settings.layout == "auto":
        _require_clear_layout(sides, (a, b))
    sizes = [(h, w // (1 + is_halved) or 1) for h, w in a.sizes + b.sizes]
    size = choose_size(sizes, largest_side) if settings.size == "auto" else settings.size
    partners = _partner_headers(a, b) if sides.layout == "matched" else {}
    problems = {file: own for file, pair in partners.items() if (own := _mismatch(*pair, settings))}
    apart = (partners[file] for file, own in problems.items() if own == _CROPPED_APART)
    notes = list(_guesses(sides, settings))
    notes += findings.grouped((sides.a.name(file), own) for file, own in problems.items())
    notes += findings.resizing(sizes, size, settings, [h[:2] for pair in apart for h in pair])

    def plan(half: str, found: Survey) -> Plan:
        is_input = (half == "left") != settings.reverse
        form = Format.of(
            found, size, settings.channels if is_input else settings.channels_b, settings
        )
        return Plan(found, replace(form, half=half if is_halved else None), notes)

    return {"left": plan("left", a), "right": plan("right", b)}


def _require_clear_layout(sides: Sides, surveys: Sequence[Survey]) -> None:
    """Refuse data that data.layout=auto could read in two ways, or in none."""
    are_wide = all(map(looks_like_pairs, surveys))
    if sides.layout != "side_by_side":
        if are_wide and not sides.is_named:
            raise UserError(
                "Both folders hold pictures wide enough to be pairs. If they are, set "
                f"data.layout=side_by_side; if the folders are A and B, data.layout={sides.layout}."
            )
        return
    if not are_wide:
        roots = ", ".join(str(source.path) for source in sides.a.sources)
        raise UserError(
            f"This recipe needs two kinds of picture, A and B, but {roots} seems to hold one. "
            f"{LAYOUTS} If these are such pictures, set data.layout=side_by_side."
        )
    folders = names_by_folder(sides.a)
    counts = Counter(name for names in folders.values() for name in names)
    if sum(count for count in counts.values() if count > 1) > len(sides.a.files) / 2:
        raise UserError(
            f"The folders {listed(sorted(folders), 4)} hold files of the same names, which are "
            "also wide enough to be pairs. If two of the folders are A and B, name those two as "
            "the data, with data.layout=matched. If each file is a pair, set "
            "data.layout=side_by_side."
        )


def _guesses(sides: Sides, settings: DomainSettings) -> Iterator[str]:
    """Notes on what was guessed about the layout."""
    if sides.roles and not settings.reverse:
        first, second = sides.roles
        yield f"The {first} folder is taken as A, and {second} as B. data.reverse=true swaps them."
    is_guessed = sides.layout == "side_by_side" and settings.layout == "auto"
    if is_guessed and len(folders := sorted(names_by_folder(sides.a))) == 2:
        yield (
            f"Each picture is split into A on the left and B on the right. If instead {folders[0]} "
            f"and {folders[1]} are A and B, name those two as the data, with data.layout=unpaired."
        )


def _partner_headers(a: Survey, b: Survey) -> dict[File, tuple[Header, Header]]:
    """For each file of A that has one partner, the headers of both."""
    shared = shared_names(list(a.headers), list(b.headers))
    of_b = {file.label: header for file, header in b.headers.items()}
    return {f: (header, of_b[f.label]) for f, header in a.headers.items() if f.label in shared}


def _mismatch(a: Header, b: Header, settings: DomainSettings) -> str | None:
    """Why two partners may not line up once they have one size."""
    same_shape = _have_one_shape(a[:2], b[:2])
    # If a quarter turn of one gives an oblong pair one shape, the turn was meant.
    is_confirmed = same_shape and a.height != a.width and (a.orientation > 4) != (b.orientation > 4)
    if a.orientation != b.orientation and not is_confirmed:
        return (
            "EXIF turns this picture and its partner differently, so they may not line up. Save "
            "both upright, without the orientation tag."
        )
    return _shape_mismatch(a[:2], b[:2], settings)


def _shape_mismatch(a: tuple[int, int], b: tuple[int, int], settings: DomainSettings) -> str | None:
    if _have_one_shape(a, b):
        return None
    if _have_one_shape(a, b[::-1]):
        return "the partner has this shape turned on its side. If it is turned, save it upright."
    return None if settings.fit == "stretch" else _CROPPED_APART


def _have_one_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether one (height, width) is the other scaled, up to a pixel of rounding."""
    (height, width), (large_height, large_width) = sorted((a, b))
    across = width - height * large_width / large_height
    down = height - width * large_height / large_width
    return min(abs(across), abs(down)) < 1


def domains_of(settings: DomainSettings, **found: Any) -> Domains:
    """Describe two domains: what was `found` in the data, and how the settings read it."""
    return Domains(swapped=settings.reverse, margin=settings.margin, fit=settings.fit, **found)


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

    train = (Paired if in_pairs else Unpaired)(*images(train_a, train_b))
    held_out = Unpaired(*images(held_a or train_a, held_b or train_b), held_out=True)
    return TrainingData(spec, train, held_out if held_a or held_b else None)


def _rows(cache: Cache, holdout: float) -> tuple[list[int], list[int]]:
    files = with_validation(unlabelled(cache.files), holdout)
    return _by_split({row: file.split for row, file in enumerate(files)})


def _partners(cache: Cache, splits: Mapping[str, str], only: bool) -> tuple[list[int], list[int]]:
    """The rows to train and to validate on, in the order of `splits`, which has the pairs."""
    row_of = {file.label: row for row, file in enumerate(cache.files)}
    train, held_out = _by_split({row_of[name]: split for name, split in splits.items()})
    files = () if only else enumerate(cache.files)
    return train + [n for n, f in files if f.split == "train" and f.label not in splits], held_out


def _by_split(splits: Mapping[int, str]) -> tuple[list[int], list[int]]:
    train = [row for row, split in splits.items() if split == "train"]
    return train, [row for row, split in splits.items() if split == "val"]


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
            item = [v for key in "ab" for name, v in item.items() if name in (key, key.upper())]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise UserError(
                'To translate, each item must be two images: (a, b), or {"a": a, "b": b}.'
            )
        return item[self.number]


def notes_on_dataset(dataset: Any, settings: DomainSettings, spec: DataSpec) -> list[str]:
    """Notes on what is shrunk, reinterpreted or out of line in the pairs that are looked at."""
    first, second = _Side(dataset, int(settings.reverse)), _Side(dataset, int(not settings.reverse))
    notes = [f"A: {note}" for note in datasets.notes_on(first, settings, spec)]
    notes += [f"B: {note}" for note in datasets.notes_on(second, settings, spec)]
    if not (spec.domains and spec.domains.paired):
        return notes
    a, b = datasets.looked_at(first), datasets.looked_at(second)
    sizes = {row: [datasets.size_of(side[row]["image"]) for side in (a, b)] for row in a}
    problems = {f"item {row}": _shape_mismatch(x, y, settings) for row, (x, y) in sizes.items()}
    return notes + findings.grouped((name, own) for name, own in problems.items() if own)


def from_pair_dataset(
    dataset: Any,
    settings: DomainSettings,
    largest_side: int,
    *,
    in_pairs: bool,
    version: int = decoding.VERSION,
) -> TrainingData:
    """Adapt a dataset of pairs. Each item is read once for A and once for B, under one seed."""
    DatasetBatches(dataset)  # its checks
    if settings.layout != "auto":
        raise UserError("data.layout is about files, and this is a dataset. Leave it out.")
    adapt = partial(datasets.from_dataset, largest_side=largest_side, classes=(), version=version)
    a = adapt(_Side(dataset, int(settings.reverse)), settings)
    like_a = {"size": (a.spec.height, a.spec.width), "channels": settings.channels_b}
    b = adapt(_Side(dataset, int(not settings.reverse)), settings.model_copy(update=like_a))
    domains = domains_of(settings, channels_b=b.spec.channels, paired=in_pairs, in_pairs=in_pairs)
    return TrainingData(
        a.spec.model_copy(update={"domains": domains}),
        (Paired if in_pairs else Unpaired)(a.train, b.train),
        Paired(a.validation, b.validation) if a.validation and b.validation else None,
    )
