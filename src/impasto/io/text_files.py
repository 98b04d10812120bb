"""Decodes text files, and tells the user when the encoding was a guess."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from charset_normalizer import CharsetMatch, from_bytes

from impasto.core.errors import UserError, listed
from impasto.core.notices import warn

# Lower ranks go first. The library's own order takes "½ cup" in UTF-8 for Windows-1252, and
# "café" in Windows-1252 for UTF-16.
_RANKS = {"utf_32": 0, "utf_16": 0, "utf_8": 0, "cp1252": 1, "utf_16_le": 2, "utf_16_be": 2}
_GUESSES = {"cp1252": "Windows-1252", "utf_16_le": "UTF-16 LE", "utf_16_be": "UTF-16 BE"}
_MOST_CHAOS = 0.5  # of a guess; Russian that is read as Windows-1252 mostly has more
# What other code pages give when they are read as Windows-1252: a sign between two letters, as
# in the Polish "ma\xb3y", or four accented letters in a row, or three that are a word.
_GARBLED = re.compile(
    r"[A-Za-z\xc0-\xff][\xa1-\xac\xaf-\xb3\xb6\xb8-\xbf][a-z\xdf-\xff]"
    r"|[\xc0-\xff]{4}|\b[\xc0-\xff]{3}\b"
)
# What a Western name lacks: bytes that begin kana and kanji, or three accents in a row; and a
# word that is all small accented letters after its first.
_SHIFT_JIS = re.compile(rb"[\x81-\x83\x86-\x89\x8b]|[\x80-\xff]{3}")
_CYRILLIC = re.compile(rb"(?<![\x80-\xff])[\xc0-\xff][\xe0-\xff]{2,}(?![\x80-\xff])")


class _Guess(NamedTuple):
    encoding: str
    example: str


_gathered: ContextVar[dict[str, _Guess] | None] = ContextVar("gathered", default=None)


def decode_text(content: bytes, name: object) -> str:
    """The text of the file `name`, with every line ending in a line feed."""
    matches = from_bytes(content, cp_isolation=list(_RANKS), threshold=math.inf)
    texts = ((match, str(match).rstrip("\x1a\0")) for match in matches)
    match, text = min(
        texts, key=lambda t: ("\0" in t[1], _RANKS[t[0].encoding]), default=(None, "")
    )
    if match is None or _is_garbled(match, text):
        raise UserError(f"Cannot tell the encoding of {name}. Save it as UTF-8.")
    if match.encoding in _GUESSES:
        start = max(0, next((n for n, letter in enumerate(text) if not letter.isascii()), 0) - 15)
        guess = _Guess(_GUESSES[match.encoding], " ".join(text[start : start + 40].split()))
        gathered = _gathered.get()
        if gathered is None:
            warn(_in_words({str(name): guess}))
        else:
            gathered[str(name)] = guess
    text = text.replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")  # where two files were joined
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _is_garbled(match: CharsetMatch, text: str) -> bool:
    if match.encoding == "cp1252" and _GARBLED.search(text):
        return True
    return match.encoding in _GUESSES and match.chaos > _MOST_CHAOS


def decode_name(content: bytes) -> list[str]:
    """A name in each encoding that it may be in, the likeliest first.

    It is too short for the library to tell. A name that the user types may match any of them.
    """
    encodings = ["utf_8", "cp1252", "cp932", "gbk", "cp949", "big5", "cp1251"]
    if _CYRILLIC.search(content):
        encodings.insert(1, "cp1251")
    elif _SHIFT_JIS.search(content):
        encodings.insert(1, "cp932")
    names = [content.decode(encoding, "replace") for encoding in encodings]
    return [name for name in dict.fromkeys(names) if "\ufffd" not in name] or names[:1]


@contextmanager
def guesses_noted(notes: list[str]) -> Iterator[None]:
    """For reading many files: their guessed encodings become one line of `notes`."""
    guesses: dict[str, _Guess] = {}
    token = _gathered.set(guesses)
    try:
        yield
    finally:
        _gathered.reset(token)
        if guesses:
            notes.append(_in_words(guesses))


def _in_words(guesses: dict[str, _Guess]) -> str:
    encodings = " or ".join(sorted({guess.encoding for guess in guesses.values()}))
    return (
        f"Not UTF-8, so read as {encodings}: {listed(list(guesses), 3)}. If "
        f'"{next(iter(guesses.values())).example}" looks wrong, save the text as UTF-8.'
    )
