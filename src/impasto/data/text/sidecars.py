"""Reads sidecar files, which hold the captions of one picture each: a.txt beside a.png."""

import posixpath
import re
from collections.abc import Mapping, Sequence

from impasto.core.errors import listed
from impasto.data.layout import File, Skipped
from impasto.data.text.captions import texts_in
from impasto.data.text.columns import is_picture, kind_of
from impasto.data.text.paragraphs import is_one_description
from impasto.data.text.reader import EMPTY, MAX_SIDECAR_BYTES, CaptionReader, base_name

_TEXT_FOLDER = re.compile(r"(?:^|/)(?:captions?|texts?|prompts?)/(.+)\.\w+", re.I)
_ABOUT_THE_DATA = re.compile(r"readme|licen[cs]e|metadata|captions?\.")
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.I)

_JOINED = (
    "Read as one caption each, though they have several lines: {}. For several captions, write "
    "one on each line, with no headings or blank lines."
)
_NOT_JOINED = (
    "Read as a caption on each line, though blank lines part them: {}. If a file holds one "
    "description, put it on one line."
)
_NUMBERS = "Lines that are mostly numbers are not taken as captions: {}. Add words, if they are."
_UNMATCHED = "Not read as captions, as no picture has the same name: {}. Put a.txt beside a.png."
_TEXT_TABLE = "Not read: {}. If it lists pictures and captions, rename it to captions.txt."


def read_sidecars(reader: CaptionReader, names: Sequence[str]) -> list[str]:
    """Add the captions in those of `names` that belong to one picture. Gives the other names."""
    owners = {name: files for name in names if (files := _owners(reader, name))}
    folders = _text_sidecars(reader, owners) | _json_sidecars(reader, owners)
    if folders:
        reader.found.found_in.append("a file for each image")
    rest = [name for name in names if name not in owners]
    texts = (name for name in rest if base_name(name).endswith((".txt", ".caption")))
    _strays(reader, [name for name in texts if not _ABOUT_THE_DATA.match(base_name(name))], folders)
    return rest


def _owners(reader: CaptionReader, name: str) -> list[File]:
    """The pictures that a file is for, if it lies beside them or under captions/."""
    if not base_name(name).endswith((".txt", ".caption", ".json")):
        return []
    if not (files := reader.pictures.beside(name)) and (match := _TEXT_FOLDER.search(name)):
        apart = reader.pictures.named(match[1], by=name[: match.start()] + "/")
        return apart if len(apart) == 1 else []
    return files


def _text_sidecars(reader: CaptionReader, owners: Mapping[str, Sequence[File]]) -> set[str]:
    """Read one description, or a caption on each line. Gives the folders that had any."""
    names = (name for name in owners if not base_name(name).endswith(".json"))
    texts = {n: reader.decoded(n, reader.content(n, MAX_SIDECAR_BYTES)).strip() for n in names}
    if texts and not any(texts.values()):
        reader.hints.append(EMPTY.format(listed([str(reader.source.path / n) for n in texts], 3)))
    texts = {name: text for name, text in texts.items() if _has_words(text)}
    several = [name for name, text in texts.items() if "\n" in text]
    joined = {name for name in several if is_one_description(texts[name])}
    if len(joined) > len(several) / 2:  # one captioner wrote them all
        joined = set(several)
    for name, text in texts.items():
        lines = texts_in(text if name in joined else text.split("\n"))
        captions = lines if name in joined else list(filter(_is_prose, lines))
        if name in joined:
            reader.note(_JOINED, name)
        elif len(captions) < len(lines):
            reader.note(_NUMBERS, name)
        elif re.search(r"\n\s*\n", text):
            reader.note(_NOT_JOINED, name)
        for file in owners[name]:
            reader.add(file, captions, name)
    return set(map(posixpath.dirname, texts))


def _json_sidecars(reader: CaptionReader, owners: Mapping[str, Sequence[File]]) -> set[str]:
    """Read `caption`, or else `text` or `prompt`. Gives the folders that had any."""
    folders = set()
    for name in (name for name in owners if base_name(name).endswith(".json")):
        content = reader.parsed_json(name)
        fields = content.items() if isinstance(content, dict) else ()
        named = [v for key, v in fields if key.casefold() == (reader.column or "").casefold()]
        reader.has_column |= bool(named)
        usual = ([v for k, v in fields if kind_of(k) == w] for w in ("caption", "text", "prompt"))
        texts = next(filter(None, map(texts_in, [named] if reader.column else usual)), [])
        for file in owners[name] if not all(map(_NUMBER.fullmatch, texts)) else ():
            reader.add(file, texts, name)
            folders.add(posixpath.dirname(name))
    return folders


def _strays(reader: CaptionReader, names: Sequence[str], folders: set[str]) -> None:
    """Tell of text files that belong to no picture, if they may hold captions."""
    paths = [str(reader.source.path / name) for name in names]
    for name, path in zip(names, paths, strict=True):
        if posixpath.dirname(name) in folders:
            reader.found.skipped.append(Skipped(path, "has no picture"))
    if folders or not names:
        return
    if len(names) > max(1, len(reader.files) / 2):
        if _has_words(_start(reader, names[len(names) // 2])):
            reader.hints.append(_UNMATCHED.format(listed(paths, 3)))
        return
    for name, path in zip(names[:20], paths, strict=False):
        rows = (re.split(r"[\t,|;]", line, maxsplit=1) for line in _start(reader, name).split("\n"))
        if any(len(row) == 2 and is_picture(row[0]) and row[1].count(" ") > 1 for row in rows):
            reader.hints.append(_TEXT_TABLE.format(path))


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
