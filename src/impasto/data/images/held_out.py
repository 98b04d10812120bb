"""The data that `eval` compares with, read as the model's own was."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.batches import Batches, Indices, Seeds
from impasto.core.errors import UserError, listed
from impasto.core.notices import warn
from impasto.core.settings import Tree, validate
from impasto.core.specs import DataSpec
from impasto.data.file_table import FileTable
from impasto.data.layout import SPLITS, File, Listing
from impasto.data.midi.corpus import Rolls, gather
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import list_songs
from impasto.data.pairs import batches as two_domains
from impasto.data.pairs import kind
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pixels import files
from impasto.data.pixels.batches import CachedImages, TrainingData, from_cache
from impasto.data.pixels.cache import Cache, cache_key, settled
from impasto.data.pixels.settings import DataSettings
from impasto.data.sources import SHARD_SUFFIXES, open_source
from impasto.data.text.captions import Captions
from impasto.runs import finetuning, folder
from impasto.runs.planning import captioned_files


def held_out_data(
    model: Path, spec: DataSpec, roots: Sequence[str], run: Path | None
) -> TrainingData:
    """Its test/, else its val/; else what the run held out of it; and else all of it."""
    settings, is_own = _settings(model, spec, run), _is_own(roots, run)
    if spec.roll:
        return _songs(list_songs(roots), spec, validate(MidiSettings, settings), is_own)
    if spec.domains:
        return _domains(roots, spec, validate(DomainSettings, settings), is_own)
    return _images(roots, spec, validate(DataSettings, settings), is_own, run)


def split_of(roots: Sequence[str], run: Path | None) -> str:
    """In words, which files `held_out_data` takes."""
    names = [entry.name.lower() for root in roots for entry in open_source(root).entries()]
    parts = {part for name in names for part in name.split("/")}
    found = {SPLITS.get(re.sub(r"[-_ ]?[ab]$|_slices_.*", "", part)) for part in parts}
    found |= {"val" for name in names if "split" in name and name.endswith(".pickle")}
    if any(not name or name.endswith(SHARD_SUFFIXES) for name in names):
        with suppress(UserError):  # songs, with an archive beside them
            found |= set(FileTable.of(captioned_files(roots, "none", None)[0].files).splits)
    if found & {"test", "val"}:
        return "test" if "test" in found else "val"
    return "held out by the run" if _is_own(roots, run) else "all"


def _is_own(roots: Sequence[str], run: Path | None) -> bool:
    return run is not None and list(roots) == folder.read_data_record(run).get("roots")


def _settings(model: Path, spec: DataSpec, run: Path | None) -> Tree:
    """A model folder on its own knows less of how its data was read than its run does."""
    settings = finetuning.settings_of(str(model))["data"]
    if spec.domains:
        settings["reverse"] = spec.domains.swapped
    return settings if run is None else folder.read_config(run)[1]["data"]


def _splits(found: FileTable, holdout: float, is_own: bool) -> NDArray[np.str_]:
    """val marks the files to score."""
    splits = found.splits
    if (is_test := splits == "test").any():
        return np.where(is_test, "val", np.where(splits == "val", "test", "train"))
    if is_own or (splits == "val").any():
        return found.with_validation(holdout)
    return np.full_like(splits, "val")


def _resplit(found: Sequence[File], holdout: float, is_own: bool) -> list[File]:
    splits = _splits(FileTable.of(found), holdout, is_own).tolist()
    return [replace(file, split=split) for file, split in zip(found, splits, strict=True)]


def _songs(listing: Listing, spec: DataSpec, settings: MidiSettings, is_own: bool) -> TrainingData:
    assert spec.roll is not None
    listing.files = [
        f for f in _resplit(listing.files, settings.holdout, is_own) if f.split == "val"
    ]
    accompanies = "melody" in spec.roll.given
    corpus, found = gather(listing, settings, with_melody=accompanies)
    files.name_skipped(found.skipped)
    none, held_out = (
        Rolls(corpus, s, settings, accompanies) for s in (corpus.train, corpus.held_out)
    )
    return TrainingData(spec, none, held_out or None)


def _domains(
    roots: Sequence[str], spec: DataSpec, settings: DomainSettings, is_own: bool
) -> TrainingData:
    sides = kind.list_sides(roots, settings.layout)
    found, (a, b) = kind.prepare(sides, settings, spec.height, in_pairs=False)
    if not is_own or any(file.split == "test" for file in (*a.files, *b.files)):
        has_split = any(file.split != "train" for file in (*a.files, *b.files))
        a, b = (replace(c, files=FileTable.of(_resplit(c.files, 0, has_split))) for c in (a, b))
        settings = settings.model_copy(update={"holdout": 0})
    for name, cache in {"A": a, "B": b}.items():
        if not settings.holdout and not any(file.split == "val" for file in cache.files):
            warn(f"{name} has no test files, so its training files stand in.")
    return two_domains.from_caches(a, b, found, settings, in_pairs=False, trains=False)


def _images(
    roots: Sequence[str], spec: DataSpec, settings: DataSettings, is_own: bool, run: Path | None
) -> TrainingData:
    column = folder.read_config(run)[1].get("text", {}).get("column") if run and is_own else None
    listing, captions = captioned_files(roots, "text" if spec.text else "none", column)
    cache = _cache_of(run) if is_own else None
    if cache and cache.fingerprint == listing.fingerprint:
        cache = settled(cache, listing, settings.cache)
    else:
        cache = files.decode(listing, settings, spec.height)
    files.name_skipped(cache.skipped)
    splits = _splits(cache.files, settings.holdout, is_own)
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
    if not data.train and run is not None:
        data.train = _own_training_images(run, spec, settings) or data.train
    return data


def _cache_of(run: Path | None) -> Cache | None:
    with suppress(KeyError, TypeError, ValueError):
        return Cache.from_json(folder.read_data_record(run)["cache"]) if run else None
    return None


def _own_training_images(run: Path, spec: DataSpec, settings: DataSettings) -> Batches | None:
    """From the run's cache, if it is still there."""
    cache = _cache_of(run)
    if cache is None or not cache.is_whole() or (spec.text and spec.text.encoder is None):
        return None
    train = from_cache(cache, cache.files.with_validation(settings.holdout), spec, settings).train
    if spec.text is None:
        return train
    return _Captioned(
        train, cache, Captions(folder.read_data_record(run)["captions"]["texts"]), spec
    )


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
