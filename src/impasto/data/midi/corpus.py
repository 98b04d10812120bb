"""A dataset's songs on one timeline, as a run keeps them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.data.midi.rolls import ONSET, PITCH
from impasto.storage.atomic import check_version, read_tensors, write_tensors

VERSION = 3
"""Raise it also when the same MIDI files come to give other notes, as in migrations/songs.py."""
_SHARE_OF_A_COPY = 0.8
"""The share of its windows that make a song a copy of another. Different ones may share a few."""


@dataclass
class Corpus:
    """The notes and chords of all usable songs, end to end, and where the examples begin."""

    notes: NDArray[np.int32]
    """In order of onset. Without parts, they are (onset, pitch, length, whether it is melody)."""
    chords: NDArray[np.int16]
    """One for each step."""
    train: NDArray[np.int64]
    """The first step of each example to train on."""
    held_out: NDArray[np.int64]
    """The first step of each example that is held out."""
    passages: NDArray[np.int64] | None = None
    """With parts: the first step of each run of bars in one metre, and that metre's number."""
    ends: NDArray[np.int64] | None = None
    """The step at which each song ends. The runs of earlier releases have not kept them."""

    def save(self, path: Path) -> None:
        tensors = {name: torch.from_numpy(a) for name, a in vars(self).items() if a is not None}
        write_tensors(path, tensors, {"format_version": VERSION})

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors, header = read_tensors(path)
        check_version(path, header.get("format_version"), VERSION)
        return cls(**{name: tensor.numpy() for name, tensor in tensors.items()})

    def is_same(self, other: "Corpus") -> bool:
        """Whether both hold the same music, however it is split."""
        return np.array_equal(self.notes, other.notes) and np.array_equal(self.chords, other.chords)

    def unseen_by(self, trained: "Corpus", steps: int) -> NDArray[np.int64]:
        """The held-out examples, but for those of songs that `trained` has under any name.

        `steps` is a window's length.
        """
        assert self.ends is not None
        known = set(trained._fingerprints(trained.train, steps))
        is_known = [mark in known for mark in self._fingerprints(self.held_out, steps)]
        songs = np.searchsorted(self.ends, self.held_out, "right")
        is_copy = np.bincount(songs, is_known) >= _SHARE_OF_A_COPY * np.bincount(songs)
        return self.held_out[~is_copy[songs]]

    def _fingerprints(self, starts: NDArray[np.int64], steps: int) -> Iterator[int]:
        """A hash of the onsets and pitches in each of some windows."""
        cells = np.unique(self.notes[:, ONSET].astype(np.int64) * 128 + self.notes[:, PITCH])
        for start in (128 * starts).tolist():
            first, stop = np.searchsorted(cells, [start, start + 128 * steps])
            yield hash((cells[first:stop] - start).tobytes())
