"""Chooses the column of a table that names the pictures, and those that hold captions."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from impasto.core.errors import UserError, listed, suggestion
from impasto.data.listing import File
from impasto.data.text.captions import texts_in
from impasto.io.reading.decoding import SUFFIXES

_FILES = (
    *("filename", "file", "filepath", "path", "image", "imagepath", "imagefile", "imagename"),
    *("img", "imageid"),
)
_TEXTS = ("text", "caption", "prompt", "description", "sentence", "comment")
_LABELS = ("label", "class", "classname", "category", "cls")
# What is often said of pictures, and is no caption.
_OTHERS = (
    *_LABELS,
    *("split", "id", "license", "licence", "author", "artist", "photographer", "source"),
)
# Where a row has several pictures, as for ControlNet, the caption describes the result.
_RESULT = re.compile(r"target|output|edited|result|after", re.I)
_HINT = re.compile(r"source|input|cond|control|hint|guide|mask|depth|canny|edge|pose|thumb", re.I)
_LOOKED_AT = 200


class Record(NamedTuple):
    """A row of a table, with the line that it starts on."""

    line: int
    fields: dict[str, Any]


def is_picture(value: object) -> bool:
    return isinstance(value, str) and re.sub(r"#\d+$", "", value.strip()).lower().endswith(SUFFIXES)


def is_file_column(column: str) -> bool:
    return kind_of(column) in _FILES


def is_text_column(column: str) -> bool:
    return kind_of(column) in _TEXTS


def is_label_column(column: str) -> bool:
    return kind_of(column) in _LABELS


def kind_of(column: str) -> str:
    """A column's name without case, number or plural: `Captions` and `caption_2` are `caption`."""
    plain = re.sub(r"[\W_]|\d+$", "", column.strip().lower())
    return plain if plain in _LABELS else plain.removesuffix("s")


class Columns:
    """What the columns of one table hold, judged by their names and their first rows.

    `find` gives the dataset's pictures that a written name may mean.
    """

    def __init__(
        self, records: Sequence[Record], name: object, find: Callable[[str], Sequence[File]]
    ) -> None:
        self._rows = [record.fields for record in records[:_LOOKED_AT]]
        self._name = name
        self._find = find
        self.names = list(dict.fromkeys(key for record in records for key in record.fields))
        self._named = sorted(
            filter(is_file_column, self.names), key=lambda column: _FILES.index(kind_of(column))
        )
        ordered = dict.fromkeys([*self._named, *self.names])
        self.of_pictures = [column for column in ordered if self._mostly(is_picture, column)]
        if not self.of_pictures:  # the names may lack their suffixes
            self.of_pictures = list(filter(self.finds_pictures, self._named))

    def _mostly(self, test: Callable[[Any], object], column: str) -> bool:
        values = [row[column] for row in self._rows if row.get(column)]
        return bool(values) and sum(bool(test(value)) for value in values) >= len(values) / 2

    def pictures_in(self, row: dict[str, Any], column: str) -> Sequence[File]:
        return self._find(str(row[column])) if row.get(column) else []

    def finds_pictures(self, column: str) -> bool:
        return self._mostly(lambda value: self._find(str(value)), column)

    def called(self, wanted: str | None) -> list[str]:
        """The columns that are called `wanted`; without that, `text`, `caption` or the like."""
        others = [column for column in self.names if column not in self._named]
        if wanted is None:
            return list(filter(is_text_column, others))
        return [column for column in others if column.casefold() == wanted.casefold()]

    def with_words(self, fewest: int = 1) -> list[str]:
        """The columns that may hold captions under some other name."""
        return [
            column
            for column in self.names
            if column not in (*self._named, *self.of_pictures)
            and kind_of(column) not in _OTHERS
            and self._mostly(lambda value: _count_words(value) >= fewest, column)
        ]

    def of_captions(self, wanted: str | None) -> list[str]:
        """The columns of captions: those called `wanted`, or else the only ones with words."""
        texts = self.called(wanted)
        if wanted is not None and not texts:
            close = suggestion(wanted, self.names)
            raise UserError(f"{self._name} has no column {wanted!r}.{close} {self._all()}")
        texts = texts or self.with_words()
        if len({kind_of(column) or column for column in texts}) > 1:
            raise UserError(
                f"It is unclear which column of {self._name} holds the captions. {self._all()} "
                f"Name one, as text.column={texts[0]} (for `check`, --column). To train without "
                "captions, set condition=class or condition=none."
            )
        return texts

    def of_files(self, texts: Sequence[str]) -> tuple[str, list[str]]:
        """The column of the pictures that `texts` describe, and those that name other pictures."""
        pictured = [column for column in self.of_pictures if column not in texts] or self._named
        if not pictured:
            raise UserError(
                f"No column of {self._name} names the pictures. {self._all()} Add file_name."
            )
        # An address or an original name may stand beside the file's own.
        local = list(filter(self.finds_pictures, pictured)) or pictured[:1]
        likely = (
            list(filter(is_file_column, local))[:1]
            or list(filter(_RESULT.search, local))
            or [column for column in local if not _HINT.search(column)]
            or local
        )
        others = [column for column in local if self._differ(column, likely[0])]
        if set(others) & set(likely):
            raise UserError(
                f"It is unclear which pictures the captions in {self._name} describe: those in "
                f"{' or in '.join(likely)}. Rename that column to file_name. To train without "
                "captions, set condition=class or condition=none."
            )
        return likely[0], others

    def _differ(self, one: str, other: str) -> bool:
        pairs = ((self.pictures_in(r, one), self.pictures_in(r, other)) for r in self._rows)
        return any(first and second and not set(first) & set(second) for first, second in pairs)

    def _all(self) -> str:
        return f"Its columns are {listed(self.names, 30)}."


def _count_words(value: object) -> int:
    """Numbers, hashes, paths and addresses are no words."""
    words = (word for text in texts_in(value) for word in text.split())
    return sum(bool(re.search(r"[^\W\d_]", w) and not re.search(r"[\d/\\]", w)) for w in words)
