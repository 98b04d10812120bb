"""Reads captions that are written as JSON, as captioning models write them into .txt files."""

import json
import re
from collections.abc import Mapping
from typing import Any

from impasto.core.errors import UserError
from impasto.data.text.captions import texts_in
from impasto.data.text.columns import kind_of
from impasto.data.text.tables import read_json_values

_FENCED = re.compile(r"```\w*\n(.*)```", re.S)


def json_objects(text: str) -> list[str | dict[str, Any]] | None:
    """The strings and objects that a text lists as JSON. None if it is not such JSON."""
    text = text.strip()
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1].strip()
    if not text.startswith(("{", "[")):
        return None
    try:
        values = [value for _, value in read_json_values(text, "the text")]
    except UserError:
        return None
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return items if all(isinstance(item, str | dict) for item in items) else None


def caption_field(fields: Mapping[str, Any], column: str | None) -> list[str]:
    """The texts in the field `column`; without one, in `caption`, or else `text` or `prompt`."""
    if column is not None:
        return texts_in([v for key, v in fields.items() if key.casefold() == column.casefold()])
    for wanted in ("caption", "text", "prompt"):
        if texts := texts_in([v for key, v in fields.items() if kind_of(key) == wanted]):
            return texts
    return []


def captions_in(item: str | Mapping[str, Any], column: str | None = None) -> list[str]:
    """A string's or an object's captions. An object with no field for them is itself one."""
    if isinstance(item, str):
        return texts_in(item)
    texts = caption_field(item, column)
    if texts or column is not None or not item:
        return texts
    return texts_in(json.dumps(item, ensure_ascii=False))
