"""Reads the splits and classes that a dataset's tables give its files, as metadata.csv may."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.data.layout.placing import with_some_to_train_on
from impasto.data.listing import File, Listing
from impasto.data.names import SPLITS, class_name, split_in
from impasto.data.sources import Source, TooLarge, read_at_most
from impasto.data.text import reader
from impasto.data.text.columns import is_file_column, is_label_column, kind_of
from impasto.data.text.picture_names import PictureNames
from impasto.data.text.reader import mentions
from impasto.data.text.tables import is_records, read_json_document, read_records
from impasto.io.text_files import decode_text, guesses_noted

_SPLIT_COLUMNS = ("split", "set", "subset", "dataset", "datasplit", "partition", "phase", "stage")
_SPLIT_VALUES = SPLITS | {"dev": "val", "eval": "val", "restval": "train"}
_PARTITIONS = {"0": "train", "1": "val", "2": "test"}  # CelebA's
_TABLES = (".csv", ".tsv", ".jsonl", ".json")
_LOOKED_AT = 200

Row = dict[str, Any]


def apply_tables(listing: Listing, *, splits: bool = True) -> None:
    """Hold out the files that tables assign to val or test; and label them, if folders do not.

    A table assigns a file by a column such as `split`, or by being called test.csv or val.txt.
    """
    files: list[File] = []
    for index, source in enumerate(listing.sources):
        tables = _Tables(source, [file for file in listing.files if file.source == index])
        with guesses_noted([]):  # only names are used, and a misread one names no file
            for number, name in listing.others:
                if (
                    number == index
                    and listing.sizes.get((index, name), 0) <= reader.MAX_TABLE_BYTES
                ):
                    tables.read(name)
        labels = tables.labels(listing.label_faults)
        for file in tables.files:
            split = tables.split_of(file) if splits else file.split
            label = labels.get(file.name, file.label)
            is_same = (split, label) == (file.split, file.label)
            files.append(file if is_same else replace(file, split=split, label=label))
    listing.files = with_some_to_train_on(listing, files)


class _Tables:
    """What the tables of one root say of its files."""

    def __init__(self, source: Source, files: Sequence[File]) -> None:
        self.source = source
        self.files = files
        self._has_splits = any(file.split != "train" for file in files)
        self._has_classes = len({file.label for file in files} - {None}) > 1
        self._splits: dict[str, set[str]] = defaultdict(set)
        """By a file's name: the splits that columns give it."""
        self._lists: dict[str, set[str]] = defaultdict(set)
        """By a file's name: the splits whose own tables name it."""
        self._labels: dict[str, set[str]] = defaultdict(set)

    @cached_property
    def _names(self) -> PictureNames:
        return PictureNames(self.files, self.source.path.stem)

    def read(self, name: str) -> None:
        """Record the splits and labels in the file `name`, if it is a table that has any."""
        # Where folders are the splits, test.csv describes test/, whose names may be train's too.
        table_split = None if self._has_splits else split_in(posixpath.basename(name))
        rows = self._rows(name, is_named=table_split is not None)
        columns = list(dict.fromkeys(key for row in rows[:_LOOKED_AT] for key in row))
        split_columns = [column for column in columns if kind_of(column) in _SPLIT_COLUMNS]
        label_column = next(filter(is_label_column, columns), None)
        if not (table_split or split_columns or label_column):
            return
        for file, row in self._described(name, rows, columns):
            splits = {_split_of(column, row.get(column)) for column in split_columns} - {""}
            self._splits[file.name] |= splits
            if table_split and not splits:
                self._lists[file.name].add(table_split)
            label = class_name(row.get(label_column)) if label_column else None
            if label and label.strip():
                self._labels[file.name].add(label.strip())

    def _rows(self, name: str, *, is_named: bool) -> list[Row]:
        suffix = posixpath.splitext(name)[1].lower()
        path = self.source.path / name
        if suffix not in _TABLES and not (is_named and suffix == ".txt"):
            return []
        try:
            content = read_at_most(self.source, name, reader.MAX_TABLE_BYTES)
        except TooLarge:
            return []
        except Exception as error:  # zipfile and its decompressors raise errors of every kind
            raise UserError(f"Cannot read {path}: {error}. Mend it, or move it away.") from error
        says_split = mentions(content, '"split"' if suffix == ".json" else "split")
        words = "label", "class", "categor", "cls", *_SPLIT_COLUMNS
        may_tell = suffix != ".json" and mentions(content, *words)
        if not (is_named or says_split or may_tell):
            return []
        try:
            return _parsed(decode_text(content, path), path, suffix)
        except UserError:
            suffixes = {posixpath.splitext(file.name)[1] for file in self.files}
            if says_split and mentions(content, *suffixes):
                raise
            return []

    def _described(
        self, name: str, rows: Sequence[Row], columns: Sequence[str]
    ) -> Iterator[tuple[File, Row]]:
        """Each row of a table, with each file that it is about."""
        if len(rows) == 1 and self._names.beside(name):  # a sidecar
            yield from ((file, rows[0]) for file in self._names.beside(name))
            return
        # A bare number may be a width or a label, though 1.png is there.
        firsts = {column: str(rows[0].get(column, "")) for column in columns}
        keys = [c for c in columns if is_file_column(c) or re.search(r"\.[A-Za-z]\w+$", firsts[c])]
        for column in keys or [column for column in columns if kind_of(column) == "id"]:
            for row in rows:
                files = self._names.named(str(row[column]), name) if column in row else []
                if len(files) == 1:
                    yield files[0], row

    def split_of(self, file: File) -> str:
        """A table can only take a file out of training."""
        splits = self._splits.get(file.name, set())
        lists = self._lists.get(file.name, set())
        if "train" not in lists:
            splits = splits | lists
        if file.split != "train" or splits <= {"train"}:
            return file.split
        return "test" if "test" in splits else "val"

    def labels(self, faults: list[str]) -> dict[str, str]:
        """Each file's class; none if the labels are boxes, tags or texts, and so no classes."""
        if self._has_classes or any(len(labels) > 1 for labels in self._labels.values()):
            return {}
        labels = {name: min(labels) for name, labels in self._labels.items()}
        if not 2 <= len(set(labels.values())) <= max(2, len(labels) / 2):
            return {}
        training = (file for file in self.files if self.split_of(file) == "train")
        names = [file.name for file in training if file.name not in labels]
        if names:
            faults.append(f"The tables in {self.source.path} have no label for {listed(names, 3)}.")
        return labels


def _parsed(text: str, path: object, suffix: str) -> list[Row]:
    if suffix == ".txt":  # a name on each line, perhaps with a number after it
        names = (re.sub(r"\s+-?\d+$", "", line.strip()) for line in text.split("\n"))
        return [{"file_name": name} for name in names if name]
    if suffix != ".json":
        return [record.fields for record in read_records(text, path)]
    content = read_json_document(text, path)
    if isinstance(content, dict):
        tables = (content.get("images"), *content.values())
        if listed_rows := next(filter(is_records, tables), None):
            content = listed_rows
        elif content and all(isinstance(value, dict) for value in content.values()):
            content = [{"file_name": key} | value for key, value in content.items()]
        else:
            content = [content]
    return list(content) if is_records(content) else []


def _split_of(column: str, value: object) -> str:
    known = _SPLIT_VALUES | _PARTITIONS if kind_of(column) == "partition" else _SPLIT_VALUES
    if isinstance(value, list) and len(value) == 1:  # as a shard shows its fields
        value = value[0]
    return known.get(str(value).strip().lower(), "")
