"""Finds captions among a dataset's files: sidecar files, tables, JSON and sentence vectors."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.data.arrays import read_vectors, row_of
from impasto.data.layout.settings import CaptionLines
from impasto.data.listing import File, Listing, Skipped
from impasto.data.text.captions import Captions, texts_in
from impasto.data.text.columns import Columns, Record, is_picture, kind_of
from impasto.data.text.reader import (
    EMPTY,
    WITHOUT_CAPTIONS,
    CaptionReader,
    UnclearCaptions,
    base_name,
    is_caption_table,
)
from impasto.data.text.sidecars import read_sidecars
from impasto.data.text.tables import is_records, read_records
from impasto.io.text_files import guesses_noted

_TABLES = (".jsonl", ".csv", ".tsv")
_UNREAD = re.compile(r"(metadata|captions?|prompts?)\.(parquet|xlsx?|ods|numbers)|captions?\.\w+")
_VECTORS = re.compile(r".*embeddings.*\.npy")
# What programs write into a cell that has no value.
_NO_VALUE = {"nan", "NaN", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "#NAME?", "\\N"}


def find_captions(
    listing: Listing, column: str | None = None, lines: CaptionLines = "auto"
) -> Captions | None:
    """The captions in all of a dataset's files. A picture that two files describe has both.

    It refuses data whose only captions are in a form that it cannot read.
    """
    captions = Captions()
    has_column = False
    unread = []
    with guesses_noted(listing.notes):
        for index in range(len(listing.sources)):
            reader = CaptionReader(listing, index, captions, column)
            names = [name for number, name in listing.others if number == index]
            _read_tables(reader, read_sidecars(reader, names, lines))
            has_column |= reader.has_column
            unread += reader.unread
    if column is not None and not has_column:
        raise UserError(
            f"No metadata.jsonl, metadata.csv or other table of pictures has a column {column!r}. "
            "Check its name, or leave it out."
        )
    if unread and not captions.found_in:
        raise UnclearCaptions(f"{unread[0]} {WITHOUT_CAPTIONS}")
    return captions if captions.found_in else None


def _read_tables(reader: CaptionReader, names: Sequence[str]) -> None:
    """Read the files that describe many pictures each."""
    documents = [name for name in names if base_name(name).endswith(".json")]
    arrays = [name for name in names if _VECTORS.fullmatch(base_name(name))]
    lists_of_vectors = [_vectors(reader, name, documents) for name in arrays]
    for name in names:
        if base_name(name).endswith(".json"):
            if name not in lists_of_vectors:
                _document(reader, name)
        elif is_caption_table(name) or base_name(name).endswith(_TABLES):
            records = reader.parsed(name, reader.content(name), read_records)
            if records is not None:
                _table(reader, name, records)
        elif _UNREAD.fullmatch(base_name(name)):
            path = reader.source.path / name
            reader.unread.append(f"The format of {path} is not read. For captions, save it as CSV.")


def _table(reader: CaptionReader, name: str, records: Sequence[Record]) -> None:
    path = reader.source.path / name
    columns = Columns(records, path, partial(reader.pictures.named, by=name))
    if is_caption_table(name) and not records:
        raise UserError(f"{path} has no rows. Save it again, or remove it.")
    is_wanted = is_caption_table(name) or (columns.of_pictures and columns.called(reader.column))
    texts = columns.of_captions(reader.column) if is_wanted else []
    if not texts:
        _record_unread(reader, columns, name)
        return
    reader.has_column = True
    key, others = columns.of_files(texts)
    if others:
        reader.notes.append(
            f"The captions in {path} go to the pictures in its column {key}, and not to those "
            f"in {listed(others)}, which are left out if they have none. To choose another "
            "column, rename it to file_name."
        )
    reader.captions.found_in.append(f"{name} ({', '.join(texts)})")
    for line, fields in records:
        guides = (file for column in others for file in columns.pictures_in(fields, column))
        reader.captions.guides.update(file.id for file in guides)
        written = str(fields.get(key) or "").strip()
        if not written:
            reader.captions.skipped.append(Skipped(f"{path}, line {line}", f"has no {key}"))
        elif file := reader.picture(written, name):
            row_texts = texts_in([fields.get(column) for column in texts])
            reader.add(file, [text for text in row_texts if text not in _NO_VALUE], name)


def _record_unread(reader: CaptionReader, columns: Columns, name: str) -> None:
    """Record a table that gives no captions, if it seems to hold some."""
    path = reader.source.path / name
    if not columns.of_pictures:
        keys = list(filter(columns.finds_pictures, columns.names)) if columns.called(None) else []
        if keys:
            reader.unread.append(
                f"{path} is not read. If its column {keys[0]} names the pictures, rename that "
                "to file_name."
            )
    elif is_caption_table(name) and columns.names == columns.of_pictures:
        reader.notes.append(EMPTY.format(path))
    elif wordy := columns.with_words(3):
        reader.unread.append(
            f"The column {wordy[0]} of {path} is not read. If it holds captions, set "
            f"text.column={wordy[0]} (for `check`, --column)."
        )


def _document(reader: CaptionReader, name: str) -> None:
    """Read COCO's form; an object from file names to captions; or a list of records."""
    content = reader.parsed_json(name)
    before = len(reader.captions.found_in)
    if isinstance(content, dict):
        if {"images", "annotations"} <= content.keys():
            _coco(reader, name, content)
            return
        if any(reader.pictures.named(key, name) for key in content):
            pairs = ((k, v if isinstance(v, dict) else {"text": v}) for k, v in content.items())
            content = [{"file_name": key} | row for key, row in pairs]
        else:  # the records may stand under a key such as `images` or `data`
            lists = [content.get("images"), *content.values()]
            if is_caption_table(name):  # or it is a single record
                lists.append([content])
            content = next(filter(is_records, lists), content)
    if is_records(content):
        _table(reader, name, [Record(1, row) for row in content])
    elif content == [] and is_caption_table(name):
        _table(reader, name, [])
    is_unused = len(reader.captions.found_in) == before and reader.column is None
    if is_unused and (is_caption_table(name) or _names_captions(content)):
        reader.unread.append(
            f"No captions were found in {reader.source.path / name}, as its form is unknown. Write "
            'it as metadata.jsonl, with lines like {"file_name": "a.png", "text": "a cat"}.'
        )


