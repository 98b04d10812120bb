"""Putting a lead sheet under a canvas: the chords that nobody has given, and then the tune."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from impasto.data.midi.chords import ANY_CLASS, NO_CHORD, Chords, bits, flags
from impasto.data.midi.keys import KEYS, Key, key_of
from impasto.data.midi.rolls import ONSET, PITCH, Notes, to_notes, to_roll, top_line
from impasto.models.music.canvas import Canvas
from impasto.models.music.composer.network import Composer
from impasto.models.music.composer.sheets import Close, Flags, Kind, LeadSheet
from impasto.models.music.composer.writing import Writer
from impasto.models.music.form import Section, returning_steps
from impasto.models.music.request import Request

_NEAR_BARS = 16
"""The bars to either side of new ones whose notes tell the key."""
_CADENCE_BARS = 2
_HALF_A_RANGE = 7
"""In semitones: how far a tune's centre keeps from the ends of its register, if it can."""


@dataclass(frozen=True)
class Lead:
    """What one take's parts are drawn to."""

    planes: Tensor
    """The canvas's, with any new tune."""
    request: Request
    """The caller's, with any new chords."""
    key: Key | None
    has_tune: bool = False
    """Whether the composer has written the lead part, so that it is no more to be drawn."""


def lead_for(composer: Composer | None, canvas: Canvas, request: Request, seed: int) -> Lead:
    """A take's lead sheet. Without a composer, the parts follow the request alone."""
    if composer is None:
        return Lead(canvas.planes, request, request.named_key)
    return _Leader(composer, canvas, request, np.random.default_rng(seed)).lead()


