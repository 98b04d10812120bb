"""Batches of piano rolls from a corpus."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.batches import Batches, Indices, Seeds, uniforms
from impasto.data.midi.chords import to_vectors, transposed
from impasto.data.midi.corpus import Corpus
from impasto.data.midi.recall import FARTHEST, recalled_distance
from impasto.data.midi.rolls import LENGTH, ONSET, PART, PITCH, Notes, to_planes, to_roll
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.spec import Part


class Rolls(Batches):
    """Batches of `roll` and `chords`. `with_melody` moves the melody out of `roll`, to `melody`."""

    def __init__(
        self, corpus: Corpus, starts: Indices, settings: MidiSettings, with_melody: bool
    ) -> None:
        self.corpus, self.starts, self.with_melody = corpus, starts, with_melody
        self.steps = settings.steps
        self.pitches = settings.keys
        self.transpose = settings.transpose
        self._onsets = corpus.notes[:, ONSET].astype(np.int64)
        self._latest_ends = np.maximum.accumulate(self._onsets + corpus.notes[:, LENGTH])

    def __len__(self) -> int:
        return len(self.starts)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        draws = [None] * len(indices) if seeds is None else uniforms(seeds, "transpose", 1)[:, 0]
        items = [self._item(int(self.starts[i]), u) for i, u in zip(indices, draws, strict=True)]
        stacked = {key: np.stack([item[key] for item in items]) for key in items[0]}
        return {key: torch.from_numpy(array.astype(np.float32)) for key, array in stacked.items()}

    def _item(self, start: int, uniform: float | None) -> dict[str, NDArray[Any]]:
        notes = self._sounding(start, start + self.steps)
        shift = self._shift(notes, uniform)
        notes[:, PITCH] += shift
        is_melody = (notes[:, PART] == 1) & self.with_melody
        parts = {"roll": notes[~is_melody]}
        if self.with_melody:
            parts["melody"] = notes[is_melody]
        rolls = {key: to_roll(part, start, self.steps, self.pitches) for key, part in parts.items()}
        return {**rolls, "chords": self._chords(start, self.steps, shift)}

    def _sounding(self, start: int, stop: int) -> Notes:
        """The notes within the pitches that sound between two steps."""
        first = np.searchsorted(self._latest_ends, start, "right")
        last = np.searchsorted(self._onsets, stop)
        notes = self.corpus.notes[first:last].astype(np.int64)
        is_inside = (notes[:, PITCH] >= self.pitches.start) & (notes[:, PITCH] < self.pitches.stop)
        return notes[is_inside & (notes[:, ONSET] + notes[:, LENGTH] > start)]

    def _shift(self, notes: Notes, uniform: float | None) -> int:
        """The semitones to transpose by, chosen by `uniform`. No note leaves the range."""
        if uniform is None or not len(notes):
            return 0
        down = min(self.transpose, notes[:, PITCH].min() - self.pitches[0])
        up = min(self.transpose, self.pitches[-1] - notes[:, PITCH].max())
        return int(uniform * (down + up + 1)) - int(down)

    def _chords(self, start: int, steps: int, shift: int) -> NDArray[np.float32]:
        vectors = to_vectors(transposed(self.corpus.chords[start:][:steps].astype(np.int64), shift))
        return np.pad(vectors, ((0, self.steps - steps), (0, 0)))


class PartRolls(Rolls):
    """Batches in which the parts lie side by side. A window holds whole bars, and then silence.

    Beside `roll` and `chords`, they have `touch`, the velocity and the lag at each onset; `metre`,
    its number; `shift`, the semitones of transposition; and `recalled`, the roll of an earlier
    place that resembles all that leads to the window's second half, if it `has_recalled` any.
    """

    def __init__(
        self, corpus: Corpus, starts: Indices, settings: MidiSettings, parts: Sequence[Part]
    ) -> None:
        super().__init__(corpus, starts, settings, with_melody=False)
        self.bars = [int(metre.steps) for metre in settings.metres]
        self.is_pitched = np.array([part.role != "drums" for part in parts])

    def _item(self, start: int, uniform: float | None) -> dict[str, NDArray[Any]]:
        passages = self.corpus.passages
        assert passages is not None
        first, metre = passages[np.searchsorted(passages[:, 0], start, "right") - 1].tolist()
        bar = self.bars[metre]
        steps = self.steps // bar * bar
        half = self.steps // bar // 2 * bar
        notes = self._sounding(max(first, start - FARTHEST * bar), start + steps)
        is_pitched = self.is_pitched[notes[:, PART]]
        is_here = notes[:, ONSET] + notes[:, LENGTH] > start
        shift = self._shift(notes[is_pitched & is_here], uniform)
        distance = recalled_distance(notes, start + half, first, bar, steps, steps - half)
        notes[:, PITCH] += shift * is_pitched

        def planes(notes: Notes, start: int) -> NDArray[np.int8]:
            whole_bars = to_planes(notes, start, steps, self.pitches, len(self.is_pitched))
            return np.pad(whole_bars, ((0, 0), (0, self.steps - steps), (0, 0)))

        here = planes(notes[is_here], start)
        earlier = planes(notes, start - distance) if distance else np.zeros_like(here)
        return {
            "roll": here[:2],
            "touch": here[2:],
            "chords": self._chords(start, steps, shift),
            "metre": np.array(metre),
            "shift": np.array(shift),
            "recalled": earlier[:2],
            "has_recalled": np.array(distance > 0),
        }


def planes_of(batch: dict[str, Any]) -> torch.Tensor:
    """A batch's windows, (B, 4, T, K * P). Without parts, they have no velocities."""
    return torch.cat([batch["roll"], batch.get("touch", 0 * batch["roll"])], 1).to(torch.int8)
