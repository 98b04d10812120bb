"""Measures of tunes that histograms cannot see: their moves, their repeats and their ends."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from impasto.data.midi.metre import STEPS_PER_QUARTER
from impasto.data.midi.rolls import LENGTH, ONSET, PITCH, Notes

BARS = 16
"""The first bars with notes that are measured, so that long and short tunes compare."""
NAMES = "tune_steps", "tune_leaps", "tune_range", "tune_rhythm_repeats", "tune_ends_long"
_STEP, _FIFTH = 2, 7
_RUN = 16
"""Notes in a row that count as a copy, in any key and rhythm."""


class Tune(NamedTuple):
    notes: Notes
    """One at a time, with onsets counted from a bar line."""
    bar: int
    """In steps."""
    last_length: int
    """That of the last note of its whole song."""

    @classmethod
    def of(cls, notes: Notes, bar: int) -> "Tune":
        return cls(notes, bar, int(notes[-1:, LENGTH].sum()))


def measures(tunes: Iterable[Tune]) -> dict[str, float]:
    """The scores of `NAMES`, over those tunes that have two notes or more. Without any, none."""
    moves, rows = [], []
    for notes, bar, last_length in tunes:
        _, firsts = np.unique(notes[:, ONSET] // bar, return_index=True)
        bars = np.split(notes, firsts[1:])[:BARS]
        pitches = np.vstack(bars)[:, PITCH]
        if len(pitches) > 1:
            moves += abs(np.diff(pitches)).tolist()
            rhythms = {tuple(own[:, ONSET] % bar) for own in bars}
            repeats = 1 - len(rhythms) / len(bars)
            rows.append((np.ptp(pitches), repeats, last_length >= STEPS_PER_QUARTER))
    if not rows:
        return {}
    sizes, (ranges, repeated, ends_long) = np.array(moves), np.array(rows).T
    steps, leaps = (sizes > 0) & (sizes <= _STEP), sizes > _FIFTH
    values = steps.mean(), leaps.mean(), np.median(ranges), repeated.mean(), ends_long.mean()
    return dict(zip(NAMES, map(float, values), strict=True))


def copied(tunes: Sequence[Notes], known: Iterable[Notes]) -> float:
    """The share of the tunes' runs of sixteen notes that one of the `known` tunes has too."""
    runs = [run for notes in tunes for run in _runs(notes)]
    found = set(runs).intersection(run for notes in known for run in _runs(notes))
    return sum(run in found for run in runs) / max(1, len(runs))


def _runs(notes: Notes) -> Iterator[bytes]:
    moves = np.diff(notes[:, PITCH]).astype(np.int8).tobytes()
    return (moves[start : start + _RUN - 1] for start in range(len(moves) - _RUN + 2))