def _coco(reader: CaptionReader, name: str, content: dict[str, Any]) -> None:
    texts: dict[str, list[str]] = defaultdict(list)
    try:
        names = {str(image["id"]): str(image["file_name"]) for image in content["images"]}
        for annotation in content["annotations"]:
            texts[str(annotation["image_id"])] += texts_in(annotation.get("caption"))
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{reader.source.path / name} is not in COCO's form ({error}). Each image needs an "
            "id and a file_name, and each annotation an image_id and a caption."
        ) from error
    if any(texts.values()):
        reader.captions.found_in.append(name)
        for image, captions in texts.items():
            if file := reader.picture(names.get(image, f"image_id {image}"), name):
                reader.add(file, captions, name)


def _vectors(reader: CaptionReader, name: str, documents: Sequence[str]) -> str | None:
    """Read sentence vectors, whose rows are those of an array of images or of a JSON list.

    All lie in one folder. Gives the name of that list.
    """
    folder = posixpath.dirname(name)
    path = reader.source.path / name
    lists = ((n, reader.parsed_json(n)) for n in documents if posixpath.dirname(n) == folder)
    listed_in, rows = next(((n, c) for n, c in lists if _lists_captions(c)), (None, []))
    beside = (file for file in reader.files if posixpath.dirname(file.name) == folder)
    files: list[File | None] = [file for file in beside if row_of(file.name) is not None]
    names = (str(row.get("filename", row.get("file_name"))) for row in rows)
    files = files or [reader.picture(written, name) for written in names]
    if not files:
        reader.unread.append(
            f"{path} is not read. If it holds sentence vectors, put a JSON list beside it, "
            "with a filename and captions for each row."
        )
        return None
    with reader.source.open(name) as stream:
        vectors = read_vectors(stream, path)
    if vectors.ndim < 2 or len(vectors) != len(files) or len(rows) not in (0, len(files)):
        raise UserError(
            f"{path} holds vectors {vectors.shape}, beside {len(files):,} images and "
            f"{len(rows):,} entries of captions. All must have the same rows."
        )
    reader.captions.found_in.append(name)
    for row, file in enumerate(files):
        if file is not None:
            texts = texts_in(rows[row]["captions"]) if rows else []
            reader.captions.add_vectors(file.id, vectors[row].reshape(-1, vectors.shape[-1]), texts)
    return listed_in


def _lists_captions(content: Any) -> bool:
    return is_records(content) and all("captions" in row for row in content)


def _names_captions(content: Any) -> bool:
    """Whether JSON of any form has both a picture's name and a key for captions."""
    has_key = has_picture = False
    waiting = [content]
    while waiting and not (has_key and has_picture):
        part = waiting.pop()
        if isinstance(part, dict):
            has_key |= any(kind_of(key) == "caption" for key in part)
            waiting += [*part, *part.values()]
        elif isinstance(part, list):
            waiting += part[:20]
        has_picture |= is_picture(part)
    return has_key and has_picture
