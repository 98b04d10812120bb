"""How a network gets from a large picture to the small grid on which it has its full width."""

import math

NARROW = 64
"""So many channels are cheap at any budget, so a patch may always fill them."""


def halvings(side: float, limit: float) -> int:
    """How often `side` must be halved to be no more than `limit`."""
    return max(0, math.ceil(math.log2(side / limit)))


def levels_down_to(side: float, coarsest: float) -> int:
    """The levels of a network, two at least, whose grids halve from `side` to `coarsest`."""
    return max(2, 1 + halvings(side, coarsest))


def folding(side: float, grid: int, per_pixel: float, width: int) -> tuple[int, int]:
    """How to bring a picture down to `grid`: the side of a patch, and the halvings after it.

    Folding pixels into channels costs nothing, but loses what the channels cannot carry. So a
    patch is no larger than `width` has room for, at `per_pixel` channels a pixel. Further levels of
    the network, one for each halving, do the rest.
    """
    needed = halvings(side, grid)
    room = max(0, math.floor(math.log2(max(width, NARROW) / per_pixel) / 2))
    return 2 ** min(needed, room), max(0, needed - room)
