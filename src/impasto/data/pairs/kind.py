"""Two domains of pictures as a run's data: one cache for A, and one for B."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

from impasto.core.batches import DatasetBatches
from impasto.core.notices import notice, warn
from impasto.core.settings import Tree, merge, validate
from impasto.core.specs import DataSpec, Domains
from impasto.data.file_table import FileTable
from impasto.data.held_out import files_to_score, split_in_words
from impasto.data.images.check import check_images
from impasto.data.kind import DataRequest, Findings, StoredData, TrainingData
from impasto.data.layout import Listing
from impasto.data.pairs import batches
from impasto.data.pairs.layout import Sides, find_sides, list_domains, require_pairs
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pixels import files
from impasto.data.pixels.cache import Cache, how_read
from impasto.data.pixels.kind import (
    Pictures,
    channel_name,
    largest_side,
    stored_caches,
    with_reading,
)
from impasto.data.shards.source import open_roots
from impasto.data.sources import fingerprint_of

Roots = Sequence[str | Path]


def list_sides(roots: Roots, layout: str) -> Sides:
    sources = open_roots(roots)
    fingerprint, listing = fingerprint_of(sources), list_domains(sources)
    listing.fingerprint = fingerprint
    return find_sides(listing, layout)


@dataclass
class TwoDomains(Pictures):
    """Two domains, drawn independently. Only held-out pictures keep any partners, for scores."""

    Settings = DomainSettings
    automatic = (*Pictures.automatic, "channels_b")
    example = DataSpec(channels=3, height=64, width=64, domains=Domains(channels_b=3, paired=False))
    in_pairs: ClassVar[bool] = False

    caches: Sequence[Cache] = ()
    """Those of A and of B."""

    @classmethod
    def prepare(cls, request: DataRequest) -> Self:
        settings = request.settings
        if request.roots:
            sides = list_sides(request.roots, settings.layout)
            items = max(len(sides.a.files), len(sides.b.files))
            return cls._decoded(sides, settings, largest_side(request.budget(items)), items)
        side = largest_side(request.budget(items := len(DatasetBatches(request.dataset))))
        data = batches.from_pair_dataset(request.dataset, settings, side, in_pairs=cls.in_pairs)
        notes = batches.notes_on_dataset(request.dataset, settings, data.spec)
        return cls(with_reading(data.spec, settings), items, notes=notes)

    @classmethod
    def _decoded(cls, sides: Sides, settings: DomainSettings, side: int, items: int) -> Self:
        if cls.in_pairs:
            require_pairs(sides)
        a, b = batches.decode(sides, settings, side)
        skipped = [*a.skipped, *b.skipped]
        if cls.in_pairs:
            broken = {path for path, _ in skipped}
            first, second = (b, a) if settings.reverse else (a, b)
            readable = Listing(sides.a.sources, first.files), Listing(sides.a.sources, second.files)
            skipped += [e for e in Sides(*readable, sides.layout).lonely() if e.path not in broken]
        notes = [*sides.a.notes, *a.notes, *b.notes]
        for name, cache in {"A": a, "B": b}.items():
            notes += (f"{name}: {note}" for note in files.conversions(cache.modes, cache.format))
        is_joined = sides.layout == "side_by_side"
        domains = batches.domains_of(
            settings,
            channels_b=b.format.channels,
            paired=sides.layout != "unpaired",
            in_pairs=cls.in_pairs,
            bits=(8 * a.format.dtype.itemsize, 8 * b.format.dtype.itemsize),
            joined=is_joined,
            aspect=max(w / h for h, w in a.sizes) / (1 + is_joined) if a.sizes else None,
        )
        spec = with_reading(a.format.spec(settings, domains=domains), settings)
        return cls(spec, items, (a, b), skipped=[*dict.fromkeys(skipped)], notes=notes)

    def record(self) -> Tree:
        caches = zip(("cache", "cache_b"), map(Cache.to_json, self.caches), strict=False)
        return {**dict(caches), "decoding": self.decoding}

    @classmethod
    def reopen(cls, request: DataRequest, stored: StoredData) -> Self:
        caches = stored_caches(request, stored, "cache", "cache_b")
        caches = _reopened(caches, request, moved=request.roots != stored.roots)
        return cls(stored.spec, stored.items, caches, decoding=stored.record.get("decoding", 1))

    def open(self, request: DataRequest) -> TrainingData:
        caches, spec, settings = self.caches, self.spec, request.settings
        if not all(cache.roots or cache.is_whole() for cache in caches):  # as on another machine
            caches = _reopened(caches, request, moved=True)
        if caches:
            notice(how_read(caches, settings.cache))
            data = batches.from_caches(caches[0], caches[1], spec, settings, in_pairs=self.in_pairs)
        else:
            data = batches.from_pair_dataset(
                request.dataset,
                settings,
                spec.height,
                in_pairs=self.in_pairs,
                version=self.decoding,
            )
        counts = f"{len(data.train):,} pairs"
        if not self.in_pairs:
            counts = " and ".join(f"{len(s):,} of {n.upper()}" for n, s in data.train.sides.items())
        form, held_out = self.describe(spec)["images"], len(data.validation or ())
        notice(f"Data: {counts} to train on, {held_out:,} held out, {form}.")
        return data

    @classmethod
    def held_out(
        cls, request: DataRequest, spec: DataSpec, stored: StoredData | None
    ) -> TrainingData:
        settings, is_own = request.settings, stored is not None and stored.roots == request.roots
        sides = list_sides(request.roots, settings.layout)
        found = TwoDomains._decoded(sides, settings, spec.height, 0)
        files.announce(found.skipped, found.notes)
        a, b = found.caches
        both = [*a.files, *b.files]
        if not is_own or any(file.split == "test" for file in both):
            has_split = any(file.split != "train" for file in both)
            a, b = (
                replace(cache, files=FileTable.of(files_to_score(cache.files, 0, has_split)))
                for cache in (a, b)
            )
            settings = settings.model_copy(update={"holdout": 0})
        for name, cache in {"A": a, "B": b}.items():
            if not settings.holdout and not any(file.split == "val" for file in cache.files):
                warn(f"{name} has no test files, so its training files stand in.")
        data = batches.from_caches(a, b, found.spec, settings, in_pairs=False, trains=False)
        return replace(data, split=split_in_words(both, is_own))

    @classmethod
    def check(cls, roots: tuple[str, ...], data: Tree, **options: Any) -> Findings:
        """Refuse what training would refuse, and then check the files as images of two domains."""
        settings = validate(DomainSettings, data)
        sides = list_sides(roots, settings.layout)
        if cls.in_pairs:
            require_pairs(sides)
        return check_images(roots, settings, sides=sides)

    @classmethod
    def settings_of(cls, spec: DataSpec) -> Tree:
        assert spec.domains is not None
        second = {"channels_b": spec.domains.channels_b, "reverse": spec.domains.swapped}
        return merge(super().settings_of(spec), {"data": second})

    @classmethod
    def describe(cls, spec: DataSpec) -> dict[str, str]:
        a, b = super().describe(spec)["images"], channel_name(spec.shape_of("b")[0])
        return {"images": f"{a} to {b}"}


class Pairs(TwoDomains):
    """Aligned pairs: each row of a batch shows one thing twice, as A and as B."""

    in_pairs = True


def _reopened(caches: Sequence[Cache], request: DataRequest, *, moved: bool) -> list[Cache]:
    def side(name: str, roots: Roots) -> Listing:
        return getattr(list_sides(roots, request.settings.layout), name)

    reopen = partial(files.reopen, roots=request.roots, moved=moved, wish=request.settings.cache)
    names = "ba" if request.settings.reverse else "ab"
    return [reopen(c, find=partial(side, name)) for c, name in zip(caches, names, strict=False)]
