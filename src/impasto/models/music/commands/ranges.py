"""Bringing new notes into the range of the instrument that the user has chosen for them."""

from collections.abc import Mapping, Sequence

import numpy as np

from impasto.data.midi.instruments import BASS_PROGRAMS, range_of
from impasto.data.midi.rolls import LENGTH, ONSET, PART, PITCH, Notes, to_roll, top_line
from impasto.data.midi.spec import Part
from impasto.models.music.canvas import ROOM

_OCTAVES = np.array(sorted(range(-120, 121, 12), key=abs))


def playable(notes: Notes, parts: Sequence[Part], programs: Mapping[int, int]) -> Notes:
    """The notes, with each part that has one of these `programs` moved by octaves to fit it.

    A bass that takes over another part plays that part's lowest line.
    """
    for number, program in programs.items():
        is_chosen = notes[:, PART] == number
        if parts[number].role == "drums" or not is_chosen.any():
            continue
        chosen = notes[is_chosen]
        if program in BASS_PROGRAMS and parts[number].role != "bass":
            chosen = _lowest_line(chosen)
        chosen[:, PITCH] = moved_within(chosen[:, PITCH], range_of(program))
        notes = np.vstack([notes[~is_chosen], _without_overlaps(chosen)])
    return notes[np.argsort(notes[:, ONSET], kind="stable")]


def clear_of_singer(notes: Notes, tune: Notes, drawn: Notes) -> Notes:
    """The notes, less any that have been moved from where they were `drawn` right beside a tune."""
    cells, as_drawn = (own[:, [ONSET, PITCH, PART]] @ [1024, 8, 1] for own in (notes, drawn))
    sung = to_roll(tune, 0, (notes[:, ONSET] + notes[:, LENGTH]).max(initial=1), range(128)).max(0)
    is_clear = np.ones(len(notes), bool)
    for row in np.flatnonzero(~np.isin(cells, as_drawn)):
        onset, pitch, length = notes[row, :PART]
        is_clear[row] = not sung[
            onset : onset + length, max(0, pitch - ROOM) : pitch + ROOM + 1
        ].any()
    return notes[is_clear]


def pitches_to_draw(pitches: range, programs: Mapping[int, int]) -> range:
    """A model's pitches, and any others to which `playable` may move its notes."""
    low, high = pitches.start, pitches.stop
    for reach in map(range_of, programs.values()):
        if pitches.start < reach.start or pitches.stop > reach.stop:
            low, high = min(low, reach.start), max(high, reach.stop)
    return range(low, high)


def moved_within(pitches: Notes, reach: range) -> Notes:
    """Move all pitches by the fewest octaves that fit most of them, and then each of the rest."""
    fitting = np.isin(pitches + _OCTAVES[:, None], reach).sum(1)
    moved = pitches + _OCTAVES[fitting.argmax()]
    return moved + _OCTAVES[np.isin(moved + _OCTAVES[:, None], reach).argmax(0)]


def _lowest_line(notes: Notes) -> Notes:
    return top_line(notes[np.lexsort((-notes[:, PITCH], notes[:, ONSET]))])


def _without_overlaps(notes: Notes) -> Notes:
    """Notes that have come to share a key: each ends where the next begins."""
    notes = notes[np.lexsort((notes[:, LENGTH], notes[:, ONSET], notes[:, PITCH]))]
    earlier = np.flatnonzero(np.diff(notes[:, PITCH]) == 0)
    gaps = notes[earlier + 1, ONSET] - notes[earlier, ONSET]
    notes[earlier, LENGTH] = np.minimum(notes[earlier, LENGTH], gaps)
    return notes[notes[:, LENGTH] > 0]
