"""Default network and training settings of diffusion, for the images and the budget.

A network should be as large as the budget can train for at least a thousand or so steps, and no
larger. Cost is held by the grid on which it has its full width. Larger images reach that grid by
larger patches, and then by narrow levels of their own.
"""

import math
from typing import NamedTuple

from impasto.core.settings import Tree
from impasto.core.specs import BRIEF, Budget, DataSpec, halvings
from impasto.nn.codec import latent_spec
from impasto.nn.optimizer_defaults import linear_schedule, muon
from impasto.nn.scaling import NARROW, folding, interpolated


class Size(NamedTuple):
    grid: int
    """The grid that has `width` channels has at most this side."""
    width: int
    blocks: int
    batch_size: int
    micro_batch_size: int
    lr: float
    flops_per_image: float


LADDER = [
    (0.0, Size(20, 24, 1, 16, 32, 1.2e-2, 1e8)),  # a minute or two on a laptop
    (BRIEF, Size(20, 32, 1, 32, 32, 8e-3, 2e8)),
    (2e13, Size(20, 48, 1, 32, 32, 5e-3, 4e8)),
    (1e14, Size(20, 64, 1, 32, 32, 3e-3, 7e8)),  # an hour on a laptop
    (5e14, Size(40, 64, 1, 32, 32, 2e-3, 3e9)),
    (3e15, Size(40, 64, 2, 32, 64, 1.5e-3, 6e9)),  # minutes on a GPU
    (1e17, Size(40, 128, 2, 128, 64, 8e-4, 4e10)),
    (2e18, Size(80, 192, 2, 128, 32, 4e-4, 4e11)),  # a day on a GPU
    (2e19, Size(80, 256, 2, 256, 16, 3e-4, 7e11)),  # a day on eight
]


def defaults(spec: DataSpec, budget: Budget) -> Tree:
    size = interpolated(LADDER, budget, "width", "batch_size", "lr", "flops_per_image")
    latents = latent_spec(spec)
    channels, height, width = latents.shape
    side = (height * width) ** 0.5
    per_pixel = channels / latents.redundancy
    patch, finer = folding(side, size.grid, per_pixel, size.width)
    widths = _widths(size, side / patch / 2**finer, per_pixel * patch**2, finer)
    levels = len(widths)
    is_small, is_full = size.grid < 32, size.width >= 128
    batch_size = 16 if size.width <= 32 and spec.side > 40 else size.batch_size
    # A very short run does best to learn the layout first, and to lean on its classes.
    is_brief = budget.flops < BRIEF
    shift = _shift(spec.side, spec.side / side * patch, is_brief=is_brief)
    passes = budget.flops / (size.flops_per_image * 2**finer) / budget.items
    network = {
        "type": "unet",
        "width": widths[0],
        "multipliers": [width // widths[0] for width in widths],
        "blocks": size.blocks,
        "patch": patch,
        "skips": "block" if is_full else "level",
        "attention_levels": list(range(max(1, levels - 2), levels)) if is_full else [],
        "heads": 2 if is_small else 4,
        # Narrow groups are slow.
        "groups": math.gcd(widths[0], 32 if is_full else 2 if size.width <= 32 else 8),
        # Against learning the images by heart, where the run is long enough to do so.
        "dropout": 0.1 if passes > 200 and budget.flops >= 1e14 else 0.0,
    }
    schedule = linear_schedule(short_warmup=not is_full)
    micro_batch_size = max(1, size.micro_batch_size // 2**finer)
    return {
        "train": {"batch_size": batch_size, "micro_batch_size": micro_batch_size},
        "model": {
            "network": network,
            "process": {"type": "flow", "shift": round(shift, 2)},
            "conditioner": _conditioner(spec, size, is_brief=is_brief),
        },
        "optimizers": {"main": muon(size.lr, is_small=is_small, schedule=schedule)},
        "ema": {"decay": 0.9999 if is_full else 0.999},
    }


def _widths(size: Size, grid: float, per_patch: float, finer: int) -> list[int]:
    """The channels of each level, finest first: `finer` narrow ones, and then those from `grid` on.

    Each position must have room for its patch, which takes `per_patch` channels.
    """
    width = max(size.width, NARROW if finer else min(NARROW, int(per_patch) // 8 * 8))
    widths = [width * times for times in (1, 2, 2, 4, 4)[: max(2, 1 + halvings(grid, 10))]]
    for _ in range(finer):
        half = widths[0] // 2
        widths.insert(0, half if half >= max(per_patch, NARROW / 2) else widths[0])
    return widths


def _conditioner(spec: DataSpec, size: Size, *, is_brief: bool) -> Tree | None:
    if spec.text:
        return {"width": max(64, 2 * size.width), "guidance": 2.0}
    return {"guidance": 2.0 if is_brief else 1.5} if spec.classes else None


def _shift(side: float, patch: float, *, is_brief: bool) -> float:
    """The shift of the noise schedule, which grows with the images and with the patches.

    Averaging k x k pixels divides the noise by k, so large images need more of it. So do large
    patches, whose finest detail is out of the network's reach in any case.
    """
    return max(1.0, side / 32) ** 0.5 * (2 if patch > 2 else 1.6 if is_brief else 1)
