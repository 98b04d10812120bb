"""The notes that runs of earlier releases keep in songs.safetensors.

Their arrays have today's form. But they came from earlier readers of MIDI, which took other notes,
instruments and bars from the same files, so a fresh reading does not equal them.
"""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FIRST_OF_THIS_READER = 3
_STRIKES, _LEAST_SHARED = 6, 0.8


def was_read_otherwise(version: int) -> bool:
    """Whether a file of this format version holds the notes of an earlier reader."""
    return version < _FIRST_OF_THIS_READER


def are_same_songs(stored: NDArray[Any], fresh: NDArray[Any]) -> bool:
    """Whether an earlier reader's notes and a fresh reading's share most of their figures.

    Both have rows that begin with an onset and a pitch.
    """
    old, new = _figures(stored), _figures(fresh)
    return (old & new).total() >= _LEAST_SHARED * max(old.total(), new.total())


def _figures(notes: NDArray[Any]) -> Counter[tuple[int, ...]]:
    """Each strike's pitch with the times to that pitch's next strikes, wherever in a song it is."""
    pitches, onsets = np.unique(notes[:, [1, 0]], axis=0).T
    gaps = np.diff(onsets, append=[0] * _STRIKES).clip(0, 64)
    columns = [gaps[later : later + len(onsets)] for later in range(_STRIKES)]
    return Counter(map(tuple, np.column_stack([pitches, *columns]).tolist()))
