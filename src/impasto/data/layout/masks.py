"""Finds the masks, labels and other maps that lie beside a dataset's pictures.

A name such as masks/ or a_mask.png only raises the question. The files are left out where they
are plainly those of the pictures beside them; any other match is for data.masks to decide.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import takewhile

from impasto.core.errors import UserError, listed
from impasto.data.layout.settings import MaskMode
from impasto.data.names import PICTURE_WORDS, SPLITS, split_in, words_in

_ONE_TRAINER = {"masklabel", "condlabel"}  # the suffixes that OneTrainer gives its masks
_MAP_WORDS = {
    *_ONE_TRAINER,
    *("mask", "masks", "seg", "segs", "segmentation", "segmentations", "annotation", "annotations"),
    *("trimap", "trimaps", "matte", "mattes", "label", "labels", "labelmap", "labelmaps", "depth"),
    *("gt", "groundtruth", "truth", "flows", "alpha", "thumb", "thumbs", "thumbnail", "thumbnails"),
}
_ANY_MAP_WORD = re.compile("|".join(_MAP_WORDS), re.I)
# No class is called so. A folder beside it whose files have the same names holds something else.
_IMAGES_FOLDER = re.compile(r"(^|/)(images?|imgs?)/", re.I)
_HINT_WORDS = {"conditioning", "condition", "control", "hint", "guide", "canny", "pose"}
# The words that a picture's name and its mask's need not share. cp is Cellpose's.
_KIND_WORDS = _MAP_WORDS | PICTURE_WORDS | {"raw", "ground", "map", "maps", "cp"}

Subject = tuple[str, ...]
"""The words of a file's name that say what it shows."""


class UnclearMasks(UserError):
    """Some files may be masks, or pictures to train on."""


def masks_among(paths: Sequence[str], mode: MaskMode) -> set[str]:
    """The paths that are masks of other pictures: in masks/ beside images/, or a_mask.png."""
    has_sign = any(map(_ANY_MAP_WORD.search, paths)) or any(map(_IMAGES_FOLDER.search, paths))
    if mode == "keep" or not has_sign:
        return set()
    in_folders = _in_mask_folders(paths, 0, mode)
    return in_folders | _beside_pictures([path for path in paths if path not in in_folders], mode)


def main_field(fields: Collection[str]) -> str | None:
    """Which of a sample's pictures in a shard is the picture itself. None if that is unclear."""
    if "" in fields:
        return ""
    candidates = [field for field in fields if field.lower() in PICTURE_WORDS]
    if not candidates:
        hints = _MAP_WORDS | _HINT_WORDS
        candidates = [field for field in fields if hints.isdisjoint(words_in(field))]
    return candidates[0] if len(candidates) == 1 else None


def _in_mask_folders(paths: Sequence[str], start: int, mode: MaskMode) -> set[str]:
    """The paths in folders of masks, below the folder that is their first `start` characters."""
    folders = defaultdict(list)
    for path in paths:
        name, slash, _ = path[start:].partition("/")
        folders[name if slash else ""].append(path)
    plain = [name for name in folders if _MAP_WORDS.isdisjoint(words_in(name))]
    images = next((name for name in folders if _IMAGES_FOLDER.match(f"{name}/")), None)

    @cache
    def subjects_in(name: str) -> list[Subject]:
        return [_subject(path, name) for path in folders[name]]

    @cache
    def stems_in(name: str) -> set[str]:
        return {posixpath.splitext(path[start + len(name) :])[0] for path in folders[name]}

    masks: set[str] = set()
    for name in filter(None, folders):
        is_masks = False
        if plain and name not in plain:
            is_masks = _holds_masks(name, plain, subjects_in, mode)
        elif images and name != images and not split_in(name):
            is_masks = 2 * len(stems_in(name) & stems_in(images)) >= len(folders[name])
            if is_masks:
                _require_decision(f"the folder {name}, beside {images}, holds masks", mode)
        if is_masks:
            masks.update(folders[name])
        else:
            masks |= _in_mask_folders(folders[name], start + len(name) + 1, mode)
    return masks


