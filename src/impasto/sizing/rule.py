"""The one rule of sizing: a size is a power of the run's budget and of its number of examples.

A `Power` holds for all budgets. A `Ladder` has sizes that were tuned for a few budgets, and joins
each of them to the next by a `Power`.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, Generic, TypeVar

from impasto.core.specs import Budget

Rung = TypeVar("Rung")

BRIEF = 5e12
"""A run of a minute or two on a laptop has fewer operations than this."""
TUNED = 2e14
"""Up to these operations, ten minutes on twenty cores, a ladder's rungs are used as they are."""

_LEAST_FLOPS = 1e9
_REFERENCE_ITEMS = 1000


@dataclass(frozen=True)
class Power:
    """size * (budget / flops) ** compute * (examples / 1000) ** data, from `least` to `most`."""

    size: float
    _: KW_ONLY
    compute: float
    data: float = 0.0
    least: float = 0.0
    most: float = math.inf
    unit: int = 1
    """A `count` is a multiple of this."""
    flops: float = 9e12
    """The budget at which it is `size`: by default, five minutes on one core."""

    def exact(self, budget: Budget) -> float:
        compute = max(usable_flops(budget), _LEAST_FLOPS) / self.flops
        data = max(1, budget.items) / _REFERENCE_ITEMS
        size: float = self.size * compute**self.compute * data**self.data
        return min(self.most, max(self.least, size))

    def count(self, budget: Budget) -> int:
        """The size as a width, a depth or a batch.

        It has three binary digits (64, 80, 96, 112, 128, 160), as such sizes suit GPU kernels.
        """
        size = self.exact(budget)
        unit = max(self.unit, _third_binary_digit(size))
        return max(1, round(size / unit)) * unit

    def rate(self, budget: Budget) -> float:
        """The size as a learning rate, which has two decimal digits."""
        return two_digits(self.exact(budget))


@dataclass(frozen=True)
class Ladder(Generic[Rung]):
    """Sizes by budget. A run gets the highest rung that it can afford, or else the first."""

    rungs: Mapping[float, Rung]
    """By the operations that each needs, in rising order."""
    growing: tuple[str, ...] = ()
    """Fields of the rungs, which are then named tuples, that move towards the next rung's."""

    def at(self, budget: Budget) -> Rung:
        flops = usable_flops(budget)
        for start, stop in pairwise(self.rungs):
            if flops >= stop:
                continue
            if flops > max(start, TUNED) and self.growing:
                return self._between(start, stop, budget)
            return self.rungs[start]
        return self.rungs[max(self.rungs)]

    def _between(self, start: float, stop: float, budget: Budget) -> Rung:
        below: Any = self.rungs[start]
        start = max(start, TUNED)
        grown = {}
        for name in self.growing:
            low, high = getattr(below, name), getattr(self.rungs[stop], name)
            power = Power(low, compute=math.log(high / low, stop / start), flops=start)
            grown[name] = power.rate(budget) if isinstance(low, float) else power.count(budget)
        return below._replace(**grown)


def affordable_side(budget: Budget, reference_side: float) -> int:
    """The largest side of pictures to train on, from 64 to 1024, in steps of a quarter or less.

    Four times the pixels need four times the work on each example, and four times the examples.
    More pictures take longer to learn too, though far less than in proportion.
    """
    side = Power(reference_side, compute=1 / 4, data=-1 / 16, least=64, most=1024).exact(budget)
    unit = _third_binary_digit(side)
    return int(side // unit) * unit


def usable_flops(budget: Budget) -> float:
    """The operations to size for: all, unless the memory is too small for what they would buy.

    Networks grow as about the square root of the budget, and those for 1e17 suit 4 GB.
    """
    if not budget.memory:
        return budget.flops
    return min(budget.flops, 1e17 * (budget.memory / 4e9) ** 2)


def passes(budget: Budget, flops_per_example: float) -> float:
    """How often a run goes through its data."""
    return budget.flops / flops_per_example / budget.items


def two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def _third_binary_digit(size: float) -> int:
    return 1 << max(0, int(math.log2(size)) - 2)
