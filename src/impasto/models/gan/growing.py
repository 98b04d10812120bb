"""The sizes of a generator that goes on from a smaller one, with `train.init`."""

import math
from itertools import zip_longest

from impasto.core.settings import Tree
from impasto.core.specs import Budget
from impasto.models.gan import sizing

GROWING = ("sketch", "thin")
"""The generators that can take over the weights of a smaller one."""
_NARROWEST = 8


def grown(network: Tree, factor: float, budget: Budget) -> Tree:
    """A generator's settings, for pictures of `factor` times the side. Nothing ever shrinks.

    Larger pictures add levels at the fine end, so the coarse ones keep their meaning.
    """
    added = max(0, round(math.log2(factor)))
    if network["type"] == "thin":
        finer = [max(_NARROWEST, network["widths"][-1] >> n) for n in range(1, added + 1)]
        return network | {"widths": [*network["widths"], *finer], "thin": network["thin"] + added}
    affordable = {
        "widths": sizing.composer_widths(budget, len(network["widths"])),
        "painter": sizing.painter_widths(budget, len(network["painter"]) - 1 + added),
    }
    return network | {
        key: [max(pair) for pair in zip_longest(network[key], widths, fillvalue=0)]
        for key, widths in affordable.items()
    }
