"""The words in names of files and folders that tell A from B, as in 0001x4.png or target_001."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from impasto.data.names import common_start

# Of any two of these words, the one from the earlier row is A.
_ROLES = (
    ("input", "source", "src", "before", "lr", "lq", "low", "noisy", "blur", "blurry", "hazy"),
    ("label", "mask", "sketch", "edge", "hint", "condition", "conditioning_image"),
    ("img", "image", "photo"),
    ("target", "output", "after", "gt", "groundtruth", "hr", "hq", "high", "clean", "sharp"),
)
RANKS = {word + end: n for n, row in enumerate(_ROLES) for word in row for end in ("", "s")}
PHOTO_ROLES = {word for word, rank in RANKS.items() if rank == 2}
"""The roles that say only that something is a picture, and so may be A or B."""
_CUSTOMARY_MARKS = {
    *RANKS,
    *("a", "b", "in", "out", "raw", "ref", "reference", "ground", "truth", "normal", "original"),
    *("bicubic", "lrbi", "lrbic", "lowres", "highres", "small", "large", "degraded", "restored"),
    *("noise", "denoised", "blurred", "rain", "norain", "dark", "bright"),
}
_WORD = re.compile(r"[^\W\d_]+|\d+")
# As in 0001x4, 0001x4m, 0001x4w1, X4/0001, 0001_LR4 and 0001_4x.
_SCALE = re.compile(r"(?:x|lr)(?:16|[2-8])(?!\d)(?:[a-z]\d?$)?|(?<!\d)(?:16|[2-8])x(?![^\W_])")


class Unmarked(NamedTuple):
    """The names of A and of B, without the parts that all names of one side share."""

    a: list[str]
    b: list[str]
    marks: frozenset[str]
    """The parts that were taken out."""

    @property
    def has_customary_marks(self) -> bool:
        """Whether no mark might name a subject, as cat and dog would."""
        return all(mark in _CUSTOMARY_MARKS or _SCALE.fullmatch(mark) for mark in self.marks)


def tokens_of(name: str) -> list[str]:
    """Runs of letters in lower case, and numbers without leading zeros."""
    return [word.lstrip("0") or "0" for word in _WORD.findall(name.lower())]


def scales_in(name: str) -> set[str]:
    return set(_SCALE.findall(name.lower()))


def unmarked(a: Sequence[str], b: Sequence[str]) -> Unmarked:
    """Take the marks out of two lists of names, so that partners are left with the same one."""
    scales_a, words_a = _without_scale(a)
    scales_b, words_b = _without_scale(b)
    marks = scales_a ^ scales_b
    marks_a, marks_b = _marks_of(words_a, words_b), _marks_of(words_b, words_a)
    words_a = [[word for word in name if word not in marks_a] for name in words_a]
    words_b = [[word for word in name if word not in marks_b] for name in words_b]
    marks |= marks_a | marks_b
    if set(map(tuple, words_a)).isdisjoint(map(tuple, words_b)):  # as in 01_ch0 and 01_ch1
        ends_a, words_a = _without_common_ends(words_a)
        ends_b, words_b = _without_common_ends(words_b)
        marks |= ends_a | ends_b
    return Unmarked([*map(" ".join, words_a)], [*map(" ".join, words_b)], frozenset(marks))


def _without_scale(names: Sequence[str]) -> tuple[set[str], list[list[str]]]:
    """The scales that all the names give, and the other words of each name."""
    scales = set.intersection(*map(scales_in, names))

    def blanked(match: re.Match[str]) -> str:
        return " " if match[0] in scales else match[0]

    return scales, [tokens_of(_SCALE.sub(blanked, name.lower())) for name in names]


def _marks_of(names: Sequence[list[str]], others: Sequence[list[str]]) -> set[str]:
    """The words, but not the numbers, that are in all of `names` and in none of the `others`."""
    shared = set.intersection(*map(set, names)).difference(*others)
    return {word for word in shared if word.isalpha()}


def _without_common_ends(names: list[list[str]]) -> tuple[set[str], list[list[str]]]:
    """The words that all the names begin or end with, and what lies between."""
    if len(set(map(tuple, names))) < 2:
        return set(), names
    start = common_start(names)
    rests = [name[len(start) :] for name in names]
    end = common_start([rest[::-1] for rest in rests])
    return {*start, *end}, [rest[: len(rest) - len(end)] for rest in rests]
