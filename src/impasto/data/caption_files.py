"""Finding captions among a dataset's files, and the picture that each belongs to."""

import json
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.core.text_files import decode_text
from impasto.data.arrays import read_vectors, row_of
from impasto.data.captions import Captions, texts_in
from impasto.data.layout import File, Listing, Skipped
from impasto.data.sources import Source
from impasto.data.tables import Record, choose_columns, read_records

_TABLE = re.compile(r"(metadata|captions?)([._-].*)?\.(jsonl|csv|tsv)|captions\.txt")
_VECTORS = re.compile(r".*embeddings.*\.npy")
_BESIDE = (".txt", ".caption")


def find_captions(listing: Listing, column: str | None = None) -> Captions | None:
    """Every kind of caption file counts. Where two speak of one picture, it has both captions."""
    found, has_table = Captions(), False
    for index, source in enumerate(listing.sources):
        files = [file for file in listing.files if file.source == index]
        reader = _Reader(source, files, found, column)
        reader.read([name for number, name in listing.others if number == index])
        has_table |= reader.has_table
    if column is not None and not has_table:
        raise UserError(
            f"There is no metadata.jsonl or metadata.csv to take the column {column!r} from. "
            "Leave the column out."
        )
    return found if found.found_in or found.skipped else None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


class _Pictures:
    """From a name as someone has written it, perhaps on another system, to a file."""

    def __init__(self, files: Sequence[File], root: Path) -> None:
        self._root = root
        self._exact = {file.name: file for file in files}
        self._by_last: dict[str, list[tuple[str, File]]] = defaultdict(list)
        for file in files:
            for form in (name := _folded(file.name), _stem(name)):
                self._by_last[posixpath.basename(form)].append((form, file))
        self._folders = {_folded(str(up)) for file in files for up in _parents(file.name)}

    def beside(self, name: str) -> list[File]:
        """Those that a.txt or a.png.txt is for."""
        stem = _folded(_stem(name))
        files = [f for form, f in self._by_last.get(posixpath.basename(stem), ()) if form == stem]
        return [file for file in files if _stem(file.name) == _stem(name)] or files

    def named(self, written: str, by: str) -> list[File]:
        """Those that the file `by` may mean: one, if all is well."""
        folder, path = posixpath.dirname(by), written.strip().replace("\\", "/")
        joined = posixpath.normpath(posixpath.join(folder, path))
        if joined in self._exact:
            return [self._exact[joined]]
        own_name = _folded(posixpath.basename(folder) or self._root.stem)
        folder, path, joined = _folded(folder), _folded(posixpath.normpath(path)), _folded(joined)
        namesakes = self._by_last.get(posixpath.basename(path), [])
        if same := [file for form, file in namesakes if form == joined]:
            return same
        # A table among pictures speaks of those only. One that stands apart may speak of any.
        inside = f"{folder}/" if folder and folder in self._folders else ""
        is_absolute = re.match(r"/|\w:/", path)
        matches = []
        for form, file in namesakes:
            rest = form.removeprefix(inside)
            is_end = f"/{form}".endswith(f"/{path}")
            is_longer = f"/{path}".endswith(f"/{rest}" if is_absolute else f"/{own_name}/{rest}")
            if form.startswith(inside) and (is_end or is_longer):
                matches.append(file)
        hinted = [file for file in matches if _folded(file.key.partition("/")[0]) in _folded(by)]
        return hinted if len(hinted) == 1 else matches


def _parents(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]


