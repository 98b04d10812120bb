"""Tables of captions, as records: JSON Lines, a JSON list, or CSV with any usual separator."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from impasto.core.errors import UserError, listed, suggestion
from impasto.data.images import SUFFIXES

_SEPARATORS = ",;\t|"
_FILE_COLUMNS = (
    *("filename", "file", "filepath", "path", "image", "imagepath", "imagefile", "imagename"),
    *("img", "imageid"),
)
_TEXT_COLUMNS = ("text", "texts", "caption", "captions", "prompt", "description", "sentences")
# What image folders often say of their pictures, and is no caption.
_OTHER_COLUMNS = ("label", "labels", "class", "classname", "category", "split", "id", "license")
_SWALLOWED_ROW = re.compile(rf"\n.*({'|'.join(map(re.escape, SUFFIXES))})\"?[{_SEPARATORS}]", re.I)


class Record(NamedTuple):
    line: int
    fields: dict[str, Any]


def read_records(text: str, name: object) -> list[Record]:
    is_json = str(name).lower().endswith((".json", ".jsonl"))
    return list(_json_records(text, name) if is_json else _csv_records(text, name))


def _json_records(text: str, name: object) -> Iterator[Record]:
    """One object after another, however they are spread over lines; or a list of them."""
    decoder, gap = json.JSONDecoder(), re.compile(r"[\s,]*")
    position, line = 0, 1
    while (start := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
            objects = value if isinstance(value, list) else [value]
            if not all(isinstance(fields, dict) for fields in objects):
                raise ValueError("this is no object")
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"Cannot read {name}, from line {line}: {getattr(error, 'msg', error)}. Each entry "
                'must be JSON, like {"file_name": "a.png", "text": "a cat"}.'
            ) from error
        yield from (Record(line, fields) for fields in objects)
        line += text.count("\n", start, position)


def _csv_records(text: str, name: object) -> Iterator[Record]:
    separator = max(_SEPARATORS, key=lambda s: _fitness(_rows(text[:65_536], s, name)))
    rows = _rows(text, separator, name)
    header, start = _header([cells for _, cells in rows])
    for line, cells in rows[start:]:
        if any(_SWALLOWED_ROW.search(cell) for cell in cells):
            raise UserError(f"A quote in {name}, line {line}, is never closed. Close or remove it.")
        if len(cells) > len(header):
            if _plain(header[-1]) not in _TEXT_COLUMNS and len(header) > 2:
                raise UserError(
                    f"{name}, line {line}, has {len(cells)} cells for {len(header)} columns. "
                    f"Put quotes around a caption that holds a {separator!r}."
                )
            cells[len(header) - 1 :] = [separator.join(cells[len(header) - 1 :])]
        if [cell.strip() for cell in cells] != header:
            yield Record(line, {k: cell for k, cell in zip(header, cells, strict=False) if k})


def _header(rows: Sequence[list[str]]) -> tuple[list[str], int]:
    """The columns' names, which may stand below a title or be missing; and the row after them."""
    first = next((n for n, cells in enumerate(rows) if any(map(_is_picture, cells))), len(rows))
    wide = [n for n, cells in enumerate(rows[:first]) if len(cells) > 1]
    named = [n for n, cells in enumerate(rows[:first]) if any(map(_is_file_column, cells))]
    if not (found := named[-1:] or (wide[-1:] if first < len(rows) else wide[:1])):
        return ["file_name", "text"], first
    return [cell.strip() for cell in rows[found[0]]], found[0] + 1


def _rows(text: str, separator: str, name: object) -> list[tuple[int, list[str]]]:
    """Each with the line that it starts on, and without empty cells at its end."""
    # Spaces after a separator belong to a caption, unless a quoted one follows.
    text = re.sub(rf'(?<=[^\s"]{re.escape(separator)}) +(?=".*"\s*$)', "", text, flags=re.M)
    reader, rows, line = csv.reader(io.StringIO(text), delimiter=separator), [], 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells and not cells[0].lower().startswith("sep="):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"Cannot read {name}, line {line}: {error}. Check its quotes.") from error
    return rows


def _fitness(rows: Sequence[tuple[int, list[str]]]) -> int:
    """With the right separator, pictures' names stand alone in their cells."""
    split = (cells for _, cells in rows if len(cells) > 1)
    return sum(any(_is_picture(c) or _is_file_column(c) for c in cells) for cells in split)


def _plain(column: str) -> str:
    return re.sub(r"[\W_]", "", column.lower())


def _is_picture(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower().endswith(SUFFIXES)


def _is_file_column(column: str) -> bool:
    return _plain(column) in _FILE_COLUMNS


def choose_columns(
    records: Sequence[Record], name: object, wanted: str | None
) -> tuple[str, str] | None:
    """The column of file names, and that of captions; None if the table has no captions."""
    columns = list(dict.fromkeys(key for record in records for key in record.fields))
    named = sorted(filter(_is_file_column, columns), key=lambda c: _FILE_COLUMNS.index(_plain(c)))
    files = [c for c in (*named, *columns) if any(_is_picture(r.fields.get(c)) for r in records)]
    files += named
    others = [column for column in columns if column not in files]
    if wanted is not None:
        texts = [wanted] if wanted in others else [c for c in others if _plain(c) == _plain(wanted)]
        if not texts:
            raise UserError(
                f"{name} has no column {wanted!r}.{suggestion(wanted, others)} "
                f"Its columns are {listed(columns, 30)}."
            )
    else:
        texts = [column for column in others if _plain(column) in _TEXT_COLUMNS] or [
            column
            for column in others
            if _plain(column) not in _OTHER_COLUMNS
            and any(_has_words(record.fields.get(column)) for record in records)
        ]
    if len(texts) > 1:
        raise UserError(
            f"It is unclear which column of {name} holds the captions. Its columns are "
            f"{listed(columns, 30)}. Name one, as text.column={texts[0]} (for `check`, --column). "
            "To do without captions, set condition=class or condition=none."
        )
    if texts and not files:
        raise UserError(
            f"No column of {name} names the pictures. Its columns are {listed(columns, 30)}. "
            "Call that one file_name."
        )
    return (files[0], texts[0]) if texts else None


def _has_words(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_has_words, value))
    return isinstance(value, str) and any(map(str.isalpha, value))
