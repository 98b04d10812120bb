"""What is written above the notes: the key, the sections and the chords."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from impasto.data.midi import events
from impasto.data.midi.chord_names import symbol_of
from impasto.data.midi.chords import Chord, Chords
from impasto.data.midi.keys import Key

Label = tuple[int, str]
"""A step, and the words that stand at it."""
HAS_CHORDS = 0, events.text_message("The markers name the chords.")
"""Tells a track whose markers were written here, and so may be replaced, from a user's own."""


@dataclass(frozen=True)
class Marks:
    key: Key | None = None
    chords: Sequence[Label] = ()
    sections: Sequence[Label] = ()

    def markers(self, to_ticks: Callable[[int], Any]) -> list[events.Event]:
        """The sections and chords as MIDI events. A section has brackets, as [A] is no chord."""
        labels = *((step, f"[{name}]") for step, name in self.sections), *self.chords
        return [
            (max(0, round(to_ticks(step))), events.marker_message(text)) for step, text in labels
        ]

    def signature(self) -> list[events.Event]:
        if self.key is None:
            return []
        return [(0, events.key_message(self.key.sharps, is_minor=self.key.is_minor))]


def chord_labels(chords: Chords, key: Key, steps: Any = None) -> list[Label]:
    """A symbol wherever the chord changes. `steps` are those of the chords, if any are left out."""
    steps = np.arange(len(chords)) if steps is None else steps
    is_new = np.append(True, np.diff(chords, axis=0).any(1) | (np.diff(steps) > 1))[: len(chords)]
    changes = zip(steps[is_new].tolist(), chords[is_new].tolist(), strict=True)
    return [(step, symbol_of(Chord(*chord), key)) for step, chord in changes]
