"""Default network and training settings of the prior, for the tokens and the budget."""

import math
from typing import NamedTuple

from impasto.core.settings import Tree, lookup
from impasto.core.specs import Budget, DataSpec, Grid, grid_sizes
from impasto.nn.codec import latent_spec
from impasto.nn.optimizer_defaults import muon
from impasto.nn.scaling import interpolated

# Beyond this many tokens, attention costs more than all else; the level above has set the layout.
_LONGEST_ATTENTION = 1024
# For listing the recipe's defaults, when there is no tokenizer to ask.
_EXAMPLE_LEVELS = (Grid(stride=4, codes=512, width=8), Grid(stride=8, codes=512, width=8))


class Size(NamedTuple):
    width: int
    blocks: int
    tokens_per_batch: int
    lr: float


LADDER = [
    (0.0, Size(64, 3, 2048, 4e-3)),  # minutes on a laptop
    (5e13, Size(96, 4, 4096, 2e-3)),  # an hour on a laptop
    (1e15, Size(192, 6, 8192, 1.2e-3)),
    (2e16, Size(384, 8, 32_768, 6e-4)),  # minutes on a GPU
    (1e18, Size(768, 12, 65_536, 3e-4)),  # a day on a GPU
]


def defaults(spec: DataSpec, budget: Budget, given: Tree) -> Tree:
    size = interpolated(LADDER, budget, "width", "blocks", "tokens_per_batch", "lr")
    grids = latent_spec(spec).levels or _EXAMPLE_LEVELS
    lengths = [math.prod(grid) for grid in grid_sizes(grids, spec.height, spec.width)]
    is_small = size.width < 128
    batch_size = min(256, 8 * max(1, round(size.tokens_per_batch / sum(lengths) / 8)))
    weights = 12 * size.width**2 * size.blocks
    passes = budget.flops / (6 * weights * sum(lengths)) / budget.items
    # Against learning the tokens by heart, where the run is long enough to do so.
    dropout = 0.0 if passes < 10 else 0.1 if passes < 100 else 0.2

    asked = lookup(given, "model.network.type", lookup(given, "model.network"))
    network: Tree = {"width": size.width, "dropout": dropout}
    levels = {}
    if asked != "transformer":
        # About as many weights as the transformer.
        width = min(size.width, 128 + size.width // 48 * 16)
        network |= {
            "type": "pixelsnail",
            "width": width,
            "inner_width": width,
            "blocks": 1 + size.blocks // 4,
            "gated_blocks": 2 if is_small else 4,
            "kernel": 3,
            "heads": 2 if is_small else 8,
            "head_blocks": 1,
        }
        is_chosen = isinstance(asked, str) and asked != "pixelsnail"
        if not is_chosen and lookup(given, "model.network.attention") is None:
            long = (level for level, length in enumerate(lengths) if length > _LONGEST_ATTENTION)
            levels = {str(level): {"network": {"attention": False}} for level in long}
    else:
        heads, expansion = (2, 2) if is_small else (size.width // math.gcd(size.width, 64), 4)
        network |= {"type": "transformer", "blocks": size.blocks}
        network |= {"heads": heads, "expansion": expansion}
    micro_batch_size = max(1, min(32, 2**15 // sum(lengths)))
    return {
        "train": {"batch_size": batch_size, "micro_batch_size": micro_batch_size},
        "model": {
            "network": network,
            "context": {"width": size.width // 2, "blocks": size.blocks // 3},
            "levels": levels,
            "conditioner": None if spec.condition == "none" else {"guidance": 2.5},
            # A small network's unlikely tokens are mostly its mistakes.
            "sampling": {"temperature": 0.8 if is_small else 0.9},
        },
        "optimizers": {"main": muon(size.lr, is_small=is_small, weight_decay=0.1)},
    }
