"""Parses tables into records: JSON Lines, a JSON list, or CSV with any usual separator."""

import ast
import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from impasto.core.errors import UserError
from impasto.data.text.columns import Record, is_file_column, is_picture, is_text_column

_SEPARATORS = ",;\t|"
_START_OF_VALUE = re.compile(r"[^\s,]")

_Rows = list[tuple[int, list[str]]]
"""The cells of each row, with the line that it starts on."""


def read_records(text: str, name: object) -> list[Record]:
    is_json = str(name).lower().endswith((".json", ".jsonl"))
    return list(_json_records(text, name) if is_json else _csv_records(text, name))


def is_records(content: Any) -> bool:
    """Whether parsed JSON is a table: a list of objects."""
    return isinstance(content, list) and bool(content) and all(isinstance(r, dict) for r in content)


def read_json_values(text: str, name: object) -> list[tuple[int, Any]]:
    """Parse JSON values that follow each other, over any lines. Each has its first line."""
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    values = []
    position = 0
    line = 1
    while match := _START_OF_VALUE.search(text, position):
        start = match.start()
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _bad_json(name, error.lineno, error.msg) from error
        except (ValueError, RecursionError) as error:
            raise _bad_json(name, line, error) from error
        values.append((line, value))
        line += text.count("\n", start, position)
    return values


def read_json_document(text: str, name: object) -> Any:
    """The value of a JSON file; or the list of its values, if it is JSON Lines."""
    values = [value for _, value in read_json_values(text, name)]
    return values[0] if len(values) == 1 else values


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key gives a list of its values, where `json` would keep only the last."""
    fields = dict(pairs)
    if len(fields) == len(pairs):
        return fields
    repeated: dict[str, list[Any]] = {key: [] for key in fields}
    for key, value in pairs:
        if repeated[key][:1] != [value]:
            repeated[key].append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in repeated.items()}


def _json_records(text: str, name: object) -> Iterator[Record]:
    for line, value in read_json_values(text, name):
        for fields in value if isinstance(value, list) else [value]:
            if not isinstance(fields, dict):
                raise _bad_json(name, line, "this is no object")
            yield Record(line, fields)


def _bad_json(name: object, line: int, problem: object) -> UserError:
    return UserError(
        f"Cannot read {name}, line {line}: {problem}. Each entry must be JSON, like "
        '{"file_name": "a.png", "text": "a cat"}.'
    )


def _csv_records(text: str, name: object) -> Iterator[Record]:
    separator = max(_SEPARATORS, key=lambda s: _separator_score(_split(text[:65_536], s)))
    rows = _rows(text, separator, name)
    header, start = _header([cells for _, cells in rows])
    for line, cells in rows[start:]:
        if len(cells) > len(header):  # a last caption may do without its quotes
            if not is_text_column(header[-1]) and len(header) > 2:
                raise UserError(
                    f"{name}, line {line}, has {len(cells)} cells for {len(header)} columns. "
                    f"Put quotes around a caption that holds a {separator!r}."
                )
            cells[len(header) - 1 :] = [separator.join(cells[len(header) - 1 :])]
        if [cell.strip() for cell in cells] != header:
            fields: dict[str, Any] = {}
            for number, (column, cell) in enumerate(zip(header, cells, strict=False), 1):
                fields[f"{column} {number}" if column in fields else column] = _value(cell)
            fields.pop("", None)  # the index that pandas writes
            yield Record(line, fields)


def _value(cell: str) -> Any:
    """A cell's text; or a list, if it holds one in Python's notation, as pandas writes it."""
    if len(cell) < 2**20 and re.fullmatch(r"\s*\[\s*['\"].*['\"]\s*\]\s*", cell, re.S):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return ast.literal_eval(cell.strip())
    return cell


def _header(rows: Sequence[list[str]]) -> tuple[list[str], int]:
    """The columns' names, which may stand below a title or be missing; and the row after them."""
    first = next((n for n, cells in enumerate(rows) if any(map(is_picture, cells))), len(rows))
    wide = [n for n, cells in enumerate(rows[:first]) if len(cells) > 1]
    named = [n for n, cells in enumerate(rows[:first]) if any(map(is_file_column, cells))]
    if first == len(rows):  # no picture shows where the rows begin
        wide = wide[:1]
    likely = named or wide
    if likely:
        return [cell.strip() for cell in rows[likely[-1]]], likely[-1] + 1
    fewest = min((len(cells) for cells in rows[first:] if len(cells) > 1), default=0)
    if fewest <= 2 and (first == len(rows) or is_picture(rows[first][0])):
        return ["file_name", "text"], first
    return [str(number + 1) for number in range(fewest)], first


def _rows(text: str, separator: str, name: object) -> _Rows:
    with suppress(csv.Error):
        return _split(text, separator, strict=True)
    if separator == "\t":  # such files often take a quote for a letter like any other
        return _split(text, separator, quoting=csv.QUOTE_NONE)
    rows = _split(text, separator)
    for line, cells in rows:
        later_lines = (rest for cell in cells for rest in cell.split("\n")[1:])
        if any(is_picture(part) for rest in later_lines for part in rest.split(separator)):
            raise UserError(f"A quote in {name}, line {line}, is never closed. Close or remove it.")
    return rows


def _split(text: str, separator: str, **options: Any) -> _Rows:
    """Parse CSV, leaving out empty rows and the empty cells at the end of a row."""
    text = _without_padding(text, separator)
    limit = csv.field_size_limit(len(text) + 1)
    reader = csv.reader(io.StringIO(text), delimiter=separator, **options)
    rows = []
    line = 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells and not cells[0].lower().startswith("sep="):
                rows.append((line, cells))
            line = reader.line_num + 1
    finally:
        csv.field_size_limit(limit)
    return rows


def _without_padding(text: str, separator: str) -> str:
    """Remove the spaces around quoted cells, which hide the quotes in `a.png, "one, two"`.

    Only rows with a space after every separator are touched: elsewhere it is part of a caption.
    """
    if f'{separator} "' not in text:
        return text
    mark = re.escape(separator)
    quoted = r'"(?:[^"]|"")*+"'
    cell = rf'(?:{quoted}|[^{mark}"\n]*+)'
    # Other rows are matched too, so that no line inside a quoted cell is taken for a row.
    rows = rf"^(?:(?P<padded>{cell}(?:{mark} ++{cell})++ *)|{cell}(?:{mark}{cell})*+)$"

    def stripped(row: re.Match[str]) -> str:
        return re.sub(rf" *+({quoted}) *|( +)", r"\1\2", row[0]) if row["padded"] else row[0]

    return re.sub(rows, stripped, text, flags=re.M)


def _separator_score(rows: _Rows) -> int:
    """Count the rows with a picture's name alone in a cell, as the right separator gives."""
    split = (cells for _, cells in rows if len(cells) > 1)
    return sum(any(is_picture(c) or is_file_column(c) for c in cells) for cells in split)
