"""The bars and chords that POP909 keeps in text files beside a song. Their times are seconds."""

import math
import re

import numpy as np

from impasto.data.midi.chords import NO_CHORD, Chords, parse_chord
from impasto.data.midi.grids import Grid
from impasto.data.midi.metre import STEPS_PER_QUARTER, Metre
from impasto.data.midi.scores import Score, Times, Unusable, interpolate, tempo_map

BEATS, CHORDS = "beat_midi.txt", "chord_midi.txt"
_BETWEEN_COLUMNS = re.compile(r"[\s,;]+")


def read_beats(text: str, score: Score) -> Grid:
    """The grid of a beat_midi.txt: a beat's seconds on each line, and last a 1 for a downbeat."""
    try:
        rows = np.array([_BETWEEN_COLUMNS.split(line) for line in _lines(text)], float)
        downbeats = np.flatnonzero(rows[:, -1] == 1)
        is_rising = np.isfinite(rows).all() and (np.diff(rows[:, 0]) > 0).all()
        if rows.shape[1] < 2 or len(downbeats) < 2 or not is_rising:
            raise ValueError
    except (ValueError, IndexError):
        raise Unusable(
            f"its {BEATS} must have a line for each beat, in order: its time in seconds, and "
            "a 1 at the start of a bar"
        ) from None
    _require_span(BEATS, rows[0, 0], rows[-1, 0], score)
    _, from_seconds = tempo_map(score)
    ticks = from_seconds(rows[:, 0])
    steps = STEPS_PER_QUARTER * (np.arange(len(rows)) - downbeats[0])
    metres = [Metre(int(count), 4) for count in np.diff(downbeats)]
    # Whole bars before the first downbeat, for any notes there.
    early = max(0, -np.rint(interpolate(_span_of_notes(score), ticks, steps))[0])
    steps = steps + round(math.ceil(early / metres[0].steps) * metres[0].steps)
    by_step = {0: metres[0]} | dict(zip(steps[downbeats[:-1]].tolist(), metres, strict=True))
    return Grid(ticks, steps, list(by_step.items()), is_annotated=True)


def read_chords(text: str, score: Score, ticks: Times) -> Chords:
    """The chords of a chord_midi.txt at these ticks. Each line is START END CHORD."""
    chords, spans = [], []
    for line in _lines(text) or [""]:
        try:
            start, end, label = _BETWEEN_COLUMNS.split(line, maxsplit=2)
            spans.append((float(start), float(end)))
            chord = parse_chord(label)
            if chord is None:
                raise ValueError
            chords.append(chord)
        except ValueError:
            raise Unusable(
                f"its {CHORDS} has {line[:40]!r}, which is not START END CHORD, "
                "such as 1.5 3.25 A:min"
            ) from None
    if not all(start <= end < math.inf for start, end in spans):
        raise _misfit(CHORDS)
    to_seconds, _ = tempo_map(score)
    seconds = to_seconds(ticks)
    # The last chord may ring on for any time after the song.
    last_start, last_end = np.max(spans, 0)
    _require_span(CHORDS, np.min(spans), min(last_end, max(last_start, seconds[-1])), score)
    lines = np.full(len(seconds), -1)
    for number, (first, stop) in enumerate(np.searchsorted(seconds, spans).tolist()):
        lines[first:stop] = number
    return np.array([*chords, NO_CHORD])[lines]


def _span_of_notes(score: Score) -> Times:
    """The ticks at which the first note begins, and the last one ends."""
    first = min(track.notes["start"].min() for track in score.tracks)
    last = max(track.notes["end"].max() for track in score.tracks)
    return np.array([first, last])


def _require_span(name: str, start: float, end: float, score: Score) -> None:
    """Annotations and notes must share half of the time that they cover."""
    to_seconds, _ = tempo_map(score)
    first, last = to_seconds(_span_of_notes(score))
    shared = min(end, last) - max(start, first)
    covered = max(end, last) - min(start, first)
    if shared < covered / 2:
        raise _misfit(name)


def _misfit(name: str) -> Unusable:
    return Unusable(
        f"its {name} does not span it; give times in seconds from the start of the song, "
        "or take that file away (in training, data.annotations=false ignores it)"
    )


def _lines(text: str) -> list[str]:
    """The lines that are no comments, without a spreadsheet's quotes and decimal commas."""
    text = text.replace('"', "")
    if re.search(r"^\d+,\d+[\t ;]+\d", text, re.M):
        text = re.sub(r"(?<![^\s;])(\d+),(?=\d)", r"\1.", text)
    return [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
