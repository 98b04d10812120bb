"""Rhythm patterns: how many notes begin at each step."""

import re

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError
from impasto.data.midi.chords import pointing

FREE = -1
_COUNTS = {".": 0, "-": 0, "x": 1, "X": 1, "?": FREE} | {str(n): n for n in range(10)}
_HELP = "Give a digit for each sixteenth: the notes that begin there. x is 1, . is 0 and ? is free."


def parse_rhythm(text: str, steps: int) -> NDArray[np.int64]:
    """A word for each bar of `steps`, such as 3..1..2.3...1...; a lone ? leaves a bar free."""
    counts = []
    for word in re.finditer(r"[^\s|,]+", text):
        if wrong := re.compile(r"[^-.xX?0-9]").search(text, *word.span()):
            raise pointing(text, wrong, f"{wrong[0]!r} has no meaning in a rhythm.", _HELP)
        if word[0] != "?" and len(word[0]) != steps:
            problem = f"A bar has {steps} sixteenths, and this one {len(word[0])}."
            raise pointing(text, word, problem, _HELP)
        counts += [FREE] * steps if word[0] == "?" else [_COUNTS[sign] for sign in word[0]]
    if not counts:
        raise UserError(f"The rhythm is empty. {_HELP}")
    return np.array(counts, np.int64)