class _Reader:
    """Adds what one source says to `found`."""

    def __init__(
        self, source: Source, files: Sequence[File], found: Captions, column: str | None
    ) -> None:
        self.source, self.files, self.found, self.column = source, files, found, column
        self.pictures = _Pictures(files, source.path)
        self.has_table = False
        self._guessed: list[str] = []

    def read(self, names: Sequence[str]) -> None:
        kinds = {name: posixpath.basename(name).lower() for name in names}
        beside = {n: files for n in names if (files := self.pictures.beside(n))}
        documents = [n for n in names if kinds[n].endswith(".json") and n not in beside]
        for name in names:
            if _VECTORS.fullmatch(kinds[name]):
                self._vectors(name, documents)
            elif _TABLE.fullmatch(kinds[name]) and name not in beside:
                self._table(name, read_records(self._text(name), self.source.path / name))
        for name in documents:
            self._document(name)
        self._sidecars([n for n in names if kinds[n].endswith(_BESIDE)], beside)
        if self._guessed:
            self.found.notes.append(
                f"Not UTF-8, so read as Windows-1252: {listed(self._guessed, 3)}."
            )

    def _text(self, name: str, *, must_hold: str = "") -> str:
        path = self.source.path / name
        try:
            content = self.source.read(name)
        except Exception as error:  # zipfile and its decompressors raise errors of every kind
            raise UserError(f"Cannot read {path}: {error}. Mend it, or move it away.") from error
        if must_hold and must_hold.encode() not in content.replace(b"\0", b""):
            return ""
        text, is_guess = decode_text(content, path)
        if is_guess:
            self._guessed.append(name)
        return text

    def _picture(self, written: str, by: str) -> File | None:
        files = self.pictures.named(written, by)
        if len(files) == 1:
            return files[0]
        problem = f"it may be any of {listed([f.name for f in files], 3)}" if files else "not found"
        self.found.skipped.append(
            Skipped(written, f"named in {self.source.path / by}, but {problem}")
        )
        return None

    def _table(self, name: str, records: Sequence[Record]) -> None:
        self.has_table = True
        if not records:
            raise UserError(f"{self.source.path / name} has no rows. Save it again, or remove it.")
        if not (columns := choose_columns(records, self.source.path / name, self.column)):
            return
        self.found.found_in.append(f"{name} ({columns[1]})")
        for line, fields in records:
            written, text = (fields.get(column) for column in columns)
            if not str(written or "").strip():
                self.found.skipped.append(
                    Skipped(f"{self.source.path / name}, line {line}", f"has no {columns[0]}")
                )
            elif file := self._picture(str(written), name):
                self.found.add(file.id, texts_in(str(text) if type(text) is int else text))

    def _json(self, name: str) -> Any:
        """None for a file that has nothing to do with captions, which may be huge or broken."""
        is_table = posixpath.basename(name).lower() in ("metadata.json", "captions.json")
        text = self._text(name, must_hold="" if is_table else '"caption')
        try:
            return json.loads(text) if text else None
        except (ValueError, RecursionError) as error:
            if is_table:
                return [fields for _, fields in read_records(text, self.source.path / name)]
            raise UserError(
                f"Cannot read {self.source.path / name}: {error}. Mend it, or move it away."
            ) from error

    def _document(self, name: str) -> None:
        """COCO's form; a list of records; or an object from file names to captions."""
        content = self._json(name)
        if isinstance(content, dict) and {"images", "annotations"} <= content.keys():
            self._coco(name, content)
        elif isinstance(content, list) and all(isinstance(row, dict) for row in content):
            self._table(name, [Record(1, row) for row in content])
        elif isinstance(content, dict) and any(self.pictures.named(key, name) for key in content):
            rows = (v if isinstance(v, dict) else {"text": v} for v in content.values())
            pairs = zip(content, rows, strict=True)
            self._table(name, [Record(1, {"file_name": key} | row) for key, row in pairs])

    def _coco(self, name: str, content: dict[str, Any]) -> None:
        texts: dict[str, list[str]] = defaultdict(list)
        try:
            names = {str(image["id"]): str(image["file_name"]) for image in content["images"]}
            for annotation in content["annotations"]:
                texts[str(annotation["image_id"])] += texts_in(annotation.get("caption"))
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{self.source.path / name} is not in COCO's form ({error}). Each image needs an "
                "id and a file_name, and each annotation an image_id and a caption."
            ) from error
        self.found.found_in.append(name)
        for image, captions in texts.items():
            if file := self._picture(names.get(image, f"image_id {image}"), name):
                self.found.add(file.id, captions)

    def _sidecars(self, names: Sequence[str], beside: dict[str, list[File]]) -> None:
        """One caption on each line. Lines of numbers, such as boxes for detection, are none."""
        folders = set()
        for name in filter(beside.__contains__, names):
            text = self._text(name)
            for file in beside[name] if any(map(str.isalpha, text)) else ():
                self.found.add(file.id, texts_in(text.split("\n")))
                folders.add(posixpath.dirname(name))
        if folders:
            self.found.found_in.append("text files beside the images")
        for name in names:
            is_other = re.match(
                r"readme|licen[cs]e|metadata|captions", posixpath.basename(name), re.I
            )
            if name not in beside and posixpath.dirname(name) in folders and not is_other:
                self.found.skipped.append(Skipped(str(self.source.path / name), "has no picture"))

    def _vectors(self, name: str, documents: list[str]) -> None:
        """Row for row with an array of images, or with a JSON list, in the same folder."""
        folder, path = posixpath.dirname(name), self.source.path / name
        rows: list[dict[str, Any]] = []
        for other in [n for n in documents if posixpath.dirname(n) == folder]:
            if isinstance(content := self._json(other), list):
                rows = [row if isinstance(row, dict) else {} for row in content]
                documents.remove(other)
                break
        own = (file for file in self.files if posixpath.dirname(file.name) == folder)
        files: list[File | None] = [file for file in own if row_of(file.name) is not None]
        names = (str(row.get("filename", row.get("file_name"))) for row in rows)
        if not (files := files or [self._picture(written, name) for written in names]):
            return
        with self.source.open(name) as stream:
            vectors = read_vectors(stream, path)
        if vectors.ndim < 2 or len(vectors) != len(files) or len(rows) not in (0, len(files)):
            raise UserError(
                f"{path} holds vectors {vectors.shape}, beside {len(files):,} images and "
                f"{len(rows):,} entries of captions. All must have the same rows."
            )
        self.found.found_in.append(name)
        for row, file in enumerate(files):
            if file is not None:
                texts = texts_in(rows[row].get("captions")) if rows else []
                self.found.add_vectors(file.id, vectors[row].reshape(-1, vectors.shape[-1]), texts)
