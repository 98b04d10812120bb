"""Lists a dataset's images, without its masks, and with their splits and classes."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePosixPath

from impasto.core.errors import UserError, listed
from impasto.data.layout.classes import LABEL_FILE, BadLabels, stylegan_labels
from impasto.data.layout.masks import main_field, masks_among
from impasto.data.layout.placing import Candidate, place
from impasto.data.layout.settings import AUTOMATIC, LayoutSettings
from impasto.data.listing import (
    File,
    Listing,
    Skipped,
)
from impasto.data.names import SPLITS, common_start, field_of, sample_key
from impasto.data.sources import OUR_OUTPUT, Entry, Source, size_in
from impasto.io.reading.decoding import SUFFIXES
from impasto.io.reading.foreign import UNSUPPORTED, reason_for
from impasto.io.text_files import guesses_noted
from impasto.io.writing.pictures import RESULT, has_mark

_LARGE_BYTES = 2**20
_DOMAIN = re.compile(r"(^|/)((train|val|test)[-_ ]?)?([ab]|inputs?|targets?)/", re.I)


class NothingIncluded(UserError):
    """The setting data.include names no picture."""


def list_images(
    sources: Sequence[Source],
    *,
    splits: bool = True,
    results: bool = False,
    layout: LayoutSettings = AUTOMATIC,
) -> Listing:
    """Find the images. Without `splits`, no name is taken for a split or for a mask.

    Subfolders of our own commands' results are skipped, unless `results` are asked for.
    """
    listing = Listing(sources)
    pictures = _find(listing, SPLITS if splits else {}, results)
    if layout.include is None:
        pictures = _one_of_each_sample(listing, pictures)
    else:
        pictures = _included(listing, pictures, layout.include)
    if splits:
        pictures = _without_masks(listing, pictures, layout)
    place(listing, pictures, layout.splits if splits else False)
    _apply_label_files(listing)
    listing.notes += dict.fromkeys(doubt for source in sources for doubt in source.doubts())
    if any(p.entry.shard is not None for p in pictures):
        _check_shard_labels(listing)
    return listing


def list_every_image(sources: Sequence[Source]) -> Listing:
    """All images, by the keys that `list_images` gives them: for a run to find its own again."""
    listing = Listing(sources)
    listing.files = [picture.file for picture in _find(listing, SPLITS, results=False)]
    return listing


def _find(listing: Listing, split_names: Collection[str], results: bool) -> list[Candidate]:
    """The pictures of all roots. A folder with one of the `split_names` stays in their keys."""
    pictures: list[Candidate] = []
    for index, source in enumerate(listing.sources):
        images = _images_in(listing, index)
        if not images:
            raise _no_images(listing, index)
        if images[0].shard is not None:
            pictures += _in_shards(listing, index, images, split_names)
            continue
        if not results:
            images = _without_results(listing, source, images)
        pictures += _keyed(index, images, split_names)
    return pictures


def _no_images(listing: Listing, index: int) -> UserError:
    path = listing.sources[index].path
    if listing.skipped:
        example = ": ".join(listing.skipped[-1])
        return UserError(f"{path} holds no images that can be read. {example}.")
    names = [name for source, name in listing.others if source == index]
    suffixes = Counter(Path(name).suffix.lower() for name in names)
    held = [f"{count:,} {suffix}" for suffix, count in suffixes.most_common(3) if suffix]
    problem = f"{path} holds no images, but {listed(held)}." if held else f"{path} holds no images."
    for suffix, _ in suffixes.most_common():
        example = next(name for name in names if name.lower().endswith(suffix))
        if reason := reason_for(example):
            return UserError(f"{problem} {example}: {reason}.")
    return UserError(f"{problem} Put files that end in .png, .jpg, .webp, .tif or the like in it.")


def _images_in(listing: Listing, index: int) -> list[Entry]:
    """The entries of a root that are images. The others join `others` or `skipped`."""
    source = listing.sources[index]
    images: list[Entry] = []
    entries = sorted(source.entries(), key=lambda entry: entry.name)
    arrays = _arrays_among([entry.name for entry in entries])
    for entry in entries:
        name = entry.name.lower()
        problem = entry.problem
        if name.endswith(UNSUPPORTED):
            problem = reason_for(name)
        elif not (name.endswith(SUFFIXES) or entry.name in arrays) and entry.stamp:
            listing.others.append((index, entry.name))
            if size_in(entry.stamp) > _LARGE_BYTES:
                listing.sizes[index, entry.name] = size_in(entry.stamp)
            continue
        if problem:
            listing.skipped.append(Skipped(str(source.path / entry.name), problem))
        else:
            images.append(entry)
    return images


def _arrays_among(names: Sequence[str]) -> set[str]:
    """The .npy files that are pictures. Those beside other images, or of embeddings, are not."""
    arrays = [name for name in names if name.lower().endswith(".npy")]
    if not arrays:
        return set()
    images = [name for name in names if name.lower().endswith(SUFFIXES) and "grid." not in name]
    # Beside a picture, or above it, an array is more likely to describe it.
    taken = {str(folder) for name in images for folder in PurePosixPath(name).parents}
    apart = {
        name
        for name in arrays
        if str(PurePosixPath(name).parent) not in taken and "embedding" not in name.lower()
    }
    # A folder of arrays among pictures holds their features, unless it is one of two domains.
    if not images or any(map(_DOMAIN.search, apart)):
        return apart
    return set()


def _without_results(listing: Listing, source: Source, images: list[Entry]) -> list[Entry]:
    """Skip the subfolders that hold only results of our commands, unless nothing else is there."""

    def is_result(entry: Entry) -> bool:
        names = [entry.name] if entry.name.endswith((".png", ".tif", ".nii", ".nii.gz")) else []
        if entry.name.endswith(".zarr"):
            names = [f"{entry.name}/.zattrs", f"{entry.name}/zarr.json"]
        for name in names:
            with suppress(Exception), source.open(name) as file:  # decoding will name a bad one
                return has_mark(file, RESULT)
        return False

    by_folder = defaultdict(list)
    for entry in images:
        by_folder[posixpath.dirname(entry.name)].append(entry)
    ours = {
        folder for folder, inside in by_folder.items() if folder and all(map(is_result, inside))
    }
    kept = [entry for entry in images if posixpath.dirname(entry.name) not in ours]
    if not ours or all(map(is_result, kept)):
        return images
    listing.skipped += [Skipped(str(source.path / folder), OUR_OUTPUT) for folder in sorted(ours)]
    return kept


def split_of_shard(root: Path, name: str) -> str | None:
    """The split that a shard's path names, as in imagenet-validation-07.tar or test/0000.tar."""
    if name:
        *folders, last = root.name, *name.split("/")
    else:  # the root is the shard
        folders, last = [root.parent.name], root.name
    words = [folder.removeprefix("partial-") for folder in folders] + re.findall("[A-Za-z]+", last)
    return next((SPLITS[word] for word in map(str.lower, reversed(words)) if word in SPLITS), None)


