"""Lists a dataset's images, and gives each a split and a class by its path."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError, listed
from impasto.core.seeds import derive_seed
from impasto.data.classes import LABEL_FILE, doubtful_classes, stylegan_labels
from impasto.data.pixels.decoding import SUFFIXES, UNSUPPORTED
from impasto.data.sources import OUR_OUTPUT, Entry, Source, size_in
from impasto.storage.pictures import RESULT, has_mark
from impasto.storage.text_files import guesses_noted

SPLITS = {  # the years are COCO's
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **{f"{name}{year}": name for name in ("train", "val", "test") for year in (2014, 2015, 2017)},
}
FEWEST_TO_HOLD_OUT = 8
IN_A_NOTE = "left out, as a note says"
"""The reason of skipped files that are not named one by one. A resume must still know them."""
_LARGE_BYTES = 2**20
_DOMAIN = re.compile(r"(^|/)((train|val|test)[-_ ]?)?([ab]|inputs?|targets?)/", re.I)
_ALL_TRAIN = (
    "{} has no split called train, so all of it is trained on, {} too. Add one, to hold that out."
)


@dataclass(frozen=True, slots=True)
class File:
    """One file of a dataset, with its split and its class."""

    source: int
    """Which of the data's roots holds it."""
    name: str
    stamp: str
    split: str
    """train, val or test."""
    label: str | None
    key: str
    """Its name without a folder that wraps everything: the same in a zip as once unpacked."""
    checksum: int = 0
    """CRC-32 of the content, once that has been read."""
    block: int = 0
    """If not 0, it is shared by the files that can only be read together."""

    @property
    def id(self) -> str:
        """A name that is unique in the dataset, and stays the same when the data moves."""
        return f"{self.source}/{self.key}"


class Skipped(NamedTuple):
    path: str
    reason: str


@dataclass
class Listing:
    """The image files of some roots, none of which has been opened yet."""

    sources: Sequence[Source]
    files: Sequence[File] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    others: list[tuple[int, str]] = field(default_factory=list)
    """The source and the name of each file that is no image, such as captions or a licence."""
    fingerprint: str = ""
    """The sources' fingerprint from before they were listed, if it was taken."""
    notes: list[str] = field(default_factory=list)
    """What reading has dropped, guessed or reinterpreted. Each is a line to show to the user."""
    sizes: dict[tuple[int, str], int] = field(default_factory=dict)
    """The bytes of those `others` that are over 1 MiB, so that they can be refused unread."""

    def path(self, file: File) -> str:
        return os.path.join(self.sources[file.source].path, file.name)

    def name(self, file: File) -> str:
        """A file's name in a note: with its root only where there are several."""
        return file.name if len(self.sources) == 1 else self.path(file)


def list_images(
    sources: Sequence[Source], *, splits: bool = True, results: bool = False
) -> Listing:
    """Find the images. Without `splits`, folders called train, val or test are like any other.

    Subfolders of our own commands' results are skipped, unless `results` are asked for.
    """
    listing = Listing(sources)
    for index in range(len(sources)):
        before = len(listing.files)
        _add_source(listing, index, SPLITS if splits else {}, results)
        if len(listing.files) == before:
            raise _no_images(listing, index)
    listing.notes += dict.fromkeys(doubt for source in sources for doubt in source.doubts())
    if not any(file.split == "train" for file in listing.files):  # shards, all named as tests
        held_out = " and ".join(sorted({file.split for file in listing.files}))
        listing.notes.append(_ALL_TRAIN.format(listed([str(s.path) for s in sources]), held_out))
        listing.files = [replace(file, split="train") for file in listing.files]
    if splits and all(file.label for file in listing.files):
        listing.notes += doubtful_classes(Counter(str(file.label) for file in listing.files))
    return listing


def _no_images(listing: Listing, index: int) -> UserError:
    path = listing.sources[index].path
    example = f" ({': '.join(listing.skipped[-1])})" if listing.skipped else ""
    suffixes = Counter(Path(name).suffix.lower() for own, name in listing.others if own == index)
    held = [f"{count:,} {suffix}" for suffix, count in suffixes.most_common(3) if suffix]
    instead = (
        f" Its commonest files are {listed(held)}. Another recipe may read those: "
        "`impasto check` on it tells."
    )
    return UserError(
        f"{path} holds no images that can be read{example}. Put files that end in "
        f"{', '.join(SUFFIXES[:3])}, .webp, .tif or the like in it.{instead if held else ''}"
    )


