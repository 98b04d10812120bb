"""Reads images from Parquet, as Hugging Face's `datasets` writes them: {bytes, path}."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.core.extras import require
from impasto.core.seeds import derive_seed
from impasto.data.names import class_name
from impasto.data.shards.base import ROWS, SEVERAL_LABELS, Shard, is_label_field
from impasto.data.sources import MAX_MEMBERS, MAX_ROW_GROUP_BYTES, Entry, stamp_of

WINDOW_BYTES = 2**29
"""About how much of the row groups a process holds, and so how much is shuffled together."""
_IMAGE_COLUMNS = ("image", "img", "jpg", "jpeg", "png", "webp")


class RowGroups:
    """An LRU cache of row groups, since a row cannot be read without the rest of its group."""

    def __init__(self) -> None:
        self._held: OrderedDict[object, Any] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: object, read: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._held:
                self._held[key] = read()
                self._bytes += self._held[key].nbytes
                # With slack, as a batch may end one window and begin the next.
                while self._bytes > 1.25 * WINDOW_BYTES and len(self._held) > 2:
                    self._bytes -= self._held.popitem(last=False)[1].nbytes
            self._held.move_to_end(key)
            return self._held[key]


class Parquet(Shard):
    """A Parquet shard. Row 12 is the entry 0000012.png, whatever the format of its bytes.

    A second column of images gives 0000012.1.png.
    """

    def __init__(self, path: Path, groups: RowGroups) -> None:
        super().__init__(path)
        self._groups = groups
        self._arrow = require("pyarrow", extra="parquet", purpose=f"Reading {path}")
        self._parquet = require("pyarrow.parquet", extra="parquet", purpose=f"Reading {path}")

    def _scan(self) -> Iterator[Entry]:
        try:
            with self._parquet.ParquetFile(self.path) as file:
                yield from list(self._rows(file))
        except (self._arrow.ArrowException, OSError) as error:
            yield Entry("", "", f"damaged or cut off ({str(error).strip()}); copy it again")

    def _rows(self, file: Any) -> Iterator[Entry]:
        pictures = self._image_columns(file.schema_arrow)
        if not pictures:
            yield Entry("", "", "it has no column of images, as bytes or as {bytes, path}")
            return
        if file.metadata.num_rows > MAX_MEMBERS:
            raise UserError(f"{self.path} has over {MAX_MEMBERS:,} rows. Split it.")
        stamp = stamp_of(self.path.stat())
        labels = self._labels(file)
        first = 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            if group.total_byte_size > MAX_ROW_GROUP_BYTES:
                raise UserError(
                    f"{self.path} has a row group of over {MAX_ROW_GROUP_BYTES >> 30} GiB. Write "
                    "it again with row_group_size=100."
                )
            size = group.total_byte_size // max(1, group.num_rows)
            block = derive_seed(self.path.name, number)
            for row in range(group.num_rows):
                place = f"{size}:{number}:{row}:{stamp}"
                label = labels[first + row] if labels else None
                for column, name in enumerate(pictures):
                    yield Entry(
                        _name(first + row, column),
                        f"{place}@{column}" if column else place,
                        label=label or None,
                        block=block,
                        field=name if len(pictures) > 1 else None,
                    )
            first += group.num_rows
        if self._text_columns(file.schema_arrow):
            yield Entry(ROWS, "0")

    def _is(self, kind: Any, *names: str) -> bool:
        return any(getattr(self._arrow.types, f"is_{name}")(kind) for name in names)

    def _image_columns(self, schema: Any) -> list[str]:
        def holds_images(field: Any) -> bool:
            if self._is(field.type, "struct"):
                is_other = _features(schema).get(field.name, {}).get("_type", "Image") != "Image"
                return field.type.get_field_index("bytes") >= 0 and not is_other
            is_bytes = self._is(field.type, "binary", "large_binary")
            return is_bytes and field.name.lower().startswith(_IMAGE_COLUMNS)

        names = [field.name for field in schema if holds_images(field)]
        return sorted(names, key=lambda name: name.lower() not in _IMAGE_COLUMNS)

    def _text_columns(self, schema: Any) -> list[str]:
        def is_text(kind: Any) -> bool:
            if self._is(kind, "list", "large_list", "fixed_size_list", "dictionary"):
                return is_text(kind.value_type)
            return self._is(kind, "string", "large_string")

        return [field.name for field in schema if is_text(field.type)]

    def _labels(self, file: Any) -> Sequence[str | None] | None:
        """Each row's class: a ClassLabel's name (-1 is none), or the value as it is written."""
        schema = file.schema_arrow
        names = {
            column: feature["names"]
            for column, feature in _features(schema).items()
            if feature.get("_type") == "ClassLabel" and isinstance(feature.get("names"), list)
        }
        plain = [field.name for field in schema if not self._arrow.types.is_nested(field.type)]
        columns = [name for name in plain if is_label_field(name) or name in names]
        columns.sort(key=is_label_field, reverse=True)
        if len(columns) > 1:
            self._doubts[
                f"the classes are those of the column {columns[0]}, and not of "
                f"{listed(columns[1:])}. To use another, make it the only one called label."
            ] = None
        if not columns:
            for name in filter(is_label_field, schema.names):
                self._doubts[SEVERAL_LABELS.format(name)] = None
            return None
        values = file.read(columns=columns[:1], use_threads=False).column(0).to_pylist()
        known: dict[Any, Any] = dict(enumerate(names.get(columns[0], ()))) | {-1: None}
        labels = {v: known.get(v, class_name(v)) for v in set(values)}
        return [None if labels.get(value) is None else str(labels[value]) for value in values]

    def _fields(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        with self._parquet.ParquetFile(self.path) as file:
            parts = file.iter_batches(4096, columns=self._text_columns(file.schema_arrow))
            rows = (row for part in parts for row in part.to_pylist())
            columns = range(len(self._image_columns(file.schema_arrow)))
            for number, row in enumerate(rows):
                yield from ((_name(number, column), row) for column in columns)

    def _read_at(self, stamp: str) -> bytes:
        number, row = map(int, stamp.split(":", 3)[1:3])
        column = int(stamp.partition("@")[2] or 0)
        group = self._groups.get((self.path, number, column), lambda: self._group(number, column))
        value = group[row].as_py()
        content: bytes | None = value["bytes"] if isinstance(value, dict) else value
        if not isinstance(content, bytes):
            raise ValueError("the row holds no bytes, and a path in it is not followed")
        return content

    def _group(self, number: int, column: int) -> Any:
        with self._parquet.ParquetFile(self.path) as file:
            columns = [self._image_columns(file.schema_arrow)[column]]
            # Arrow's threads do not survive the fork that makes a loader worker.
            return file.read_row_group(number, columns=columns, use_threads=False).column(0)


def _name(row: int, column: int) -> str:
    return f"{row:07d}.{column}.png" if column else f"{row:07d}.png"


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    """The feature type of each column, from the metadata that `datasets` writes."""
    with suppress(KeyError, TypeError, ValueError, AttributeError, RecursionError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: kind for name, kind in features.items() if isinstance(kind, dict)}
    return {}
