"""Chords, and the ways in which people write them."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError
from impasto.data.midi.metre import Metre

Chords = NDArray[np.int64]
"""A `Chord` for each step: (..., T, 3)."""

NOTE = r"[A-G](?:[#]{1,2}|b{1,2})?"
ROOTS = "C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B"
ANY_CLASS = 0xFFF
"""All twelve pitch classes, as bits."""
_LETTERS = dict(zip("CDEFGAB", (0, 2, 4, 5, 7, 9, 11), strict=True))
_DEGREES = {1: 0, 2: 2, 3: 4, 4: 5, 5: 7, 6: 9, 7: 11, 9: 2, 11: 5, 13: 9}
_ACCIDENTALS = {"b": -1, "-": -1, "#": 1, "+": 1}
_DEGREE = r"[b#+-]?(?:11|13|[1-79])"
_SIGNS = str.maketrans("♭♯△∆º−–", "b#ΔΔ°--")  # noqa: RUF001
_SYMBOL = re.compile(
    rf"""(?P<root>{NOTE}) :?
    (?: (?P<minor>min|mi|m(?!a[j\d])|-) | (?P<half>ø|Ø|hdim) | (?P<dim>dim|°|o(?!m))
        | (?P<aug>aug|\+) )?
    (?P<major>\(?(?:[Mm]aj|MAJ|ma|M|Δ))? (?P<size>6/?9|11|13|[245679])? (?P<sus>sus[24]?)?
    (?P<changes>(?:[(),]|(?:add|no|omit){_DEGREE}|(?<=[(,]){_DEGREE}|[b#+-](?:11|13|[4569]))*)
    (?:/(?P<bass>{NOTE}|{_DEGREE}))?""",
    re.VERBOSE,
)
_EXAMPLES = "Write chords like C, Bb, Am7, F#m7b5, Cmaj7, Dsus4, G7b9, G/B or N.C."


class Chord(NamedTuple):
    """A chord as pitch classes, counted from C. `NO_CHORD` has -1 as its root and its bass."""

    root: int
    tones: int
    """A bit for each pitch class."""
    bass: int

    @classmethod
    def of(cls, root: int, intervals: Iterable[int], bass: int = 0) -> "Chord":
        """A chord of `intervals` and a `bass`, in semitones above the root. The bass is a tone."""
        return cls(root, bits(root + step for step in (*intervals, bass)), (root + bass) % 12)

    @property
    def intervals(self) -> set[int]:
        return {(tone - self.root) % 12 for tone in range(12) if self.tones >> tone & 1}


NO_CHORD = Chord(-1, 0, -1)


def bits(pitches: Iterable[int]) -> int:
    """A number with a bit set for the class of each pitch, from C."""
    return sum({1 << pitch % 12 for pitch in pitches})


def flags(tones: NDArray[np.int64]) -> NDArray[np.bool_]:
    """(...) sets of pitch classes as bits -> (..., 12)."""
    return (tones[..., None] >> np.arange(12) & 1).astype(bool)


def from_flags(tones: NDArray[np.bool_]) -> NDArray[np.int64]:
    """(..., 12) -> (...) sets of pitch classes as bits."""
    return tones @ (1 << np.arange(12))


def to_vectors(chords: Chords) -> NDArray[np.float32]:
    """(..., 3) -> (..., 36): the root, the tones and the bass. No chord is all zeros."""
    root, bass = (chords[..., column, None] == np.arange(12) for column in (0, 2))
    return np.concatenate([root, flags(chords[..., 1]), bass], -1).astype(np.float32)


def from_vectors(vectors: NDArray[np.float32]) -> Chords:
    root, tones, bass = np.split(vectors > 0.5, 3, -1)
    chords = np.stack([root.argmax(-1), from_flags(tones), bass.argmax(-1)], -1)
    return np.where(root.any(-1, keepdims=True), chords, NO_CHORD)


def transposed(chords: Chords, shift: int) -> Chords:
    shift %= 12
    moved = np.where(chords < 0, -1, (chords + shift) % 12)
    moved[..., 1] = (chords[..., 1] << shift | chords[..., 1] >> 12 - shift) & ANY_CLASS
    return moved


def pitch_class(name: str) -> int:
    return (_LETTERS[name[0]] + name.count("#") - name[1:].count("b")) % 12


def plain_signs(text: str) -> str:
    return text.translate(_SIGNS)


@lru_cache(4096)  # a dataset's annotations repeat a few hundred symbols
def parse_chord(symbol: str) -> Chord | None:
    """Parse a lead-sheet symbol, or one of Harte et al. (2005) such as C:min7/b7; else None."""
    if symbol.upper() in ("N.C.", "N.C", "NC", "N", "X"):
        return NO_CHORD
    text = plain_signs(symbol).replace(" ", "").replace("7alt", "7b9#9#5")
    match = _SYMBOL.fullmatch(re.sub(r"7\+$", "7#5", re.sub(r"\(?[+#]7\)", "(maj7)", text)))
    if not match or symbol.count("(") != symbol.count(")"):
        return None
    if ":" not in symbol and match["bass"] and match["bass"][0] not in _LETTERS:
        # On a lead sheet, C7/9 has a ninth, and not D in the bass. C/3 is unclear.
        return parse_chord("{}add{}".format(*symbol.rsplit("/", 1))) if match["size"] else None
    root = pitch_class(match["root"])
    degrees = _degrees(match)
    for verb, degree in re.findall(rf"(add|no|omit)?({_DEGREE})", match["changes"]):
        number = int(degree.lstrip("b#+-"))
        if verb in ("no", "omit"):
            degrees.pop(number, None)
        else:  # b9 replaces a plain ninth, and may stand beside #9
            is_plain = verb != "add" and degrees.get(number, _DEGREES[number]) == _DEGREES[number]
            degrees[number if is_plain else 100 + len(degrees)] = _semitones(degree)
    bass = match["bass"] or "1"
    below = pitch_class(bass) - root if bass[0] in _LETTERS else _semitones(bass)
    return Chord.of(root, degrees.values(), below)


def _degrees(match: re.Match[str]) -> dict[int, int]:
    """Semitones above the root, for each degree of the chord."""
    size = (match["size"] or "").replace("/", "")
    degrees = {1: 0, 3: 4, 5: 7}
    if match["dim"] or match["half"]:
        degrees |= {3: 3, 5: 6}
    elif match["minor"]:
        degrees[3] = 3
    elif match["aug"]:
        degrees[5] = 8
    if not size and (match["half"] or "Δ" in (match["major"] or "")):
        size = "7"
    if size in ("7", "9", "11", "13"):
        degrees[7] = 9 if match["dim"] else 10
        if match["major"]:
            degrees[7] = 11
    added = {"2": [2], "6": [6], "69": [6, 9], "9": [9], "11": [9, 11], "13": [9, 13]}
    degrees |= {degree: _DEGREES[degree] for degree in added.get(size, ())}
    if match["sus"] or size == "4":
        degrees[3] = 2 if match["sus"] == "sus2" else 5
    elif size == "5":
        del degrees[3]
    return degrees


def _semitones(degree: str) -> int:
    return _DEGREES[int(degree.lstrip("b#+-"))] + _ACCIDENTALS.get(degree[0], 0)


def parse_progression(
    text: str, metre: Metre, read: Callable[[re.Match[str]], Chord | None] | None = None
) -> Chords:
    """A chord for each bar: "C G/B Am7 F". Several in one: "C [G Am] F", or "C | G Am | F".

    They share the bar's beats, and the first takes any that are left over. % repeats a chord.
    `read` is asked first about each word, and may know other kinds of symbol.
    """
    beats = int(metre.steps) // metre.beat
    steps = []
    previous = None
    for bar in _bars(text):
        if len(bar) > beats:
            problem = f"A bar of {metre} holds at most {beats} chords."
            raise pointing(text, bar[beats], problem, "Add a bar line.")
        for place, word in enumerate(bar):
            chord = previous if word[0] == "%" else (read and read(word)) or parse_chord(word[0])
            if chord is None:
                capital = word[0][0].upper() + word[0][1:]
                hint = f"Did you mean {capital}?" if parse_chord(capital) else _EXAMPLES
                raise pointing(text, word, f"{word[0]!r} is no chord.", hint)
            length = beats // len(bar) + (beats % len(bar) if place == 0 else 0)
            steps += [chord] * (length * metre.beat)
            previous = chord
    if not steps:
        raise UserError(f"No chord is given. {_EXAMPLES}")
    return np.array(steps, np.int64)


def _bars(text: str) -> Iterator[list[re.Match[str]]]:
    """The words of each bar. Commas, and dashes that stand alone, only separate."""
    has_lines = "|" in text
    opened = None
    bar: list[re.Match[str]] = []
    for word in re.finditer(r"[][|]|(?:\([^][|()]*\)|[^][|,\s])+", text):
        if word[0] == "|" and not bar and re.search(r"\|\s+$", text[: word.start()]):
            raise pointing(text, word, "The bar before this is empty.", "Write % or N.C. in it.")
        if word[0] == "[" and opened is None:
            opened = word
        elif word[0] == "]" and opened is not None:
            opened = None
        elif word[0] in "[]":
            raise pointing(text, word, "This bracket has no partner.", "Write [G Am].")
        elif plain_signs(word[0]) not in ("|", "-"):
            bar.append(word)
        ends_bar = word[0] == "|" if has_lines else opened is None
        if bar and ends_bar:
            yield bar
            bar = []
    if opened is not None:
        raise pointing(text, opened, "This bracket is never closed.", "Write [G Am].")
    if bar:
        yield bar


def pointing(text: str, word: re.Match[str], problem: str, way_out: str) -> UserError:
    """An error that shows the word in its place."""
    start = max(0, word.start() - 40)
    shown = re.sub(r"\s", " ", text[start : word.start() + 40])
    marks = " " * (word.start() - start) + "^" * min(40, len(word[0]))
    return UserError(f"{problem}\n  {shown}\n  {marks}\n{way_out}")