def _in_shards(
    listing: Listing, index: int, images: Sequence[Entry], split_names: Collection[str]
) -> list[Candidate]:
    """The pictures in a root's shards. A key begins with its shard's name, if there are several."""
    root = listing.sources[index].path
    pictures = []
    shards = sorted({entry.shard or "" for entry in images})
    split_of = {shard: split_of_shard(root, shard) if split_names else None for shard in shards}
    if "train" in split_of.values():
        shards = [shard for shard in shards if split_of[shard]]
    alone = shards[0] if len(shards) == len(listing.sources) == 1 else None
    for split in dict.fromkeys(split_of.values()):
        entries = [entry for entry in images if split_of[entry.shard or ""] == split]
        for file, entry, _ in _keyed(index, entries, () if split else split_names):
            if entry.shard != alone:
                file = replace(file, key=f"{entry.shard or root.name}/{file.key}")
            pictures.append(Candidate(file, entry, split))
    return pictures


def _keyed(index: int, entries: Sequence[Entry], split_names: Collection[str]) -> list[Candidate]:
    """The entries as files, whose keys lack the folders that wrap them all."""
    paths = [entry.name.removeprefix(f"{entry.shard or ''}/") for entry in entries]
    shared = common_start({tuple(path.split("/")[:-1]) for path in paths})
    wrappers = takewhile(lambda folder: folder.lower() not in split_names, shared)
    start = sum(len(folder) + 1 for folder in wrappers)
    return [
        Candidate(File(index, e.name, e.stamp, "train", e.label, path[start:], block=e.block), e)
        for e, path in zip(entries, paths, strict=True)
    ]


