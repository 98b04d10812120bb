"""The composer's training data: questions from all over the songs, with their answers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.batches import Batches, Indices, Seeds, uniforms
from impasto.data.midi.batches import PartRolls
from impasto.data.midi.corpus import Corpus
from impasto.data.midi.keys import KEYS, key_of
from impasto.data.midi.rolls import ONSET, within
from impasto.models.music.composer import questions
from impasto.models.music.composer.questions import Question
from impasto.models.music.composer.sheets import Ints, LeadSheet
from impasto.models.music.corpus_songs import songs_of
from impasto.models.music.ensemble import Ensemble

_PER_EXAMPLE = {"chords": 6, "plan": 4, "tune": 32}
_AHEAD = 0.2
"""The share of the questions that are shown how the next bar opens."""
_AT_THE_ENDS = 4
"""How much more often the first and last bars of a stretch are asked about. They are rare."""


class Lessons(Batches):
    """Adds `lessons` to each window: for each chooser, `context`, `options` and `answers`.

    They are drawn from all the songs that the windows are of. An answer of -1 does not count.
    `key` and `centre` flag those of a random bar, among `KEYS` and among the MIDI pitches.
    """

    def __init__(self, windows: PartRolls, ensemble: Ensemble) -> None:
        self.windows = windows
        self.sheet = sheet = LeadSheet.joined(
            [*sheets_of(windows.corpus, windows.starts, ensemble)]
        )
        bars = sheet.bars
        is_sung = (bars["centre"] > 0) | (bars["left"] == 0)
        is_an_end = is_sung & ((bars["left"] < 2) | (bars["number"] < 1))
        rows = np.arange(len(bars)).repeat(np.where(is_an_end, _AT_THE_ENDS, 1))
        self.rows = {"chords": rows}
        if ensemble.has_tune:
            self.rows |= dict.fromkeys(
                ["plan", "tune"], rows[is_sung[rows]] if is_sung.any() else rows
            )

    def __len__(self) -> int:
        return len(self.windows)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        keys = indices.astype(np.uint64) if seeds is None else seeds
        lessons = {name: self._lesson(name, keys) for name in self.rows}
        bars = self.sheet.bars[(uniforms(keys, "key", 1)[:, 0] * len(self.sheet.bars)).astype(int)]
        numbers = (bars["scale"] - 3 * bars["is_minor"]) % 12 + 12 * bars["is_minor"]
        key, centre = (
            torch.eye(len(KEYS))[numbers.tolist()],
            torch.eye(128)[bars["centre"].tolist()],
        )
        added = {"lessons": lessons, "key": key, "centre": centre}
        return self.windows.batch(indices, seeds) | added

    def _lesson(self, name: str, seeds: Seeds) -> dict[str, Tensor]:
        draws = uniforms(seeds, name, 4 * _PER_EXAMPLE[name]).reshape(-1, 4).T
        rows = self.rows[name][(draws[0] * len(self.rows[name])).astype(int)]
        question, answers = self._asked(name, rows, draws[1], draws[2] < _AHEAD, draws[3] < 0.5)
        arrays = {"context": question.context, "options": question.options, "answers": answers}
        return {
            key: torch.from_numpy(np.ascontiguousarray(array)).unflatten(0, (len(seeds), -1))
            for key, array in arrays.items()
        }

    def _asked(self, name: str, rows: Ints, share: Any, *sees: Any) -> tuple[Question, Ints]:
        """A question about each of some bars, at a `share` of the way through it."""
        sheet, bars = self.sheet, self.sheet.bars[rows]
        if name == "plan":
            return questions.ask_plan(sheet, rows), questions.answer_plan(sheet, rows)
        place = (share * bars["steps"]).astype(int)
        if name == "tune":
            steps = bars["start"] + place
            return questions.ask_step(sheet, steps, *sees), questions.answer_step(sheet, steps)
        steps = bars["start"] + place // bars["beat"] * bars["beat"]
        return questions.ask_chord(sheet, steps, *sees), questions.answer_chord(sheet, steps)


def sheets_of(corpus: Corpus, starts: Indices, ensemble: Ensemble) -> Iterator[LeadSheet]:
    """An analysed sheet for each passage that has some of the windows that begin at `starts`."""
    for tune, chords, passages in songs_of(corpus, starts, ensemble):
        key = key_of(tune, chords)
        for steps, metre in passages:
            own = within(tune, steps)
            sheet = LeadSheet.of(own, chords[steps.start : steps.stop], metre, key)
            sheet.follow_modulations(key)
            ends_song = not len(tune) or tune[-1, ONSET] < steps.stop
            sheet.find_closes(sheet.analyse(), ends_song=ends_song)
            yield sheet
