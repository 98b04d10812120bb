"""A folder of pictures whose captions are listed, added to and corrected, as .txt sidecars."""

import hashlib
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.text import tidy
from impasto.data.layout.datasets import list_dataset
from impasto.data.layout.settings import LayoutSettings
from impasto.data.listing import File
from impasto.data.shards.source import open_roots
from impasto.data.text import authorship
from impasto.data.text.caption_files import find_captions
from impasto.data.text.captions import Captions, texts_in
from impasto.data.text.reader import MAX_LETTERS, WITHOUT_CAPTIONS, CaptionReader, UnclearCaptions
from impasto.storage.atomic import PARTIAL, cannot_write, write_text

_LETTER = re.compile(r"[^\W\d_]")


@dataclass(frozen=True)
class PictureCaption:
    """One picture of a folder, with its caption."""

    name: str
    """Its path within the folder, with forward slashes."""
    path: Path
    caption: str | None
    """Several captions are on a line each. It is empty if there are only sentence vectors."""
    is_model_written: bool
    sidecar: Path | None
    """The .txt file that holds its caption, or would. None if the caption cannot be changed
    there: it stands in a table, is shared with another picture, or the picture is in a shard."""
    label: str | None
    """Its class."""


class CaptionFolder:
    """The pictures that training would read from a folder, in all splits, with their captions."""

    def __init__(self, path: Path, layout: LayoutSettings, column: str | None = None) -> None:
        if path.is_file():
            raise UserError(
                f"{path} is a file, and captions are written beside pictures in a folder. Name "
                "the folder of a picture, or unpack an archive and name that."
            )
        self.path = path
        self.listing = list_dataset(open_roots([path]), layout, with_captions=True)
        try:
            self._captions = find_captions(self.listing, column, "separate") or Captions()
        except UnclearCaptions as error:
            problem = str(error).removesuffix(WITHOUT_CAPTIONS)
            raise UserError(f"{problem}New captions would hide those that it may hold.") from error
        self._reader = CaptionReader(self.listing, 0, Captions(), column)
        self._model_captions = cache(authorship.model_captions)
        self._sidecars = defaultdict(list)
        for _, name in self.listing.others:
            if name.lower().endswith((".txt", ".caption")):
                self._sidecars[tuple(self._reader.pictures.beside(name))].append(name)
        every_file = (*self.listing.files, *self.listing.left_out)
        self._stems = Counter(_folded_stem(file.name) for file in every_file)

    def pictures(self) -> list[PictureCaption]:
        """All pictures, but for masks and for the hints that a table names beside others."""
        hints = self._captions.uncaptioned_guides()
        return [self._picture(file) for file in self.listing.files if file.id not in hints]

    def _picture(self, file: File) -> PictureCaption:
        path = self.path / file.name
        if file.id not in self._captions:
            sidecar = self._new_sidecar(file)
            return PictureCaption(file.name, path, None, False, sidecar, file.label)
        texts = self._captions.texts.get(file.id, [])
        is_model_written = texts == [self._model_captions(path.parent).get(path.name)]
        sidecar = self._sidecar_with(file, texts)
        caption = "\n".join(texts)
        return PictureCaption(file.name, path, caption, is_model_written, sidecar, file.label)

    def _sidecar_with(self, file: File, texts: list[str]) -> Path | None:
        """The text file that is for this picture alone, and holds all of its captions."""
        for name in self._sidecars.get((file,), ()):
            content = self._reader.decoded(name, self._reader.content(name, is_sidecar=True))
            is_whole = list(dict.fromkeys(texts_in(content.split("\n")))) == texts
            if is_whole and os.path.isfile(self.path / name):
                return self.path / name
        return None

    def _new_sidecar(self, file: File) -> Path | None:
        """a.txt for a.png; or a.png.txt, if that name is taken or would be a.jpg's too."""
        if not os.path.isfile(self.path / file.name):
            return None
        names = [f"{file.name}.txt"]
        if self._stems[_folded_stem(file.name)] == 1:
            names.insert(0, f"{posixpath.splitext(file.name)[0]}.txt")
        for name in names:
            is_free = not os.path.lexists(self.path / name)
            if is_free and self._reader.pictures.beside(name) == [file]:
                return self.path / name
        return None


def has_letters(caption: str) -> bool:
    """Whether a text can be a caption. Training takes a file of numbers for labels or boxes."""
    return bool(_LETTER.search(caption))


def add_model_caption(picture: PictureCaption, caption: str, model: str) -> bool:
    """Write a new sidecar. It gives False, and keeps the file, if one has appeared meanwhile."""
    assert picture.sidecar is not None
    if os.path.lexists(picture.sidecar):
        return False
    # The record comes first, so that no crash leaves a model's caption unmarked.
    authorship.record_model_caption(picture.path, caption, model)
    digest = hashlib.sha256(os.fsencode(picture.sidecar.name)).hexdigest()[:16]
    staged = picture.sidecar.with_name(f".{digest}{PARTIAL}")
    write_text(staged, f"{caption}\n")
    try:
        return _rename_if_free(staged, picture.sidecar)
    except OSError as error:
        raise cannot_write(picture.sidecar, error) from error
    finally:
        staged.unlink(missing_ok=True)


def _rename_if_free(staged: Path, path: Path) -> bool:
    try:
        os.link(staged, path)  # unlike a rename, it never replaces a file
    except OSError:  # the name is taken, or the file system has no links
        if os.path.lexists(path):
            return False
        os.replace(staged, path)
    return True


def correct_caption(picture: PictureCaption, caption: str) -> None:
    """Replace or add a picture's caption with the user's own. Each line is a caption."""
    if picture.sidecar is None:
        raise UserError(
            f"The caption of {picture.name} has no .txt file of its own. Change it in the table "
            "or the file that holds it."
        )
    lines = [line for line in map(tidy, caption.split("\n")) if line]
    if not lines or not all(map(has_letters, lines)):
        raise UserError(f"The caption of {picture.name} needs words. Describe the picture.")
    if sum(map(len, lines)) > MAX_LETTERS:
        raise UserError(f"A caption may have up to {MAX_LETTERS:,} characters. Shorten it.")
    write_text(picture.sidecar, "\n".join(lines) + "\n")
    authorship.record_correction(picture.path)


def _folded_stem(name: str) -> str:
    """A name without its suffix, as macOS and Windows compare it."""
    return unicodedata.normalize("NFC", posixpath.splitext(name)[0]).casefold()
