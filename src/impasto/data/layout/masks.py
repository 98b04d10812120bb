"""Finds the masks, labels and other maps that lie beside a dataset's pictures."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

from impasto.core.errors import UserError, listed
from impasto.data.names import PICTURE_WORDS, SPLITS, words_in

Mode = Literal["auto", "skip", "keep"]
"""The setting data.masks."""

_ONE_TRAINER = {"masklabel", "condlabel"}
_MASKS = _ONE_TRAINER | {
    word + plural
    for word in ("mask", "seg", "segmentation", "annotation", "trimap", "matte", "labelmap")
    for plural in ("", "s")
}
# These are also the subjects of pictures, or the pictures to train on, so names must match too.
_MAPS = _MASKS | {"label", "labels", "depth", "gt", "groundtruth", "truth", "flows", "alpha"}
_MAPS |= {"thumb", "thumbs", "thumbnail", "thumbnails"}
_ANY_MAP = re.compile("|".join(_MAPS), re.I)
_INPUTS = {"input", "inputs", "raw", "source", "src"}
_HINTS = _MAPS | {"conditioning", "condition", "control", "hint", "guide", "canny", "pose"}
_QUALIFIERS = {"ground", "cp", "map", "maps", "tr", "ts"}
_CITYSCAPES = {"leftimg8bit": "images", "gtfine": "masks", "gtcoarse": "masks"}


class UnclearMasks(UserError):
    """Some files may be masks, or pictures to train on."""


def masks_among(paths: Sequence[str], mode: Mode) -> set[str]:
    """The paths that are masks of other pictures: in masks/ beside images/, or a_mask.png."""
    if mode == "keep" or not any(map(_ANY_MAP.search, paths)):
        return set()
    in_folders = _in_folders(paths, mode)
    return in_folders | _beside_pictures([path for path in paths if path not in in_folders], mode)


def main_field(fields: Collection[str]) -> str | None:
    """Which of a sample's pictures in a shard is the picture itself. None if that is unclear."""
    plain = [field for field in fields if not field or field.lower() in PICTURE_WORDS]
    if "" in plain:
        return ""
    found = plain or [field for field in fields if _HINTS.isdisjoint(words_in(field))]
    return found[0] if len(found) == 1 else None


def _in_folders(paths: Sequence[str], mode: Mode) -> set[str]:
    masks: set[str] = set()
    waiting = [(0, list(paths))]
    while waiting:
        start, group = waiting.pop()
        below = defaultdict(list)
        for path in group:
            name, slash, _ = path[start:].partition("/")
            below[name if slash else ""].append(path)
        words = {name: set(words_in(_CITYSCAPES.get(name.lower(), name))) for name in below}
        others = [name for name in below if _MAPS.isdisjoint(words[name])]
        candidates = [name for name in below if others and words[name] & _MAPS]
        known = {other: set(map(_subject, below[other])) for other in others if candidates}
        for name in candidates:
            subjects = Counter(map(_subject, below[name]))
            partners = [other for other in others if not known[other].isdisjoint(subjects)]
            matched = subjects.keys() & set().union(*(known[other] for other in partners))
            has_partners = 2 * sum(subjects[subject] for subject in matched) >= subjects.total()
            siblings = [words[other] for other in (partners if has_partners else others)]
            verdict = _holds_masks(words[name], siblings, has_partners)
            if verdict is None:
                folders = listed([other or "the pictures" for other in others], 3)
                verdict = _decided(f"the folder {name}, beside {folders}, holds masks", mode)
            if verdict:
                masks.update(below.pop(name))
        waiting += [(start + len(name) + 1, inside) for name, inside in below.items() if name]
    return masks


def _holds_masks(words: set[str], siblings: Sequence[set[str]], has_partners: bool) -> bool | None:
    """Whether a folder holds masks, by the words of its name and its siblings'. None if unclear.

    `has_partners` says that most of its files are named as those of the siblings are.
    """
    is_mask = bool(words & _MASKS)
    picture_words = PICTURE_WORDS | _INPUTS if is_mask else PICTURE_WORDS
    subject = words - _MAPS - _QUALIFIERS - PICTURE_WORDS - SPLITS.keys()
    rests = [sibling - subject - _QUALIFIERS - SPLITS.keys() for sibling in siblings]
    is_among_classes = sum(not rest <= picture_words for rest in rests) >= 3
    is_beside_images = any(rest and rest <= picture_words for rest in rests)
    # As train_masks/ beside train/, or masks/ among the pictures themselves.
    is_beside_its_subject = not all(rests)
    if has_partners and (is_beside_images or is_beside_its_subject):
        return None if is_among_classes else True
    if is_among_classes:
        return False
    if is_beside_images:
        return True if is_mask and not subject else None
    return None if has_partners and not subject else False


def _beside_pictures(paths: Sequence[str], mode: Mode) -> set[str]:
    """The files that are named as a picture of their folder is, with a word such as mask."""
    kinds = {path: _MAPS.intersection(_words(path)) for path in paths if _ANY_MAP.search(path)}
    named = {path: kind for path, kind in kinds.items() if kind}
    folders = set(map(posixpath.dirname, named))
    pictures = [p for p in paths if p not in named and posixpath.dirname(p) in folders]
    known = {(posixpath.dirname(path), _subject(path)) for path in pictures}
    partners = {}
    for path in named:
        folder = posixpath.dirname(path)
        if found := known & {(folder, _subject(path)), (folder, _before_the_mask(path))}:
            partners[path] = min(found)
    masks = {path for path, kind in named.items() if kind & _ONE_TRAINER and pictures}
    if not (unsure := sorted(partners.keys() - masks)):
        return masks
    if 2 * len(set(partners.values())) >= len(pictures):
        used = set().union(*(named[path] for path in partners))
        return masks | {path for path, kind in named.items() if kind & used}
    if _decided(f"files such as {listed(unsure, 3)} are masks of other pictures", mode):
        return masks | set(unsure)
    return masks


def _decided(question: str, mode: Mode) -> bool:
    if mode == "auto":
        raise UnclearMasks(
            f"It is unclear whether {question}. Set data.masks=skip to leave those out, or "
            "data.masks=keep to train on them (for `check`, --masks)."
        )
    return True


def _words(path: str) -> list[str]:
    return words_in(posixpath.splitext(posixpath.basename(path))[0])


def _subject(path: str) -> tuple[str, ...]:
    """What a picture and its mask share: img_07.jpg and 07_mask.png both give 07."""
    return _without_kinds(_words(path))


def _before_the_mask(path: str) -> tuple[str, ...] | None:
    """The subject of one of several masks, such as a_mask_2.png."""
    words = _words(path)
    first = next(place for place, word in enumerate(words) if word in _MAPS)
    return _without_kinds(words[:first]) or None


def _without_kinds(words: Iterable[str]) -> tuple[str, ...]:
    kinds = _MAPS, PICTURE_WORDS, _QUALIFIERS, ("raw",)
    return tuple(word for word in words if not any(word in kind for kind in kinds))
