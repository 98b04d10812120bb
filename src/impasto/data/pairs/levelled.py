"""Targets on one scale with their inputs, where each file was stretched on its own.

That is how microscopes' pictures are often saved in 8 bits. No network can tell such a gain from a
patch, and one that tries to guess it bends the intensities.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.batches import Indices, Seeds

_COMPARED, _BLOCK = 24, 8
_MOST_APART = 1.2


class Levelled:
    """`targets` for `Patches`, each rescaled to the relation with its input that is usual."""

    def __init__(self, inputs: Any, targets: Any) -> None:
        self.inputs, self.targets = inputs, targets
        self.shapes, self.levels = targets.shapes, targets.levels
        self._lines: dict[int, NDArray[np.float64]] = {}

    def __len__(self) -> int:
        return len(self.targets)

    def arrays(self, indices: Indices, seeds: Seeds | None) -> list["_Rescaled"]:
        usual_gain, usual_offset = np.median(self._some_lines, 0)
        lines = map(self._line, indices.tolist())
        return [
            _Rescaled(target, gain / usual_gain, (offset - usual_offset) / usual_gain)
            for target, (gain, offset) in zip(
                self.targets.arrays(indices, seeds), lines, strict=True
            )
        ]

    def differ(self) -> bool:
        """Whether the pairs' gains are so far apart that levelling them matters."""
        low, high = np.percentile(self._some_lines[:, 0], [15, 85])
        return bool(0 < _MOST_APART * low < high)

    @cached_property
    def _some_lines(self) -> NDArray[np.float64]:
        return np.stack([self._line(n) for n in range(0, len(self), 1 + len(self) // _COMPARED)])

    def _line(self, number: int) -> NDArray[np.float64]:
        """The gain and offset from a target to its input. Means of blocks are rid of the noise."""
        if number not in self._lines:
            a, b = (
                _block_means(x.arrays(np.array([number]), None)[0])
                for x in (self.inputs, self.targets)
            )
            gain = ((a - a.mean()) @ (b - b.mean()) + 1e-9) / (len(b) * b.var() + 1e-9)
            self._lines[number] = np.array([gain, a.mean() - gain * b.mean()])
        return self._lines[number]


class _Rescaled:
    """A picture (H, W, C). Only a window that is cut from it is ever computed."""

    def __init__(self, picture: NDArray[Any], gain: float, offset: float) -> None:
        self.picture, self.gain, self.offset, self.shape = picture, gain, offset, picture.shape

    def __getitem__(self, window: Any) -> NDArray[np.float32]:
        return (self.gain * self.picture[window] + self.offset).astype(np.float32)


def _block_means(picture: NDArray[Any]) -> NDArray[np.float64]:
    side = min(_BLOCK, *picture.shape[:2])
    rows, columns = (length // side for length in picture.shape[:2])
    blocks = picture[: rows * side, : columns * side].reshape(rows, side, columns, -1)
    return blocks.mean((1, 3), dtype=np.float64).ravel()
