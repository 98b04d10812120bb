"""Two domains of pictures as a run's data: one cache for A, and one for B."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import torch

from impasto.core.batches import DatasetBatches, fixed_choice
from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.core.settings import Tree, validate
from impasto.core.specs import DataSpec
from impasto.data.images.check import check_images
from impasto.data.images.scans import find_again
from impasto.data.kind import DataRequest, Findings, StoredData, TrainingData
from impasto.data.layout.datasets import list_dataset
from impasto.data.layout.settings import LAYOUT_KEYS
from impasto.data.listing import Listing
from impasto.data.pairs import batches, datasets, planning
from impasto.data.pairs.cuts import Cut, Largest
from impasto.data.pairs.held_out import caches_to_score, training_files
from impasto.data.pairs.layout import Sides, find_sides, list_domains, require_pairs
from impasto.data.pairs.levelled import Levelled
from impasto.data.pairs.neighbours import usual_neighbours
from impasto.data.pairs.noise import noise_share
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.data.pairs.splits import split_rows
from impasto.data.pixels import files, findings, measuring
from impasto.data.pixels.cache import Cache, announce_uncached
from impasto.data.pixels.kind import (
    Pictures,
    channel_name,
    largest_side,
    reading_like,
    stored_caches,
)
from impasto.data.shards.source import open_roots
from impasto.data.sources import fingerprint_of

Roots = Sequence[str | Path]
_PLAINLY_NOISY = 0.01


def list_sides(roots: Roots, settings: DomainSettings) -> Sides:
    sources = open_roots(roots)
    fingerprint = fingerprint_of(sources)
    if not settings.input:
        listing = list_domains(sources)
        listing.fingerprint = fingerprint
        return find_sides(listing, settings.layout)
    listing = list_dataset(sources, settings, with_captions=False)
    listing.fingerprint = fingerprint
    listing.files = [replace(file, label=file.id) for file in listing.files]  # its own partner
    return Sides(listing, listing, "matched")


def _checked(request: DataRequest, *, in_pairs: bool) -> DomainSettings:
    settings = request.settings
    init = request.init
    if settings.input and not in_pairs:
        raise UserError("data.input makes pairs, which this recipe does not use. Train pix2pix.")
    if settings.caption_lines != "auto":
        raise UserError("A translator reads no captions. Leave data.caption_lines out.")
    keys = list(settings.model_dump(include=LAYOUT_KEYS, exclude_defaults=True))
    if keys and not (settings.input and request.roots):
        raise UserError(
            f"data.{keys[0]} chooses among the files of one folder, for data.input. Leave it out, "
            "and name the folders of A and of B."
        )
    if init and settings.size == init.shape[1:] and not isinstance(settings.patch, str):
        return settings.model_copy(update={"size": "auto"})  # it came with the model
    return settings


def _largest(request: DataRequest, items: int) -> Largest:
    budget = request.budget(items)
    return Largest(largest_side(budget), largest_side(budget, request))


@dataclass
class TwoDomains(Pictures):
    """Two domains, drawn independently. Only held-out pictures keep any partners, for scores."""

    Settings: ClassVar[type[DomainSettings]] = DomainSettings
    automatic = (*Pictures.automatic, "channels_b", "patch", "neighbours")
    example = PairSpec(channels=3, height=64, width=64, domains=Domains(channels_b=3, paired=False))
    in_pairs: ClassVar[bool] = False

    spec: PairSpec
    caches: Sequence[Cache] = ()
    """Those of A and of B."""

    @classmethod
    def prepare(cls, request: DataRequest) -> Self:
        settings = _checked(request, in_pairs=cls.in_pairs)
        if request.roots:
            sides = list_sides(request.roots, settings)
            items = max(len(sides.a.files), len(sides.b.files))
            data = cls._decoded(sides, settings, _largest(request, items), items)
        else:
            items = len(DatasetBatches(request.dataset))
            side = _largest(request, items)
            spec, notes = datasets.describe(request.dataset, settings, side, in_pairs=cls.in_pairs)
            data = cls(spec, items, notes=notes)
        data._choose_neighbours(settings)
        if settings.input == "noisy":
            _require_clean(data.some_examples(request)["b"])
        elif data.spec.domains.alike and data.spec.domains.patches:
            data._look_at_noise(request)
        for end, name in ({"b": ""} if settings.input else {"a": "A", "b": "B"}).items():
            data.note(*measuring.notes_on(data.spec.values_of(end), name))
        return data

    def note(self, *notes: str, **found: Any) -> None:
        """Add lines for the user, and what was `found` out about the domains."""
        self.notes = [*self.notes, *notes]
        domains = self.spec.domains.model_copy(update=found)
        self.spec = self.spec.model_copy(update={"domains": domains})

    def some_examples(self, request: DataRequest) -> Any:
        """A batch from all over the training data, always the same."""
        examples = self.examples(request).train
        rows = fixed_choice(examples, 256)
        parts = [examples.batch(rows[start : start + 8]) for start in range(0, len(rows), 8)]
        return {end: torch.cat([part[end] for part in parts]) for end in "ab"}

    def _look_at_noise(self, request: DataRequest) -> None:
        spec = self.spec
        is_grey = spec.channels == spec.domains.channels_b == spec.domains.factor == 1
        if not is_grey or noise_share(self.some_examples(request)["a"][:, :1]) <= _PLAINLY_NOISY:
            return
        self.note(denoises=True)
        if not spec.is_measured:
            sides = self.examples(request).train.sides.values()
            if Levelled(*(side.pictures for side in sides)).differ():
                self.note(
                    "The brightness of B against A differs from pair to pair, as if each file had "
                    "been stretched on its own. The model learns their usual relation.",
                    levelled=True,
                )

    @classmethod
    def _decoded(
        cls,
        sides: Sides,
        settings: DomainSettings,
        side: Largest,
        items: int,
        like: PairSpec | None = None,
    ) -> Self:
        """Decode the files of A and B. `like` is the data of a model that is to be scored."""
        if cls.in_pairs:
            require_pairs(sides)
        lines_up = cls.in_pairs or bool(like and like.domains.in_pairs)
        a, b = planning.decode(sides, settings, side, in_pairs=lines_up, like=like)
        skipped = [*a.skipped, *b.skipped]
        if cls.in_pairs:
            broken = {path for path, _ in skipped}
            first, second = (b, a) if settings.reverse else (a, b)
            readable = Listing(sides.a.sources, first.files), Listing(sides.a.sources, second.files)
            skipped += [e for e in Sides(*readable, sides.layout).lonely() if e.path not in broken]
        notes = [*sides.a.notes, *a.notes, *b.notes]
        for name, cache in ({"B": b} if settings.input else {"A": a, "B": b}).items():
            notes += (f"{name}: {note}" for note in findings.conversions(cache.modes, cache.format))

        paired = sides.layout != "unpaired" and (lines_up or batches.line_up(a, b))
        rows_a, rows_b = split_rows(
            a.files, b.files, settings.holdout, paired=paired, in_pairs=cls.in_pairs
        )

        def described(cache: Cache, end: str, trained_on: Sequence[int]) -> DataSpec:
            measured = trained_on or range(len(cache.files))
            values = like.values_of(end) if like else measuring.values_of(cache, measured, settings)
            return cache.format.spec(settings, values=values)

        is_joined = sides.layout == "side_by_side"
        pictures_in_a_file = 2 if is_joined else 1
        spec_b = described(b, "b", rows_b.train)
        spec_a = spec_b if settings.input else described(a, "a", rows_a.train)
        factor = settings.made_factor if settings.input else b.format.height // a.format.height
        height, width = a.sizes[-1] if a.sizes else (0, 0)
        is_alike = False
        if cls.in_pairs and not settings.input:
            is_alike = batches.is_restoration(a, b, rows_a.train, rows_b.train, settings)
        spec = batches.described(
            spec_a,
            spec_b,
            settings,
            Cut(spec_b.shape[1:] if b.format.native else None, factor),
            is_large=min(height / a.format.height, width / pictures_in_a_file / a.format.width)
            > 1.1,
            paired=paired,
            in_pairs=cls.in_pairs,
            alike=is_alike,
            bits=(8 * a.format.dtype.itemsize, 8 * b.format.dtype.itemsize),
            joined=is_joined,
            aspect=max(w / h for h, w in a.sizes) / pictures_in_a_file if a.sizes else None,
        )
        return cls(spec, items, (a, b), skipped=[*dict.fromkeys(skipped)], notes=notes)

    def _choose_neighbours(self, settings: DomainSettings) -> None:
        domains, count = self.spec.domains, settings.neighbours
        frames = self.caches[0].frames if self.caches else ()
        is_restored = self.in_pairs and domains.values_b and domains.factor == 1
        values = self.spec.values
        if values and is_restored and domains.patches and domains.input in (None, "same"):
            count = usual_neighbours(frames, values.file) if count == "auto" else count
        elif count not in ("auto", 0):
            raise UserError(
                "data.neighbours is for patches of measured stacks, which a denoiser or pix2pix "
                "restores at their own size. Leave it out."
            )
        if count not in ("auto", 0):
            self.note(
                f"Slices that the model reads on each side of one: {count}.", neighbours=count
            )

    def record(self) -> Tree:
        return dict(zip(("cache", "cache_b"), map(Cache.to_json, self.caches), strict=False))

    @classmethod
    def reopen(cls, request: DataRequest, stored: StoredData) -> Self:
        caches = stored_caches(request, stored, "cache", "cache_b")
        caches = _reopened(caches, request, moved=request.roots != stored.roots)
        assert isinstance(stored.spec, PairSpec)
        return cls(stored.spec, stored.items, caches)

    def examples(self, request: DataRequest) -> TrainingData:
        caches, spec, settings = self.caches, self.spec, request.settings
        if not all(cache.roots or cache.is_whole() for cache in caches):  # as on another machine
            caches = _reopened(caches, request, moved=True)
        if caches:
            return batches.from_caches(caches[0], caches[1], spec, settings, in_pairs=self.in_pairs)
        return datasets.from_pair_dataset(request.dataset, settings, spec)

    def open(self, request: DataRequest) -> TrainingData:
        spec, data = self.spec, self.examples(request)
        announce_uncached(self.caches, request.settings.cache)
        counts = f"{len(data.train):,} {'pairs of patches' if spec.domains.patches else 'pairs'}"
        if not self.in_pairs:
            counts = " and ".join(f"{len(s):,} of {n.upper()}" for n, s in data.train.sides.items())
        form = self.describe(spec)["images"]
        held_out = len(data.validation or ())
        notice(f"Data: {counts} to train on, {held_out:,} held out, {form}.")
        return data

    @classmethod
    def held_out(
        cls, request: DataRequest, spec: PairSpec, stored: StoredData | None
    ) -> TrainingData:
        settings = reading_like(request.settings, spec.values_of("a"), spec.values_of("b"))
        patch = spec.shape[1:] if spec.domains.patches else "none"
        settings = settings.model_copy(update={"patch": patch})
        sides = list_sides(request.roots, settings)
        scored = TwoDomains._decoded(
            sides, settings, Largest(spec.height, spec.height), 0, like=spec
        )
        if scored.spec.domains.factor != spec.domains.factor:
            raise UserError(
                f"This model's results are {spec.domains.factor} times the size of its inputs, and "
                f"these targets {scored.spec.domains.factor} times. Name pairs like its own."
            )
        files.announce(scored.skipped, scored.notes)
        caches = []
        if stored and stored.roots:
            caches = stored_caches(request, stored, "cache", "cache_b")
        a, b, part = caches_to_score(
            scored.caches,
            training_files(caches, settings.holdout, spec.domains),
            settings.holdout,
            is_runs_data=stored is not None and stored.roots == request.roots,
            paired=scored.spec.domains.paired,
        )
        settings = settings.model_copy(update={"holdout": 0})
        scored.note(neighbours=spec.domains.neighbours)
        data = batches.from_caches(a, b, scored.spec, settings, in_pairs=False, trains=False)
        return replace(data, split=part)

    @classmethod
    def check(cls, roots: tuple[str, ...], data: Tree, **options: Any) -> Findings:
        """Refuse what training would refuse, and then check the files as images of two domains."""
        request = DataRequest(roots, validate(cls.Settings, data))
        settings = _checked(request, in_pairs=cls.in_pairs)
        sides = list_sides(roots, settings)
        if cls.in_pairs:
            require_pairs(sides)
        return check_images(roots, settings, sides=sides, in_pairs=cls.in_pairs)

    @classmethod
    def settings_of(cls, spec: PairSpec) -> Tree:
        data = super().settings_of(spec)["data"]
        data |= {"channels_b": spec.domains.channels_b, "reverse": spec.domains.swapped}
        data["neighbours"] = spec.domains.neighbours
        # A size beside patches, if restated alone, would ask for whole pictures.
        data["patch"] = data.pop("size") if spec.domains.patches else "none"
        if spec.domains.input:
            data["input"] = spec.domains.input
        if spec.domains.values_b:
            data["axes"] = spec.domains.values_b.axes
        return {"data": data}

    @classmethod
    def describe(cls, spec: PairSpec) -> dict[str, str]:
        a = super().describe(spec)["images"]
        b = channel_name(spec.shape_of("b")[0], spec.values_of("b"))
        if spec.domains.patches:
            a = f"patches of {a}"
        if spec.domains.factor > 1:
            b = f"{b}, {spec.domains.factor} times as large"
        return {"images": f"{a} to {b}"}


class Pairs(TwoDomains):
    """Aligned pairs: each row of a batch shows one thing twice, as A and as B."""

    in_pairs = True
    other_examples = tuple(
        PairSpec(
            channels=3,
            height=side,
            width=side,
            domains=Domains(channels_b=3, paired=True, factor=2),
        )
        for side in (64, 32)
    )
    """Pairs to be restored: large enough for the pretrained critic, and too small for it."""


def _require_clean(targets: Any) -> None:
    if noise_share(targets) > _PLAINLY_NOISY:
        raise UserError(
            "These pictures are noisy already, and with data.input=noisy a model would learn to "
            "keep their noise. Train the recipe denoise on them: it needs no clean pictures."
        )


def _reopened(caches: Sequence[Cache], request: DataRequest, *, moved: bool) -> list[Cache]:
    def side(name: str, roots: Roots) -> Listing:
        if request.settings.input:  # the run's own files are among these
            return find_again(roots)
        sides = list_sides(roots, request.settings)
        return sides.a if name == "a" else sides.b

    reopen = partial(files.reopen, roots=request.roots, moved=moved, wish=request.settings.cache)
    names = "ba" if request.settings.reverse else "ab"
    return [reopen(c, find=partial(side, name)) for c, name in zip(caches, names, strict=False)]
