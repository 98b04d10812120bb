"""From file names to splits and classes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from impasto.core.errors import UserError
from impasto.core.seeds import derive_seed
from impasto.data.images import SUFFIXES
from impasto.data.sources import Entry, Source
from impasto.music import midi

SPLITS = {  # the years are COCO's
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **{
        f"{split}{year}": split for split in ("train", "val", "test") for year in (2014, 2015, 2017)
    },
}
FEWEST_TO_HOLD_OUT = 8
_OTHER_IMAGES = (".heic", ".heif", ".svg", ".psd", ".exr", ".jxl", ".dng", ".cr2", ".nef", ".arw")


@dataclass(frozen=True)
class File:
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

    @property
    def id(self) -> str:
        """It stays the same when the data moves."""
        return f"{self.source}/{self.key}"


class Skipped(NamedTuple):
    path: str
    reason: str


@dataclass
class Listing:
    """The image files of some roots, none of which has been opened yet."""

    sources: Sequence[Source]
    files: list[File] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    others: list[tuple[int, str]] = field(default_factory=list)
    """The source and the name of each file that is no image, such as captions or a licence."""

    def path(self, file: File) -> str:
        return str(self.sources[file.source].path / file.name)


def list_images(sources: Sequence[Source], *, splits: bool = True) -> Listing:
    """Without `splits`, folders called train, val or test are like any other."""
    listing = Listing(sources)
    for index, source in enumerate(sources):
        before = len(listing.files)
        _add_source(listing, index, SPLITS if splits else {})
        if len(listing.files) == before:
            example = f" ({': '.join(listing.skipped[-1])})" if listing.skipped else ""
            if any(name.lower().endswith(midi.SUFFIXES) for _, name in listing.others):
                raise UserError(
                    f"{source.path} holds MIDI files, not images. Use the recipe music."
                )
            raise UserError(
                f"{source.path} holds no images that can be read{example}. "
                f"Put files that end in {', '.join(SUFFIXES[:3])}, .webp, .tif or the like in it."
            )
    return listing


def _add_source(listing: Listing, index: int, known: Mapping[str, str]) -> None:
    source = listing.sources[index]
    images: list[Entry] = []
    for entry in sorted(source.entries()):
        name, problem = entry.name.lower(), entry.problem
        if name.endswith(_OTHER_IMAGES):
            problem = "this format is not supported; convert it to PNG or JPEG"
        elif not name.endswith(SUFFIXES) and entry.stamp:
            listing.others.append((index, entry.name))
            continue
        if problem:
            listing.skipped.append(Skipped(str(source.path / entry.name), problem))
        else:
            images.append(entry)
    add_files(listing, index, images, known)


def add_files(
    listing: Listing, index: int, images: Sequence[Entry], known: Mapping[str, str]
) -> None:
    """Give some entries of a source their splits and classes. `known` are the splits' folders."""
    source = listing.sources[index]

    paths = [entry.name.split("/") for entry in images]
    wrapper = None
    while _wrapped(paths) and paths[0][0].lower() not in known:
        wrapper, paths = paths[0][0], [path[1:] for path in paths]
    # Among several roots, one may hold a single class.
    only_class = _text(wrapper) if wrapper and len(listing.sources) > 1 else None
    splits = [known.get(path[0].lower()) if len(path) > 1 else None for path in paths]
    if all(splits) and "train" not in splits:  # nothing else to train on
        splits = ["train"] * len(paths)
    if set(splits) == {"train", None} and splits.count("train") <= len(splits) / 2:
        splits = [None] * len(paths)  # the vehicle, as one class among others
    has_train = "train" in splits
    for entry, path, split in zip(images, paths, splits, strict=True):
        if has_train and split is None:
            reason = "outside the train, val and test folders"
            listing.skipped.append(Skipped(str(source.path / entry.name), reason))
            continue
        inside = path[1:] if split else path
        label = _text(inside[0]) if len(inside) > 1 else None if split else only_class
        file = File(index, entry.name, entry.stamp, split or "train", label, "/".join(path))
        listing.files.append(file)


def _text(name: str) -> str:
    """A folder's name with any bytes that are not UTF-8 spelled out, so that it can be stored."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _wrapped(paths: list[list[str]]) -> bool:
    return bool(paths) and all(len(path) > 1 and path[0] == paths[0][0] for path in paths)


def classes_of(files: Sequence[File]) -> tuple[str, ...]:
    """The class folders, if every training image is in one and there are at least two."""
    labels = {file.label for file in files if file.split == "train"}
    names = sorted(label for label in labels if label is not None)
    return tuple(names) if None not in labels and len(names) > 1 else ()


def unlabelled(files: Sequence[File]) -> list[File]:
    return [replace(file, label=None) for file in files]


def with_validation(files: Sequence[File], share: float) -> list[File]:
    """`files` with the ones to validate on marked val: those of val/, else test/, else a share.

    The share goes by a hash of the name, so adding files does not move others across.
    """
    splits = {file.split for file in files}
    if "val" in splits:
        return list(files)
    if "test" in splits:
        return [replace(file, split="val") if file.split == "test" else file for file in files]
    if not share or len(files) < FEWEST_TO_HOLD_OUT:
        return list(files)
    draws = [derive_seed("holdout", file.key) / 2**63 for file in files]
    # The file with the highest draw in each class always trains, so that no class is emptied.
    highest: dict[str | None, float] = {}
    for file, draw in zip(files, draws, strict=True):
        highest[file.label] = max(draw, highest.get(file.label, 0.0))
    free = [
        draw if draw < highest[file.label] else 2 for file, draw in zip(files, draws, strict=True)
    ]
    limit = min(1, max(share, min(free)))
    return [
        replace(file, split="val") if draw <= limit else file
        for file, draw in zip(files, free, strict=True)
    ]
