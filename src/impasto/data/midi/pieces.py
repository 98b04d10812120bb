"""A piece of music that has been made, and its MIDI file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from impasto.data.midi import events
from impasto.data.midi.channels import DRUMS
from impasto.data.midi.metre import STEPS_PER_QUARTER, Metre
from impasto.data.midi.roll_pictures import draw_roll
from impasto.data.midi.rolls import PART, PITCH, VELOCITY, Notes, exact_spans
from impasto.data.midi.spec import Part
from impasto.io.writing.displays import sheet_png
from impasto.storage.atomic import written_aside
from impasto.storage.outputs import PathLike

_TICKS_PER_QUARTER = 480


@dataclass(frozen=True, eq=False)
class Piece:
    """Some bars of music."""

    notes: Notes
    """Rows of onset, pitch, length, part, velocity and lag. Times are in sixteenths, and a lag is
    how many sixths of one the note comes late."""
    parts: Sequence[Part]
    metre: Metre
    bars: int
    pitches: range
    """All that its model can play."""

    @property
    def steps(self) -> int:
        return self.bars * int(self.metre.steps)

    def midi(self, tempo: float = 120) -> bytes:
        """A file of type 1, with a track for each part that plays, and drums on channel 10."""
        ticks = np.rint(exact_spans(self.notes) * _TICKS_PER_QUARTER / STEPS_PER_QUARTER)
        rows = np.c_[ticks, self.notes[:, [PITCH, VELOCITY]]].astype(int)
        opening = [(0, events.signature_message(self.metre)), (0, events.tempo_message(tempo))]
        free_channels = (channel for channel in range(16) if channel != DRUMS)
        tracks = []
        for number, part in enumerate(self.parts):
            notes = [events.TimedNote(*row) for row in rows[self.notes[:, PART] == number].tolist()]
            if notes:
                channel = DRUMS if part.role == "drums" else next(free_channels)
                setup = events.name_message(part.name), bytes([0xC0 | channel, part.program])
                track = [(0, message) for message in setup]
                tracks.append(events.with_notes(track, notes, channel))
        return events.write_tracks([events.in_order(opening), *tracks], _TICKS_PER_QUARTER)

    def save(self, path: PathLike, tempo: float = 120) -> None:
        """Write it as MIDI, at so many quarter notes a minute."""
        with written_aside(Path(path).expanduser()) as aside:
            aside.write_bytes(self.midi(tempo))

    def picture(self, kept: Notes | None = None, lines: Sequence[int] = ()) -> Tensor:
        """Its piano roll, (3, H, W) in [0, 1], over any notes that were `kept` from a file.

        `lines` are the steps of the bar lines, where those are uneven.
        """
        bar = int(self.metre.steps)
        lines = lines or range(0, (self.bars + 1) * bar, bar)
        return draw_roll(self.notes, self.parts, self.pitches, lines, kept)

    def _repr_png_(self) -> bytes:
        return sheet_png(self.picture()[None])
