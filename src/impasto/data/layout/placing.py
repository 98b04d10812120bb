"""Gives each file of a dataset its split and its class, by its path."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from impasto.core.errors import UserError, listed
from impasto.data.layout.classes import are_batches
from impasto.data.layout.settings import SplitMode
from impasto.data.layout.splits import Folders, Place, places_of, splits_of_roots
from impasto.data.listing import File, Listing, Skipped
from impasto.data.names import SPLITS, common_start, split_in
from impasto.data.sources import Entry, Source

OUTSIDE_THE_SPLITS = "outside the train, val and test folders"


class Candidate(NamedTuple):
    """A file whose split and class are still open, with what its source says of it."""

    file: File
    entry: Entry
    shard_split: str | None = None

    @property
    def folders(self) -> Folders:
        """The folders above it, within its shard if it is in one."""
        return tuple(self.entry.name.removeprefix(f"{self.entry.shard or ''}/").split("/")[:-1])


def place(
    listing: Listing, pictures: Sequence[Candidate], mode: SplitMode, is_whole: bool = True
) -> None:
    """Make the pictures the listing's files, with their splits and classes.

    With `is_whole`, they are all the data, so some of them must be for training.
    """
    by_root = defaultdict(list)
    for picture in pictures:
        by_root[picture.file.source].append(picture)
    names = [_root_name(source, by_root.get(n, ())) for n, source in enumerate(listing.sources)]
    of_roots = splits_of_roots(names, mode) if len(names) > 1 else {}
    files = []
    for index, inside in by_root.items():
        for file in _placed(listing, inside, mode):
            split = of_roots.get(names[index], "train") if file.split == "train" else file.split
            files.append(file if split == file.split else replace(file, split=split))
    if mode is not False and {file.split for file in files} == {"train"}:
        files = _split_by_names(files)
    listing.files = with_some_to_train_on(listing, files) if is_whole else files


def _root_name(source: Source, pictures: Sequence[Candidate]) -> str:
    """What one of several roots is called: a zip file that wraps train/ is called that."""
    wrappers = common_start({picture.folders for picture in pictures})
    if wrappers and wrappers[0].lower() in SPLITS:
        return wrappers[0]
    return source.root.stem if source.root.is_file() else source.root.name


def _placed(listing: Listing, pictures: Sequence[Candidate], mode: SplitMode) -> list[File]:
    """The files of one root. A shard's name gives the split; else the folders do."""
    shard_splits = _splits_of_shards(pictures, mode)
    counts = Counter(p.folders for p in pictures if p.entry.shard not in shard_splits)
    places = places_of(counts, mode)
    placed = []
    for picture in pictures:
        shard = picture.entry.shard
        if shard in shard_splits:
            where = Place(shard_splits[shard], picture.folders)
        else:
            where = places[picture.folders]
        if where.split:
            placed.append((picture.file, where))
        elif shard in shard_splits:
            listing.leave_out([picture.file])
        else:
            listing.skipped.append(Skipped(listing.path(picture.file), OUTSIDE_THE_SPLITS))
    root = listing.sources[pictures[0].file.source].path
    for shard, split in shard_splits.items():
        if split is None:
            reason = "its name says neither train, val nor test, as those of other shards do"
            listing.skipped.append(Skipped(str(root / str(shard)), reason))
    return _with_classes(placed, is_only_root=len(listing.sources) == 1)


def _with_classes(placed: Sequence[tuple[File, Place]], *, is_only_root: bool) -> list[File]:
    """The files with their splits; and as their class, the first folder that not all share."""
    wrappers = common_start({where.folders for _, where in placed})
    depth = len(wrappers)
    only_class = None
    if not is_only_root:  # one of several may hold a single class
        only_class = next((w for w in reversed(wrappers) if w.lower() not in SPLITS), None)
    labels = [p.folders[depth] if len(p.folders) > depth else only_class for _, p in placed]
    if are_batches(labels, [file.name for file, _ in placed]):
        labels = [None] * len(labels)
    return [
        replace(file, split=str(where.split), label=file.label or (label and _storable(label)))
        for (file, where), label in zip(placed, labels, strict=True)
    ]


def _splits_of_shards(
    pictures: Sequence[Candidate], mode: SplitMode
) -> dict[str | None, str | None]:
    """The shards whose paths decide their split. It is None for those that are in no split."""
    splits = {p.entry.shard: p.shard_split for p in pictures if p.entry.shard is not None}
    if mode is False or not splits:
        return {}
    if not any(splits.values()):  # as cats_val/0000.tar
        above = {shard: tuple(shard.split("/")[:-1]) for shard in splits}
        places = places_of(Counter(above.values()), mode)
        splits = {shard: places[folders].split for shard, folders in above.items()}
        if set(splits.values()) == {"train"}:
            return {}
    has_train = "train" in splits.values()
    return {shard: split for shard, split in splits.items() if split or has_train}


def _split_by_names(files: list[File]) -> list[File]:
    """Read names such as train_001.png and val_001.png, if every file has one."""
    splits = list(takewhile(bool, (split_in(posixpath.basename(file.name)) for file in files)))
    if len(splits) < len(files) or "train" not in splits:
        return files
    return [replace(file, split=str(split)) for file, split in zip(files, splits, strict=True)]


def with_some_to_train_on(listing: Listing, files: list[File]) -> list[File]:
    """`files`; but data that is a single split, such as test/ alone, is all there is to use."""
    splits = {file.split for file in files}
    if "train" in splits:
        return files
    if len(splits) > 1:
        raise UserError(
            f"{listed([str(source.path) for source in listing.sources])} has files for validation "
            "and for tests, and none for training. Name the one part to use, or set "
            "data.splits=false to use both (for `check`, --splits)."
        )
    return [replace(file, split="train") for file in files]


@lru_cache(maxsize=1024)  # so that a class's files share one string
def _storable(name: str) -> str:
    """A folder's name with any bytes that are not UTF-8 spelled out, so that it can be stored."""
    return os.fsencode(name).decode(errors="backslashreplace")
