"""The data of a run that translates: two caches, one for A and one for B."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from impasto.core.notices import notice
from impasto.core.specs import DataSpec
from impasto.data.layout import Listing, Skipped, list_images
from impasto.data.pairs import batches
from impasto.data.pairs.layout import Sides, find_sides, require_pairs
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pixels import files
from impasto.data.pixels.batches import TrainingData
from impasto.data.pixels.cache import Cache
from impasto.data.pixels.decoding import CHANNEL_NAMES
from impasto.data.shards.source import open_roots
from impasto.data.sources import fingerprint_of

Roots = Sequence[str | Path]


def list_sides(roots: Roots, layout: str) -> Sides:
    sources = open_roots(roots)
    fingerprint, listing = fingerprint_of(sources), list_images(sources, splits=False)
    listing.fingerprint = fingerprint
    return find_sides(listing, layout)


def prepare(
    sides: Sides, settings: DomainSettings, largest_side: int, *, in_pairs: bool
) -> tuple[DataSpec, tuple[Cache, Cache]]:
    if in_pairs:
        require_pairs(sides)
    caches = batches.decode(sides, settings, largest_side)
    a, b = (replace(cache, fingerprint=sides.a.fingerprint) for cache in caches)
    skipped = [*a.skipped, *b.skipped]
    if in_pairs:
        broken = {path for path, _ in skipped}
        first, second = (b, a) if settings.reverse else (a, b)
        readable = Listing(sides.a.sources, first.files), Listing(sides.a.sources, second.files)
        lonely: list[Skipped] = Sides(*readable, sides.layout).lonely()
        skipped += [entry for entry in lonely if entry.path not in broken]
    files.name_skipped(list(dict.fromkeys(skipped)))
    for name, cache in {"A": a, "B": b}.items():
        for note in files.notes(cache.files, cache.modes, cache.format, classes=False):
            notice(f"{name}: {note}")
    paired = sides.layout != "unpaired"
    return batches.spec_of(a, b, settings, paired=paired, in_pairs=in_pairs), (a, b)


def reopen(
    caches: Sequence[Cache], roots: Roots, settings: DomainSettings, *, moved: bool
) -> tuple[Cache, ...]:
    def side(name: str, roots: Roots) -> Listing:
        return getattr(list_sides(roots, settings.layout), name)

    pairs = zip(caches, "ba" if settings.reverse else "ab", strict=True)
    return tuple(
        files.reopen(cache, roots, moved=moved, wish=settings.cache, find=partial(side, name))
        for cache, name in pairs
    )


def open_data(
    caches: Sequence[Cache], dataset: Any, spec: DataSpec, settings: DomainSettings, in_pairs: bool
) -> TrainingData:
    if caches:
        notice(files.how_read(caches, settings.cache))
        data = batches.from_caches(caches[0], caches[1], spec, settings, in_pairs=in_pairs)
    else:
        data = batches.from_pair_dataset(dataset, settings, spec.height, in_pairs=in_pairs)
    if isinstance(data.train, batches.Unpaired):
        counts = " and ".join(f"{len(s):,} of {n.upper()}" for n, s in data.train.sides.items())
    else:
        counts = f"{len(data.train):,} pairs"
    a, b = (CHANNEL_NAMES[spec.shape_of(domain)[0]] for domain in "ab")
    notice(
        f"Data: {counts} to train on, {len(data.validation or ()):,} held out, "
        f"{spec.height}x{spec.width}, {a} to {b}."
    )
    return data
