"""From a MIDI file to notes, bars and chords on a grid of steps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from impasto.data.midi import annotations, grids, scores
from impasto.data.midi.bars import (
    Bar,
    BarLines,
    is_on_grid,
    likeliest_bars,
    made_whole,
    stresses_bar_lines,
    unmarked_pickup,
    written_bars,
)
from impasto.data.midi.chord_recognition import recognise
from impasto.data.midi.chords import Chords
from impasto.data.midi.grids import DoubtfulBars, Grid
from impasto.data.midi.metre import COMMON_TIME, STEPS_PER_QUARTER, Metre
from impasto.data.midi.remarks import Remark, Remarks
from impasto.data.midi.rolls import LAGS, ONSET, PART, SUBSTEPS, Notes, in_full
from impasto.data.midi.scores import Times, Unusable
from impasto.data.midi.spec import folded

MOST_STEPS = 10_000 * 16
MOST_NOTES, MOST_TRACKS = 500_000, 500
_ONE_TICK_PER_STEP = Grid(np.arange(2), np.arange(2), [])
_BEATS_ALONE = Metre(1, 4)
"""The time signature of a file whose maker found its beats, but not its bars."""
_MELODY = re.compile(r"m.lod|vocal|\b(voice|vox|lead|soprano|tune)\b", re.I)
_NOT_MELODY = re.compile(r"counter|back|harmon|guitar", re.I)


class Voice(NamedTuple):
    """What a file says of one of a song's tracks."""

    names: Sequence[str] = ("",)
    """Its own name in each encoding that it may be in, the likeliest first."""
    program: int = 0
    is_drums: bool = False


class Passage(NamedTuple):
    """Bars in a row that are all of one usable metre, or all of one other kind."""

    first: int
    """The number of its first bar, from 0."""
    bars: Sequence[Bar]
    other: str | None
    """What it is in, if not in a metre that is wanted."""
    metre: Metre = COMMON_TIME
    """The wanted metre that it is in."""

    @property
    def steps(self) -> range:
        return range(self.bars[0].start, self.bars[-1].stop)

    @property
    def is_odd(self) -> bool:
        """Whether it is a single bar of another length than its metre's."""
        return len(self.bars) == 1 and self.bars[0].steps != self.metre.steps

    def __str__(self) -> str:
        last = self.first + len(self.bars)
        return f"bar {last}" if len(self.bars) == 1 else f"bars {self.first + 1}-{last}"


@dataclass
class Song:
    """A piece's notes and bars, quantised to steps of a sixteenth."""

    notes: Notes
    """With their tracks' numbers. They are put in order of onset."""
    bars: list[Bar]
    melody: Sequence[int] = ()
    """The numbers of the melody's tracks."""
    written_chords: Chords | None = None
    grid: Grid = _ONE_TICK_PER_STEP
    """How its steps map to its file's ticks."""
    onsets_by_track: Sequence[Times] = ()
    """The step of each note, in the order of its file."""
    track_names: Sequence[str] = ()
    remarks: Remarks = field(default_factory=dict)
    voices: Sequence[Voice] = ()
    """One for each track."""

    def __post_init__(self) -> None:
        self.notes = in_full(self.notes[np.argsort(self.notes[:, ONSET], kind="stable")])
        self.voices = self.voices or [Voice()] * (int(self.notes[:, PART].max(initial=0)) + 1)

    @property
    def steps(self) -> int:
        return self.bars[-1].stop

    def part(self, *, melody: bool) -> Notes:
        """The notes of the melody's tracks, or those of all others."""
        return self.notes[np.isin(self.notes[:, PART], self.melody) == melody]

    def pitched(self) -> Notes:
        is_drums = np.array([voice.is_drums for voice in self.voices])
        return self.notes[~is_drums[self.notes[:, PART]]]

    def numbered_tracks(self) -> list[str]:
        """Each pitched track's number and name, as `data.melody` takes them."""
        return [f"{number} {name}".strip() for number, name in enumerate(self.track_names, 1)]

    def chords(self) -> Chords:
        """A chord for each step: as they came with the song, or else as they are recognised."""
        if self.written_chords is not None:
            return self.written_chords
        beats = [range(bar.start, bar.stop, bar.metre.beat) for bar in self.bars]
        places = np.concatenate([np.arange(len(of_bar)) for of_bar in beats])
        return recognise(self.pitched(), np.concatenate([*beats, [self.steps]]), places)

    def passages(self, *metres: Metre) -> list[Passage]:
        """Group the bars by metre. Two bars of 2/4 count as one of 4/4; an odd one is left over."""

        def kind_of(bar: Bar) -> Metre | str:
            if bar.steps != bar.metre.steps:
                return "an incomplete bar"
            return next(filter(bar.metre.sounds_like, metres), str(bar.metre))

        common_time = next(filter(COMMON_TIME.sounds_like, metres), None)
        kinds: list[Metre | str] = []
        for kind, same in groupby(map(kind_of, self.bars)):
            count = len(list(same))
            if kind == "2/4" and common_time:
                kinds += [common_time] * (count - count % 2)
                count %= 2
            kinds += [kind] * count
        passages, first = [], 0
        for kind, alike in groupby(kinds):
            bars = self.bars[first : first + len(list(alike))]
            if isinstance(kind, str):
                passages.append(Passage(first, bars, kind))
            else:
                passages.append(Passage(first, bars, None, kind))
            first += len(bars)
        return passages


