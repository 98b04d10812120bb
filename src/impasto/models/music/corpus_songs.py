"""The songs of a corpus one by one, each as its tune and its chords."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from impasto.core.batches import Indices
from impasto.data.midi.chords import Chords
from impasto.data.midi.corpus import Corpus
from impasto.data.midi.metre import Metre
from impasto.data.midi.rolls import ONSET, PART, PITCH, Notes, top_line, within
from impasto.models.music.ensemble import Ensemble


class Song(NamedTuple):
    tune: Notes
    """The top line of its lead part."""
    chords: Chords
    passages: Sequence[tuple[range, Metre]]
    """The steps of each run of bars in one of the model's metres."""

    def first_sung(self, bars: int) -> tuple[range, Metre]:
        """The first passage in which the tune has so many bars, or else most; from its entry."""

        def sung(passage: tuple[range, Metre]) -> list[int]:
            steps, metre = passage
            return np.unique(within(self.tune, steps)[:, ONSET] // int(metre.steps)).tolist()

        steps, metre = passage = max(self.passages, key=lambda own: min(bars, len(sung(own))))
        return steps[min(sung(passage), default=0) * int(metre.steps) :], metre


def songs_of(corpus: Corpus, starts: Indices, ensemble: Ensemble) -> Iterator[Song]:
    """Each song that has some of the windows that begin at `starts`."""
    assert corpus.passages is not None
    assert corpus.ends is not None
    lead = corpus.notes[corpus.notes[:, PART] == ensemble.lead].astype(np.int64)
    lead = lead[np.lexsort((lead[:, PITCH], lead[:, ONSET]))]
    starts = np.sort(starts)
    firsts, metres = corpus.passages.T
    for first, end in pairwise([0, *corpus.ends.tolist()]):
        passages = []
        for number in range(*np.searchsorted(firsts, [first, end])):
            metre, start = ensemble.metres[metres[number]], firsts[number]
            limit = min([end, *firsts[number + 1 : number + 2]])
            if len(own := starts[slice(*np.searchsorted(starts, [start, limit]))]):
                stop = own[-1] + ensemble.span(metre)
                passages.append((range(start - first, stop - first), metre))
        if passages:
            tune = top_line(within(lead, range(first, end)))
            yield Song(tune, corpus.chords[first:end].astype(np.int64), passages)
