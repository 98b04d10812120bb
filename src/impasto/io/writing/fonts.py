"""Finds a font on this machine that can draw a given text."""

import shutil
import subprocess
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import cast

from PIL import ImageFont, features

Font = ImageFont.FreeTypeFont

_SIZE = 13
# Pillow looks for a bare name in the system's font folders. These come with Linux, macOS and
# Windows, in that order, and together have most scripts.
_FILES = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSansCJK-Regular.ttc"),
    *("Arial Unicode.ttf", "Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc"),
    *("segoeui.ttf", "msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttf", "Nirmala.ttc"),
    *("LeelawUI.ttf", "ebrima.ttf", "seguisym.ttf"),
)
_IN_NO_FONT = "\U0010ffff"


@cache
def default_font() -> Font:
    """Pillow's own font, which is the same everywhere and has little but ASCII."""
    return cast(Font, ImageFont.load_default(_SIZE))


@lru_cache(maxsize=1024)
def font_for(text: str) -> Font | None:
    """A font that has every character of `text`. None if there is none, or it cannot be shaped."""
    if text.isascii():
        return default_font()
    if any(map(_needs_shaping, text)) and not features.check("raqm"):
        return None
    # Joiners and variation selectors have no shape of their own.
    visible = {c for c in text if unicodedata.category(c) != "Cf" and not "\ufe00" <= c <= "\ufe0f"}
    for path, index in _candidates(visible):
        font = _opened(path, index)
        if font and all(_has(font, c) for c in visible - {" "}):
            return ImageFont.truetype(font.path, _SIZE, index)
    return None


def is_right_to_left(text: str) -> bool:
    """Whether the first letter of `text` is written from the right."""
    kinds = map(unicodedata.bidirectional, text)
    return next((kind for kind in kinds if kind in ("L", "R", "AL")), "L") != "L"


def _needs_shaping(letter: str) -> bool:
    """Without a layout engine, Arabic would come out backwards, and Hindi's vowels misplaced."""
    return (
        is_right_to_left(letter) or "\u0900" <= letter <= "\u109f" or "\u1780" <= letter <= "\u17ff"
    )


def _candidates(letters: set[str]) -> Iterator[tuple[str, int]]:
    """Font files, each with the number of a face: the usual ones, then fontconfig's choice."""
    yield from ((name, 0) for name in _FILES)
    if program := shutil.which("fc-match"):
        pattern = "sans-serif:charset=" + " ".join(f"{ord(letter):x}" for letter in letters)
        command = [program, "--format", "%{index} %{file}", pattern]
        answer = subprocess.run(
            command, capture_output=True, text=True, errors="surrogateescape", check=False
        )
        index, _, path = answer.stdout.partition(" ")
        if path:
            yield path, int(index)


@cache
def _opened(path: str, index: int) -> Font | None:
    """The font with no shaping, so that each character is drawn by its own glyph."""
    try:
        return ImageFont.truetype(path, _SIZE, index, layout_engine=ImageFont.Layout.BASIC)
    except OSError:  # not installed, or a font of bitmaps in other sizes
        return None


def _has(font: Font, letter: str) -> bool:
    """Whether a font has a letter: it draws all those that it lacks as one box."""
    glyph, box = (font.getmask(character) for character in (letter, _IN_NO_FONT))
    return (glyph.size, bytes(glyph)) != (box.size, bytes(box))
