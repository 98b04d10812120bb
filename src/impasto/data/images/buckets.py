"""Images that keep their shapes, with captions as plain text: the data of a pretrained model."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from impasto.core.batches import Batches, Indices, Seeds, data_order
from impasto.core.errors import UserError, listed
from impasto.core.notices import notice
from impasto.core.settings import Settings, Tree, lookup, validate
from impasto.core.specs import DataSpec, TextSpec
from impasto.core.text import EXAMPLES
from impasto.data.file_table import FileTable
from impasto.data.held_out import split_in_words, splits_to_score
from impasto.data.images.check import check_images
from impasto.data.images.held_out import read_for_scores, trained_files
from impasto.data.images.repeats import RepeatMode, repeats_in, weight_notes
from impasto.data.images.scans import find_again, scan
from impasto.data.kind import DataRequest, Findings, StoredData, TrainingData
from impasto.data.pixels import files, findings
from impasto.data.pixels.arguments import fitted_to
from impasto.data.pixels.batches import CachedImages, from_cache, is_flipped
from impasto.data.pixels.cache import Cache, announce_uncached
from impasto.data.pixels.kind import Pictures, largest_side, stored_caches, with_reading
from impasto.data.pixels.settings import DataSettings, ImageSettings
from impasto.data.pixels.survey import survey
from impasto.data.pixels.tensors import in_unit_range
from impasto.data.text.captions import Texts

# So many examples in a row are sorted by shape, so that a micro-batch has few shapes.
_SORTED = 64

Sizes = Mapping[str, Sequence[int]]


class BucketSettings(ImageSettings):
    step: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Pictures keep their shapes, at the area of data.size, with sides that are multiples of this.
    null brings all to data.size."""
    normalize: Literal["none"] = "none"
    """A pretrained model knows pictures from black to white."""
    axes: None = None
    patch: Literal["none"] = "none"
    repeats: RepeatMode = "auto"
    """Whether a folder such as 10_zorb teapot gives its pictures a weight and a caption, as in
    kohya's trainer. auto refuses data in which it cannot tell."""


@dataclass
class Buckets(Pictures):
    Settings: ClassVar[type[Settings]] = BucketSettings
    example: ClassVar[DataSpec] = DataSpec(channels=3, height=512, width=512)

    cache: Cache
    texts: Texts | None
    original_sizes: Sizes | None = None
    """The upright (height, width) of each picture in its file, by its id."""
    weights: Mapping[str, int] | None = None
    """How often a picture is drawn, by its id. One that is not named has the weight 1."""

    @classmethod
    def prepare(cls, request: DataRequest) -> Self:
        settings = request.settings
        if not request.roots:
            raise UserError(
                "This recipe encodes each picture once, so it needs files. Name a folder."
            )
        if settings.margin:
            raise UserError("data.margin is not possible with this recipe. Leave it out.")
        listing, captions = scan(
            request.roots, request.condition, request.column, settings, settings.repeats
        )
        if captions is None and request.column:
            raise UserError(
                "text.column does not apply, as this run has no captions. Leave it out."
            )
        names = sorted(captions.vectors.keys() - captions.texts.keys()) if captions else []
        if names:
            raise UserError(f"There are vectors but no captions for {listed(names, 3)}. Add them.")
        repeats = repeats_in(listing, settings.repeats)
        items = FileTable.of(listing.files).count_without_test
        side = largest_side(request.budget(items), request)
        cache = files.decode(listing, settings, side, step=settings.step or 0)
        texts = {image: captions.texts[image] for image in cache.files.ids()} if captions else None
        details = {"folder": Path(request.roots[0]).name.removesuffix(".zip")}
        spec = cache.format.spec(settings, text=texts and _text_spec(texts), details=details)
        notes = [*listing.notes, *cache.notes, *findings.conversions(cache.modes, cache.format)]
        if captions:
            notes.append(f"Captions: from {listed(captions.found_in, 3)}.")
        weights = {image: repeated.weight for image, repeated in repeats.items()}
        notes += weight_notes(repeats)
        spec = with_reading(spec, settings)
        headers = survey(listing, settings).headers
        sizes = {file.id: [header.height, header.width] for file, header in headers.items()}
        items = cache.files.count_without_test
        return cls(spec, items, cache, texts, sizes, weights, skipped=cache.skipped, notes=notes)

    def record(self) -> Tree:
        return {
            "cache": self.cache.to_json(),
            "captions": self.texts,
            "original_sizes": self.original_sizes,
            "weights": self.weights,
        }

    @classmethod
    def reopen(cls, request: DataRequest, stored: StoredData) -> Self:
        (cache,) = stored_caches(request, stored, "cache")
        moved = request.roots != stored.roots
        cache = files.reopen(
            cache, request.roots, moved=moved, wish=request.settings.cache, find=find_again
        )
        texts = stored.record.get("captions")
        sizes = stored.record.get("original_sizes")
        return cls(stored.spec, stored.items, cache, texts, sizes, stored.record.get("weights"))

    def open(self, request: DataRequest) -> TrainingData:
        settings = request.settings
        cache = files.on_this_machine(self.cache, request.roots, settings.cache, find_again)
        announce_uncached([cache], settings.cache)
        data = self._split(cache, cache.files.with_validation(settings.holdout), settings)
        if self.weights:
            ids = cache.files.ids()
            data.train.weigh([self.weights.get(ids[row], 1) for row in data.train.images.rows])
        shapes = Counter("{}x{}".format(*size) for size in data.train.sizes)
        notice(
            f"Data: {len(data.train):,} images to train on, {len(data.validation or ()):,} held "
            f"out, at {listed([f'{shape} ({n:,})' for shape, n in shapes.most_common()], 6)}."
        )
        return data

    @classmethod
    def held_out(
        cls, request: DataRequest, spec: DataSpec, stored: StoredData | None
    ) -> TrainingData:
        is_runs_data = stored is not None and stored.roots == request.roots
        column = lookup(stored.settings, "text.column") if stored and is_runs_data else None
        request = replace(request, condition=spec.condition, column=column)
        data = read_for_scores(cls.prepare, request)
        files.announce(data.skipped)
        holdout = request.settings.holdout
        trained_on = trained_files(stored, holdout)
        splits = splits_to_score(data.cache.files, holdout, is_runs_data, trained_on)
        part = split_in_words(data.cache.files, is_runs_data, trained_on)
        return replace(data._split(data.cache, splits, request.settings), split=part)

    @classmethod
    def check(cls, roots: tuple[str, ...], data: Tree, **options: Any) -> Findings:
        column = options.pop("column", None)
        settings = validate(BucketSettings, data | options)
        return check_images(roots, settings, column, repeats=settings.repeats)

    def _split(self, cache: Cache, splits: Any, settings: DataSettings) -> TrainingData:
        data = from_cache(cache, splits, self.spec, settings)
        ids = cache.files.ids()

        def shaped(images: CachedImages) -> Shaped:
            captions = [self.texts[ids[row]] for row in images.rows] if self.texts else None
            known = self.original_sizes
            sizes = [known[ids[row]] for row in images.rows] if known else None
            return Shaped(images, captions, self.spec, sizes)

        return TrainingData(
            self.spec, shaped(data.train), data.validation and shaped(data.validation)
        )


