"""The base class of tar and Parquet shards."""

import io
import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from impasto.data.sources import Entry, Source
from impasto.data.text.captions import texts_in
from impasto.data.text.columns import is_file_column

ROWS = "rows.jsonl"
"""A shard shows its text fields as this table, so that captions are found as in any folder."""
SEVERAL_LABELS = "the field {} is not read, as it holds lists. For classes, give each image one."


def is_label_field(name: str) -> bool:
    return name.lower() in ("label", "labels", "cls", "class")


class Shard(Source):
    """A file of many images. An entry's stamp holds its position, so reading needs no listing."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._doubts: dict[str, None] = {}

    def doubts(self) -> list[str]:
        """What listing has guessed or dropped, as clauses that follow the shard's name."""
        return list(self._doubts)

    @abstractmethod
    def _scan(self) -> Iterator[Entry]: ...

    @abstractmethod
    def _fields(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """The name of each image, and its metadata."""

    @abstractmethod
    def _read_at(self, stamp: str) -> bytes: ...

    @cached_property
    def _entries(self) -> list[Entry]:
        return list(self._scan())

    @cached_property
    def _stamps(self) -> dict[str, str]:
        return {entry.name: entry.stamp for entry in self._entries if entry.stamp}

    def entries(self) -> Iterator[Entry]:
        return iter(self._entries)

    def open(self, name: str) -> IO[bytes]:
        return io.BytesIO(self.read(name))

    def read(self, name: str, stamp: str = "") -> bytes:
        if name != ROWS:
            return self._read_at(stamp or self._stamps[name])
        table = io.BytesIO()
        for image, fields in self._fields():
            texts = {k: texts_in(v) for k, v in fields.items() if not is_file_column(k)}
            row = {"file_name": image} | {key: text for key, text in texts.items() if text}
            table.write(json.dumps(row).encode() + b"\n")
        return table.getvalue()
