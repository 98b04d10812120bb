"""Tells the folders that are splits, such as train/ and cats_val/, from those that are classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from impasto.core.errors import UserError, listed
from impasto.data.layout.settings import SplitMode
from impasto.data.names import PICTURE_WORDS, SPLITS, WORD, split_in, words_in

Folders = tuple[str, ...]
"""The folders above a file, outermost first."""

_WORDS = SPLITS | {f"{word}set": split for word, split in SPLITS.items()}
# These have other meanings too, so they count only beside a folder to train on.
_BESIDE_TRAIN = {"dev": "val", "eval": "val", "evaluation": "val", "holdout": "test"}
_BESIDE_TRAIN |= {"tr": "train", "ts": "test"}  # nnU-Net's imagesTr and imagesTs
_FILLERS = PICTURE_WORDS | {"set", "dataset", "split"}


class Place(NamedTuple):
    split: str | None
    """None for a folder that lies beside the splits, and is in none."""
    folders: Folders
    """The folders without the names of splits. The first that differs between files is a class."""


class _Name(NamedTuple):
    """A folder's name that has a word for a split."""

    split: str
    rest: str
    """The name without that word; empty if it says nothing else, as in training_set."""


def places_of(counts: Mapping[Folders, int], mode: SplitMode) -> dict[Folders, Place]:
    """The split of each folder of one root. `counts` are their numbers of pictures."""
    places = {folders: Place("train", folders) for folders in counts}
    if mode is False:
        return places
    waiting = [(0, list(counts))]
    while waiting:
        depth, group = waiting.pop()
        below = defaultdict(list)
        for folders in group:
            below[folders[depth] if len(folders) > depth else ""].append(folders)
        splits = {}
        if len(below) > 1:
            splits = _splits_among(below.keys() - {""}, mode)
            if not splits and len(group) == len(counts):
                sizes = {name: sum(counts[folders] for folders in below[name]) for name in below}
                splits = _lone_train(sizes, mode)
        has_train = any(name.split == "train" for name in splits.values())
        for name, inside in below.items():
            if name in splits:
                places |= {folders: _within(folders, depth, splits[name]) for folders in inside}
            elif has_train:
                places |= {folders: Place(None, folders) for folders in inside}
            elif name:
                waiting.append((depth + 1, inside))
    return places


def splits_of_roots(names: Collection[str], mode: SplitMode) -> dict[str, str]:
    """The splits that the names of several roots stand for, as cats_train and cats_val do."""
    if mode is False:
        return {}
    return {
        root: name.split for root, name in _splits_among(set(names), mode, are_roots=True).items()
    }


def _within(folders: Folders, depth: int, name: _Name) -> Place:
    inside = folders[depth + 1 :]
    if inside[:1] == folders[depth : depth + 1]:  # a zip file, unpacked into a folder of its name
        inside = inside[1:]
    rest = (name.rest,) if name.rest else ()
    return Place(name.split, (*folders[:depth], *rest, *inside))


def _splits_among(
    siblings: Collection[str], mode: SplitMode, *, are_roots: bool = False
) -> dict[str, _Name]:
    """The splits among folders that lie side by side. There are none unless one is held out.

    A held-out folder is plainly one if it has only a split's name, or if it has a partner to
    train on, as cats_val has in cats_train or cats. test_tube may as well be a class.
    """
    names = _parsed(siblings, _WORDS | _BESIDE_TRAIN)
    if not any(name.split == "train" for name in names.values()):
        names = _parsed(siblings, _WORDS)
    if "invalid" in map(str.lower, siblings):
        names = {folder: name for folder, name in names.items() if folder.lower() != "valid"}
    held_out = {name.rest.lower() for name in names.values() if name.split != "train"}
    if not held_out:
        return {}
    trained = {name.rest.lower() for name in names.values() if name.split == "train"}
    others = {folder.lower() for folder in siblings if folder not in names}
    if trained and not others:
        if len({name.split for name in names.values()}) == len(names):  # so none is a class
            return {folder: name._replace(rest="") for folder, name in names.items()}
        return names

    is_clear = held_out <= {"", *(trained or others)}
    if trained and not are_roots:
        # seg_pred belongs with seg_train. dogs, beside cats_train, may be meant for training.
        is_clear &= all(any(subject in folder for subject in trained) for folder in others)
    elif held_out != {""}:
        is_clear &= 4 * len(names) >= len(siblings)  # not test_tube beside tube, among many
    if not is_clear:
        _require_decision(siblings, mode)
    return names


def _lone_train(sizes: Mapping[str, int], mode: SplitMode) -> dict[str, _Name]:
    """train/ with no val/ or test/ beside it, if it is a split and not the vehicle.

    `sizes` are the numbers of pictures in each folder, and under "" that of the loose ones.
    """
    parsed = _parsed(sizes, _WORDS)
    names = {folder: name for folder, name in parsed.items() if name == _Name("train", "")}
    others = sizes.keys() - names.keys() - {""}
    has_most = 2 * sum(sizes[name] for name in names) > sum(sizes.values())
    if not names or mode is True or (has_most and not others):
        return names
    if has_most or len(others) == 1:
        _require_decision([*names, *others], mode)
    return {}


def _parsed(folders: Collection[str], known: Mapping[str, str]) -> dict[str, _Name]:
    names = {}
    for folder in sorted(folders):
        text = unicodedata.normalize("NFC", folder)
        matches = [match for match in WORD.finditer(text) if match[0].lower() in known]
        if not matches:
            continue
        word = matches[-1]
        rest = (text[: word.start()].rstrip("_-. ") + text[word.end() :]).strip("_-. ")
        if all(w in _FILLERS or re.fullmatch(r"20\d\d", w) for w in words_in(rest)):
            rest = ""
        names[folder] = _Name(known[word[0].lower()], rest)
    return names


def _require_decision(folders: Collection[str], mode: SplitMode) -> None:
    if mode == "auto":
        suspects_first = sorted(folders, key=lambda folder: (split_in(folder) is None, folder))
        raise UserError(
            f"It is unclear whether the folders {listed(suspects_first, 5)} are splits or "
            "classes. Set data.splits=true to read train, val and test in their names as splits, "
            "or data.splits=false to train on all of them (for `check`, --splits)."
        )
