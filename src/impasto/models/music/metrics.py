"""Measures of piano rolls (N, 2, T, P), before any cleaning up, and of the notes of parts."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.rolls import LENGTH, PART, PITCH, VELOCITY, Notes, Roll, lengths
from impasto.data.midi.spec import Part


def cells_on(rolls: Roll) -> float:
    return float(rolls.mean())


def onsets_in_chord(rolls: Roll, tones: NDArray[np.bool_], lowest: int) -> float:
    """The share of onsets on the chords' `tones` (N, T, 12). Steps without a chord do not count."""
    onsets = rolls[:, 0] & tones.any(2, keepdims=True)
    inside = tones[:, :, (lowest + np.arange(rolls.shape[3])) % 12]
    return float((onsets & inside).sum() / max(1, onsets.sum()))


def sustains_without_onset(rolls: Roll) -> float:
    """The share of all sustains that belong to no note."""
    held = np.maximum(0, lengths(rolls) - 1).sum()
    sustains = (rolls[:, 1] & ~rolls[:, 0]).sum()
    return float((sustains - held) / max(1, sustains))


def overlaps(rolls: Roll, real: Roll, bar: int) -> dict[str, float]:
    """The area that the histograms of pitches, lengths and notes per bar share: 1 is all."""

    def values(rolls: Roll) -> dict[str, NDArray[np.int64]]:
        at_onsets = lengths(rolls)
        per_bar = rolls[:, 0].reshape(-1, bar * rolls.shape[3]).sum(1)
        durations = at_onsets[at_onsets > 0]
        return {
            "pitch_overlap": at_onsets.nonzero()[2],
            "duration_overlap": durations,
            "density_overlap": per_bar // 2,
        }

    theirs = values(real)
    return {name: shared_area(ours, theirs[name]) for name, ours in values(rolls).items()}


def of_parts(drawn: Notes, real: Notes, parts: Sequence[Part]) -> dict[str, float]:
    """For each part that the real notes have, the areas that its histograms share with theirs."""
    areas = {}
    for number, part in enumerate(parts):
        ours, theirs = (notes[notes[:, PART] == number] for notes in (drawn, real))
        if len(theirs):
            for name, (column, size) in histograms_of(part).items():
                areas[name] = shared_area(ours[:, column] // size, theirs[:, column] // size)
    return areas


def histograms_of(part: Part) -> dict[str, tuple[int, int]]:
    """The names of a part's scores, each with its column of the notes and the size of its bins."""
    kinds = {"pitch": (PITCH, 1), "duration": (LENGTH, 1), "velocity": (VELOCITY, 8)}
    if part.role == "drums":
        del kinds["duration"]
    name = "_".join(part.name.lower().replace(",", " ").split())
    return {f"{kind}_overlap_{name}": bins for kind, bins in kinds.items()}


def shared_area(one: NDArray[np.int64], other: NDArray[np.int64]) -> float:
    """The area that the histograms of two sets of whole numbers share, from 0 to 1."""
    size = max(one.max(initial=0), other.max(initial=0)) + 1
    shares = [np.bincount(x, minlength=size) / max(1, len(x)) for x in (one, other)]
    return float(np.minimum(shares[0], shares[1]).sum())
