"""Measures of piano rolls (N, 2, T, P), before any cleaning up."""

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.rolls import Roll, lengths


def cells_on(rolls: Roll) -> float:
    return float(rolls.mean())


def onsets_in_chord(rolls: Roll, tones: NDArray[np.bool_], lowest: int) -> float:
    """`tones` is (N, T, 12). Steps without a chord do not count."""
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
        found = lengths(rolls)
        per_bar = rolls[:, 0].reshape(-1, bar * rolls.shape[3]).sum(1)
        return {"pitch": found.nonzero()[2], "duration": found[found > 0], "density": per_bar // 2}

    def shared(one: NDArray[np.int64], other: NDArray[np.int64]) -> float:
        size = max(one.max(initial=0), other.max(initial=0)) + 1
        shares = [np.bincount(x, minlength=size) / max(1, len(x)) for x in (one, other)]
        return float(np.minimum(shares[0], shares[1]).sum())

    theirs = values(real)
    return {name: shared(ours, theirs[name]) for name, ours in values(rolls).items()}
