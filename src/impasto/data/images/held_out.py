"""The images that `eval` compares with, read as the model's own were."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.batches import Batches, Indices, Seeds
from impasto.core.errors import UserError, listed
from impasto.core.settings import lookup
from impasto.core.specs import DataSpec
from impasto.data.file_table import FileTable
from impasto.data.held_out import split_in_words, splits_to_score
from impasto.data.images.captions import scan_files
from impasto.data.kind import DataRequest, StoredData
from impasto.data.pixels import files
from impasto.data.pixels.batches import CachedImages, TrainingData, from_cache
from impasto.data.pixels.cache import Cache, cache_key, settled
from impasto.data.pixels.settings import DataSettings
from impasto.data.text.captions import Captions


def held_out_images(
    request: DataRequest, spec: DataSpec, stored: StoredData | None
) -> TrainingData:
    """The images to score; and beside them training images, among which to look for copies."""
    settings, is_own = request.settings, stored is not None and stored.roots == request.roots
    column = lookup(stored.settings, "text.column") if stored and is_own else None
    listing, captions = scan_files(request.roots, "text" if spec.text else "none", column)
    cache = _cache_of(stored) if stored and is_own else None
    if cache and cache.fingerprint == listing.fingerprint:
        cache = settled(cache, listing, settings.cache)
    else:
        cache = files.decode(listing, settings, spec.height)
    files.announce(cache.skipped, [*listing.notes, *cache.notes])
    splits = splits_to_score(cache.files, settings.holdout, is_own)
    if spec.classes and not (cache.files.numbers_among(spec.classes)[splits == "val"] >= 0).any():
        raise UserError(
            f"This model draws the classes {listed(spec.classes)}, but no held-out image is in a "
            "folder of such a name. Name data with those folders."
        )

    def batches(cache: Cache, splits: NDArray[np.str_]) -> TrainingData:
        data = from_cache(cache, splits, spec, settings)
        if captions is None:
            return data
        held_out = data.validation and _Captioned(data.validation, cache, captions, spec)
        return TrainingData(spec, _Captioned(data.train, cache, captions, spec), held_out)

    data = batches(cache, splits)
    if cache.roots and cache.window and data.validation:
        # Scores pick at random, which in Parquet would cost a row group for each image.
        held = FileTable.of([cache.files[row] for row in np.flatnonzero(splits == "val").tolist()])
        part = replace(cache, key=cache_key(held, cache.format), files=held)
        data.validation = batches(
            settled(part, listing, "auto"), splits[splits == "val"]
        ).validation
    if not data.train and stored is not None:
        data.train = _own_training_images(stored, spec, settings) or data.train
    return replace(data, split=split_in_words(cache.files, is_own))


def _cache_of(stored: StoredData) -> Cache | None:
    with suppress(KeyError, TypeError, ValueError):
        return Cache.from_json(stored.record["cache"])
    return None


def _own_training_images(stored: StoredData, spec: DataSpec, settings: DataSettings) -> Any:
    """Read a run's training images from its cache, if that is still there."""
    cache = _cache_of(stored)
    if cache is None or not cache.is_whole() or (spec.text and spec.text.encoder is None):
        return None
    train = from_cache(cache, cache.files.with_validation(settings.holdout), spec, settings).train
    if spec.text is None:
        return train
    return _Captioned(train, cache, Captions(stored.record["captions"]["texts"]), spec)


class _Captioned(Batches):
    """Each image with its first caption; or its first vector, for a model without an encoder."""

    def __init__(self, images: Batches, cache: Cache, captions: Captions, spec: DataSpec) -> None:
        assert isinstance(images, CachedImages)
        assert spec.text is not None
        self.images, self.has_vectors = images, spec.text.encoder is None
        self.known: Any = captions.vectors if self.has_vectors else captions.texts
        ids = cache.files.ids()
        self.ids = [ids[row] for row in images.rows]
        if not self.known.keys() >= set(self.ids):
            needed = "sentence vectors" if self.has_vectors else "captions"
            raise UserError(
                f"This model reads {needed}, which this data lacks. Name data with them."
            )

    def __len__(self) -> int:
        return len(self.images)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        first = [self.known[self.ids[index]][0] for index in indices]
        if self.has_vectors:
            return {
                **self.images.batch(indices),
                "text": {"sentence": torch.tensor(np.stack(first))},
            }
        return {**self.images.batch(indices), "caption": first}