def _holds_masks(
    folder: str,
    siblings: Sequence[str],
    subjects_in: Callable[[str], list[Subject]],
    mode: MaskMode,
) -> bool:
    """Whether a folder that has a word such as mask in its name is no class of pictures."""
    subjects = subjects_in(folder)
    known = {name: set(subjects_in(name)) for name in siblings}
    partners = [name for name in siblings if not known[name].isdisjoint(subjects)]
    matches = set().union(*(known[name] for name in partners))
    has_partners = 2 * sum(subject in matches for subject in subjects) >= len(subjects)

    def names_no_class(name: str) -> bool:
        """As images/ does; or train/, beside train_masks/. leftImg8bit is Cityscapes'."""
        words = set(words_in(name)) - PICTURE_WORDS - SPLITS.keys()
        return words <= set(words_in(folder)) or name == "leftImg8bit"

    if has_partners and all(map(names_no_class, partners)):
        return True
    if folder.lower() == "masks" and {name.lower() for name in siblings} == {"images"}:
        return True
    of_pictures = [name for name in siblings if PICTURE_WORDS.intersection(words_in(name))]
    if not has_partners and not any(map(names_no_class, of_pictures)):
        return False
    names = listed([name or "the pictures" for name in siblings], 3)
    _require_decision(f"the folder {folder}, beside {names}, holds masks", mode)
    return True


def _beside_pictures(paths: Sequence[str], mode: MaskMode) -> set[str]:
    """The files that are named as a picture of their folder is, with a word such as mask."""
    suspects = filter(_ANY_MAP_WORD.search, paths)
    kinds = {path: _MAP_WORDS.intersection(_words(path)) for path in suspects}
    marked = {path: kind for path, kind in kinds.items() if kind}
    folders = set(map(posixpath.dirname, marked))
    pictures = [path for path in paths if path not in marked and posixpath.dirname(path) in folders]
    known = {(posixpath.dirname(path), _subject(path)) for path in pictures}
    partners = {}
    for path in marked:
        for subject in (_subject(path), _subject_before_kind(path)):
            if (posixpath.dirname(path), subject) in known:
                partners[path] = posixpath.dirname(path), subject

    masks = {path for path, kind in marked.items() if kind & _ONE_TRAINER and pictures}
    matched = sorted(partners.keys() - masks)
    if not matched:
        return masks
    if 2 * len(set(partners.values())) >= len(pictures):  # so one without a picture is a mask too
        used = set().union(*(marked[path] for path in partners))
        return masks | {path for path, kind in marked.items() if kind & used}
    _require_decision(f"files such as {listed(matched, 3)} are masks of other pictures", mode)
    return masks | set(matched)


def _require_decision(question: str, mode: MaskMode) -> None:
    if mode == "auto":
        raise UnclearMasks(
            f"It is unclear whether {question}. Set data.masks=skip to leave those out, or "
            "data.masks=keep to train on them (for `check`, --masks)."
        )


def _words(path: str) -> list[str]:
    return words_in(posixpath.splitext(posixpath.basename(path))[0])


def _subject(path: str, folder: str = "") -> Subject:
    """What a picture and its mask share: img_07.jpg and 07_mask.png both give 07.

    A name may end by repeating its `folder`, as Cityscapes' gtFine/07_gtFine_color.png does.
    """
    if folder:
        path = path.replace(f"_{folder}", "")
    return tuple(word for word in _words(path) if word not in _KIND_WORDS)


def _subject_before_kind(path: str) -> Subject | None:
    """The subject of one of a picture's several masks: a_mask_2.png gives a."""
    start = takewhile(lambda word: word not in _MAP_WORDS, _words(path))
    return tuple(word for word in start if word not in _KIND_WORDS) or None
