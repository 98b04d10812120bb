"""Finding the earlier place of a piece that its latest bars resemble most."""

import numpy as np

from impasto.data.midi.rolls import ONSET, PART, PITCH, Notes
from impasto.data.midi.spec import MOST_PARTS

FARTHEST = 64
"""The bars that are searched, back from the present."""
_PER_STEP = 128 * MOST_PARTS


def recalled_distance(notes: Notes, now: int, since: int, bar: int, span: int, ahead: int) -> int:
    """How many steps back lies the bar line whose past is most like that of `now`; or 0.

    It compares the notes that begin in the `span` steps before each, by their cosine, and reads
    none before `since` or from `now` on. What follows that line is known for `ahead` steps.
    """
    distances = bar * np.arange(-(-ahead // bar), min(FARTHEST, (now - since) // bar) + 1)
    past = notes[(notes[:, ONSET] >= since) & (notes[:, ONSET] < now)]
    keys = np.unique(past[:, ONSET] * _PER_STEP + past[:, PART] * 128 + past[:, PITCH])
    latest = keys[keys >= (now - span) * _PER_STEP]
    if not (len(distances) and len(latest)):
        return 0
    earlier = latest - distances[:, None] * _PER_STEP
    shared = (keys[np.searchsorted(keys, earlier)] == earlier).sum(1)
    starts, stops = (np.searchsorted(keys, (now - distances - n) * _PER_STEP) for n in (span, 0))
    return int(distances[(shared / np.sqrt(np.maximum(1, stops - starts))).argmax()])
