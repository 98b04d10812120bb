"""Default settings of the GAN with a critic. Each is a power of the budget and of the data.

The powers share out a larger budget so that steps, batch and the cost of a picture all grow. They
were tuned from five minutes to an hour on one core, and are extrapolated from there.
"""

from impasto.core.settings import Tree
from impasto.core.specs import Budget, DataSpec, halvings
from impasto.nn.critic import policy
from impasto.nn.optimizer_defaults import muon
from impasto.nn.scaling import Scale, rounded


def largest_side(budget: Budget) -> int:
    return Scale.of(budget).side(at_unit=44)


def defaults(spec: DataSpec, budget: Budget) -> Tree:
    scale = Scale.of(budget)
    widest = min(1024, rounded(scale(128, 0.16, data=0.05), unit=16))
    finest = rounded(max(16, scale(24, 0.07)), unit=8)
    doublings = max(1, halvings(spec.side, 6))
    widths = [min(widest, finest * 2**level) for level in range(doublings, -1, -1)]
    blocks = max(1, round(scale(1, 0.09)))
    lr = float(f"{min(8e-3, scale(5e-3, -0.17)):.2g}")
    return {
        "train": {
            "batch_size": rounded(max(8, scale(8, 0.15)), unit=4),
            "micro_batch_size": max(2, min(32, round(2**19 / spec.side**2))),
        },
        "model": {
            "network": {"type": "thin", "widths": widths, "blocks": blocks, "thin": 2},
            "noise_width": rounded(max(80, scale(64, 0.1)), unit=16),
            "conditioner": None if spec.condition == "none" else {"width": 32},
        },
        "critic": {"width": widest // 2},
        "anchor": {},
        "discriminator": None,
        "loss": "hingegan",
        "r1": {"weight": 0.0},
        "optimizers": {
            "generator": muon(lr, is_small=True, momentum=0.5, betas=[0.5, 0.99], clip_norm=None),
            "discriminator": policy.optimizer(0.3 * lr),
        },
    }
