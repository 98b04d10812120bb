"""Writing chords as a lead sheet does, in the form that `parse_progression` reads."""

from functools import lru_cache
from itertools import groupby

import numpy as np

from impasto.data.midi.chords import NO_CHORD, Chord, Chords, parse_chord, parse_progression
from impasto.data.midi.keys import Key
from impasto.data.midi.metre import Metre

_SUFFIXES = (
    *("", "m", "7", "maj7", "m7", "6", "m6", "dim", "aug", "sus4", "sus2", "5", "7sus4", "m7b5"),
    *("dim7", "m(maj7)", "add9", "madd9", "9", "maj9", "m9", "6/9"),
    *("11", "m11", "13", "7b9", "7#9"),
)
_DEGREES = "1", "b9", "9", "#9", "3", "11", "#11", "5", "b13", "13", "b7", "7"
_LETTERS = "CDEFGAB"
_LETTERS_ABOVE = {3: 2, 4: 2, 7: 4, 10: 6, 11: 6}
"""How many letters above its root a chord's third, fifth or seventh lies."""


@lru_cache(4096)
def symbol_of(chord: Chord, key: Key) -> str:
    """The simplest symbol of exactly this chord, with its root spelled as in a key."""
    if chord.root == NO_CHORD.root:
        return "N.C."
    root = key.spelled(chord.root)
    over = "" if chord.bass == chord.root else "/" + _bass_name(chord, root, key)
    for suffix in _SUFFIXES:
        if parse_chord(root + suffix + over) == chord:
            return root + suffix + over
    # Any other is a major triad, less what it lacks and with what it adds.
    triad = {0, 4, 7}
    changes = [f"no{_DEGREES[step]}" for step in sorted(triad - chord.intervals)]
    changes += [f"add{_DEGREES[step]}" for step in sorted(chord.intervals - triad)]
    return f"{root}({','.join(changes)}){over}"


def _bass_name(chord: Chord, root: str, key: Key) -> str:
    """The bass as a tone of its chord, so that D/F# is no D/Gb in any key."""
    if letters := _LETTERS_ABOVE.get((chord.bass - chord.root) % 12):
        letter = _LETTERS[(_LETTERS.index(root[0]) + letters) % 7]
        for name in (letter, letter + "#", letter + "b"):
            if (plain := parse_chord(name)) and plain.root == chord.bass:
                return name
    return key.spelled(chord.bass)


def progression_of(chords: Chords, metre: Metre, key: Key) -> str:
    """Whole bars of chords, as they are at each beat: "C [G Am] F [F % % G]"."""
    words = []
    for bar in chords.reshape(-1, int(metre.steps), 3)[:, :: metre.beat]:
        runs = [
            (symbol_of(Chord(*chord), key), len([*own])) for chord, own in groupby(bar.tolist())
        ]
        word = " ".join(symbol for symbol, _ in runs)
        if not np.array_equal(parse_progression(f"[{word}]", metre)[:: metre.beat], bar):
            word = " ".join(symbol + " %" * (beats - 1) for symbol, beats in runs)
        words.append(word if len(runs) == 1 else f"[{word}]")
    return " ".join(words)
