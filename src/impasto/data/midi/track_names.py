"""The names of MIDI tracks. A file does not say how they are encoded."""

import re
import unicodedata
from collections.abc import Sequence

from impasto.data.midi.events import Event, meta_data

_ENCODINGS = ("utf-8", "cp1252", "cp932", "gbk", "cp949", "big5", "cp1251")
# Western text has few of these bytes, and no three accents in a row.
_NOT_WESTERN = re.compile(rb"[\x80-\x9f]|[\x80-\xff]{3}")


def spellings(track: Sequence[Event]) -> list[str]:
    """A track's name in each encoding that it may be in, the likeliest first."""
    titles = [message for _, message in track if message[0] == 0xFF and message[1] == 3]
    title = meta_data(titles[-1]) if titles else b""
    likeliest = ("utf-8", "cp932") if _NOT_WESTERN.search(title) else ()
    names = [title.decode(code, "replace").strip("\0 \t\r\n") for code in (*likeliest, *_ENCODINGS)]
    return [name for name in dict.fromkeys(names) if "\ufffd" not in name] or names[:1]


def folded(name: str) -> str:
    """A name without the differences of case, of accents' encoding and of half-width kana."""
    return unicodedata.normalize("NFKC", name).strip().casefold()
