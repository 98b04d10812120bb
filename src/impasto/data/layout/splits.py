"""Tells the folders that are splits, such as train/ and cats_val/, from those that are classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from impasto.core.errors import UserError, listed
from impasto.data.names import PICTURE_WORDS, SPLITS, WORD, words_in

Folders = tuple[str, ...]
"""The folders above a file, outermost first."""
Mode = Literal["auto"] | bool
"""The setting data.splits."""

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


def places_of(counts: Mapping[Folders, int], mode: Mode) -> dict[Folders, Place]:
    """The split of each folder of one root. `counts` are their numbers of pictures."""
    places = {folders: Place("train", folders) for folders in counts}
    waiting = [(0, list(counts))] if mode is not False else []
    while waiting:
        depth, group = waiting.pop()
        below = defaultdict(list)
        for folders in group:
            below[folders[depth] if len(folders) > depth else ""].append(folders)
        splits = {}
        if len(below) > 1:
            splits = _splits_among(below.keys() - {""}, mode)
            if not splits and len(group) == len(counts):
                splits = _lone_train(below, counts, depth, mode)
        has_train = any(name.split == "train" for name in splits.values())
        for name, inside in below.items():
            if name in splits:
                places |= {folders: _within(folders, depth, splits[name]) for folders in inside}
            elif has_train:
                places |= {folders: Place(None, folders) for folders in inside}
            elif name:
                waiting.append((depth + 1, inside))
    return places


def splits_of_roots(names: Collection[str], mode: Mode) -> dict[str, str]:
    """The splits that the names of several roots stand for, as cats_train and cats_val do."""
    if mode is False:
        return {}
    return {name: found.split for name, found in _splits_among(set(names), True).items()}


def _within(folders: Folders, depth: int, name: _Name) -> Place:
    inside = folders[depth + 1 :]
    if inside[:1] == folders[depth : depth + 1]:  # a zip file, unpacked into a folder of its name
        inside = inside[1:]
    rest = (name.rest,) if name.rest else ()
    return Place(name.split, (*folders[:depth], *rest, *inside))


def _splits_among(siblings: Collection[str], mode: Mode) -> dict[str, _Name]:
    """The splits among folders that lie side by side. There are none unless one is held out."""
    names = _parsed(siblings, _WORDS | _BESIDE_TRAIN)
    if not any(name.split == "train" for name in names.values()):
        names = _parsed(siblings, _WORDS)
    if "invalid" in map(str.lower, siblings):
        names = {folder: name for folder, name in names.items() if folder.lower() != "valid"}
    held_out = {folder: name for folder, name in names.items() if name.split != "train"}
    if not held_out:
        return {}
    subjects = {name.rest.lower() for name in names.values() if name.split == "train"}
    others = {folder for folder in siblings if folder not in names}
    if subjects and not others:
        if len({name.split for name in names.values()}) == len(names):  # so none is a class
            return {folder: name._replace(rest="") for folder, name in names.items()}
        return names
    validates = any(name.split == "val" for name in held_out.values())
    if subjects & {name.rest.lower() for name in held_out.values()} or (
        "" in subjects and validates
    ):
        # seg_pred belongs with seg_train. dogs, beside cats_train, may be meant for training.
        strays = [folder for folder in others if not any(s in folder.lower() for s in subjects)]
        _require_decided([*names, *strays] if strays else [], mode)
        return names
    # No folder is for training, so this is val/ beside classes, or cats_val/ beside cats/.
    bare = set(map(str.lower, others))
    plain = {folder: name for folder, name in held_out.items() if not name.rest}
    partnered = {folder: name for folder, name in held_out.items() if name.rest.lower() in bare}
    if 4 * len(partnered) < len(siblings):  # test_tube beside tube, among many classes
        _require_decided(partnered, mode)
    validating = {
        folder: name
        for folder, name in held_out.items()
        if words_in(folder)[-1] in ("val", "validation") and folder not in plain | partnered
    }
    _require_decided(validating, mode)
    return plain | partnered | validating


def _lone_train(
    below: Mapping[str, list[Folders]], counts: Mapping[Folders, int], depth: int, mode: Mode
) -> dict[str, _Name]:
    """train/ with no val/ or test/ beside it, if it is a split and not the vehicle."""
    names = {
        folder: name
        for folder, name in _parsed(below, _WORDS).items()
        if name == _Name("train", "")
    }
    others = below.keys() - names.keys() - {""}
    if not names:
        return {}
    sizes = Counter({name: sum(counts[folders] for folders in below[name]) for name in below})
    is_most = 2 * sum(sizes[name] for name in names) > sizes.total()
    if mode is True or (is_most and not others):
        return names
    nested = {name for name in below if any(len(folders) > depth + 1 for folders in below[name])}
    if is_most and nested and nested <= names.keys():  # it has classes, and the others have none
        return names
    if is_most or len(others) == 1:
        _require_decided([*names, *others], mode)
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


def _require_decided(unclear: Collection[str], mode: Mode) -> None:
    if unclear and mode == "auto":
        raise UserError(
            f"It is unclear whether the folders {listed(sorted(unclear), 5)} are splits or "
            "classes. Set data.splits=true to read train, val and test in their names as splits, "
            "or data.splits=false to train on all of them (for `check`, --splits)."
        )
