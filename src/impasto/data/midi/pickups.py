"""Detecting a pickup that has no time signature of its own, and so displaces every bar line."""

import numpy as np

from impasto.data.midi.songs import Song

_FEWEST_BARS = 8
_MARGIN = 2

WAY_OUT = "fill it up to a bar with rests, or give it a time signature of its own"


def unmarked_pickup(song: Song) -> int:
    """The pickup's length in steps, or 0. The downbeat is taken to be where long notes begin.

    It is a guess, so it serves only to name a file. No note is moved.
    """
    bar = song.bars[0]
    onsets, _, lengths = song.pitched()[:, :3].T
    is_regular = all(other.steps == bar.steps for other in song.bars)
    if not len(onsets) or song.has_written_bars or not is_regular or len(song.bars) < _FEWEST_BARS:
        return 0
    weights = np.bincount(onsets % bar.steps, np.minimum(lengths, bar.steps), bar.steps)
    place = int(weights.argmax())
    return place if weights[place] > _MARGIN * weights[0] and onsets[0] < place else 0
