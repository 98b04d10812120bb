"""Pictures of a model's rolls, for previews and notebooks."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from impasto.data.midi.metre import Metre
from impasto.data.midi.pieces import Piece
from impasto.data.midi.rolls import from_planes, in_full, to_notes
from impasto.data.midi.spec import Part
from impasto.io.writing.displays import sheet_png
from impasto.models.music.ensemble import Ensemble

_MOST_SHOWN = 8


def draw_planes(planes: Tensor, ensemble: Ensemble, metre: int, melody: Tensor | None) -> Tensor:
    """A window, with the roll of any `melody` that its model was given."""
    pitches, own = ensemble.pitches, ensemble.metres[metre]
    tune = None if melody is None else in_full(to_notes(melody.numpy() > 0.5, pitches.start))
    piece = Piece(from_planes(planes.numpy(), pitches), ensemble.parts, own, 0, pitches)
    return piece.picture(tune, [*range(0, ensemble.steps, int(own.steps)), ensemble.steps])


def rolls_png(rolls: Tensor, pitches: range, metre: Metre) -> bytes:
    """The first of some rolls (N, 2, T, P), one below the other."""
    planes, bars = (
        pad(rolls[:_MOST_SHOWN], (0, 0, 0, 0, 0, 2)).char(),
        rolls.shape[2] // metre.steps,
    )
    notes = (from_planes(own, pitches) for own in planes.numpy())
    pieces = (Piece(own, [Part(name="Music")], metre, int(bars), pitches) for own in notes)
    return sheet_png(torch.stack([piece.picture() for piece in pieces]), columns=1)
