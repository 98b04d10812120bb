"""How a file's ticks map to steps: by its time signatures, or by the pulse of its notes."""

import math
from typing import NamedTuple

import numpy as np

from impasto.data.midi.bars import steady_pulse
from impasto.data.midi.metre import COMMON_TIME, STEPS_PER_QUARTER, Metre
from impasto.data.midi.scores import Score, Times, Unusable, interpolate, tempo_map

_USUAL_STEP = 0.125
"""Seconds, at 120 quarters a minute."""


class Grid(NamedTuple):
    """Points that tie a file's ticks to steps, and its time signatures."""

    ticks: Times
    steps: Times
    metres: list[tuple[int, Metre]]
    """The steps at which a bar begins with a metre, which holds until the next."""
    is_annotated: bool = False
    """Whether it comes from a beat_midi.txt. Such a grid has no split bars."""

    def to_steps(self, ticks: Times) -> Times:
        return interpolate(ticks, self.ticks, self.steps)

    def to_ticks(self, steps: Times) -> Times:
        return interpolate(steps, self.steps, self.ticks)

    def barred(self, metre: Metre, bar_line: int) -> "Grid":
        """This grid in one metre, with a bar line at that step. Rests fill the first bar."""
        return Grid(self.ticks, self.steps + -bar_line % math.ceil(metre.steps), [(0, metre)])


class DoubtfulBars(Unusable):
    """A song whose notes contradict its bar lines."""

    def __init__(self, pickup: int = 0) -> None:
        self.pickup = pickup
        """In steps; 0 for a song that follows no grid at all."""

    def explained(self, setting: str) -> str:
        """The reason and the ways out. `setting` is what precedes a value of `BarLines`."""
        if not self.pickup:
            return (
                "its notes do not keep to its bars, as if played without a click; quantise it, "
                f"or take its bars as they are with {setting}written"
            )
        return (
            f"it seems to begin with a pickup of {self.pickup} sixteenths, which displaces its bar "
            f"lines; give {setting}moved if so, and {setting}written if not"
        )

    def __str__(self) -> str:
        return self.explained("data.bar_lines=")


def by_signatures(score: Score) -> Grid:
    """The grid of the time signatures. A short first bar is a pickup, and is filled with rests."""
    per_step = score.ticks_per_quarter / STEPS_PER_QUARTER
    by_step = {0: COMMON_TIME} | {round(tick / per_step): metre for tick, metre in score.signatures}
    metres = sorted(by_step.items())
    rests = 0
    if len(metres) > 1:
        (_, first), (length, second) = metres[:2]
        if length <= math.ceil(first.steps) and length < second.steps:
            rests = round(second.steps) - length
            metres = [(0, second), *((step + rests, metre) for step, metre in metres[1:])]
    return Grid(np.array([0, per_step]), np.array([rests, rests + 1]), metres)


def by_pulse(score: Score, written: Grid) -> Grid:
    """The grid of a song in strict time, but not its file's. Its first note begins a bar."""
    starts = np.concatenate([track.notes["start"] for track in score.tracks])
    pulse = steady_pulse(written.to_steps(starts))
    if pulse is None or len(written.metres) > 1:
        raise DoubtfulBars()
    origin, period = pulse
    ticks = written.to_ticks(np.array([origin, origin + period]))
    to_seconds, _ = tempo_map(score)
    seconds = np.diff(to_seconds(ticks))[0]
    steps = 2.0 ** round(math.log2(seconds / _USUAL_STEP))
    return Grid(ticks, np.array([0, steps]), written.metres)