def _text_spec(texts: Texts) -> TextSpec:
    """The model will fill in the width of its own encoder."""
    firsts = list(dict.fromkeys(captions[0] for captions in texts.values()))
    examples = firsts[:: max(1, len(firsts) // EXAMPLES)][:EXAMPLES]
    return TextSpec(width=1, encoder="that of its base", captions=tuple(examples))


class Shaped(Batches):
    """Pictures of several shapes. A batch has them all at one size, as scores need them."""

    def __init__(
        self,
        images: CachedImages,
        captions: Sequence[Sequence[str]] | None,
        spec: DataSpec,
        original_sizes: Sequence[Sequence[int]] | None = None,
    ) -> None:
        self.images = images
        self.captions = captions
        self.spec = spec
        self._original_sizes = original_sizes
        self._slots: Indices | None = None

    def weigh(self, weights: Sequence[int]) -> None:
        """Draw each picture so many times in a pass of `order`, in place of once."""
        if len(set(weights)) > 1:
            self._slots = np.arange(len(self)).repeat(np.array(weights) // math.gcd(*weights))

    def __len__(self) -> int:
        return len(self.images)

    def picture(self, index: int) -> Tensor:
        """(1, C, H, W) in [0, 1], in its own shape."""
        (pixels,) = self.images.read(np.array([index]))
        return in_unit_range(pixels)

    @cached_property
    def sizes(self) -> list[tuple[int, int]]:
        pictures = (self.images.read(np.array([index]))[0] for index in range(len(self)))
        return [picture.shape[:2] for picture in pictures]

    @cached_property
    def original_sizes(self) -> list[tuple[int, int]]:
        """Each picture's (height, width) in its file; or as it is read, if a run recorded none."""
        return [(height, width) for height, width in self._original_sizes or self.sizes]

    def choices(self, indices: Indices, seeds: Seeds | None) -> tuple[list[bool], list[str]]:
        """For each example, whether it is mirrored, and which of its captions it gets."""
        keys = np.zeros(len(indices), np.uint64) if seeds is None else seeds
        flips = (is_flipped(keys) & self.images.settings.flip).tolist()
        if not self.captions:
            return flips, []
        options = (self.captions[index] for index in indices)
        pairs = zip(options, keys.tolist(), strict=True)
        return flips, [texts[key // 2 % len(texts)] for texts, key in pairs]

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        flips, captions = self.choices(indices, seeds)
        pictures = (fitted_to(self.picture(index), self.spec) for index in indices)
        images = [x.flip(3) if flip else x for x, flip in zip(pictures, flips, strict=True)]
        batch: dict[str, Any] = {"image": 2 * torch.cat(images) - 1}
        if captions:
            batch["caption"] = captions
        return batch

    def order(self, seed: int, positions: range) -> tuple[Indices, Seeds]:
        """Within each pass, stretches of a shuffled order are sorted by shape."""
        length = len(self if self._slots is None else self._slots)
        index_parts, seed_parts = [], []
        start = positions.start
        while start < positions.stop:
            epoch = start - start % length
            first = start - (start - epoch) % _SORTED
            last = min(first + _SORTED, epoch + length)
            indices, seeds = self._shuffled(seed, range(first, last))
            shapes = [self.sizes[index] for index in indices]
            ranks = np.argsort([shapes.index(shape) for shape in shapes], kind="stable")
            wanted = ranks[start - first : positions.stop - first]
            index_parts.append(indices[wanted])
            seed_parts.append(seeds[wanted])
            start = last
        return np.concatenate(index_parts), np.concatenate(seed_parts)

    def _shuffled(self, seed: int, positions: range) -> tuple[Indices, Seeds]:
        if self._slots is None:
            return self.images.order(seed, positions)
        slots, seeds = data_order(seed, len(self._slots), positions)
        return self._slots[slots], seeds
