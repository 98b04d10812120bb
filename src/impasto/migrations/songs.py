"""The notes that runs of earlier releases keep in songs.safetensors.

Their arrays have today's form. But they came from earlier readers of MIDI, which took other notes,
instruments and bars from the same files, so a fresh reading does not equal them.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FIRST_OF_THIS_READER = 3
_STRIKES = 6
_LEAST_SHARED = 0.8


def is_earlier_reading(
    tensors: Mapping[str, Any], header: Mapping[str, Any], read_all: Callable[[], NDArray[Any]]
) -> bool:
    """Whether a songs.safetensors holds what an earlier reader made of some songs.

    Those readers refused no bar lines, and kept the test songs too. `read_all` gives today's notes
    of all those songs, in rows that begin with an onset and a pitch.
    """
    if header["format_version"] >= _FIRST_OF_THIS_READER:
        return False
    old, new = _figures(tensors["notes"].numpy()), _figures(read_all())
    return (old & new).total() >= _LEAST_SHARED * max(old.total(), new.total())


def _figures(notes: NDArray[Any]) -> Counter[tuple[int, ...]]:
    """Each strike's pitch with the times to that pitch's next strikes, wherever in a song it is."""
    pitches, onsets = np.unique(notes[:, [1, 0]], axis=0).T
    gaps = np.diff(onsets, append=[0] * _STRIKES).clip(0, 64)
    columns = [gaps[later : later + len(onsets)] for later in range(_STRIKES)]
    return Counter(map(tuple, np.column_stack([pitches, *columns]).tolist()))
