"""Lead sheets: a tune and its chords, step by step, with the plan of each bar."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum, IntFlag
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.chords import Chords, flags
from impasto.data.midi.keys import Key, key_of, shares_of
from impasto.data.midi.metre import Metre
from impasto.data.midi.rolls import LENGTH, ONSET, PITCH, Notes, within

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

FARTHEST_ECHO = 16
"""In bars."""
BREATH = 8
"""A note ends a phrase if the next begins so many sixteenths later, or more."""
MEMORY = 64
"""The sixteenths after which a note no longer counts as the one before."""
FAR = 4
"""The bars before a close from which on it is in view."""
_LONG_REST = 2
"""The bars without a note that end a stretch of singing."""
_LEAST_LIKENESS = 0.7
_BARS_IN_A_KEY = 8
_MODULATED = 0.1
"""How much more of some bars another key must hold than the song's own, to count as theirs."""


class Kind(IntEnum):
    """What the tune does in a bar. The last three echo an earlier bar."""

    REST = 0
    NEW = 1
    VARIED = 2
    """Nearly its rhythm."""
    RHYTHM = 3
    """Its rhythm, on other pitches."""
    SAME = 4


class Close(IntFlag):
    """How a stretch of singing ends."""

    PAUSE = 1
    LAST = 2
    TUNE_HOME = 4
    """Its last note is the tonic."""
    CHORD_HOME = 8


_BAR = np.dtype(
    [
        *((name, np.int64) for name in ("start", "first_step", "last_step")),  # of it; of its sheet
        *((name, np.int16) for name in ("steps", "beat", "scale", "is_minor")),
        ("number", np.int16),  # since the tune came in, or fell silent; -1 for a pickup
        ("left", np.int16),  # the bars after it up to a close, or FAR
        ("close", np.int16),
        ("centre", np.int16),  # the median pitch of its stretch
        ("density", np.int16),  # the notes in sixteen beats of its stretch; 0 if it is free
        ("kind", np.int16),
        ("echo", np.int16),  # how many bars back lies the one that it echoes
        ("breathes", np.int16),
        ("opening", np.int16),  # its first pitch; 0 if it has none, or none yet
    ]
)