def add_files(
    listing: Listing, index: int, images: Sequence[Entry], split_names: Mapping[str, str]
) -> None:
    """Add entries of any kind, with the splits that their folders name."""
    before = listing.files
    place(listing, _keyed(index, images, split_names), True, is_whole=len(listing.sources) == 1)
    listing.files = [*before, *listing.files]


def _included(listing: Listing, pictures: Sequence[Candidate], pattern: str) -> list[Candidate]:
    """The pictures whose field, one of whose folders, or the end of whose path is the pattern."""
    pattern = pattern.replace("\\", "/").strip("/")
    kept = []
    for picture in pictures:
        path = f"/{picture.file.name}/"
        if _field(picture) == pattern or fnmatchcase(path, f"*/{pattern}/*"):
            kept.append(picture)
        else:
            listing.leave_out([picture.file])
    if not kept:
        raise NothingIncluded(
            f"data.include={pattern} names none of the pictures, such as {pictures[0].file.name}. "
            "Give a folder's name, a field of the shards, or a pattern such as *_a.png."
        )
    return kept


def _one_of_each_sample(listing: Listing, pictures: list[Candidate]) -> list[Candidate]:
    """Where a sample of a shard has several pictures, leave out its masks and hints."""
    samples = defaultdict(list)
    for picture in pictures:
        if picture.entry.field is not None:
            samples[picture.file.source, sample_key(picture.file.name)].append(picture)
    extras: dict[File, str] = {}
    mains = set()
    for sample in samples.values():
        fields = [str(picture.entry.field) for picture in sample]
        main = main_field(fields)
        if main is None:
            raise UserError(
                f"{listing.path(sample[0].file)} is one of several pictures of a sample: "
                f"{listed(sorted(fields))}. Choose one, as data.include={min(fields)}, or all with "
                "'data.include=*' (for `check`, --include). To translate from one to another, "
                "unpack them into two folders."
            )
        mains.add(main)
        extras |= {p.file: name for p, name in zip(sample, fields, strict=True) if name != main}
    if not extras:
        return pictures
    names = sorted(set(extras.values()))
    for picture in pictures:  # a sample may have lost all but its mask
        if picture.entry.field is None and _field(picture) in set(names) - mains:
            extras[picture.file] = ""
    listing.leave_out(extras)
    listing.notes.append(
        f"Left out of the shards: each sample's {listed(names, 3)}. To train on such pictures, "
        f"set data.include={names[0]}."
    )
    return [picture for picture in pictures if picture.file not in extras]


def _field(picture: Candidate) -> str | None:
    """A picture's field or column, if it is in a shard."""
    if picture.entry.shard is None:
        return None
    return picture.entry.field or field_of(picture.file.name)


def _without_masks(
    listing: Listing, pictures: list[Candidate], layout: LayoutSettings
) -> list[Candidate]:
    roots = [source.path.name if len(listing.sources) > 1 else "" for source in listing.sources]
    loose = [p.file for p in pictures if p.entry.field is None]
    paths = [posixpath.join(roots[file.source], file.name) for file in loose]
    mask_paths = masks_among(paths, layout.masks)
    if not mask_paths:
        return pictures
    masks = dict.fromkeys(f for f, path in zip(loose, paths, strict=True) if path in mask_paths)
    listing.leave_out(masks)
    names = listed([listing.name(file) for file in masks], 2)
    listing.notes.append(f"Left out as masks: {names}. To train on them, set data.masks=keep.")
    return [picture for picture in pictures if picture.file not in masks]


def _apply_label_files(listing: Listing) -> None:
    """Give the files the classes in any dataset.json of StyleGAN's."""
    for index, name in listing.others:
        if posixpath.basename(name).lower() != LABEL_FILE:
            continue
        images = [file.name for file in listing.files if file.source == index]
        try:
            with guesses_noted(listing.notes):
                labels = stylegan_labels(listing.sources[index], name, images)
        except BadLabels as error:
            listing.label_faults.append(str(error))
            continue
        listing.files = [
            replace(file, label=labels[file.name])
            if file.source == index and file.name in labels
            else file
            for file in listing.files
        ]


def _check_shard_labels(listing: Listing) -> None:
    training = [file for file in listing.files if file.split == "train"]
    names = [listing.name(file) for file in training if file.label is None]
    if names and len({file.label for file in training} - {None}) > 1:
        listing.label_faults.append(f"Some samples have a class, but {listed(names, 3)} have none.")
