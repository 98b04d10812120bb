"""Notes, and piano rolls (2, T, P): channel 0 marks onsets, and 1 the later steps of a note."""

import numpy as np
from numpy.typing import NDArray

Notes = NDArray[np.int64]
"""Rows of (onset, pitch, length, track or part, velocity, lag), or their first columns."""
ONSET, PITCH, LENGTH, PART, VELOCITY, LAG = range(6)
Roll = NDArray[np.bool_]
Planes = NDArray[np.int8]
"""(4, T, K * P): the rolls of K parts side by side; and at each onset, its velocity and its lag."""

USUAL_VELOCITY = 80
SUBSTEPS = 6
LAGS = 0, 2, -2, 3, -3
"""How far a note may lie behind its step, in `SUBSTEPS`: triplets and swing, and thirty-seconds."""


def in_full(notes: Notes) -> Notes:
    """The notes with all six columns. By default they are of part 0, even and on the grid."""
    usual = np.array([0, 0, 0, 0, USUAL_VELOCITY, 0])[notes.shape[1] :]
    return np.hstack([notes, np.tile(usual, (len(notes), 1))]).astype(np.int64)


def to_roll(notes: Notes, start: int, steps: int, pitches: range) -> Roll:
    """The roll of a window of steps and pitches. A note held across `start` is struck there."""
    onset = notes[:, ONSET] - start
    column = notes[:, PITCH] - pitches.start
    end = np.minimum(onset + notes[:, LENGTH], steps)
    inside = (end > 0) & (onset < steps) & (column >= 0) & (column < len(pitches))
    onset, end, column = np.maximum(onset[inside], 0), end[inside], column[inside]
    changes = np.zeros((steps + 1, len(pitches)), np.int32)
    np.add.at(changes, (onset, column), 1)
    struck = changes[:-1] > 0
    np.add.at(changes, (end, column), -1)
    return np.stack([struck, (changes[:-1].cumsum(0) > 0) & ~struck])


def lengths(roll: Roll) -> NDArray[np.int64]:
    """Each note's length at its onset, and otherwise 0: (..., 2, T, P) -> (..., T, P)."""
    onsets, sustains = np.moveaxis(roll, -3, 0)
    steps = np.arange(onsets.shape[-2])[:, None]
    breaks = np.where(sustains & ~onsets, len(steps), steps)
    later = np.concatenate([breaks[..., 1:, :], np.full_like(breaks[..., :1, :], len(steps))], -2)
    ends = np.flip(np.minimum.accumulate(np.flip(later, -2), -2), -2)
    return (ends - steps) * onsets


def to_notes(roll: Roll, lowest: int) -> Notes:
    """A roll's notes, by onset and then pitch. A sustain that follows no onset is no note."""
    at_onsets = lengths(roll)
    onset, column = at_onsets.nonzero()
    return np.stack([onset, column + lowest, at_onsets[onset, column]], 1)


def to_planes(notes: Notes, start: int, steps: int, pitches: range, parts: int) -> Planes:
    """The planes of a window. A note held across `start` is struck there, with no velocity."""
    notes = notes[(notes[:, PITCH] >= pitches.start) & (notes[:, PITCH] < pitches.stop)]
    notes[:, PITCH] += notes[:, PART] * len(pitches) - pitches.start
    planes = np.zeros((4, steps, parts * len(pitches)), np.int8)
    planes[:2] = to_roll(notes, start, steps, range(planes.shape[2]))
    struck = notes[(notes[:, ONSET] >= start) & (notes[:, ONSET] < start + steps)]
    planes[2:, struck[:, ONSET] - start, struck[:, PITCH]] = struck[:, VELOCITY:].T
    return planes


def from_planes(planes: Planes, pitches: range) -> Notes:
    """The notes of planes, by onset, part and pitch."""
    onset, column, length = to_notes(planes[:2] > 0, 0).T
    part, key = np.divmod(column, len(pitches))
    velocity, lag = planes[2:, onset, column]
    velocity = np.where(velocity > 0, velocity, USUAL_VELOCITY)
    return np.stack([onset, key + pitches.start, length, part, velocity, lag], 1)


def top_line(notes: Notes) -> Notes:
    """The last note of each onset, cut where the next begins. Give notes by onset, then pitch."""
    line = notes[np.diff(notes[:, ONSET], append=np.iinfo(np.int32).max) > 0]
    line[:-1, LENGTH] = np.minimum(line[:-1, LENGTH], np.diff(line[:, ONSET]))
    return line


def beyond(roll: Roll, *, above: bool) -> NDArray[np.bool_]:
    """(T, P): the cells above each step's highest note, or below its lowest.

    A silent step has the boundary of the one before, and leading silence that of the first note.
    """
    direction = -1 if above else 1
    sounding = (roll[0] | roll[1])[:, ::direction]
    steps = np.flatnonzero(sounding.any(1))
    if not len(steps):
        return np.ones_like(sounding)
    latest = steps[np.maximum(0, np.searchsorted(steps, np.arange(len(sounding)), "right") - 1)]
    free = np.arange(sounding.shape[1]) < sounding.argmax(1)[latest, None]
    return free[:, ::direction]


def exact_spans(notes: Notes) -> NDArray[np.float64]:
    """(N, 2): each note's start and end in steps, with its lag.

    A note that ends at a step where others of its part begin ends as the first of those does, so
    that a line of triplets has neither gaps nor overlaps.
    """
    starts = np.maximum(0, notes[:, ONSET] + notes[:, LAG] / SUBSTEPS)
    ends = notes[:, ONSET] + notes[:, LENGTH]
    lags = np.full((notes[:, PART].max(initial=0) + 1, ends.max(initial=0) + 1), SUBSTEPS)
    np.minimum.at(lags, (notes[:, PART], notes[:, ONSET]), notes[:, LAG])
    later = lags[notes[:, PART], ends]
    ends = ends + np.where(later < SUBSTEPS, later, 0) / SUBSTEPS
    return np.stack([starts, np.maximum(ends, starts + 1 / SUBSTEPS)], 1)


def within(notes: Notes, steps: range) -> Notes:
    """The notes that begin in some steps, with their onsets counted from the first of those."""
    inside = notes[slice(*np.searchsorted(notes[:, ONSET], [steps.start, steps.stop]))].copy()
    inside[:, ONSET] -= steps.start
    return inside
