"""Writing chords and a tune onto a lead sheet, one choice after another."""

from dataclasses import dataclass

import numpy as np

from impasto.core.errors import NotFinite
from impasto.models.music.composer import questions
from impasto.models.music.composer.network import Composer
from impasto.models.music.composer.questions import CHORDS, HOLD, PLANS, REACH, REST, STRIKE
from impasto.models.music.composer.sheets import MEMORY, Close, Flags, Kind, LeadSheet

_YES = np.ones(1, bool)
# Temperatures. They act on which chord, echo or pitch comes, and never on when one does.
_CHORDS, _ECHOES, _PITCHES = 0.7, 0.7, 0.85


@dataclass
class Writer:
    composer: Composer
    sheet: LeadSheet
    chance: np.random.Generator

    def chords(self, bar: int, classes: int, *, sees_tune: bool) -> None:
        """Choose the chords of a bar, among those with the fewest tones outside some `classes`.

        One that is to close at home has the tonic's from its middle on, or under its last note.
        """
        sheet, row = self.sheet, self.sheet.bars[bar]
        steps = np.arange(row["start"], row["start"] + row["steps"])
        closes_at_home = row["left"] == 0 and row["close"] & Close.CHORD_HOME
        home = steps[sheet.is_struck[steps]].max(initial=steps[len(steps) // 2])
        outside = np.bitwise_count(CHORDS[:, 1] & ~classes)
        for step in steps[:: row["beat"]]:
            if closes_at_home and step + row["beat"] > home:
                outside[CHORDS[:, 0] != sheet.tonic(bar)] = 12
            now = np.array([step])
            question = questions.ask_chord(sheet, now, _YES, _YES & sees_tune)
            held = questions.answer_chord(sheet, now - 1) if step else -1
            is_new = np.arange(len(CHORDS)) != held
            logits = self.composer.logits("chords", question)
            choice = self._drawn(logits, outside == outside.min(), is_new, _CHORDS)
            sheet.chords[step : step + row["beat"]] = CHORDS[choice]

    def plan(self, bar: int, *, must_sing: bool, must_breathe: bool) -> None:
        """Choose what the tune does in a bar."""
        bars = self.sheet.bars
        kind, echo, breathes = PLANS.T
        has_source = (echo <= bars["number"][bar]) & (
            bars["kind"].take(bar - echo, mode="clip") > Kind.REST
        )
        is_open = (kind <= Kind.NEW) | has_source
        is_open &= np.where(
            kind == Kind.REST, (breathes == 0) & (not must_sing), breathes >= must_breathe
        )
        logits = self.composer.logits("plan", questions.ask_plan(self.sheet, np.array([bar])))
        choice = self._drawn(logits, is_open, kind > Kind.NEW, _ECHOES)
        bars[["kind", "echo", "breathes"]][bar] = tuple(PLANS[choice])

    def step(self, step: int, is_allowed: Flags, strikes: bool | None = None) -> None:
        """Choose what the tune does at a step, among the MIDI pitches that are allowed.

        A rhythm may say whether it `strikes` a note there.
        """
        sheet = self.sheet
        pitches = sheet.bars["centre"][sheet.bar[step]] + np.arange(-REACH, REACH + 1)
        held = sheet.pitch[step - 1] if step else 0
        is_free = is_allowed.take(pitches, mode="clip") & (pitches > 0) & (pitches < 128)
        is_open = np.append([True, held and is_allowed[held]], is_free & (strikes is not False))
        if strikes and is_free.any():
            is_open[[REST, HOLD]] = False
        logits = self.composer.logits(
            "tune", questions.ask_step(sheet, np.array([step]), _YES, _YES)
        )
        choice = self._drawn(logits, is_open > 0, np.arange(len(logits)) >= STRIKE, _PITCHES)
        self.put(step, (0, held, *pitches)[choice], is_struck=choice >= STRIKE)

    def put(self, step: int, pitch: int, *, is_struck: bool) -> None:
        sheet = self.sheet
        sheet.pitch[step], sheet.is_struck[step] = pitch, is_struck
        if step + 1 < len(sheet.ago):
            ago = sheet.ago[step]
            sheet.ago[step + 1] = 1 if is_struck else (ago + 1) * (0 < ago < MEMORY)

    def _drawn(self, logits: np.ndarray, is_open: Flags, is_new: Flags, temperature: float) -> int:
        """Draw an open option. If it `is_new`, it is drawn again among those, at a temperature."""
        if not np.isfinite(logits).all():
            raise NotFinite()
        first, second = self.chance.gumbel(size=(2, len(logits)))
        choice = np.where(is_open, logits + first, -np.inf).argmax()
        if is_new[choice]:
            choice = np.where(is_open & is_new, logits / temperature + second, -np.inf).argmax()
        return int(choice)
