"""The rules by which every family's default networks grow with the budget and the pictures."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeVar

from impasto.core.specs import Budget, halvings

T = TypeVar("T")

TUNED = 2e14
"""Up to these operations, ten minutes on twenty cores, each rung was tuned and is used as it is."""
NARROW = 64
"""So many channels are cheap at any budget, so a patch may always fill them."""


class Scale(NamedTuple):
    """A run beside one of five minutes on one core with a thousand pictures, for power laws."""

    compute: float
    data: float

    @classmethod
    def of(cls, budget: Budget) -> Self:
        return cls(max(budget.usable_flops, 1e9) / 9e12, max(1, budget.items) / 1000)

    def __call__(self, at_unit: float, compute: float, *, data: float = 0.0) -> float:
        """A size that is `at_unit` for that run, and grows with these powers of the two ratios."""
        return float(at_unit * self.compute**compute * self.data**data)

    def side(self, at_unit: float) -> int:
        """The largest side to train at, from 64 to 1024, in steps of a quarter or less.

        Four times the pixels need four times the work on each example, and four times the
        examples. More pictures take longer to learn too, though far less than in proportion.
        """
        side = min(1024, max(64, self(at_unit, 1 / 4, data=-1 / 16)))
        unit: int = 2 ** (int(math.log2(side)) - 2)
        return int(side // unit) * unit


def rounded(size: float, *, unit: int = 1) -> int:
    """The nearest multiple of `unit` with three binary digits (64, 80, 96, 112, 128, 160).

    Such sizes suit GPU kernels.
    """
    unit = max(unit, 2 ** max(0, int(math.log2(size)) - 2))
    return max(1, round(size / unit)) * unit


def interpolated(ladder: Sequence[tuple[float, T]], budget: Budget, *fields: str) -> T:
    """The affordable rung, a named tuple, with `fields` moved towards those of the next rung.

    Between two rungs each field is a power of the budget, as scaling laws have it.
    """
    rung: Any = budget.pick(ladder)
    for (start, _), (stop, above) in pairwise(ladder):
        start = max(start, TUNED)
        if start <= budget.usable_flops < stop:
            share = math.log(budget.usable_flops / start) / math.log(stop / start)
            moved = {f: _between(getattr(rung, f), getattr(above, f), share) for f in fields}
            return rung._replace(**moved)
    return rung


def _between(low: float, high: float, share: float) -> float:
    value = low * (high / low) ** share
    return float(f"{value:.2g}") if isinstance(low, float) else rounded(value)


def folding(side: float, grid: int, per_pixel: float, width: int) -> tuple[int, int]:
    """How to bring a picture down to `grid`: the side of a patch, and the halvings after it.

    Folding pixels into channels costs nothing, but loses what the channels cannot carry. So a
    patch is no larger than `width` has room for, at `per_pixel` channels a pixel. Further levels of
    the network, one for each halving, do the rest.
    """
    needed = halvings(side, grid)
    room = max(0, math.floor(math.log2(max(width, NARROW) / per_pixel) / 2))
    return 2 ** min(needed, room), max(0, needed - room)