def read_song(
    score: scores.Score,
    *,
    pedal: bool = False,
    melody: str = "auto",
    beats: str | None = None,
    chords: str | None = None,
    bar_lines: BarLines = "auto",
) -> Song:
    """Quantise a score. `beats` and `chords` are POP909's beat_midi.txt and chord_midi.txt."""
    _require_notes(score)
    if beats is None:
        song = _with_true_bars(score, pedal, bar_lines)
    else:
        song, _ = _quantised(score, annotations.read_beats(beats, score), pedal)
    song.melody = _melody(score.pitched(), melody)
    song.track_names = [track.name for track in score.pitched()]
    if chords is not None:
        edges = np.rint(song.grid.to_ticks(np.arange(song.steps + 1))).clip(0)
        song.written_chords = annotations.read_chords(chords, score, (edges[:-1] + edges[1:]) / 2)
    return song


def _with_true_bars(score: scores.Score, pedal: bool, bar_lines: BarLines) -> Song:
    """A score on the grid of its time signatures, unless its notes contradict that."""
    song, is_steady = _quantised(score, grids.by_signatures(score), pedal)
    if bar_lines == "written":
        return song
    has_own_pulse = not is_steady
    if has_own_pulse:
        song, is_steady = _quantised(score, grids.by_pulse(score, song.grid), pedal)
        if not (is_steady and stresses_bar_lines(song.bars, song.pitched())):
            raise DoubtfulBars()
    if all(metre == _BEATS_ALONE for _, metre in song.grid.metres):
        song, _ = _quantised(score, song.grid.barred(*likeliest_bars(song.pitched())), pedal)
        song.remarks[Remark.COUNTED_BARS] = str(song.bars[0].metre)
        return song
    pickup = unmarked_pickup(song.bars, song.pitched(), song.grid.to_steps(score.hit_ticks))
    if pickup:
        if bar_lines == "auto":
            raise DoubtfulBars(pickup)
        song, _ = _quantised(score, song.grid.barred(song.bars[0].metre, pickup), pedal)
    if has_own_pulse:
        song.remarks[Remark.OWN_PULSE] = ""
    return song


def _require_notes(score: scores.Score) -> None:
    tracks, remarks = score.tracks, score.remarks
    if len(tracks) > MOST_TRACKS or sum(len(track.notes) for track in tracks) > MOST_NOTES:
        raise Unusable(f"it has over {MOST_NOTES:,} notes, or {MOST_TRACKS} tracks; split it up")
    if tracks:
        return
    if names := remarks.get(Remark.DRUMS_BY_NAME):
        raise Unusable(f"it has only drums; if {names} is pitched, rename that track")
    if names := remarks.get(Remark.EFFECTS):
        raise Unusable(f"it has only unpitched sounds; give {names} a pitched instrument")
    raise Unusable("it has only drums" if Remark.DRUMS in remarks else "it has no notes")


def _quantised(score: scores.Score, grid: Grid, pedal: bool) -> tuple[Song, bool]:
    """A score's notes and bars on a grid, and whether the notes keep to that grid."""
    tracks = score.tracks
    timed = [scores.timed_notes(track, pedal=pedal) for track in tracks]
    starts, pitches, ends = map(np.concatenate, zip(*timed, strict=True))
    numbers = np.repeat(np.arange(len(tracks)), [len(track.notes) for track in tracks])
    exact = grid.to_steps(starts)
    onsets, offsets = np.rint(exact), np.rint(grid.to_steps(ends))
    is_hit = np.array([track.is_drums for track in tracks])[numbers]
    lengths = np.where(is_hit, 1, np.maximum(1, offsets - onsets))
    end = (onsets + lengths).max()
    if onsets.min() < 0 or end > MOST_STEPS:
        raise Unusable(f"it is longer than {MOST_STEPS // 16:,} bars, or its times are damaged")
    velocities = np.concatenate([track.notes["velocity"] for track in tracks])
    is_steady = is_on_grid(exact)
    lags = _lags(exact) if is_steady else np.zeros_like(exact)
    notes = np.stack([onsets, pitches, lengths, numbers, velocities, lags], 1).astype(np.int64)
    voices = [Voice(t.names if t.has_own_name else ("",), t.program, t.is_drums) for t in tracks]
    bars = written_bars(grid.metres, int(end))
    if not grid.is_annotated:
        bars = made_whole(bars)
    song = Song(notes, bars, grid=grid, remarks=dict(score.remarks), voices=voices)
    song.onsets_by_track = np.split(notes[:, ONSET], np.flatnonzero(np.diff(numbers)) + 1)
    return song, is_steady


def _melody(tracks: Sequence[scores.Track], wanted: str) -> list[int]:
    """The numbers of the tracks that `data.melody` means."""
    if wanted == "auto":
        names = enumerate(track.name for track in tracks)
        return [n for n, name in names if _MELODY.search(name) and not _NOT_MELODY.search(name)]
    if wanted == "highest" and tracks:
        return [int(np.argmax([track.notes["pitch"].mean() for track in tracks]))]
    names_of = ((str(n), *map(folded, track.names)) for n, track in enumerate(tracks, 1))
    return [n for n, names in enumerate(names_of) if folded(wanted) in names]


def _lags(onsets: Times) -> Times:
    """The nearest of `LAGS` to each note's distance from its step.

    Notes on the beats show how late the song as a whole is played, which is no lag. A note within a
    quarter of a step is on it: that much is a player's unevenness.
    """
    steps = np.rint(onsets)
    on_beats = (onsets - steps)[(steps % STEPS_PER_QUARTER == 0) & (abs(onsets - steps) < 0.45)]
    late = SUBSTEPS * (onsets - steps - (np.median(on_beats) if len(on_beats) else 0))
    nearest = np.array(LAGS)[abs(late[:, None] - LAGS).argmin(1)]
    return np.where(abs(late) > SUBSTEPS / 4, nearest, 0)
