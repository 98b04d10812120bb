"""Finding captions among a dataset's files."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.core.notices import warn
from impasto.data.arrays import read_vectors, row_of
from impasto.data.bounded import TooLarge, read_at_most
from impasto.data.layout import File, Listing, Skipped
from impasto.data.sources import Source
from impasto.data.text.captions import Captions, texts_in
from impasto.data.text.columns import Record, choose_columns, has_captions
from impasto.data.text.picture_names import PictureNames
from impasto.data.text.tables import read_records
from impasto.storage.text_files import decode_text, guesses_noted

MAX_TABLE_BYTES = 2**29
MAX_SIDECAR_BYTES = 2**20
MAX_LETTERS = 20_000

# These are meant to hold captions, so a fault in one is an error. Other files may hold anything.
_MEANT = re.compile(r"metadata\.(jsonl|csv|tsv)|captions?\.(jsonl?|csv|tsv|txt)")
_TABLES = (".jsonl", ".csv", ".tsv")
_SHEETS = re.compile(r"(metadata|captions?)\.(parquet|xlsx?|ods)")
_VECTORS = re.compile(r".*embeddings.*\.npy")
_TEXT_FOLDER = re.compile(r"(?:^|/)(?:captions?|texts?|prompts?)/(.+)\.\w+", re.I)
_ABOUT_THE_DATA = re.compile(r"readme|licen[cs]e|metadata|captions?\.")
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.I)


def find_captions(listing: Listing, column: str | None = None) -> Captions | None:
    """Every kind of caption file counts. Where two speak of one picture, it has both captions."""
    found, has_table = Captions(), False
    for index, source in enumerate(listing.sources):
        files = [file for file in listing.files if file.source == index]
        reader = _Reader(source, files, found, column)
        with guesses_noted(listing.notes):
            reader.read([name for number, name in listing.others if number == index])
        has_table |= reader.has_table
    if column is not None and not has_table:
        raise UserError(
            f"No metadata.jsonl, metadata.csv or other table of pictures has a column {column!r}. "
            "Check its name, or leave it out."
        )
    return found if found.found_in else None


def _last(name: str) -> str:
    return posixpath.basename(name).lower()


def _is_prose(line: str) -> bool:
    """Boxes for object detection are mostly numbers."""
    words = re.split(r"[\s,]+", line.strip())
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    return numbers < 4 or numbers <= len(words) / 2


class _Reader:
    """Adds what one source says to `found`."""

    def __init__(
        self, source: Source, files: Sequence[File], found: Captions, column: str | None
    ) -> None:
        self.source, self.files, self.found, self.column = source, files, found, column
        self.pictures = PictureNames(files, source.path.stem)
        self.has_table = False

    def read(self, names: Sequence[str]) -> None:
        owners = {name: files for name in names if (files := self._owners(name))}
        self._sidecars(owners, names)
        rest = [name for name in names if name not in owners]
        documents = [name for name in rest if _last(name).endswith(".json")]
        spent = [self._vectors(name, documents) for name in rest if _VECTORS.fullmatch(_last(name))]
        for name in rest:
            if name in documents and name not in spent:
                self._document(name)
            elif _MEANT.fullmatch(_last(name)) and name not in documents:
                self._table(name, read_records(self._text(name), self.source.path / name))
            elif _last(name).endswith(_TABLES):
                self._table(name, self._records_if_any(name))
            elif _SHEETS.fullmatch(_last(name)):
                warn(f"{self.source.path / name} is not read. For captions, save it as CSV.")

    def _bytes(self, name: str, limit: int | None = None) -> bytes:
        """Empty for a file that is too large, unless it was meant to hold all the captions."""
        try:
            return read_at_most(self.source, name, limit or MAX_TABLE_BYTES)
        except TooLarge as error:
            path = self.source.path / name
            if _MEANT.fullmatch(_last(name)):
                raise UserError(
                    f"Cannot read {path}: {error}. Split it into several tables."
                ) from error
            warn(f"{path} is not searched for captions, as {error}.")
            return b""
        except Exception as error:  # zipfile and its decompressors raise errors of every kind
            raise UserError(
                f"Cannot read {self.source.path / name}: {error}. Mend it, or move it away."
            ) from error

    def _text(self, name: str, content: bytes | None = None) -> str:
        content = self._bytes(name) if content is None else content
        return decode_text(content, self.source.path / name).text

    def _records_if_any(self, name: str) -> list[Record]:
        with suppress(UserError):
            return read_records(self._text(name), name)
        return []

    def _add(self, file: File, texts: Sequence[str], by: str) -> None:
        if (longest := max(map(len, texts), default=0)) > MAX_LETTERS:
            reason = f"a caption of {file.name} has {longest:,} characters, over {MAX_LETTERS:,}"
            self.found.skipped.append(Skipped(str(self.source.path / by), reason))
        self.found.add(file.id, (text for text in texts if len(text) <= MAX_LETTERS))

    def _picture(self, written: str, by: str) -> File | None:
        files = self.pictures.named(written, by)
        if len(files) == 1:
            return files[0]
        problem = f"it may be any of {listed([f.name for f in files], 3)}" if files else "not found"
        reason = f"named in {self.source.path / by}, but {problem}"
        self.found.skipped.append(Skipped(written, reason))
        return None

    def _table(self, name: str, records: Sequence[Record]) -> None:
        path = self.source.path / name
        if not (_MEANT.fullmatch(_last(name)) or has_captions(records, self.column)):
            return
        if not records:
            raise UserError(f"{path} has no rows. Save it again, or remove it.")
        self.has_table = True
        if (columns := choose_columns(records, path, self.column)) is None:
            return
        self.found.found_in.append(f"{name} ({', '.join(columns.texts)})")
        for line, fields in records:
            if not (written := str(fields.get(columns.file) or "").strip()):
                self.found.skipped.append(Skipped(f"{path}, line {line}", f"has no {columns.file}"))
            elif file := self._picture(written, name):
                self._add(file, texts_in([fields.get(key) for key in columns.texts]), name)

    def _json(self, name: str) -> Any:
        """None for a file that has nothing to do with captions, which may be huge or broken."""
        is_meant, content = _MEANT.fullmatch(_last(name)), self._bytes(name)
        narrow = content.replace(b"\0", b"").lower()  # as UTF-16 would hide the keys
        keys = ('"caption', '"text', '"prompt', '"sentences', f'"{self.column}"'.lower())
        if not (is_meant or any(key.encode(errors="replace") in narrow for key in keys)):
            return None
        text = self._text(name, content)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            if not (is_meant or b'"caption' in narrow or _last(name) == "metadata.json"):
                return None
            return [fields for _, fields in read_records(text, self.source.path / name)]

    def _document(self, name: str) -> None:
        """COCO's form; a list of records; or an object from file names to captions."""
        content = self._json(name)
        if isinstance(content, dict) and {"images", "annotations"} <= content.keys():
            self._coco(name, content)
            return
        if isinstance(content, dict) and any(self.pictures.named(key, name) for key in content):
            pairs = ((key, v if isinstance(v, dict) else {"text": v}) for key, v in content.items())
            content = [{"file_name": key} | row for key, row in pairs]
        rows = content.get("images") if isinstance(content, dict) else content
        if isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
            self._table(name, [Record(1, row) for row in rows])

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
        if any(texts.values()):
            self.found.found_in.append(name)
            for image, captions in texts.items():
                if file := self._picture(names.get(image, f"image_id {image}"), name):
                    self._add(file, captions, name)

    def _owners(self, name: str) -> list[File]:
        """The pictures that a file is for, if it lies beside them or under captions/."""
        if not _last(name).endswith((".txt", ".caption", ".json")):
            return []
        if not (files := self.pictures.beside(name)) and (match := _TEXT_FOLDER.search(name)):
            apart = self.pictures.named(match[1], by=name[: match.start()] + "/")
            return apart if len(apart) == 1 else []
        return files

    def _sidecars(self, owners: dict[str, list[File]], names: Sequence[str]) -> None:
        """One caption on each line; or, in JSON, under `caption`."""
        folders = set()
        for name, files in owners.items():
            if _last(name).endswith(".json"):
                content = self._json(name)
                fields = content.items() if isinstance(content, dict) else ()
                texts = texts_in([v for key, v in fields if key.lower() == "caption"])
            else:
                text = self._text(name, self._bytes(name, MAX_SIDECAR_BYTES))
                texts = list(filter(_is_prose, texts_in(text.split("\n"))))
            for file in files if any(not _NUMBER.fullmatch(text) for text in texts) else ():
                self._add(file, texts, name)
                folders.add(posixpath.dirname(name))
        if folders:
            self.found.found_in.append("a file for each image")
        for name in names:
            is_caption = _last(name).endswith((".txt", ".caption")) and name not in owners
            is_stray = is_caption and posixpath.dirname(name) in folders
            if is_stray and not _ABOUT_THE_DATA.match(_last(name)):
                self.found.skipped.append(Skipped(str(self.source.path / name), "has no picture"))

    def _vectors(self, name: str, documents: Sequence[str]) -> str | None:
        """Row for row with an array of images, or with a JSON list of `captions`, in one folder.

        Gives the name of that list.
        """
        folder, path = posixpath.dirname(name), self.source.path / name
        lists = ((n, self._json(n)) for n in documents if posixpath.dirname(n) == folder)
        listed_in, rows = next(((n, c) for n, c in lists if _lists_captions(c)), (None, []))
        own = (file for file in self.files if posixpath.dirname(file.name) == folder)
        files: list[File | None] = [file for file in own if row_of(file.name) is not None]
        names = (str(row.get("filename", row.get("file_name"))) for row in rows)
        if not (files := files or [self._picture(written, name) for written in names]):
            return None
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
                texts = texts_in(rows[row]["captions"]) if rows else []
                self.found.add_vectors(file.id, vectors[row].reshape(-1, vectors.shape[-1]), texts)
        return listed_in


def _lists_captions(content: Any) -> bool:
    is_list = isinstance(content, list) and bool(content)
    return is_list and all(isinstance(row, dict) and "captions" in row for row in content)
