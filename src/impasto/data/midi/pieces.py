"""A piece of music that has been made, and its MIDI file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from impasto.core.specs import Part
from impasto.data.midi import scores
from impasto.data.midi.metre import STEPS_PER_QUARTER, Metre
from impasto.data.midi.rolls import LAG, LENGTH, ONSET, PART, PITCH, SUBSTEPS, VELOCITY, Notes
from impasto.storage.atomic import written_aside
from impasto.storage.displays import sheet_png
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

    def midi(self, tempo: float = 120) -> bytes:
        """A file of type 1, with a track for each part that plays, and drums on channel 10."""
        library = scores.symusic()
        score = library.Score(_TICKS_PER_QUARTER)
        score.tempos.append(library.Tempo(0, qpm=tempo))
        score.time_signatures.append(library.TimeSignature(0, *self.metre))
        ticks = np.rint(exact_spans(self.notes) * _TICKS_PER_QUARTER / STEPS_PER_QUARTER)
        rows = np.c_[ticks[:, 0], np.diff(ticks), self.notes[:, [PITCH, VELOCITY]]].astype(int)
        for number, part in enumerate(self.parts):
            track = library.Track(part.name, part.program, part.role == "drums")
            for row in rows[self.notes[:, PART] == number].tolist():
                track.notes.append(library.Note(*row))
            if len(track.notes):
                score.tracks.append(track)
        return bytes(score.dumps_midi())

    def save(self, path: PathLike, tempo: float = 120) -> None:
        """Write it as MIDI, at so many quarter notes a minute."""
        with written_aside(Path(path).expanduser()) as aside:
            aside.write_bytes(self.midi(tempo))

    def _repr_png_(self) -> bytes:
        from impasto.data.midi.roll_pictures import draw_piece  # which draws pieces

        return sheet_png(draw_piece(self)[None])


def exact_spans(notes: Notes) -> NDArray[np.float64]:
    """(N, 2): each note's start and end in steps, with its lag.

    A note that ends at a step where others of its part begin ends as the first of those does, so
    that a line of triplets has neither gaps nor overlaps.
    """
    starts = np.maximum(0, notes[:, ONSET] + notes[:, LAG] / SUBSTEPS)
    ends = notes[:, ONSET] + notes[:, LENGTH]
    lags = np.full((notes[:, PART].max(initial=0) + 1, ends.max(initial=0) + 1), SUBSTEPS)
    np.minimum.at(lags, (notes[:, PART], notes[:, ONSET]), notes[:, LAG])
    later = lags[notes[:, PART], ends]
    ends = ends + np.where(later < SUBSTEPS, later, 0) / SUBSTEPS
    return np.stack([starts, np.maximum(ends, starts + 1 / SUBSTEPS)], 1)
