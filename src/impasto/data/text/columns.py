"""Chooses the column of a table that names the pictures, and those that hold captions."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from impasto.core.errors import UserError, listed, suggestion
from impasto.data.pixels.decoding import SUFFIXES
from impasto.data.text.captions import texts_in

_FILES = (
    *("filename", "file", "filepath", "path", "image", "imagepath", "imagefile", "imagename"),
    *("img", "imageid"),
)
_TEXTS = ("text", "caption", "prompt", "description", "sentence", "comment")
# What is often said of pictures, and is no caption.
_OTHERS = (
    *("label", "class", "classname", "category", "split", "id", "license", "licence"),
    *("author", "artist", "photographer", "source"),
)
_LOOKED_AT = 200


class Record(NamedTuple):
    line: int
    fields: dict[str, Any]


class Columns(NamedTuple):
    file: str
    texts: list[str]


def is_picture(value: object) -> bool:
    return isinstance(value, str) and re.sub(r"#\d+$", "", value.strip()).lower().endswith(SUFFIXES)


def is_file_column(column: str) -> bool:
    return _kind(column) in _FILES


def is_text_column(column: str) -> bool:
    return _kind(column) in _TEXTS


def _kind(column: str) -> str:
    """`Captions` and `caption_2` are both of the kind `caption`."""
    plain = re.sub(r"[\W_]|\d+$", "", column.strip().lower())
    return plain if plain == "class" else plain.removesuffix("s")


def has_captions(records: Sequence[Record], wanted: str | None) -> bool:
    """Whether a table that may be about anything plainly pairs pictures with captions."""
    columns = _names(records)
    has_text = wanted in columns if wanted else any(map(is_text_column, columns))
    return has_text and any(_mostly(is_picture, records, column) for column in columns)


def choose_columns(records: Sequence[Record], name: object, wanted: str | None) -> Columns | None:
    """None if the table has no captions."""
    columns = _names(records)
    named = sorted(filter(is_file_column, columns), key=lambda column: _FILES.index(_kind(column)))
    pictured = [column for column in (*named, *columns) if _mostly(is_picture, records, column)]
    file = next(iter(pictured + named), None)
    others = [column for column in columns if column != file and column not in named]
    all_of_them = f"Its columns are {listed(columns, 30)}."
    if wanted is not None:
        texts = [column for column in others if column.casefold() == wanted.casefold()]
        if not texts:
            raise UserError(
                f"{name} has no column {wanted!r}.{suggestion(wanted, others)} {all_of_them}"
            )
    else:
        texts = list(filter(is_text_column, others)) or [
            column
            for column in others
            if _kind(column) not in _OTHERS and _mostly(_has_words, records, column)
        ]
        if len(texts) > 1 and len({_kind(column) or column for column in texts}) > 1:
            raise UserError(
                f"It is unclear which column of {name} holds the captions. {all_of_them} Name one, "
                f"as text.column={texts[0]} (for `check`, --column). To train without captions, "
                "set condition=class or condition=none."
            )
    if texts and file is None:
        raise UserError(f"No column of {name} names the pictures. {all_of_them} Add file_name.")
    return Columns(file, texts) if texts and file else None


def _names(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record.fields))


def _mostly(test: Any, records: Sequence[Record], column: str) -> bool:
    values = [v for record in records[:_LOOKED_AT] if (v := record.fields.get(column))]
    return bool(values) and sum(map(test, values)) >= len(values) / 2


def _has_words(value: object) -> bool:
    """Not numbers, hashes, paths or addresses."""
    words = (word for text in texts_in(value) for word in text.split())
    return any(re.search(r"[^\W\d_]", word) and not re.search(r"[\d/\\]", word) for word in words)
