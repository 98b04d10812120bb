"""A song's bars, from its time signatures; and whether its notes follow them."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from impasto.data.midi.metre import COMMON_TIME, Metre
from impasto.data.midi.rolls import LENGTH, ONSET, Notes
from impasto.data.midi.scores import Times

BarLines = Literal["auto", "written", "moved"]
"""What to do with a file whose notes contradict its bar lines: refuse it, take it as it is written,
or move the lines past its pickup."""

_MOST_PIECES = 3
_FEWEST_BARS = 8
_MARGIN = 2
_FINENESS = 10
"""Moments in a step, when looking for a pulse."""
_STEADY = 0.7
"""The length of the mean of all onsets' phases in a pulse, which is 1 if each is exactly on it."""


class Bar(NamedTuple):
    """A bar's first step, its length in steps, and its time signature."""

    start: int
    steps: int
    metre: Metre
    """A bar that a new time signature cuts short has fewer steps than its metre."""

    @property
    def stop(self) -> int:
        return self.start + self.steps


def written_bars(metres: Sequence[tuple[int, Metre]], end: int) -> list[Bar]:
    """The bars up to the step `end`. Each of the `metres` begins a bar at its step."""
    bars = []
    stops = [*(step for step, _ in metres[1:]), math.inf]
    for (start, metre), stop in zip(metres, stops, strict=True):
        while start < min(stop, end):
            bars.append(Bar(start, int(min(math.ceil(metre.steps), stop - start)), metre))
            start += bars[-1].steps
    return bars


def made_whole(bars: Sequence[Bar]) -> list[Bar]:
    """Join the pieces of each split bar, and fill a short last bar with rests.

    Notation programs write a bar that a repeat sign or a line's end divides as two short ones, such
    as 3/4 and 1/4, and end a piece that has a pickup with the bar that completes it.
    """
    whole: list[Bar] = []
    index = 0
    while index < len(bars):
        bar = bars[index]
        before = whole[-1] if whole else None
        count = 1
        if split := _split_bar(bars[index : index + _MOST_PIECES + 1], before):
            count, metre = split
            bar = Bar(bar.start, int(metre.steps), metre)
        elif before and index == len(bars) - 1 and bar.steps < before.steps:
            bar = before._replace(start=bar.start)
        whole.append(bar)
        index += count
    return whole


def _split_bar(bars: Sequence[Bar], before: Bar | None) -> tuple[int, Metre] | None:
    """How many of the first `bars` fill one of the metre before or after them, and that metre."""
    if before and before.steps == bars[0].steps:
        return None
    for count in range(2, min(_MOST_PIECES, len(bars)) + 1):
        steps = bars[count - 1].stop - bars[0].start
        after = bars[count : count + 1]
        if after and after[0].steps == bars[count - 1].steps:
            return None  # the short bars go on, as a metre of their own
        for neighbour in (before, *after):
            if neighbour and neighbour.steps == neighbour.metre.steps == steps:
                return count, neighbour.metre
    return None


def is_on_grid(onsets: Times) -> bool:
    """Whether onsets gather on sixteenths or triplets, as none do that had no click to follow."""
    distinct = np.unique(onsets.round(1))
    fits = (abs(np.exp(2j * np.pi * distinct * per_step).mean()) for per_step in (1, 2, 0.75))
    return len(distinct) < 200 or max(fits) > 0.2


def steady_pulse(onsets: Times) -> tuple[float, float] | None:
    """The first time and the period of the slowest pulse that nearly all onsets keep to, if any.

    All are in steps. A file that was converted from a recording of events keeps such a pulse, but
    not that of its written tempo.
    """
    times = np.unique(onsets.round(1))
    counts = np.bincount(np.rint((times - times[0]) * _FINENESS).astype(int))
    fits = abs(np.fft.rfft(counts, 8 * len(counts))) / len(times)
    rates = np.fft.rfftfreq(8 * len(counts), 1 / _FINENESS)
    fits[(rates < 0.25) | (rates > 3)] = 0
    if fits.max() < _STEADY:
        return None
    slowest = rates[np.argmax(fits >= _STEADY)]
    rate = rates[np.argmax(fits * (rates < 1.1 * slowest))]
    period, origin = np.polyfit(np.rint((times - times[0]) * rate), times, 1)
    return float(origin), float(period)


def stresses_bar_lines(bars: Sequence[Bar], pitched: Notes) -> bool:
    """Whether clearly more of a song's long notes begin at its bar lines than on its weak beats."""
    weights = _long_notes_by_place(pitched, bars[0].steps)
    beat = bars[0].metre.beat
    weak_beats = max(weights[beat % len(weights)], weights[-beat % len(weights)])
    return bool(weights.argmax() == 0 and weights[0] > 1.3 * weak_beats)


def likeliest_bars(pitched: Notes) -> tuple[Metre, int]:
    """For a song that marks only its beats: 4/4 or 3/4, and the step of its first bar line.

    The bar line is the place in the bar at which most long notes begin. The metre is the one in
    which that place stands out more, beside an even spread over its beats.
    """
    metres = COMMON_TIME, Metre(3, 4)
    weights = {metre: _long_notes_by_place(pitched, int(metre.steps)) for metre in metres}
    metre = max(metres, key=lambda m: m.upper * weights[m].max() / max(1, weights[m].sum()))
    return metre, int(weights[metre].argmax())


def _long_notes_by_place(pitched: Notes, size: int) -> Times:
    return np.bincount(pitched[:, ONSET] % size, np.minimum(pitched[:, LENGTH], size), size)


def unmarked_pickup(bars: Sequence[Bar], pitched: Notes, hits: Times) -> int:
    """The steps of a pickup that has no time signature of its own, and so displaces the bar lines.

    It is 0 unless the song begins at once, far more of its long notes begin at another place in
    the bar than at the bar line, and the steps of any drum `hits` agree.
    """
    size = bars[0].steps
    if len(bars) < _FEWEST_BARS or any(bar.steps != size for bar in bars):
        return 0
    if not len(pitched) or pitched[0, ONSET] > 0:
        return 0
    weights = _long_notes_by_place(pitched, size)
    place = int(weights.argmax())
    struck = np.bincount(np.rint(hits).astype(int) % size, minlength=size)
    if weights[place] <= _MARGIN * weights[0] or struck[place] < _MARGIN * struck[0]:
        return 0
    return place