def _add_source(listing: Listing, index: int, known: Mapping[str, str], results: bool) -> None:
    source = listing.sources[index]
    images: list[Entry] = []
    entries = sorted(source.entries(), key=lambda entry: entry.name)
    arrays = _arrays_among([entry.name for entry in entries])
    for entry in entries:
        name, problem = entry.name.lower(), entry.problem
        if name.endswith(UNSUPPORTED):
            problem = "this format is not supported; convert it to PNG or JPEG"
        elif not (name.endswith(SUFFIXES) or entry.name in arrays) and entry.stamp:
            listing.others.append((index, entry.name))
            if (size := size_in(entry.stamp)) > _LARGE_BYTES:
                listing.sizes[index, entry.name] = size
            continue
        if problem:
            listing.skipped.append(Skipped(str(source.path / entry.name), problem))
        else:
            images.append(entry)
    if images and images[0].shard is not None:
        _add_shards(listing, index, images, known)
    else:
        images = images if results else _without_results(listing, source, images)
        add_files(listing, index, images, known)
        _apply_label_files(listing, index, [entry.name for entry in images])


def _arrays_among(names: Sequence[str]) -> set[str]:
    """The .npy files that are pictures. Those beside other images, or of embeddings, are not."""
    arrays = [name for name in names if name.lower().endswith(".npy")]
    if not arrays:
        return set()
    images = [name for name in names if name.lower().endswith(SUFFIXES) and "grid." not in name]
    # Beside a picture, or above it, an array is more likely to describe it.
    taken = {str(folder) for name in images for folder in PurePosixPath(name).parents}
    own = {
        n
        for n in arrays
        if str(PurePosixPath(n).parent) not in taken and "embedding" not in n.lower()
    }
    # A folder of arrays among pictures holds their features, unless it is one of two domains.
    return own if not images or any(_DOMAIN.search(name) for name in own) else set()


def _apply_label_files(listing: Listing, index: int, images: Sequence[str]) -> None:
    labels: dict[str, str | None] = {}
    with guesses_noted(listing.notes):
        for own, name in listing.others:
            if own == index and name.rpartition("/")[2].lower() == LABEL_FILE:
                labels |= stylegan_labels(listing.sources[index], name, images, listing.notes)
    # The label joins the stamp, so that a cache that was built with other labels is not used.
    listing.files = [
        replace(file, label=labels[file.name], stamp=f"{file.stamp}:{labels[file.name]!a}")
        if file.source == index and file.name in labels
        else file
        for file in listing.files
    ]


def _without_results(listing: Listing, source: Source, images: list[Entry]) -> list[Entry]:
    """Skip the subfolders that hold only results of our commands, unless nothing else is there."""

    def is_result(entry: Entry) -> bool:
        with suppress(Exception), source.open(entry.name) as file:  # decoding will name a bad one
            return has_mark(file, RESULT)
        return False

    folders: dict[str, bool] = {"": False}
    for entry in images:
        if folders.get(folder := entry.name.rpartition("/")[0], True):
            folders[folder] = entry.name.endswith((".png", ".tif")) and is_result(entry)
    kept = [entry for entry in images if not folders[entry.name.rpartition("/")[0]]]
    if len(kept) == len(images) or all(map(is_result, kept)):
        return images
    listing.skipped += [Skipped(str(source.path / f), OUR_OUTPUT) for f in folders if folders[f]]
    return kept


def split_of_shard(root: Path, name: str) -> str | None:
    """The split that a shard's path names, as in imagenet-validation-07.tar or test/0000.tar."""
    *folders, last = (root.name, *name.split("/")) if name else (root.parent.name, root.name)
    words = [folder.removeprefix("partial-") for folder in folders] + re.findall("[A-Za-z]+", last)
    return next((SPLITS[word] for word in map(str.lower, reversed(words)) if word in SPLITS), None)


def _add_shards(
    listing: Listing, index: int, images: Sequence[Entry], known: Mapping[str, str]
) -> None:
    """Add the images in shards. A shard's name gives the split; else the folders inside it do."""
    root, files = listing.sources[index].path, []
    shards = sorted({entry.shard or "" for entry in images})
    split_of = {shard: split_of_shard(root, shard) if known else None for shard in shards}
    if "train" in split_of.values():
        reason = "its name says neither train, val nor test, as those of other shards do"
        listing.skipped += [Skipped(str(root / s), reason) for s in shards if not split_of[s]]
        shards = [shard for shard in shards if split_of[shard]]
    is_alone = len(shards) == len(listing.sources) == 1
    for named in dict.fromkeys(split_of[shard] for shard in shards):
        own = [entry for entry in images if split_of[entry.shard or ""] == named]
        for entry, split, label, key in _placed(listing, index, own, {} if named else known):
            key = key if is_alone else f"{entry.shard or root.name}/{key}"
            place = entry.name, entry.stamp, named or split, entry.label or label, key
            files.append(File(index, *place, block=entry.block))
    listing.files = [*listing.files, *files]


