"""What a recipe is told about the data and the budget, so that the user need not repeat it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from pydantic import PositiveInt

from impasto.core.settings import Settings

T = TypeVar("T")

ConditionKind = Literal["auto", "none", "class"]


class DataSpec(Settings):
    """The form of the batches: `image` (B, C, H, W) in [-1, 1] and, with classes, `label` (B,)."""

    channels: PositiveInt
    height: PositiveInt
    width: PositiveInt
    classes: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def side(self) -> float:
        """The side of a square with as many pixels."""
        return math.sqrt(self.height * self.width)


@dataclass(frozen=True)
class Budget:
    """Roughly how much computing a run will get. It is nominal: nothing is timed for it."""

    flops: float
    """Floating-point operations over the whole run."""
    device: str
    """cpu, cuda or mps."""
    items: int
    """Training examples."""

    def pick(self, ladder: Sequence[tuple[float, T]]) -> T:
        """The last rung of (operations needed, choice) that is affordable, or else the first."""
        affordable = [choice for needed, choice in ladder if needed <= self.flops]
        return affordable[-1] if affordable else ladder[0][1]


def halvings(side: float, limit: float) -> int:
    """How often `side` must be halved to be no more than `limit`."""
    return max(0, math.ceil(math.log2(side / limit)))
