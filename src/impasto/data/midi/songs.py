"""From a MIDI file to notes, bars and chords on a grid of steps."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from impasto.data.midi import scores
from impasto.data.midi.bars import (
    Bar,
    BarLines,
    is_on_grid,
    made_whole,
    steady_pulse,
    stresses_bar_lines,
    unmarked_pickup,
    written_bars,
)
from impasto.data.midi.chord_recognition import recognise
from impasto.data.midi.chords import NO_CHORD, Chords, parse_chord
from impasto.data.midi.metre import COMMON_TIME, STEPS_PER_QUARTER, Metre
from impasto.data.midi.remarks import Remark, Remarks
from impasto.data.midi.rolls import LAGS, SUBSTEPS, Notes, in_full
from impasto.data.midi.scores import Times, Unusable, interpolate
from impasto.data.midi.track_names import folded

MOST_STEPS = 10_000 * 16
MOST_NOTES, MOST_TRACKS = 500_000, 500
_USUAL_STEP = 0.125
"""Seconds, at 120 quarters a minute."""
_BETWEEN_COLUMNS = re.compile(r"[\s,;]+")
_MELODY = re.compile(r"m.lod|vocal|\b(voice|vox|lead|soprano|tune)\b", re.I)
_NOT_MELODY = re.compile(r"counter|back|harmon|guitar", re.I)


class DoubtfulBars(Unusable):
    """A song whose notes contradict its bar lines."""

    def __init__(self, pickup: int) -> None:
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
        return range(self.bars[0].start, self.bars[-1].start + self.bars[-1].steps)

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
    ticks: Times = field(default_factory=lambda: np.zeros(0))
    """The time of each step in its file."""
    anchors: tuple[Times, Times] = field(default_factory=lambda: (np.zeros(0), np.zeros(0)))
    """Steps and their ticks, to `interpolate` between and beyond."""
    onsets_by_track: Sequence[Times] = ()
    """The step of each note, in the order of its file."""
    has_written_bars: bool = False
    track_names: Sequence[str] = ()
    remarks: Remarks = field(default_factory=dict)
    voices: Sequence[Voice] = ()
    """One for each track."""

    def __post_init__(self) -> None:
        self.notes = in_full(self.notes[np.argsort(self.notes[:, 0], kind="stable")])
        self.voices = self.voices or [Voice()] * (int(self.notes[:, 3].max(initial=0)) + 1)

    @property
    def steps(self) -> int:
        return self.bars[-1].start + self.bars[-1].steps

    def part(self, *, melody: bool) -> Notes:
        return self.notes[np.isin(self.notes[:, 3], self.melody) == melody]

    def pitched(self) -> Notes:
        return self.notes[~np.array([voice.is_drums for voice in self.voices])[self.notes[:, 3]]]

    def chords(self) -> Chords:
        """A chord for each step: as they came with the song, or else as they are recognised."""
        if self.written_chords is not None:
            return self.written_chords
        beats = [range(bar.start, bar.start + bar.steps, bar.metre.beat) for bar in self.bars]
        places = np.concatenate([np.arange(len(own)) for own in beats])
        return recognise(self.pitched(), np.concatenate([*beats, [self.steps]]), places)

    def passages(self, *metres: Metre) -> list[Passage]:
        """Group the bars by metre. Two bars of 2/4 count as one of 4/4; an odd one is left over."""

        def kind_of(bar: Bar) -> Metre | str:
            if bar.steps != bar.metre.steps:
                return "an incomplete bar"
            return next(filter(bar.metre.sounds_like, metres), str(bar.metre))

        kinds: list[Metre | str] = []
        common = list(filter(COMMON_TIME.sounds_like, metres))[:1]
        for kind, same in groupby(map(kind_of, self.bars)):
            count = len(list(same))
            paired = count // 2 * 2 if kind == "2/4" and common else 0
            kinds += [*common * paired, *[kind] * (count - paired)]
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
    to_seconds, from_seconds = scores.tempo_map(score)
    first = min(track.notes["start"].min() for track in score.tracks)
    grid = _by_signatures(score) if beats is None else _by_beats(beats, from_seconds, first)
    song, is_steady = _quantised(score, grid, pedal)
    remarks = dict(score.remarks)
    if bar_lines != "written" and beats is None:
        if not is_steady:
            grid = _by_pulse(score, grid, to_seconds)
            song, is_steady = _quantised(score, grid, pedal)
            if not (is_steady and stresses_bar_lines(song.bars, song.pitched())):
                raise DoubtfulBars(0)
            remarks[Remark.OWN_PULSE] = ""
        hits = interpolate(score.hit_ticks, grid.ticks, grid.steps)
        if pickup := unmarked_pickup(song.bars, song.pitched(), hits):
            if bar_lines == "auto":
                raise DoubtfulBars(pickup)
            rests, metre = song.bars[0].steps - pickup, song.bars[0].metre
            grid = grid._replace(steps=grid.steps + rests, metres=[(0, metre)])
            song, _ = _quantised(score, grid, pedal)

    pitched = scores.pitched(score)
    song.melody = _melody(pitched, melody) if pitched else []
    song.track_names = [track.name for track in pitched]
    song.remarks = remarks
    song.has_written_bars = beats is not None
    spans = {} if beats is None else {"beat_midi.txt": to_seconds(grid.ticks[[0, -1]])}
    if chords is not None:
        middles = to_seconds((song.ticks[:-1] + song.ticks[1:]) / 2)
        song.written_chords, spans["chord_midi.txt"] = _written(chords, middles)
    last = max(track.notes["end"].max() for track in score.tracks)
    for name, span in spans.items():
        if not _is_alike(span, to_seconds(np.array([first, last]))):
            raise Unusable(
                f"its {name} does not span it; give times in seconds from the start of the song, "
                "or take that file away (in training, data.annotations=false ignores it)"
            )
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


def _quantised(score: scores.Score, grid: "_Grid", pedal: bool) -> tuple[Song, bool]:
    """A score's notes and bars on a grid, and whether the notes keep to that grid."""
    tracks = score.tracks
    timed = [scores.timed_notes(track, pedal=pedal) for track in tracks]
    starts, pitches, ends = map(np.concatenate, zip(*timed, strict=True))
    numbers = np.repeat(np.arange(len(tracks)), [len(track.notes) for track in tracks])
    exact = interpolate(starts, grid.ticks, grid.steps)
    onsets, offsets = np.rint(exact), np.rint(interpolate(ends, grid.ticks, grid.steps))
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
    if grid.is_notated:
        bars = made_whole(bars)
    song = Song(notes, bars, anchors=(grid.steps, grid.ticks), voices=voices)
    song.ticks = np.rint(interpolate(np.arange(song.steps + 1), grid.steps, grid.ticks)).clip(0)
    song.onsets_by_track = np.split(notes[:, 0], np.flatnonzero(np.diff(numbers)) + 1)
    return song, is_steady


