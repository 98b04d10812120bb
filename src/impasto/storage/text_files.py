"""Text files, however an editor or a spreadsheet has saved them."""

import codecs
import re
from typing import NamedTuple

from impasto.core.errors import UserError

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Decoded(NamedTuple):
    text: str
    is_guess: bool
    """It is not Unicode, and was taken for Windows-1252."""


def unicode_encoding(content: bytes) -> str:
    """By the byte-order mark; failing that, by where the zeros are."""
    for mark, name in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return name
    even, odd = (content[start:4096:2].count(0) for start in (0, 1))
    if max(even, odd) > len(content[:4096]) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def decode_text(content: bytes, name: object) -> Decoded:
    """Every line ends in a line feed afterwards."""
    try:
        text, is_guess = content.decode(unicode_encoding(content)), False
    except UnicodeDecodeError:
        text, is_guess = content.decode("cp1252", errors="replace"), True
        # In a Western language, accents do not come four in a row. In Cyrillic or Chinese they do.
        is_partly_utf8 = not content.decode(errors="ignore").isascii()
        if (
            is_partly_utf8
            or re.search(rb"[\x80-\xff]{4}", content)
            or "\N{REPLACEMENT CHARACTER}" in text
            or "\0" in text
        ):
            raise UserError(f"Cannot tell the encoding of {name}. Save it as UTF-8.") from None
    text = text.replace("\N{ZERO WIDTH NO-BREAK SPACE}", "")  # where two files were joined
    return Decoded(text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0"), is_guess)
