"""Default settings of the continuous autoencoder. Each is a power of the budget."""

from impasto.core.choices import Choices, Switch
from impasto.core.settings import Tree
from impasto.core.specs import Budget, DataSpec, halvings
from impasto.nn.critic import policy
from impasto.nn.optimizer_defaults import muon
from impasto.nn.scaling import Scale, rounded


class AutoencoderChoices(Choices):
    critic: Switch = "auto"


def largest_side(budget: Budget) -> int:
    return Scale.of(budget).side(at_unit=60)


def defaults(spec: DataSpec, budget: Budget, choices: AutoencoderChoices) -> Tree:
    scale = Scale.of(budget)
    # A grid of 8 to 16 a side at least, and beyond 256 pixels one that stays at 32.
    rate = min(2 ** max(1, halvings(spec.side, 12)), 8 * 2 ** min(1, halvings(spec.side, 384)))
    width = min(512, rounded(max(48, scale(96, 0.16)), unit=16))
    crop = rounded(max(64, scale(56, 0.14)), unit=2 * rate)
    lr = float(f"{min(6e-3, scale(5e-3, -0.2)):.2g}")
    finest = rounded(max(16, scale(16, 0.12)), unit=8)
    blocks = max(2, round(scale(1.5, 0.06)))
    tree: Tree = {
        "train": {
            "batch_size": rounded(max(8, scale(8, 0.1)), unit=4),
            "micro_batch_size": max(2, min(32, 2**19 // crop**2)),
        },
        "model": {
            "network": {"type": "smooth", "width": width, "finest": finest, "blocks": blocks},
            "rate": rate,
            "latent_width": max(4, rate),
        },
        "crop": crop if crop < max(spec.height, spec.width) else None,
        "optimizers": {"main": muon(lr, is_small=True, momentum=0.8)},
    }
    if policy.has_critic(choices.critic, spec):
        tree["critic"] = {"width": min(256, max(64, width // 2))}
        tree["optimizers"]["discriminator"] = policy.optimizer(0.4 * lr)
    return tree
