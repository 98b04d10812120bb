"""The rules by which every family's default networks grow with the budget and the pictures."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar

from impasto.core.specs import Budget, halvings

T = TypeVar("T")

TUNED = 2e14
"""Up to these operations, ten minutes on twenty cores, each rung was tuned and is used as it is."""
NARROW = 64
"""So many channels are cheap at any budget, so a patch may always fill them."""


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
    """Integers keep three binary digits (64, 80, 96, 112, 128, 160), which suits GPU kernels."""
    value = low * (high / low) ** share
    if isinstance(low, float):
        return float(f"{value:.2g}")
    unit = 2 ** max(0, int(math.log2(value)) - 2)
    return round(value / unit) * unit


def folding(side: float, grid: int, per_pixel: float, width: int) -> tuple[int, int]:
    """How to bring a picture down to `grid`: the side of a patch, and the halvings after it.

    Folding pixels into channels costs nothing, but loses what the channels cannot carry. So a
    patch is no larger than `width` has room for, at `per_pixel` channels a pixel. Further levels of
    the network, one for each halving, do the rest.
    """
    needed = halvings(side, grid)
    room = max(0, math.floor(math.log2(max(width, NARROW) / per_pixel) / 2))
    return 2 ** min(needed, room), max(0, needed - room)
