"""The words in the names of files and folders, and the ones that stand for a split."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import takewhile

SPLITS = {  # the years are COCO's
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **{f"{name}{year}": name for name in ("train", "val", "test") for year in (2014, 2015, 2017)},
}
PICTURE_WORDS = frozenset(
    word + plural
    for word in ("image", "img", "photo", "picture", "pic", "frame", "scan", "original", "orig")
    for plural in ("", "s")
) | {"rgb", "color", "colour", "sat", "data", "jpg", "jpeg", "png", "webp", "tif", "tiff"}
"""Words that say only that something is a picture."""

WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![^\W\d_A-Z])|\d+")


def words_in(name: str) -> list[str]:
    """The words and numbers of a name, in lower case: trainA_2 has train, a and 2."""
    return [word.lower() for word in WORD.findall(unicodedata.normalize("NFC", name))]


def common_start(paths: Collection[Sequence[str]]) -> list[str]:
    """The folders, or the words, with which all of these sequences begin."""
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*paths, strict=False))
    return [column[0] for column in columns]


def sample_key(path: str) -> str:
    """WebDataset's key of a file: its path up to the first dot of its name."""
    folder, slash, name = path.rpartition("/")
    return folder + slash + name.partition(".")[0]


def field_of(path: str) -> str | None:
    """What stands between a file's key and its suffix: mask, in 0001.mask.png.

    None if that is no single word, so that the dots are part of a name, as in 2024.05.01.jpg.
    """
    between = path[len(sample_key(path)) + 1 :].rpartition(".")[0]
    return between if re.fullmatch(r"([A-Za-z][\w-]*)?", between) else None


def split_in(name: str) -> str | None:
    """The split that the last such word of a name stands for, as in imagenet-validation-07."""
    return next((SPLITS[word] for word in reversed(words_in(name)) if word in SPLITS), None)


def class_name(value: object) -> str | None:
    """The class that a number or a name stands for. pandas stores whole numbers as floats."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, int | str) else None
