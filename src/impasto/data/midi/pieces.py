"""A piece of music that has been made, and its MIDI file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import Tensor

from impasto.data.midi import events
from impasto.data.midi.channels import DRUMS
from impasto.data.midi.marks import HAS_CHORDS, Marks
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
    chords: str | None = None
    """Those that it follows, as `chords` takes them."""
    marks: Marks = field(default_factory=Marks)
    loops: bool = False

    @property
    def steps(self) -> int:
        return self.bars * int(self.metre.steps)

    @property
    def key(self) -> str | None:
        """Such as G or F#m. Drums have none."""
        return self.marks.key and str(self.marks.key)

    def midi(self, tempo: float = 120) -> bytes:
        """A file of type 1, with a track for each part that plays, and drums on channel 10.

        The first track has the key signature, and markers for the sections and the chords.
        """
        per_step = _TICKS_PER_QUARTER // STEPS_PER_QUARTER
        ticks = np.rint(exact_spans(self.notes) * per_step)
        rows = np.c_[ticks, self.notes[:, [PITCH, VELOCITY]]].astype(int)
        opening = [(0, events.signature_message(self.metre)), (0, events.tempo_message(tempo))]
        opening += [*self.marks.signature(), *self.marks.markers(lambda step: step * per_step)]
        opening += [HAS_CHORDS] * bool(self.marks.chords)
        if self.loops:  # a player starts again at the file's end
            opening.append((self.steps * per_step, events.END))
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
        return draw_roll(self.notes, self.parts, self.pitches, lines, kept, self.marks)

    def _repr_png_(self) -> bytes:
        return sheet_png(self.picture()[None])