def _is_alike(one: Times, other: Times) -> bool:
    """Whether two spans, each a start and an end, share half of the time that they cover."""
    (_, later), (earlier, _) = np.sort([one, other], 0).T
    return bool(earlier - later >= np.ptp([one, other]) / 2)


class _Grid(NamedTuple):
    """How a file's ticks map to steps, and its time signatures."""

    ticks: Times
    steps: Times
    """Points that tie the two together."""
    metres: list[tuple[int, Metre]]
    """The steps at which a bar begins with a metre, which holds until the next."""
    is_notated: bool = True
    """Whether the metres are the file's time signatures, which may split a bar."""


def _by_signatures(score: scores.Score) -> _Grid:
    """The grid of the time signatures. A short first bar is a pickup, and is filled with rests."""
    per_step, given = score.ticks_per_quarter / STEPS_PER_QUARTER, {0: Metre(4, 4)}
    for sign in score.time_signatures:
        if sign.numerator and sign.denominator and sign.time >= 0:
            given[round(sign.time / per_step)] = Metre(sign.numerator, sign.denominator)
    metres, rests = sorted(given.items()), 0
    if len(metres) > 1:
        (_, first), (length, second) = metres[:2]
        if length <= math.ceil(first.steps) and length < second.steps:
            rests = round(second.steps) - length
            metres = [(0, second), *((step + rests, metre) for step, metre in metres[1:])]
    return _Grid(np.array([0, per_step]), np.array([rests, rests + 1]), metres)