@dataclass
class LeadSheet:
    """One passage in one metre; or, for training, many of them end to end."""

    pitch: NDArray[np.int8]
    """For each step, the pitch that sounds, or 0."""
    is_struck: Flags
    ago: NDArray[np.int8]
    """For each step, how far back the latest note before it began; 0 if none did of late."""
    chords: NDArray[np.int16]
    bar: NDArray[np.int32]
    """For each step, its row of `bars`."""
    bars: NDArray[np.void]

    @classmethod
    def of(cls, tune: Notes, chords: Chords, metre: Metre, key: Key) -> Self:
        """The sheet of a single line, over chords that fill whole bars. It has no plan yet."""
        steps, size = len(chords), int(metre.steps)
        pitch, is_struck = np.zeros(steps, np.int8), np.zeros(steps, bool)
        for onset, note, length in tune[:, [ONSET, PITCH, LENGTH]].tolist():
            pitch[onset : onset + length], is_struck[onset] = note, True
        time = np.arange(steps)
        latest = np.maximum.accumulate(np.where(is_struck, time, -MEMORY - 1))
        ago = time - np.append(-MEMORY - 1, latest[:-1])
        bars = np.zeros(steps // size, _BAR)
        bars["start"], bars["last_step"] = time[::size], steps - 1
        bars["steps"], bars["beat"], bars["left"] = size, metre.beat, FAR
        bars["scale"], bars["is_minor"] = key.scale, key.is_minor
        ago = (ago * (ago <= MEMORY)).astype(np.int8)
        bar = (time // size).astype(np.int32)
        return cls(pitch, is_struck, ago, chords.astype(np.int16), bar, bars)

    @classmethod
    def joined(cls, sheets: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)]
        whole = cls(*(np.concatenate([getattr(own, name) for own in sheets]) for name in names))
        steps, bars = np.array([(len(own.bar), len(own.bars)) for own in sheets]).T
        whole.bar += (bars.cumsum() - bars).repeat(steps).astype(np.int32)
        for name in ("start", "first_step", "last_step"):
            whole.bars[name] += (steps.cumsum() - steps).repeat(bars)
        return whole

    @property
    def strikes(self) -> Ints:
        """(bars, steps): the pitch that begins at each step, or 0."""
        return (self.pitch * self.is_struck).reshape(len(self.bars), -1).astype(np.int64)

    def tonic(self, bar: int) -> int:
        return int(self.bars["scale"][bar] - 3 * self.bars["is_minor"][bar]) % 12

    def tune(self) -> Notes:
        """Rows of onset, pitch and length."""
        onsets = np.flatnonzero(self.is_struck)
        breaks = np.append(np.flatnonzero(self.is_struck | (self.pitch == 0)), len(self.pitch))
        ends = breaks[np.searchsorted(breaks, onsets, "right")]
        return np.stack([onsets, self.pitch[onsets], ends - onsets], 1)

    def analyse(self, is_sung: Flags | None = None) -> list[range]:
        """Find the plan of the notes that it has, and give its stretches of singing, in bars.

        `is_sung` adds the bars whose notes are yet to be written.
        """
        strikes, bars = self.strikes, self.bars
        has_notes = np.asarray(strikes.any(1))
        stretches = _stretches(has_notes if is_sung is None else has_notes | is_sung)
        edges = [0, *(edge for own in stretches for edge in (own.start, own.stop)), len(bars)]
        for start, stop in pairwise(edges):
            bars["number"][start:stop] = np.arange(stop - start)
        for stretch in stretches:
            own, notes = bars[stretch.start : stretch.stop], strikes[stretch.start : stretch.stop]
            own["kind"], own["echo"] = _echoes(notes)
            if notes.any():
                own["number"] -= notes[0].any() and not notes[0, : notes.shape[1] // 2].any()
                own["centre"] = np.median(notes[notes > 0])
                own["density"] = max(1, round(64 * (notes[notes.any(1)] > 0).mean()))
        onsets = np.flatnonzero(self.is_struck)
        bars["breathes"][self.bar[onsets[np.diff(onsets, append=2**31) >= BREATH]]] = 1
        bars["opening"] = strikes[np.arange(len(bars)), (strikes > 0).argmax(1)]
        return stretches

    def follow_modulations(self, key: Key) -> None:
        """Give their own scale to any bars that have left the key. They keep its mode."""
        tune, size = self.tune(), int(self.bars["steps"][0])
        for first in range(0, len(self.bars), _BARS_IN_A_KEY):
            steps = range(first * size, (first + _BARS_IN_A_KEY) * size)
            music = within(tune, steps), self.chords[steps.start : steps.stop].astype(np.int64)
            own = key_of(*music)
            held, held_by_key = flags(np.array([own.classes, key.classes])) @ shares_of(*music)
            if held > held_by_key + _MODULATED:
                self.bars["scale"][first : first + _BARS_IN_A_KEY] = own.scale

    def close_at(self, bar: int, close: Close) -> None:
        """Let the bars up to this one know of the close that they lead to."""
        leading = self.bars[max(0, bar + 1 - FAR) : bar + 1]
        leading["left"], leading["close"] = np.arange(len(leading))[::-1], close

    def find_closes(self, stretches: Sequence[range], *, ends_song: bool) -> None:
        """Mark the bar in which each stretch comes to rest, unless the passage just breaks off.

        It counts as no echo: an earlier bar that is like it may go on into a phrase that follows.
        """
        tune, size = self.tune(), int(self.bars["steps"][0])
        for stretch in stretches:
            is_last = ends_song and stretch is stretches[-1]
            if not is_last and stretch.stop + _LONG_REST > len(self.bars):
                continue
            onset, pitch, length = tune[tune[:, ONSET] < stretch.stop * size][-1].tolist()
            bar = (onset + min(length, size // 2) - 1) // size
            close = Close.LAST if is_last else Close.PAUSE
            close |= Close.TUNE_HOME * (pitch % 12 == self.tonic(bar))
            close |= Close.CHORD_HOME * (
                int(self.chords[(bar + 1) * size - 1, 0]) == self.tonic(bar)
            )
            self.close_at(bar, close)
            self.bars[["kind", "echo"]][bar] = min(self.bars["kind"][bar], Kind.NEW), 0


def _stretches(is_sung: Flags) -> list[range]:
    """The runs of bars that have no long rest in them."""
    sung = np.flatnonzero(is_sung)
    runs = np.split(sung, np.flatnonzero(np.diff(sung) > _LONG_REST) + 1)
    return [range(run[0], run[-1] + 1) for run in runs if len(run)]


def _echoes(strikes: Ints) -> tuple[Ints, Ints]:
    """Each bar's `Kind`, and the distance of the earlier bar that is most like it.

    Likeness is the Dice coefficient of the onsets. Between bars that are about as alike, their
    pitches decide, and then their neighbours: whole phrases are repeated, at one distance.
    """
    sources = np.arange(len(strikes))[:, None] - np.arange(1, FARTHEST_ECHO + 1)
    now, then = strikes[:, None], strikes[sources.clip(0)] * (sources >= 0)[..., None]
    counts = np.maximum(1, (now > 0).sum(2) + (then > 0).sum(2))
    rhythm = 2 * ((now > 0) & (then > 0)).sum(2) / counts
    pitches = 2 * ((now > 0) & (now == then)).sum(2) / counts
    own = rhythm + 0.5 * (rhythm == 1) + 0.5 * pitches
    around = np.pad(own, ((1, 1), (0, 0)))
    best = (own + 0.2 * (around[:-2] + around[2:])).argmax(1)
    rhythm, pitches = (likeness[np.arange(len(best)), best] for likeness in (rhythm, pitches))
    kinds = np.select(
        [~strikes.any(1), pitches == 1, rhythm == 1, rhythm >= _LEAST_LIKENESS],
        [Kind.REST, Kind.SAME, Kind.RHYTHM, Kind.VARIED],
        Kind.NEW,
    )
    return kinds, (best + 1) * (kinds > Kind.NEW)
