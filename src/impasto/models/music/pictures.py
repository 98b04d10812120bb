"""Pictures of a model's rolls, for previews and notebooks."""

import torch
from torch import Tensor

from impasto.data.midi.metre import Metre
from impasto.data.midi.roll_pictures import draw_roll
from impasto.data.midi.rolls import from_planes, in_full, to_notes
from impasto.data.midi.spec import ONE_ROLL
from impasto.io.writing.displays import sheet_png
from impasto.models.music.ensemble import Ensemble

_MOST_SHOWN = 8


def draw_planes(planes: Tensor, ensemble: Ensemble, metre: int, melody: Tensor | None) -> Tensor:
    """The picture of a window in a numbered metre, over any `melody` that was its condition."""
    pitches, signature = ensemble.pitches, ensemble.metres[metre]
    tune = None if melody is None else in_full(to_notes(melody.numpy() > 0.5, pitches.start))
    lines = [*range(0, ensemble.steps, int(signature.steps)), ensemble.steps]
    return draw_roll(from_planes(planes.numpy(), pitches), ensemble.parts, pitches, lines, tune)


def rolls_png(rolls: Tensor, pitches: range, metre: Metre) -> bytes:
    """The first of some rolls (N, 2, T, P), one below the other."""
    lines = range(0, rolls.shape[2] + 1, int(metre.steps))
    notes = [in_full(to_notes(roll > 0, pitches.start)) for roll in rolls[:_MOST_SHOWN].numpy()]
    pictures = [draw_roll(of_roll, [ONE_ROLL], pitches, lines, None) for of_roll in notes]
    return sheet_png(torch.stack(pictures), columns=1)