def _by_pulse(score: scores.Score, written: _Grid, to_seconds: Callable[[Times], Times]) -> _Grid:
    """The grid of a song in strict time, but not its file's. Its first note begins a bar."""
    starts = np.concatenate([track.notes["start"] for track in score.tracks])
    pulse = steady_pulse(interpolate(starts, written.ticks, written.steps))
    if pulse is None or len(written.metres) > 1:
        raise DoubtfulBars(0)
    origin, period = pulse
    first, second = interpolate(np.array([origin, origin + period]), written.steps, written.ticks)
    seconds = np.diff(to_seconds(np.array([first, second])))[0]
    steps = 2.0 ** round(math.log2(seconds / _USUAL_STEP))
    return _Grid(np.array([first, second]), np.array([0, steps]), written.metres)


def _by_beats(text: str, from_seconds: Callable[[Times], Times], first_note: int) -> _Grid:
    """The grid of a beat_midi.txt: a beat's seconds on each line, and last a 1 for a downbeat."""
    try:
        rows = np.array([_BETWEEN_COLUMNS.split(line) for line in _lines(text)], float)
        downbeats = np.flatnonzero(rows[:, -1] == 1)
        is_rising = np.isfinite(rows).all() and (np.diff(rows[:, 0]) > 0).all()
        if rows.shape[1] < 2 or len(downbeats) < 2 or not is_rising:
            raise ValueError
    except (ValueError, IndexError):
        raise Unusable(
            "its beat_midi.txt must have a line for each beat, in order: its time in seconds, and "
            "a 1 at the start of a bar"
        ) from None
    ticks = from_seconds(rows[:, 0])
    steps = STEPS_PER_QUARTER * (np.arange(len(rows)) - downbeats[0])
    metres = [Metre(int(count), 4) for count in np.diff(downbeats)]
    # Whole bars before the first downbeat, for any notes there.
    early = max(0, -np.rint(interpolate(np.array([first_note]), ticks, steps))[0])
    steps = steps + round(math.ceil(early / metres[0].steps) * metres[0].steps)
    given = {0: metres[0]} | dict(zip(steps[downbeats[:-1]].tolist(), metres, strict=True))
    return _Grid(ticks, steps, list(given.items()), is_notated=False)


def _melody(tracks: Sequence[scores.Track], wanted: str) -> list[int]:
    """The numbers of the tracks that `data.melody` means."""
    if wanted == "auto":
        names = enumerate(track.name for track in tracks)
        return [n for n, name in names if _MELODY.search(name) and not _NOT_MELODY.search(name)]
    if wanted == "highest":
        return [int(np.argmax([track.notes["pitch"].mean() for track in tracks]))]
    names_of = ((str(n), *map(folded, track.names)) for n, track in enumerate(tracks, 1))
    return [n for n, own in enumerate(names_of) if folded(wanted) in own]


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


def _written(text: str, seconds: Times) -> tuple[Chords, Times]:
    """A chord_midi.txt's chords at these times, and its span: empty if a line runs backward."""
    named, spans = [], []
    for line in _lines(text) or [""]:
        try:
            start, end, label = _BETWEEN_COLUMNS.split(line, maxsplit=2)
            spans.append((float(start), float(end)))
            if (chord := parse_chord(label)) is None:
                raise ValueError
            named.append(chord)
        except ValueError:
            raise Unusable(
                f"its chord_midi.txt has {line[:40]!r}, which is not START END CHORD, "
                "such as 1.5 3.25 A:min"
            ) from None
    lines = np.full(len(seconds), -1)
    for line_number, (first, stop) in enumerate(np.searchsorted(seconds, spans).tolist()):
        lines[first:stop] = line_number
    chords = np.array([*named, NO_CHORD])[lines]
    is_forward = all(start <= end < math.inf for start, end in spans)
    # The last chord may ring on for any time after the song.
    end = min(np.max(spans), max(np.max(spans, 0)[0], seconds[-1]))
    return chords, np.array([np.min(spans), end] if is_forward else [0, 0])


def without_spreadsheet_marks(text: str) -> str:
    """Annotations without quotes, and with points where decimal commas stand between columns."""
    if re.search(r"^\d+,\d+[\t ;]+\d", text := text.replace('"', ""), re.M):
        return re.sub(r"(?<![^\s;])(\d+),(?=\d)", r"\1.", text)
    return text


def _lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
