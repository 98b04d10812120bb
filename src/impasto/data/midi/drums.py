"""Tracks that are drums by their name, though they are not on a channel that plays a kit."""

import re
from collections.abc import Sequence

import numpy as np

from impasto.data.midi.events import Ints
from impasto.data.midi.instruments import UNPITCHED_PROGRAMS
from impasto.data.midi.spec import folded

_DRUM_WORDS = (
    r"drum[sz]?|drumkit|drumset|perc|percussions?|kick|snare|toms|hi ?hats?|cymbals?|schlagzeug"
    r"|batt?er[ií][ae]|ドラムス?|パーカッション|鼓|드럼|ударные|барабаны"
)
_FILLER_WORDS = r"kit|set|track|midi|gm|ch|channel|standard|bass|acoustic|electronic|open|closed"
_NAMES_DRUMS = re.compile(rf"\b(?:{_DRUM_WORDS})\b")
_ONLY_DRUMS = re.compile(rf"(?: *(?:{_DRUM_WORDS}|{_FILLER_WORDS})\b)+ *")
_NAMES_PITCHED_DRUMS = re.compile(r"steel|hang|kettle|tongue|pitched|tuned|chromatic|mallet|organ")
_KIT_PROGRAMS = (0, 8, 16, 24, 25, 32, 40, 48, 56)
_DRUM_PROGRAMS = {*_KIT_PROGRAMS, *UNPITCHED_PROGRAMS}
_BEAT_KEYS = (35, 36, 37, 38, 39, 40, 42, 44, 46, 49, 51)  # kicks, snares, hi-hats and cymbals


def is_drum_track(names: Sequence[str], channels: Ints, programs: Ints, keys: Ints) -> bool:
    """Whether a track's name says drums, and the channels, programs and keys of its notes agree.

    A workstation exports every track on channel 1, as its instruments do not depend on channels.
    A name that says more, such as "Drum loop", counts only if the keys are those of a beat.
    """
    spellings = [re.sub(r"[\W\d_]+", " ", folded(name[:100])) for name in names]
    spellings = [words for words in spellings if _NAMES_DRUMS.search(words)]
    if not spellings or len(set(channels.tolist())) != 1:
        return False
    if not set(programs.tolist()) <= _DRUM_PROGRAMS:
        return False
    if any(map(_ONLY_DRUMS.fullmatch, spellings)):
        return True
    is_beat = np.isin(keys, _BEAT_KEYS).mean() >= 0.7
    return bool(is_beat) and not any(map(_NAMES_PITCHED_DRUMS.search, spellings))
