"""Reading a form as people type it: AABA, "Intro Verse Chorus x2" or "Verse:16, Pre-chorus:4"."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from impasto.core.errors import UserError

_HELP = (
    'Give letters, as in AABA, or names, as in "Intro Verse Chorus". Verse:16 gives a section its '
    "bars, and Chorus x2 repeats one."
)
_NAMES = (
    "intro|verse|chorus|bridge|outro|coda|refrain|hook|solo|break|breakdown|drop|build|buildup|"
    "interlude|instrumental|head|fade|fadeout|tag|vamp|theme|trio|end|ending|prechorus|postchorus"
)
_SECTION = re.compile(
    r"(?:(?P<before>\d{1,4})[x×*](?=[^\W\d]))?(?P<name>[^\W\d_]+)(?P<number>\d{1,4})?"  # noqa: RUF001
    r"(?::(?P<bars>\d{1,4}))?(?:\*(?P<times>\d{1,4}))?"
)
# In this order, on the whole text.
_SPELLINGS = [
    (r"['′’‘\"`]", ""),  # noqa: RUF001
    (r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})", " "),
    (r"(?i)\b(pre|post)[\s_-]+(?=\w{3})", r"\1"),
    (r"(?i)\b(build|fade|break)[\s_-]+(up|out|in|down)\b", r"\1\2"),
    (r"(?i)\bmiddle[\s_-]*(8|eight)\b", "bridge"),
    (r"(?i)\b(?:final|last|first|second|third)\s+(?=\w{3})", ""),
    (r"(?i)\b(guitar|piano|sax|drum|bass|organ|synth|keys)\s+(solo|break)\b", r"\1\2"),
    (r"(?i)\b(?:part|section)\s+(?=[A-Z]\b)|(?<=\b[A-Z])[\s-]+(?:part|section)\b", ""),
    (r"(?i)(?<=verse)\s+(?:I|IV)\b|(?<=\w{3})\s+(?:II|III)\b", ""),
    (r"(?i)\s*[(\[]\s*(?:[x×*]\s*(\d+)|(\d+)\s*[x×])\s*[)\]]", r" x\1\2"),  # noqa: RUF001
    (r"(?i)\s*(?:[(\[:=]\s*(\d+)(?:\s*bars?)?(?:\s*[)\]])?|\s(\d+)\s*bars?\b)", r":\1\2"),
    (r"(?:\s*[×*]\s*|(?<=[\w)])\s*x\s*)(\d+)\b", r"*\1"),  # noqa: RUF001
    (r"\b(\d+)\s*[x×]\s+(?=[^\W\d])", r"\1x"),  # noqa: RUF001
    (r"(?<=[^\W\d])[\s_]+(\d+)(?![\dx×])", r"\1"),  # noqa: RUF001
]
_BETWEEN_SECTIONS = re.compile(r"[,;|/>→+、\n]|\s[-–—]+\s")  # noqa: RUF001
_BETWEEN_WORDS = re.compile(r"[\s_.()\[\]–—-]+|(?<=\d)(?=[A-Z])")  # noqa: RUF001
_MOST_SECTIONS = 2000


class Named(NamedTuple):
    """A section as it was typed. One whose name and length have come before returns."""

    name: str
    bars: int | None = None


def read_form(form: str) -> list[Named]:
    text = unicodedata.normalize("NFKC", str(form))
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    words = list(_words(text))
    sections: list[Named] = []
    numbers: Counter[str] = Counter()
    for word in words:
        match = _SECTION.fullmatch(word)
        if not match:
            raise UserError(f"Cannot read {form!r} as a form, at {word!r}. {_HELP}")
        names = _names_in(match["name"], is_alone=len(words) == 1)
        numbers.update(names)
        # A number may count a section's returns, as in "Verse 1, Verse 2". Any other is ambiguous.
        if int(match["number"] or 0) > numbers[names[-1]]:
            raise UserError(f"Cannot read {form!r} as a form, at the number in {word!r}. {_HELP}")
        bars = int(match["bars"]) if match["bars"] else None
        times = int(match["before"] or 1) * int(match["times"] or 1)
        if bars == 0 or not 0 < times * len(names) <= _MOST_SECTIONS - len(sections):
            raise UserError(f"Cannot make {word!r} of the form {form!r}. {_HELP}")
        sections += [Named(name, bars) for name in names] * times
    if not sections:
        raise UserError(f"Cannot read {form!r} as a form. {_HELP}")
    return sections


def _words(text: str) -> Iterator[str]:
    """Between commas and the like, several words are one name, unless each is a section's own."""
    groups = _BETWEEN_SECTIONS.split(text)
    for group in groups:
        words = list(filter(None, _BETWEEN_WORDS.split(group)))
        names = [re.sub(r"^\d+x|[\d:*]+", "", word) for word in words]
        are_apart = all(map(_is_known, names)) or all(map(_is_letters, names))
        if len(groups) == 1 or are_apart:
            yield from words
        else:
            yield "".join(words)


def _names_in(word: str, *, is_alone: bool) -> list[str]:
    """A word's letters, if each is a section; or else the word."""
    if _is_letters(word):
        return list(word.casefold())
    if is_alone and word.isascii() and not word.istitle() and not _is_known(word):
        raise UserError(
            f"Cannot tell whether {word!r} is one section or {len(word)}. Give the form as "
            f'"{" ".join(word.upper())}" or as {word.title()}.'
        )
    return [word.casefold()]


def _is_known(word: str) -> bool:
    return bool(re.fullmatch(_NAMES, word.casefold()))


def _is_letters(word: str) -> bool:
    """Whether it is such as ABAC or XYX; or IVCVCO, the initials of sections."""
    if not word.isascii() or _is_known(word):
        return False
    if len(word) == 1 or string.ascii_uppercase.startswith("".join(dict.fromkeys(word.upper()))):
        return True
    has_one_case = word.isupper() or word.islower()
    return has_one_case and bool(re.fullmatch(r"I?(?:[A-H]+|[^EIOU]+)O?", word.upper()))
