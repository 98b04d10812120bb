"""Chords from notes, by templates and dynamic programming.

The method is that of Junyan Jiang's recogniser, as Polyffusion (Min et al. 2023) uses it.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.chords import NO_CHORD, ROOTS, Chords, from_flags, parse_chord, to_vectors
from impasto.data.midi.rolls import PART, PITCH, Notes

_QUALITIES = (
    "maj min aug dim sus4 sus4(b7) sus2 7 maj7 min7 minmaj7 maj6 min6 9 maj9 min9 dim7 hdim7 "
    "maj/3 maj/5 min/b3 min/5 7/3 7/5 7/b7 maj7/3 maj7/5 maj7/7 min7/5 min7/b7"
)
_LONGEST = 12
_NO_CHORD_SCORE, _FOR_EACH_FURTHER_BEAT = 0.2, 0.7


@cache
def _templates() -> tuple[Chords, NDArray[np.float32], NDArray[np.float64]]:
    """The chords; their weights on a span's tones and bass, (24, K); and their biases."""
    names = (f"{root}:{quality}" for quality in _QUALITIES.split() for root in ROOTS)
    chords = np.array([*map(parse_chord, names), NO_CHORD], np.int64)
    _, tones, bass = np.split(to_vectors(chords[:-1]), 3, 1)
    sizes = tones.sum(1, keepdims=True)
    weights = np.hstack([(2 * tones - 1) / sizes, 0.5 * bass])
    biases = -0.1 * sizes[:, 0] - 0.05 * (chords[:-1, 0] != chords[:-1, 2])
    return chords, np.pad(weights, ((0, 1), (0, 0))).T, np.append(biases, _NO_CHORD_SCORE)


def recognise(notes: Notes, beats: NDArray[np.int64], places: NDArray[np.int64]) -> Chords:
    """A chord for each step up to the last of `beats`, which are their edges.

    `notes` have their track as a fourth column. `places` count each beat within its bar, from 0.
    """
    chords, weights, biases = _templates()
    sums = np.vstack([np.zeros(24), _evidence(notes, beats).cumsum(0)]).astype(np.float32) @ weights
    count = len(places)
    scores = np.full((count + 1, _LONGEST + 1), -np.inf)
    names = np.zeros(scores.shape, int)
    for_starting = 0.35 * (places % 2 == 0)
    bar_lines = np.append(0, np.cumsum(places == 0))
    for length in range(1, min(count, _LONGEST) + 1):
        spans = sums[length:] - sums[:-length] + biases.astype(np.float32)
        starts = np.arange(len(spans))
        # A chord may begin one beat before its bar.
        crosses = bar_lines[starts + length] > bar_lines[starts + min(2, length)]
        score = spans.max(1) + _FOR_EACH_FURTHER_BEAT * (length - 1) + for_starting[starts]
        scores[length:, length] = np.where(crosses, -np.inf, score)
        names[length:, length] = spans.argmax(1)

    best, taken = [0.0], [0]
    for end, row in enumerate(scores[1:].tolist(), 1):
        total, length = max((best[end - n] + row[n], n) for n in range(1, min(end, _LONGEST) + 1))
        best.append(total)
        taken.append(length)
    chosen = np.zeros(count, int)
    end = count
    while end:
        chosen[end - taken[end] : end] = names[end, taken[end]]
        end -= taken[end]
    return chords[chosen].repeat(np.diff(beats), 0)


def nearest_chord(tones: NDArray[np.bool_]) -> Chords:
    """(T, 12) -> chords with exactly these tones, and the root of the likeliest template."""
    chords, weights, biases = _templates()
    nearest = chords[(tones @ weights[:12, :-1] + biases[:-1]).argmax(1)]
    nearest[:, 1] = from_flags(tones)
    return np.where(tones.any(1, keepdims=True), nearest, NO_CHORD)


def _evidence(notes: Notes, beats: NDArray[np.int64]) -> NDArray[np.float64]:
    """For each beat, how much of it each pitch class sounds, and is the lowest: (beats, 24).

    A track counts the more, the more notes it plays at once: a melody says little of the chord.
    """
    steps = int(beats[-1])
    tracks = [notes[notes[:, PART] == track] for track in np.unique(notes[:, PART])]
    tones = np.zeros((len(beats) - 1, 12))
    counts, thickness = [], []
    for track in tracks:
        sounding = np.zeros((steps, 12), np.int16)
        for onset, pitch, length in track[:, :3].tolist():
            sounding[onset : onset + length, pitch % 12] = 1
        counts.append(np.add.reduceat(sounding, beats[:-1]).astype(np.uint8))
        thickness.append(sounding.sum() / max(1, sounding.any(1).sum()))
    if tracks:
        weights = 1 - np.exp(0.95 - np.maximum(1, thickness))
        weights /= weights.max()
        weights[np.argmin([track[:, PITCH].mean() for track in tracks])] = 1
        for weight, count in zip(weights, counts, strict=True):
            tones = np.maximum(tones, weight * (count / np.diff(beats)[:, None]))
    lowest = np.full(steps, 128)
    for onset, pitch, length in notes[np.argsort(-notes[:, PITCH]), :3].tolist():
        lowest[onset : onset + length] = pitch  # lower notes come later
    is_bass = (lowest[:, None] % 12 == np.arange(12)) & (lowest[:, None] < 128)
    bass = np.add.reduceat(is_bass.astype(int), beats[:-1]) / np.diff(beats)[:, None]
    return np.hstack([tones, bass])
