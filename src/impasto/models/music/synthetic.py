"""Small pieces composed by rule, for the demo: a tune over broken or block chords."""

import random

import numpy as np

from impasto.data.midi.rolls import Notes
from impasto.models.music.scales import SCALES

# Degrees of the major scale, from 0.
_PROGRESSIONS = ((0, 4, 5, 3), (0, 5, 3, 4), (5, 3, 0, 4), (0, 3, 1, 4), (1, 4, 0, 0), (3, 4, 2, 5))
# (onset, degrees above the chord's root, length)
_FIGURES = (
    [(0, [0], 16), *((step, [7, 9, 11], 4) for step in (4, 8, 12))],
    [(2 * n, [degree], 2) for n, degree in enumerate((0, 4, 7, 9, 11, 9, 7, 4))],
    [(0, [0], 8), (4, [7, 9, 11], 2), (8, [4], 8), (12, [7, 9, 11], 2)],
    [(0, [0, 7, 9, 11], 6), (6, [7, 9, 11], 6), (12, [7, 9, 11], 4)],
)
_RHYTHMS = ((4, 4, 4, 4), (6, 2, 4, 4), (4, 2, 2, 8), (2, 2, 4, 2, 2, 4), (8, 4, 4), (4, 12))


def compose(seed: int, bars: int = 16) -> dict[str, Notes]:
    """The tracks of a piece in 4/4."""
    pick = random.Random(seed)
    tonic, figure = pick.randrange(36, 44), pick.choice(_FIGURES)
    roots = [root for _ in range(-(-bars // 4)) for root in pick.choice(_PROGRESSIONS)][:bars]
    rhythms, place = pick.sample(_RHYTHMS, 2), 21

    def pitch(degree: int) -> int:
        return tonic + 12 * (degree // 7) + SCALES["major"][degree % 7]

    tune, below = [], []
    for bar, root in enumerate(roots):
        for onset, degrees, length in figure:
            below += [(16 * bar + onset, pitch(root + degree), length) for degree in degrees]
        onset = 16 * bar
        for length in rhythms[bar % 2]:
            # On a beat, the tune takes a note of the chord; between beats, any neighbour.
            near = [d for d in range(place - 2, place + 3) if 18 <= d <= 27 and d != place]
            fitting = [d for d in near if onset % 4 or (d - root) % 7 in (0, 2, 4)]
            place = pick.choice(fitting or near)
            tune.append((onset, pitch(place), length))
            onset += length
    return {"Melody": np.array(tune), "Piano": np.array(below)}
