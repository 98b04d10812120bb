"""Chords in Roman numerals, such as ii7 V7 I, bVII or V7/V."""

import re

from impasto.data.midi.chords import (
    Chord,
    Chords,
    parse_chord,
    parse_progression,
    plain_signs,
    pointing,
)
from impasto.data.midi.keys import MAJOR, MINOR, Key
from impasto.data.midi.metre import Metre

_NUMERALS = "I", "II", "III", "IV", "V", "VI", "VII"
_NUMERAL = r"[b#]?(?:VII|VI|V|IV|III|II|I|vii|vi|v|iv|iii|ii|i)"
_WORD = re.compile(rf"(?P<numeral>{_NUMERAL})(?P<rest>.*?)(?:/(?P<of>{_NUMERAL}))?")
_SAYS_ITS_THIRD = re.compile(r"m(?!a)|-|dim|°|o|ø|Ø|hdim")
_DIMINISHED = re.compile(r"dim|°|o|ø|Ø|hdim|m?7b5")
_FIGURES = {"63": ("", 1), "64": ("", 2), "65": ("7", 1), "43": ("7", 2), "42": ("7", 3)}
"""Of figured bass: the chord's size, and which of its tones lies lowest."""
_HELP = (
    "Write numerals like I, vi, ii7, V7, bVII, vii° or V7/V. An inversion is I63, I64 or V/B, and "
    "an added sixth Iadd6."
)


def parse_with_numerals(text: str, metre: Metre, key: Key | None) -> Chords:
    """A progression as for `parse_progression`, in which numerals stand for chords of a key."""

    def read(word: re.Match[str]) -> Chord | None:
        if not re.match(_NUMERAL, plain_signs(word[0])):
            return None
        if key is None:
            raise pointing(text, word, "A Roman numeral needs a key.", "Give one, as in --key G.")
        if chord := chord_of_numeral(word[0], key):
            return chord
        raise pointing(text, word, f"It is unclear which chord {word[0]!r} is.", _HELP)

    return parse_progression(text, metre, read)


def has_numerals(text: str) -> bool:
    return bool(re.search(rf"(?<![^][|,\s]){_NUMERAL}", plain_signs(text)))


def chord_of_numeral(word: str, key: Key) -> Chord | None:
    """The chord of a numeral in a key. None if it is unclear, as I6 and V/7 are."""
    match = _WORD.fullmatch(plain_signs(word))
    if not match or re.search(r"(?<![a-z\d])6$|/[b#]?\d", match["rest"]):
        return None
    if match["of"]:
        key = Key(_root(match["of"], "", key), match["of"].islower())
    numeral, rest = match["numeral"], match["rest"]
    size, inversion = _FIGURES.get(rest[-2:], ("", 0))
    if inversion:
        rest = rest[:-2] + size
    if numeral.islower() and not _SAYS_ITS_THIRD.match(rest):
        rest = "m" + rest
    chord = parse_chord(
        f"{key.spelled(_root(numeral, rest, key))}{':' * rest.startswith(('b', '#'))}{rest}"
    )
    if chord is None or not inversion:
        return chord
    steps = sorted(chord.intervals)
    return Chord.of(chord.root, steps, steps[inversion]) if inversion < len(steps) else None


def _root(numeral: str, rest: str, key: Key) -> int:
    """A flat counts from the major scale, so that bVII and VII are one chord in minor."""
    degree = _NUMERALS.index(numeral.lstrip("b#").upper())
    if numeral[0] == "b":
        return (key.tonic + MAJOR[degree] - 1) % 12
    is_leading = degree == 6 and numeral[0] != "#" and _DIMINISHED.match(rest)
    scale = MINOR if key.is_minor and not is_leading else MAJOR
    return (key.tonic + scale[degree] + (numeral[0] == "#")) % 12
