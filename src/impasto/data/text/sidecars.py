"""Reads sidecar files, which hold the captions of one picture each: a.txt beside a.png."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from impasto.core.errors import UserError, listed
from impasto.data.layout.settings import CaptionLines
from impasto.data.listing import File, Skipped
from impasto.data.names import PICTURE_WORDS, words_in
from impasto.data.text.captions import texts_in
from impasto.data.text.columns import is_picture, is_text_column
from impasto.data.text.json_captions import caption_field, captions_in, json_objects
from impasto.data.text.reader import (
    EMPTY,
    WITHOUT_CAPTIONS,
    CaptionReader,
    UnclearCaptions,
    base_name,
)

_TEXT_FOLDER = re.compile(r"(?:^|/)(?:captions?|texts?|prompts?)/(.+)\.\w+", re.I)
_ABOUT_THE_DATA = re.compile(r"readme|licen[cs]e|metadata|captions?\.")
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.I)
# What a file with a caption on each line does not have. It is never a reason to join the lines.
_RUNNING_TEXT = re.compile(
    r"""
      [.!?。] ["'”*)]* [ ]*\n [ ]*\n                        # paragraphs
    | [:\uFF1A{\[] [ ]*\n                                   # a line that opens what follows
    | \A (.*,[ ]*\n)+ .*\Z                                  # tags
    | ^[ ]* (\#+[ ] | \*\* | ``` | <\w+>)                   # markup
    | \n[ ]* ([-*•] | \d+[.)]) [ ]                          # a list
    | ^(?P<key>\w[\w ]*):[ ] .*\n (?!(?P=key):) \w[\w ]*:   # fields
    | \A[A-Z] .{48,} [\w,] [ ]*\n [a-z]                     # a wrapped sentence
    """,
    re.M | re.X,
)


def read_sidecars(reader: CaptionReader, names: Sequence[str], lines: CaptionLines) -> list[str]:
    """Add the captions in those of `names` that belong to one picture. Gives the other names."""
    owners = {name: _owners(reader, name) for name in names}
    owners = {name: files for name, files in owners.items() if files}
    folders = _text_sidecars(reader, owners, lines) | _json_sidecars(reader, owners)
    if folders:
        reader.captions.found_in.append("a file for each image")
    rest = [name for name in names if name not in owners and not reader.left_out.beside(name)]
    texts = (name for name in rest if base_name(name).endswith((".txt", ".caption")))
    _strays(reader, [name for name in texts if not _ABOUT_THE_DATA.match(base_name(name))], folders)
    return rest


def _owners(reader: CaptionReader, name: str) -> list[File]:
    """The pictures that a file is for, if it lies beside them or under captions/."""
    if not base_name(name).endswith((".txt", ".caption", ".json")):
        return []
    files = reader.pictures.beside(name)
    match = _TEXT_FOLDER.search(name)
    if files or match is None:
        return files
    apart = reader.pictures.named(match[1], by=name[: match.start()] + "/")
    return apart if len(apart) == 1 else []


def _text_sidecars(
    reader: CaptionReader, owners: Mapping[str, Sequence[File]], lines: CaptionLines
) -> set[str]:
    """Read JSON, one description, or a caption on each line. Gives the folders that had any."""
    names = [name for name in owners if not base_name(name).endswith(".json")]
    folders = set()
    are_empty = True
    for name in names:
        text = reader.decoded(name, reader.content(name, is_sidecar=True)).strip()
        are_empty &= not text and name not in reader.sizes
        items = json_objects(text)
        if items is not None:
            texts = [caption for item in items for caption in captions_in(item, reader.column)]
            reader.has_column |= bool(texts) and any(isinstance(item, dict) for item in items)
        elif _has_words(text):
            if lines == "auto" and "\n" in text:
                _require_plain_lines(text, reader.source.path / name)
            texts = texts_in(text if lines == "joined" else text.split("\n"))
        else:
            continue
        for file in owners[name]:
            reader.add(file, texts, name)
        if texts:
            folders.add(posixpath.dirname(name))
    if names and are_empty:
        reader.notes.append(EMPTY.format(listed([str(reader.source.path / n) for n in names], 3)))
    return folders


def _require_plain_lines(text: str, path: Path) -> None:
    """Refuse a file of several lines that may be other than a caption on each."""
    if not all(map(_is_prose, text.split("\n"))):
        raise UnclearCaptions(
            f"{path} has lines of numbers, as a file of boxes has. If it holds captions, set "
            f"data.caption_lines=separate or joined. {WITHOUT_CAPTIONS}"
        )
    if _RUNNING_TEXT.search(text):
        raise UserError(
            f"It is unclear whether files such as {path} hold one caption or several. Set "
            "data.caption_lines=joined for one in each file, or data.caption_lines=separate for "
            "one on each line (for `check`, --caption-lines)."
        )


def _json_sidecars(reader: CaptionReader, owners: Mapping[str, Sequence[File]]) -> set[str]:
    """Read `caption`, or else `text` or `prompt`. Gives the folders that had any."""
    folders = set()
    other_keys = Counter[str]()
    for name in (name for name in owners if base_name(name).endswith(".json")):
        content = reader.parsed_json(name, is_sidecar=True)
        fields = content if isinstance(content, dict) else {}
        texts = caption_field(fields, reader.column)
        other_keys.update(key for key in fields if _may_hold_captions(key, fields[key]))
        reader.has_column |= bool(texts)
        if not all(map(_NUMBER.fullmatch, texts)):
            folders.add(posixpath.dirname(name))
            for file in owners[name]:
                reader.add(file, texts, name)
    for key, count in other_keys.most_common(1):
        if count > len(reader.files) / 2:
            reader.unread.append(
                f"The field {key} of the images' .json files in {reader.source.path} is not read. "
                f"If it holds captions, set text.column={key} (for `check`, --column)."
            )
    return folders


def _may_hold_captions(key: str, value: object) -> bool:
    return any(map(is_text_column, words_in(key))) and any(" " in text for text in texts_in(value))


def _strays(reader: CaptionReader, names: Sequence[str], folders: set[str]) -> None:
    """Record the text files that belong to no picture, if they may hold captions."""
    paths = [str(reader.source.path / name) for name in names]
    for name, path in zip(names, paths, strict=True):
        if posixpath.dirname(name) in folders:
            reader.captions.skipped.append(Skipped(path, "has no picture"))
    if folders or not names:
        return
    subjects = {_subject(file.name) for file in reader.files}
    namesakes = [name for name in names if _subject(name) in subjects]
    if len(namesakes) > max(1, len(reader.files) / 2):
        if _has_words(_start(reader, namesakes[len(namesakes) // 2])):
            examples = listed([str(reader.source.path / name) for name in namesakes], 3)
            reader.unread.append(
                f"{examples} are not read as captions, as no picture beside them has the same "
                "name. Put a.txt beside a.png, or under captions/."
            )
        return
    for name, path in zip(names[:20], paths, strict=False):
        rows = (re.split(r"[\t,|;]", line, maxsplit=1) for line in _start(reader, name).split("\n"))
        if any(len(row) == 2 and is_picture(row[0]) and row[1].count(" ") > 1 for row in rows):
            reader.unread.append(
                f"{path} is not read. If it lists pictures and captions, rename it to captions.txt."
            )


def _subject(name: str) -> tuple[str, ...]:
    """What the names of a picture and of its text share: img_07.png and 07_caption.txt give 07."""
    words = words_in(posixpath.splitext(posixpath.basename(name))[0])
    return tuple(word for word in words if word not in PICTURE_WORDS and not is_text_column(word))


def _start(reader: CaptionReader, name: str) -> str:
    """The beginning of a file that is not used, as far as it is ASCII."""
    try:
        with reader.source.open(name) as file:
            return file.read(1024).replace(b"\0", b"").decode("ascii", "ignore")
    except Exception:  # nothing depends on it
        return ""


def _is_prose(line: str) -> bool:
    """False for a box of object detection, which is mostly numbers."""
    words = re.split(r"[\s,]+", line.strip())
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    return numbers < 4 or numbers <= len(words) / 2


def _has_words(text: str) -> bool:
    return any(_is_prose(t) and not _NUMBER.fullmatch(t) for t in texts_in(text.split("\n")))
