"""The end of a piece, at which the band stops playing its figures and holds the last chord."""

import numpy as np
import torch
from torch import Tensor

from impasto.data.midi.chords import Chords
from impasto.data.midi.rolls import LENGTH, ONSET, PART, PITCH, from_planes, to_planes
from impasto.models.music.ensemble import Ensemble


def with_last_chord_held(
    planes: Tensor, chords: Chords, ensemble: Ensemble, bar: int, spared: Tensor
) -> Tensor:
    """Planes (4, T, K * P) in which the last chord is spread out for half its time, and then rings.

    The columns that are `spared` (K * P,) stay as they are.
    """
    steps = planes.shape[1]
    is_last = (chords[-bar:] == chords[-1]).all(1)
    start = steps - int(is_last[::-1].cumprod().sum())
    notes = from_planes((planes * ~spared).numpy(), ensemble.pitches)
    is_late = notes[:, ONSET] >= (start + steps + 1) // 2
    in_chord = (chords[-1, 1] >> notes[:, PITCH] % 12 & 1 > 0) & np.isin(
        notes[:, PART], ensemble.pitched
    )
    rings = in_chord & ~is_late & (notes[:, ONSET] + notes[:, LENGTH] > start)
    if not rings.any():
        return planes
    for number, part in enumerate(ensemble.parts):
        if part.is_line or part.role == "bass":
            is_own = (notes[:, PART] == number) & ~is_late
            rings &= ~is_own | (notes[:, ONSET] == notes[is_own, ONSET].max(initial=0))
    notes[rings, LENGTH] = steps - notes[rings, ONSET]
    held = to_planes(notes[~is_late], 0, steps, ensemble.pitches, len(ensemble.parts))
    return torch.where(spared, planes, torch.from_numpy(held))
