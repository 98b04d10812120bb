"""A list of files stored as NumPy columns: a million objects take seconds to load or send."""

import base64
import hashlib
import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError
from impasto.data.listing import File, holdout_draw, validation_splits
from impasto.migrations.file_table import upgraded

VERSION = 2
_SPLITS = ("train", "val", "test")
_NUMBERS = {"source": "<i4", "checksum": "<u4", "block": "<i8"}

Columns = dict[str, NDArray[Any]]


class FileTable(Sequence[File]):
    """A sequence of `File`s that are made on demand. It pickles as its compressed columns."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._loaded: Columns = {}

    @classmethod
    def of(cls, files: Sequence[File]) -> "FileTable":
        if isinstance(files, FileTable):
            return files
        labels = sorted({file.label for file in files if file.label is not None})
        codes = {label: code for code, label in enumerate(labels)} | {None: -1}
        columns = {
            **{k: np.array([getattr(file, k) for file in files], v) for k, v in _NUMBERS.items()},
            "split": np.array([_SPLITS.index(file.split) for file in files], "u1"),
            "label": np.array([codes[file.label] for file in files], "<i4"),
            "draw": np.array([holdout_draw(file.key) for file in files], "<f8"),
            **_joined("name", (file.name for file in files)),
            **_joined("stamp", (file.stamp for file in files)),
            **_joined("key", ("" if file.key == file.name else file.key for file in files)),
            **_joined("labels", labels),
        }
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, column in columns.items():
                content = io.BytesIO()
                np.save(content, column)
                # With no date in it, the same files give the same bytes.
                archive.writestr(zipfile.ZipInfo(name), content.getvalue(), zipfile.ZIP_DEFLATED, 3)
        return cls(buffer.getvalue())

    def to_json(self) -> dict[str, Any]:
        return {"format_version": VERSION, "columns": base64.b64encode(self._packed).decode()}

    @classmethod
    def from_json(cls, stored: Any) -> "FileTable":
        try:
            stored = upgraded(stored)
            if stored["format_version"] > VERSION:
                raise UserError("A newer impasto has listed this run's files. Upgrade impasto.")
            packed = base64.b64decode(stored["columns"])
            if damaged := zipfile.ZipFile(io.BytesIO(packed)).testzip():
                raise ValueError(f"the column {damaged} is damaged")
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(str(error)) from error
        return cls(packed)

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._packed,)

    def column(self, name: str) -> NDArray[Any]:
        """One column, unpacked on first use: a start from the cache needs no names."""
        if name not in self._loaded:
            column = np.load(io.BytesIO(self._packed), allow_pickle=False)[name]
            is_lengths = name.endswith("_bounds")  # stored so, since they compress well
            self._loaded[name] = np.append(0, column.cumsum(dtype="i8")) if is_lengths else column
        return self._loaded[name]

    def _texts(self, name: str, start: int = 0, stop: int | None = None) -> list[str]:
        bounds = self.column(f"{name}_bounds")[start : None if stop is None else stop + 1].tolist()
        joined = self.column(name).data
        return [str(joined[a:b], "utf-8", "surrogatepass") for a, b in pairwise(bounds)]

    def _rows(self, start: int, stop: int) -> list[File]:
        texts = (self._texts(name, start, stop) for name in ("name", "stamp", "key"))
        numbers = (self.column(n)[start:stop].tolist() for n in ("split", "label", *_NUMBERS))
        labels = self._label_of_code
        return [
            File(source, name, stamp, _SPLITS[split], labels[label], key or name, checksum, block)
            for name, stamp, key, split, label, source, checksum, block in zip(
                *texts, *numbers, strict=True
            )
        ]

    def __len__(self) -> int:
        return len(self.column("split"))

    @overload
    def __getitem__(self, index: int) -> File: ...
    @overload
    def __getitem__(self, index: slice) -> list[File]: ...
    def __getitem__(self, index: int | slice) -> File | list[File]:
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return self._rows(rows, rows + 1)[0]
        return self._rows(rows.start, rows.stop) if rows.step == 1 else [self[n] for n in rows]

    def __iter__(self) -> Iterator[File]:
        for start in range(0, len(self), 4096):
            yield from self._rows(start, start + 4096)

    @cached_property
    def digest(self) -> str:
        """A hash of the unpacked columns, so that it is the same with any version of zlib."""
        digest = hashlib.sha256()
        texts = ("name", "name_bounds", "stamp", "stamp_bounds", "labels", "labels_bounds")
        digest.update(str(VERSION).encode())
        for name in ("source", "split", "label", *texts):
            digest.update(self.column(name).data)
        return digest.hexdigest()

    @cached_property
    def _label_of_code(self) -> list[str | None]:
        return [*self._texts("labels"), None]

    @property
    def splits(self) -> NDArray[np.str_]:
        return np.array(_SPLITS)[self.column("split")]

    def with_validation(self, share: float) -> NDArray[np.str_]:
        """The splits that `listing.with_validation` gives."""
        return validation_splits(self.splits, self.column("label"), self.column("draw"), share)

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels, if every training image has one and there are at least two."""
        codes = np.unique(self.column("label")[self.column("split") == 0]).tolist()
        is_labelled = len(codes) > 1 and -1 not in codes
        return tuple(str(self._label_of_code[code]) for code in codes) if is_labelled else ()

    def numbers_among(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Where each file's label is in `classes`, or -1."""
        index: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
        numbers = [index.get(label, -1) for label in self._label_of_code]
        return np.array(numbers, np.int64)[self.column("label")]

    @property
    def count_without_test(self) -> int:
        """How many files are trained or validated on."""
        return int((self.splits != "test").sum())

    def ids(self) -> list[str]:
        rows = self.column("source").tolist(), self._texts("key"), self._texts("name")
        return [f"{source}/{key or name}" for source, key, name in zip(*rows, strict=True)]


def _joined(name: str, texts: Iterable[str]) -> Columns:
    parts = [text.encode("utf-8", "surrogatepass") for text in texts]  # a name may be any bytes
    return {
        name: np.frombuffer(b"".join(parts), "u1"),
        f"{name}_bounds": np.array([len(part) for part in parts], "<u4"),
    }
