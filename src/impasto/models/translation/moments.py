"""The mean and the spread of several results of one input."""

from collections.abc import Iterable, Iterator
from typing import IO

import torch
from torch import Tensor


class Moments:
    """Welford's method, slice by slice. The sums lie in a `scratch` file, as a stack is large."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._results = 0
        self._slices = 0
        self._shape: tuple[int, ...] = ()

    def observing(self, slices: Iterable[Tensor]) -> Iterator[Tensor]:
        """Count the slices of one more result, as they pass."""
        self._results += 1
        for number, result in enumerate(slices):
            self._slices = number + 1
            self._shape = tuple(result.shape)
            mean, squares = self._read(number) if self._results > 1 else torch.zeros(2)
            deviation = result - mean
            mean = mean + deviation / self._results
            sums = torch.stack([mean, squares + deviation * (result - mean)]).float()
            self._scratch.seek(number * sums.nbytes)
            self._scratch.write(sums.contiguous().numpy().data)
            yield result

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        """The mean and the standard deviation of each slice."""
        for number in range(self._slices):
            mean, squares = self._read(number)
            yield mean, (squares / (self._results - 1)).sqrt()

    def _read(self, number: int) -> Tensor:
        sums = torch.empty(2, *self._shape, dtype=torch.float32)
        self._scratch.seek(number * sums.nbytes)
        content = bytearray(self._scratch.read(sums.nbytes))
        return torch.frombuffer(content, dtype=torch.float32).view_as(sums)
