"""Keys, scales and styles, as sets of pitch classes."""

import re

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError, suggestion
from impasto.data.midi.chords import ANY_CLASS, NOTE, Chord, Chords, bits, pitch_class, plain_signs
from impasto.data.midi.keys import MAJOR, MINOR, Key

SCALES = {
    "major": MAJOR,
    "minor": MINOR,
    "harmonic minor": (0, 2, 3, 5, 7, 8, 11),
    "melodic minor": (0, 2, 3, 5, 7, 9, 11),
    "dorian": (0, 2, 3, 5, 7, 9, 10),
    "phrygian": (0, 1, 3, 5, 7, 8, 10),
    "lydian": (0, 2, 4, 6, 7, 9, 11),
    "mixolydian": (0, 2, 4, 5, 7, 9, 10),
    "locrian": (0, 1, 3, 5, 6, 8, 10),
    "pentatonic": (0, 2, 4, 7, 9),
    "minor pentatonic": (0, 3, 5, 7, 10),
    "blues": (0, 3, 5, 6, 7, 10),
    "whole tone": (0, 2, 4, 6, 8, 10),
}
STYLES = {"dorian": "A dorian", "chinese": "C pentatonic"}
"""The styles of Zhu et al. 2025."""
_ALIASES = {
    **dict.fromkeys(["", "maj", "ionian"], "major"),
    **dict.fromkeys(["m", "min", "aeolian", "natural minor"], "minor"),
    "major pentatonic": "pentatonic",
}


def parse_scale(text: str) -> int:
    """The pitch classes, as bits, of a key or a scale such as Eb, F#m or D dorian."""
    tonic, steps = _parsed(text)
    return bits(tonic + step for step in steps)


def key_of_scale(text: str) -> Key:
    """The major or minor key on such a scale's tonic, as its third has it."""
    tonic, steps = _parsed(text)
    return Key(tonic, 4 not in steps)


def _parsed(text: str) -> tuple[int, tuple[int, ...]]:
    match = re.fullmatch(rf"({NOTE}(?!lues)|[A-G])[\s:]*(.*)", plain_signs(text.strip()), re.S)
    name = " ".join(re.split(r"[\s_-]+", match[2].lower())) if match else text.lower()
    name = "major" if match and match[2] == "M" else _ALIASES.get(name, name)
    if not match or name not in SCALES:
        hint = suggestion(name, SCALES) if match else ""
        raise UserError(
            f"{text!r} is no key or scale.{hint} Give a note in capitals, as in Eb, Am or "
            f"'D dorian', and one of: {', '.join(SCALES)}."
        )
    return pitch_class(match[1]), SCALES[name]


def scales_of(chords: Chords) -> NDArray[np.int64]:
    """For each step, the scale that goes with its chord (Zhu et al. 2025), as bits."""
    return np.array([_scale_of(Chord(*row)) for row in chords.tolist()])


def _scale_of(chord: Chord) -> int:
    intervals = chord.intervals
    if not intervals:
        return ANY_CLASS
    is_minor = 3 in intervals and 4 not in intervals
    if 7 not in intervals or {3, 4} <= intervals or (is_minor and 9 in intervals):
        return chord.tones
    scale: tuple[int, ...]
    if is_minor:
        scale = SCALES["minor"] if 10 in intervals else (*SCALES["minor"], 11)
    else:
        scale = SCALES["mixolydian" if 10 in intervals else "major"]
    return chord.tones | bits(chord.root + step for step in scale)