class _Leader:
    def __init__(
        self, composer: Composer, canvas: Canvas, request: Request, chance: np.random.Generator
    ) -> None:
        self.composer, self.canvas, self.request, self.chance = composer, canvas, request, chance
        self.ensemble = ensemble = request.ensemble
        self.size = int(request.metre.steps)
        self.length = len(canvas.redo)
        self.bars = math.ceil(self.length / self.size)
        # A loop's sheet has its first bar again at the end, to lead back to.
        self.steps = (self.bars + (canvas.ending == "loop")) * self.size
        self.sections = canvas.sections or [Section(range(self.bars * self.size))]
        self.lines = request.lines()
        self.rolls = self._padded(canvas.planes[:2] > 0)
        self.redo = self._padded(canvas.redo)
        self.place = ensemble.place(ensemble.lead)
        chords = self._looped("chords")
        self.scales = request.scales(chords, self.steps)
        self.free = self._free_for_tune()

    def lead(self) -> Lead:
        chords, request = self._looped("chords"), self.request
        notes = self._notes(self.ensemble.merged(self.rolls[None].byte())[0])
        key = request.named_key or self._found_key(notes, chords)
        writes = bool(self.free.any())
        follows = "chords" in self.ensemble.conditions and self._draws_pitches()
        if chords is None and (writes or follows):
            tune = self._notes(self.rolls[:, :, self.place])
            chords = self._chosen_chords(top_line(tune if len(tune) else notes), key)
            if follows:
                lines = self.lines | {"chords": torch.from_numpy(chords[: self.bars * self.size])}
                request = replace(request, laid_out=lines)
            if len(notes) and self.scales is None:
                heard = bits(notes[:, PITCH].tolist()) | int(np.bitwise_or.reduce(chords[:, 1]))
                request = replace(request, classes=key.classes | heard)
        planes = self.canvas.planes
        if writes:
            assert chords is not None
            roll = to_roll(self._written_tune(chords, key), 0, self.length, self.ensemble.pitches)
            planes = planes.clone()
            planes[:2, :, self.place] |= torch.from_numpy(roll) & self.canvas.redo[:, self.place]
        return Lead(planes, request, key, writes)

    def _padded(self, x: Tensor) -> Tensor:
        return pad(x, (0, 0, 0, self.steps - self.length))

    def _looped(self, name: str) -> np.ndarray | None:
        if (line := self.lines.get(name)) is None:
            return None
        return line.numpy()[np.arange(self.steps) % (self.bars * self.size) % len(line)]

    def _notes(self, roll: Tensor) -> Notes:
        return to_notes(roll.numpy() > 0, self.ensemble.pitches.start)

    def _by_bar(self, cells: Tensor | Flags) -> Flags:
        return np.asarray(cells.reshape(self.steps // self.size, -1).any(1))

    def _draws_pitches(self, *, but_lead: bool = False) -> bool:
        parts = (n for n in self.ensemble.pitched if not (but_lead and n == self.ensemble.lead))
        return bool((self.redo & self.ensemble.columns(parts)).any())

    def _free_for_tune(self) -> Flags:
        """(T, 128): where the composer may put notes. Wishes for the whole roll leave it none."""
        free, pitches = np.zeros((self.steps, 128), bool), self.ensemble.pitches
        counts = self._looped("rhythm")
        needs_chords = (
            counts is not None and counts.max() > 1 and not self._draws_pitches(but_lead=True)
        )
        is_for_roll = needs_chords or self.request.soft_rhythm or "texture" in self.lines
        if self.composer.writes_tunes and self.canvas.wants_tune and not is_for_roll:
            is_taken = self.rolls[:, :, self.place].any(2).any(0)[:, None]
            free[:, pitches.start : pitches.stop] = self.redo[:, self.place] & ~is_taken
        if self.scales is not None:
            free &= flags(self.scales)[:, np.arange(128) % 12]
        return free

    def _found_key(self, notes: Notes, chords: Chords | None) -> Key:
        """That of the music around the new bars; or, with none, one of the corpus's."""
        first, last = (
            np.flatnonzero(self._by_bar(self.redo))[[0, -1]] if self.redo.any() else (0, 0)
        )
        near = range(max(0, first - _NEAR_BARS) * self.size, (last + 1 + _NEAR_BARS) * self.size)
        notes = notes[(notes[:, ONSET] >= near.start) & (notes[:, ONSET] < near.stop)]
        chords = self.canvas.heard if chords is None else chords
        chords = (
            np.array([NO_CHORD])
            if chords is None
            else chords[: self.length][near.start : near.stop]
        )
        if len(notes) or chords[:, 1].any():
            return key_of(notes, chords)
        return KEYS[self._as_counted(self.composer.keys)]

    def _as_counted(self, counts: Tensor) -> int:
        """An index, drawn in proportion to its count."""
        weights = counts.cpu().numpy().astype(np.float64) + 1e-6
        return int(self.chance.choice(len(weights), p=weights / weights.sum()))

    def _centre(self, known: Notes) -> int:
        """The pitch around which a new tune lies: that of any known one, or one of the corpus's."""
        if len(known):
            return int(np.median(known[:, PITCH]))
        return 1 + self._as_counted(self.composer.centres[1:])

    def _sheet(self, tune: Notes, chords: Chords, key: Key) -> tuple[LeadSheet, list[range]]:
        """A sheet with the plan of the notes that stay, and its stretches of singing."""
        sheet = LeadSheet.of(tune, chords, self.request.metre, key)
        if self.request.named_key is None:
            sheet.follow_modulations(key)
        stretches = sheet.analyse(self._by_bar(self.free))
        for section in self.canvas.sections:
            rows = self._rows(section)
            sheet.bars["number"][rows] = np.arange(len(rows))
        return sheet, stretches

    def _rows(self, section: Section) -> range:
        return range(section.steps.start // self.size, section.steps.stop // self.size)

    def _chosen_chords(self, tune: Notes, key: Key) -> Chords:
        """Chords for any tune, and beyond it. A section that returns has its own again."""
        chords = np.array([NO_CHORD] * self.steps)
        heard = chords[:0] if self.canvas.heard is None else self.canvas.heard
        chords[: len(heard)] = heard
        sheet, _ = self._sheet(tune, chords, key)
        is_known = self._by_bar(sheet.pitch > 0) & ~self._by_bar(self.free)
        end = np.flatnonzero(is_known)[-1] if is_known.any() else -1
        if self.canvas.ending == "close":
            end = self.bars - 1
        if (
            end >= 0
            and self.canvas.ending != "loop"
            and not self.redo[(end + 1) * self.size :].any()
        ):
            triad = np.array([0, 4 - key.is_minor, 7]) + sheet.tonic(end)
            is_home = not is_known[end] or tune[-1, PITCH] % 12 in triad % 12
            sheet.close_at(end, Close.LAST | Close.CHORD_HOME * is_home)
        writer = Writer(self.composer, sheet, self.chance)
        for section in self.sections:
            rows = self._rows(section)
            if section.source is not None:
                start, stop = section.steps.start, section.steps.stop
                sheet.chords[start:stop] = sheet.chords[section.source :][: stop - start]
                is_final = section is self.sections[-1] and self.canvas.ending == "close"
                rows = rows[len(rows) - is_final * min(_CADENCE_BARS, len(rows) // 2) :]
                sheet.chords[rows.start * self.size : stop] = NO_CHORD
            for bar in rows:
                if bar * self.size >= len(heard):
                    writer.chords(bar, self._classes(sheet, bar), sees_tune=is_known[bar])
                if bar == 0 and self.canvas.ending == "loop":
                    sheet.chords[-self.size :] = sheet.chords[: self.size]
        return sheet.chords.astype(np.int64)

    def _classes(self, sheet: LeadSheet, bar: int) -> int:
        """What a bar's chords keep to: the scale that is asked for; or a tune's key and notes."""
        if self.scales is not None:
            return int(self.scales[bar * self.size])
        if not sheet.is_struck.any():
            return ANY_CLASS
        scale, is_minor = sheet.bars[["scale", "is_minor"]][bar].tolist()
        own = sheet.pitch[bar * self.size : (bar + 1) * self.size].tolist()
        leading = [sheet.tonic(bar) - 1] * is_minor
        return Key(scale).classes | bits([*filter(None, own), *leading])

    def _written_tune(self, chords: Chords, key: Key) -> Notes:
        known = top_line(self._notes(self.rolls[:, :, self.place]))
        sheet, stretches = self._sheet(known, chords, key)
        is_new = self._by_bar(self.free)
        self._set_out(sheet, stretches, is_new, known)
        writer = Writer(self.composer, sheet, self.chance)
        must_sing = self._by_bar(self._padded(self.canvas.plays)[:, self.ensemble.lead] > 0)
        counts = self._looped("rhythm")
        is_alone = not self._draws_pitches(but_lead=True)
        if counts is not None and is_alone:
            must_sing |= self._by_bar(counts > 0)
        for section in self.sections:
            rows = [row for row in self._rows(section) if is_new[row]]
            kept = self._echo_of_first_time(sheet, section, chords)
            for row in rows if section.source is None else ():
                ends_section = row == rows[-1] and len(self.sections) > 1
                writer.plan(
                    row, must_sing=must_sing[row] or row == rows[0], must_breathe=ends_section
                )
            for step in section.steps:
                if step - section.steps.start < kept:
                    then = step - section.steps.start + (section.source or 0)
                    writer.put(step, sheet.pitch[then], is_struck=sheet.is_struck[then])
                elif self.free[step].any():
                    count = -1 if counts is None else counts[step]
                    strikes = None if count < 0 or (count and not is_alone) else bool(count)
                    writer.step(step, self.free[step], strikes)
                else:
                    writer.put(step, sheet.pitch[step], is_struck=sheet.is_struck[step])
                if step == self.size - 1 and self.canvas.ending == "loop":
                    sheet.bars["opening"][-1] = next(filter(None, sheet.strikes[0]), 0)
                    sheet.bars["kind"][-1] = sheet.bars["kind"][0]
        return sheet.tune()

    def _set_out(
        self, sheet: LeadSheet, stretches: list[range], is_new: Flags, known: Notes
    ) -> None:
        """Give the new bars their register, their density, and the closes that they lead to."""
        bars, lead = sheet.bars, self.ensemble.lead
        bars["centre"][is_new & (bars["centre"] == 0)] = self._centre(known)
        for section in self.sections:
            bars["centre"][self._rows(section)] += section.lift
        free = self.free[self.free.any(1)]
        low, high = np.median(free.argmax(1)), 127 - np.median(free[:, ::-1].argmax(1))
        margin = min(_HALF_A_RANGE, (high - low) / 2)
        bars["centre"][is_new] = bars["centre"][is_new].clip(low + margin, high - margin)
        if lead in self.request.densities:
            bars["density"][is_new] = round(16 * self.request.densities[lead])
        for stretch in stretches:
            is_last = stretch is stretches[-1] and self.canvas.ending == "close"
            if is_last or stretch.stop < self.bars:
                last = stretch[-1]
                tones = int(sheet.chords[(last + 1) * self.size - 1, 1])
                home = Close.TUNE_HOME * (not tones or bool(tones >> sheet.tonic(last) & 1))
                sheet.close_at(last, (Close.LAST if is_last else Close.PAUSE) | home)

    def _echo_of_first_time(self, sheet: LeadSheet, section: Section, chords: Chords) -> int:
        """Plan a section that returns, and give the steps of it that come back note for note.

        Over other chords, the rest has its rhythm on new pitches. Over the same, it is varied.
        """
        if section.source is None:
            return 0
        lines = self.lines | {"chords": torch.from_numpy(chords)}
        kept = returning_steps(section, self.size, lines, is_lead=True)
        distance = (section.steps.start - section.source) // self.size
        by_bar = chords.reshape(-1, self.size * 3)
        for row in self._rows(section):
            first = sheet.bars[row - distance]
            kind = Kind.VARIED if (by_bar[row] == by_bar[row - distance]).all() else Kind.RHYTHM
            plan = (kind, distance) if first["kind"] != Kind.REST else (Kind.REST, 0)
            closes = sheet.bars["left"][row] == 0
            sheet.bars[["kind", "echo"]][row] = (Kind.NEW, 0) if closes else plan
            sheet.bars["breathes"][row] = first["breathes"] or closes
        return kept