def add_files(
    listing: Listing, index: int, images: Sequence[Entry], known: Mapping[str, str]
) -> None:
    """Give some entries of a source their splits and classes. `known` are the splits' folders."""
    places = _placed(listing, index, images, known)
    files = [File(index, e.name, e.stamp, split, label, key) for e, split, label, key in places]
    listing.files = [*listing.files, *files]


def _placed(
    listing: Listing, index: int, images: Sequence[Entry], known: Mapping[str, str]
) -> Iterator[tuple[Entry, str, str | None, str]]:
    """Each entry that is used, with its split, its label and its key."""
    source, wrapper = listing.sources[index], None
    paths = [entry.name.removeprefix(f"{entry.shard or ''}/").split("/") for entry in images]
    while _share_a_folder(paths) and paths[0][0].lower() not in known:
        wrapper, paths = paths[0][0], [path[1:] for path in paths]
    # Among several roots, one may hold a single class.
    only_class = _storable(wrapper) if wrapper and len(listing.sources) > 1 else None
    splits = [known.get(path[0].lower()) if len(path) > 1 else None for path in paths]
    if paths and all(splits) and "train" not in splits:
        held_out = " and ".join(sorted({path[0] for path in paths}))
        listing.notes.append(_ALL_TRAIN.format(source.path, held_out))
        splits = ["train"] * len(paths)
    if set(splits) == {"train", None} and splits.count("train") <= len(splits) / 2:
        folder = paths[splits.index("train")][0]  # the vehicle, perhaps
        listing.notes.append(
            f"The folder {folder} in {source.path} is not taken for a split, as it has at most "
            "half of the files. To train on it alone, name it directly."
        )
        splits = [None] * len(paths)
    has_train = "train" in splits
    for entry, path, split in zip(images, paths, splits, strict=True):
        if has_train and split is None:
            reason = "outside the train, val and test folders"
            listing.skipped.append(Skipped(str(source.path / entry.name), reason))
            continue
        inside = path[1:] if split else path
        label = _storable(inside[0]) if len(inside) > 1 else None if split else only_class
        yield entry, split or "train", label, "/".join(path)


@lru_cache(maxsize=1024)  # so that a class's files share one string
def _storable(name: str) -> str:
    """A folder's name with any bytes that are not UTF-8 spelled out, so that it can be stored."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _share_a_folder(paths: list[list[str]]) -> bool:
    return bool(paths) and all(len(path) > 1 and path[0] == paths[0][0] for path in paths)


def unlabelled(files: Sequence[File]) -> list[File]:
    return [replace(file, label=None) for file in files]


def with_validation(files: Sequence[File], share: float) -> list[File]:
    """`files` with the ones to validate on marked val: those of val/, else a share of train/."""
    codes: dict[str | None, int] = {}
    labels = np.array([codes.setdefault(file.label, len(codes)) for file in files], np.int64)
    draws = np.array([holdout_draw(file.key) for file in files])
    splits = validation_splits(np.array([file.split for file in files]), labels, draws, share)
    pairs = zip(files, splits.tolist(), strict=True)
    return [file if file.split == split else replace(file, split=split) for file, split in pairs]


def holdout_draw(key: str) -> float:
    """A number in [0, 1) from the name alone, so that adding files moves no other's split."""
    return derive_seed("holdout", key) / 2**63


def validation_splits(
    splits: NDArray[np.str_], labels: NDArray[Any], draws: NDArray[np.float64], share: float
) -> NDArray[np.str_]:
    """The splits that `with_validation` gives, on arrays. `labels` are numbers from -1."""
    is_train = splits == "train"
    if (splits == "val").any() or not share or is_train.sum() < FEWEST_TO_HOLD_OUT:
        return splits
    # The file with the highest draw in each class always trains, so that no class is emptied.
    highest = np.zeros(labels.max() + 2)
    np.maximum.at(highest, labels[is_train], draws[is_train])
    free = np.where(is_train & (draws < highest[labels]), draws, 2)
    return np.where(free <= min(1, max(share, free.min())), "val", splits)
