"""What all readers of captions share: bounded reading, finding pictures, and what is unread."""

import posixpath
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from impasto.core.errors import UserError, listed
from impasto.data.listing import File, Listing, Skipped
from impasto.data.sources import TooLarge, read_at_most
from impasto.data.text.captions import Captions
from impasto.data.text.picture_names import PictureNames
from impasto.data.text.tables import read_json_document
from impasto.io.reading.decoding import SUFFIXES
from impasto.io.text_files import decode_text

T = TypeVar("T")

MAX_TABLE_BYTES = 2**29
MAX_SIDECAR_BYTES = 2**20
MAX_LETTERS = 20_000

# These are meant to hold captions, so a fault in one is an error. Other files may hold anything.
_CAPTION_TABLE = re.compile(r"metadata\.(jsonl|csv|tsv)|captions?\.(jsonl?|csv|tsv|txt)")
EMPTY = "There are no captions in {}. If there should be, save them again."
_KEYS = ("caption", "text", "prompt", "sentences", "description")
WITHOUT_CAPTIONS = "To train without captions, set condition=none, or condition=class."


class UnclearCaptions(UserError):
    """The data may have captions, but it is unclear where, or whether they are to be used."""


def base_name(name: str) -> str:
    """The last part of a path, in lower case."""
    return posixpath.basename(name).lower()


def is_caption_table(name: str) -> bool:
    """Whether a file's name says that it holds the captions."""
    return bool(_CAPTION_TABLE.fullmatch(base_name(name)))


def mentions(content: bytes, *words: str) -> bool:
    """Whether a file holds any of the words. It is not decoded, as it may be huge, or no text."""
    narrow = content.replace(b"\0", b"").lower()  # as UTF-16 would hide the words
    return any(word.lower().encode(errors="replace") in narrow for word in words)


class CaptionReader:
    """Reads the files of one source, and collects what they say in `captions`, with notes."""

    def __init__(
        self, listing: Listing, index: int, captions: Captions, column: str | None
    ) -> None:
        self.source = listing.sources[index]
        self.captions = captions
        self.column = column
        self.files = [file for file in listing.files if file.source == index]
        self.sizes = {name: size for (root, name), size in listing.sizes.items() if root == index}
        self.pictures = PictureNames(self.files, self.source.path.stem)
        self._left_out = [file for file in listing.left_out if file.source == index]
        self.has_column = False
        self.notes = listing.notes
        self.unread: list[str] = []
        """Why files that may hold captions are not read. They count if no others are found."""

    @cached_property
    def left_out(self) -> PictureNames:
        """The pictures that are there but are not used, so that their captions are no fault."""
        return PictureNames(self._left_out, self.source.path.stem)

    def content(self, name: str, *, is_sidecar: bool = False) -> bytes:
        """A file's content. Empty if it is too large, unless it was meant to hold the captions."""
        path = self.source.path / name
        limit = MAX_SIDECAR_BYTES if is_sidecar else MAX_TABLE_BYTES
        try:
            if self.sizes.get(name, 0) > limit:
                raise TooLarge(f"it is larger than {limit >> 20} MiB")
            return read_at_most(self.source, name, limit)
        except TooLarge as error:
            if is_caption_table(name):
                way_out = "Split it into several tables."
                raise UserError(f"Cannot read {path}: {error}. {way_out}") from error
            self.captions.skipped.append(Skipped(str(path), str(error)))
            self.unread.append(f"{path} is not searched for captions, as {error}. Split it.")
            return b""
        except Exception as error:  # zipfile and its decompressors raise errors of every kind
            raise UserError(f"Cannot read {path}: {error}. Mend it, or move it away.") from error

    def decoded(self, name: str, content: bytes) -> str:
        return decode_text(content, self.source.path / name)

    def add(self, file: File, texts: Sequence[str], by: str) -> None:
        """Give a picture these captions, which stand in the file `by`."""
        longest = max(map(len, texts), default=0)
        if longest > MAX_LETTERS:
            reason = f"a caption of {file.name} has {longest:,} characters, over {MAX_LETTERS:,}"
            self.captions.skipped.append(Skipped(str(self.source.path / by), reason))
        self.captions.add(file.id, (text for text in texts if len(text) <= MAX_LETTERS))

    def picture(self, written: str, by: str) -> File | None:
        """The picture that a name in the file `by` means. A name that fits none is reported."""
        files = self.pictures.named(written, by)
        if len(files) == 1:
            return files[0]
        if not files and self.left_out.named(written, by):
            return None
        problem = f"it may be any of {listed([f.name for f in files], 3)}" if files else "not found"
        reason = f"named in {self.source.path / by}, but {problem}"
        self.captions.skipped.append(Skipped(written, reason))
        return None

    def parsed_json(self, name: str, *, is_sidecar: bool = False) -> Any:
        """A JSON file's content, or a list for JSON Lines. None if it is not about captions."""
        content = self.content(name)
        if base_name(name) == "metadata.json" and not content.strip() and name not in self.sizes:
            self.notes.append(EMPTY.format(self.source.path / name))
        quote = "" if is_sidecar else '"'  # a sidecar is small, and may have a long_caption
        keys = (quote + key for key in (*_KEYS, self.column) if key)
        if not (is_caption_table(name) or mentions(content, *keys)):
            return None
        must = base_name(name) == "metadata.json" or mentions(content, '"caption')
        return self.parsed(name, content, read_json_document, must=must)

    def parsed(
        self, name: str, content: bytes, parse: Callable[[str, object], T], *, must: bool = False
    ) -> T | None:
        """Parse a file. A fault is raised only if it `must` hold captions, or its name says so."""
        try:
            return parse(self.decoded(name, content), self.source.path / name)
        except UserError as error:
            if must or is_caption_table(name):
                raise
            if mentions(content, *SUFFIXES):
                self.unread.append(str(error))
            return None
