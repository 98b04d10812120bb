"""Recognising the songs that a run has trained on, by their notes and under any name."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.corpus import Corpus
from impasto.data.midi.rolls import ONSET, PITCH

_SHARE_OF_A_COPY = 0.8
"""Of a song's windows. Different songs may well share a few."""


def unseen_examples(
    scored: Corpus, ends: list[int], trained: Corpus, steps: int
) -> NDArray[np.int64]:
    """The held-out examples of `scored`, without those of songs that `trained` trains on.

    `ends` are the steps at which the songs of `scored` end, and `steps` is a window's length.
    """
    known = set(_fingerprints(trained, trained.train, steps))
    is_known = [mark in known for mark in _fingerprints(scored, scored.held_out, steps)]
    songs = np.searchsorted(ends, scored.held_out, "right")
    is_copy = np.bincount(songs, is_known) >= _SHARE_OF_A_COPY * np.bincount(songs)
    return scored.held_out[~is_copy[songs]]


def _fingerprints(corpus: Corpus, starts: NDArray[np.int64], steps: int) -> Iterator[int]:
    cells = np.unique(corpus.notes[:, ONSET].astype(np.int64) * 128 + corpus.notes[:, PITCH])
    for start in (128 * starts).tolist():
        first, stop = np.searchsorted(cells, [start, start + 128 * steps])
        yield hash((cells[first:stop] - start).tobytes())
