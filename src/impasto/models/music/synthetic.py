"""Small pieces composed by rule, for the demo: a tune, chords, a bass line and drums."""

import random

import numpy as np

from impasto.data.midi.metre import COMMON_TIME
from impasto.data.midi.pieces import Piece
from impasto.data.midi.spec import Part
from impasto.models.music.scales import SCALES

_PARTS = (
    Part(name="Melody", role="melody", program=73),
    Part(name="Piano"),
    Part(name="Bass", role="bass", program=32),
    Part(name="Drums", role="drums"),
)
# Degrees of the major scale, from 0.
_PROGRESSIONS = ((0, 4, 5, 3), (0, 5, 3, 4), (5, 3, 0, 4), (0, 3, 1, 4), (1, 4, 0, 0), (3, 4, 2, 5))
# (onset, degrees above the chord's root, length)
_FIGURES = (
    [(step, [7, 9, 11], 4) for step in (4, 8, 12)],
    [(2 * n, [degree], 2) for n, degree in enumerate((7, 9, 11, 14, 11, 9, 7, 9))],
    [(step, [7, 9, 11], 2) for step in (4, 12)],
    [(0, [7, 9, 11], 6), (6, [7, 9, 11], 6), (12, [7, 9, 11], 4)],
)
_BASS_LINES = (
    [(0, [0], 16)],
    [(0, [0], 8), (8, [4], 8)],
    [(0, [0], 6), (6, [0], 2), (8, [4], 4), (12, [0], 4)],
)
# The steps of the kick, the snare and the closed hi-hat.
_BEATS = (
    {36: (0, 8), 38: (4, 12), 42: range(0, 16, 2)},
    {36: (0, 6, 10), 38: (4, 12), 42: range(0, 16, 4)},
)
_RHYTHMS = ((4, 4, 4, 4), (6, 2, 4, 4), (4, 2, 2, 8), (2, 2, 4, 2, 2, 4), (8, 4, 4), (4, 12))


def compose(seed: int, bars: int = 16) -> Piece:
    """A piece in 4/4. Its tune is loudest, and its beats are stressed."""
    pick = random.Random(seed)
    tonic = pick.randrange(36, 44)
    level = pick.randrange(60, 85)
    figures = {1: pick.choice(_FIGURES), 2: pick.choice(_BASS_LINES)}
    beat = pick.choice(_BEATS)
    roots = [root for _ in range(-(-bars // 4)) for root in pick.choice(_PROGRESSIONS)][:bars]
    rhythms = pick.sample(_RHYTHMS, 2)
    place = 21  # the tune's degree
    notes = []

    def pitch(degree: int) -> int:
        return tonic + 12 * (degree // 7) + SCALES["major"][degree % 7]

    def play(part: int, onset: int, key: int, length: int) -> None:
        velocity = level + 18 * (part == 0) + 12 * (onset % 4 == 0) + pick.randrange(-4, 5)
        notes.append((onset, key, length, part, velocity, 0))

    for bar, root in enumerate(roots):
        for part, figure in figures.items():
            for onset, degrees, length in figure:
                for degree in degrees:
                    play(part, 16 * bar + onset, pitch(root + degree), length)
        for key, steps in beat.items():
            for step in steps:
                play(3, 16 * bar + step, key, 1)
        onset = 16 * bar
        for length in rhythms[bar % 2]:
            # On a beat, the tune takes a note of the chord; between beats, any neighbour.
            near = [d for d in range(place - 2, place + 3) if 18 <= d <= 27 and d != place]
            fitting = [d for d in near if onset % 4 or (d - root) % 7 in (0, 2, 4)]
            place = pick.choice(fitting or near)
            play(0, onset, pitch(place), length)
            onset += length
    return Piece(np.array(notes), _PARTS, COMMON_TIME, bars, range(33, 97))
