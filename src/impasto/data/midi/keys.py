"""Major and minor keys: finding them from notes and chords, and spelling their notes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.chords import Chords, bits, flags
from impasto.data.midi.rolls import LENGTH, PITCH, Notes

MAJOR = 0, 2, 4, 5, 7, 9, 11
MINOR = 0, 2, 3, 5, 7, 8, 10
_FIFTHS = "FCGDAEB"


class Key(NamedTuple):
    tonic: int
    is_minor: bool = False

    @property
    def scale(self) -> int:
        """The tonic of the major key that has its signature."""
        return (self.tonic + 3 * self.is_minor) % 12

    @property
    def classes(self) -> int:
        """The pitch classes of its signature, as bits."""
        return bits(self.scale + step for step in MAJOR)

    @property
    def sharps(self) -> int:
        """Those of its signature, from -6 to 5. Flats count below 0."""
        return (7 * self.scale + 6) % 12 - 6

    def spelled(self, pitch: int) -> str:
        """A note's name: that of the twelve which lie nearest to the key on the line of fifths."""
        flattest = self.sharps - (4 if self.is_minor else 5)
        signs, letter = divmod((7 * pitch - flattest) % 12 + flattest + 1, 7)
        if abs(signs) > 1 or (signs, _FIFTHS[letter]) in ((-1, "F"), (-1, "C"), (1, "E"), (1, "B")):
            return Key(0).spelled(pitch)
        return _FIFTHS[letter] + ("#" * signs or "b" * -signs)

    def __str__(self) -> str:
        return self.spelled(self.tonic) + "m" * self.is_minor


KEYS = [Key(tonic, is_minor) for is_minor in (False, True) for tonic in range(12)]
_SCALES = flags(np.array([key.classes for key in KEYS]))
_TRIADS = flags(np.array([bits(k.tonic + n for n in (0, 4 - k.is_minor, 7)) for k in KEYS]))
_TONICS = flags(np.array([bits([key.tonic]) for key in KEYS]))
_LEADING = flags(np.array([bits([key.tonic - 1]) * key.is_minor for key in KEYS]))
_PROFILES = _SCALES + 0.7 * _LEADING + 0.1 * _TRIADS + 0.05 * _TONICS
_AT_AN_END = 0.02
"""What a tonic at the beginning or the end counts for, as a share of the notes."""


def key_of(notes: Notes, chords: Chords) -> Key:
    """The key of some notes, in order of onset, and of their chords. Either may be empty.

    It is the one whose scale holds most of them. The tonic's triad, and the tonic at the ends,
    decide among keys that hold about as much.
    """
    chords = chords[chords[:, 0] >= 0]
    fits = _PROFILES @ shares_of(notes, chords)
    if len(notes):
        fits += 2 * _AT_AN_END * _TONICS[:, notes[-1, PITCH] % 12]
    for root, tones, _ in chords[[0, -1]].tolist() if len(chords) else ():
        fits += _AT_AN_END * (_TONICS[:, root] & (flags(np.array(tones)) >= _TRIADS).all(1))
    return KEYS[fits.argmax()]


def shares_of(notes: Notes, chords: Chords) -> NDArray[np.float64]:
    """Each pitch class's share of the time. The notes and the chords weigh alike."""
    times = np.bincount(notes[:, PITCH] % 12, notes[:, LENGTH], 12), flags(chords[:, 1]).sum(0)
    both = times[0] / max(1, times[0].sum()) + times[1] / max(1, times[1].sum())
    return both / max(1, both.sum())
