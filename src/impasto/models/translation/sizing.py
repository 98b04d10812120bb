"""Defaults that fit the images and the budget.

Cost is held by the finest grid: larger images are read and drawn in larger patches, and the skip
from the input carries their detail.
"""

import math
from typing import NamedTuple

from impasto.core.settings import Tree, lookup, merge
from impasto.core.specs import Budget, DataSpec, halvings


class Size(NamedTuple):
    grid: int
    """The finest grid has at most this side."""
    width: int
    blocks: int
    batch_size: int
    lr: float


LADDER = [
    (0.0, Size(32, 16, 2, 4, 2e-3)),  # minutes on a laptop
    (1e14, Size(32, 32, 4, 4, 1e-3)),  # an hour on a laptop
    (3e15, Size(64, 48, 6, 8, 5e-4)),  # minutes on a GPU
    (1e17, Size(128, 64, 6, 8, 3e-4)),
    (2e18, Size(256, 64, 9, 8, 2e-4)),  # a day on a GPU
]


def unpaired(spec: DataSpec, budget: Budget, given: Tree, network: str = "resnet") -> Tree:
    size = budget.pick(LADDER)
    # Enough layers for a discriminator to see about half of the picture.
    layers = _layers(spec, most=max(1, halvings(spec.side, 16)))

    def optimizer(lr: float) -> Tree:
        schedule = {"type": "linear", "warmup_steps": 20, "hold": 0.5}
        return {"type": "adam", "lr": lr, "betas": [0.5, 0.99], "schedule": schedule}

    return {
        "data": {"flip": False},
        "train": {"batch_size": size.batch_size},
        "model": {"network": _network(spec, size, _chosen(given, "model.network", network))},
        "discriminator": _discriminator(size, _chosen(given, "discriminator", "patch"), layers),
        "pool": 50,
        "optimizers": {"generator": optimizer(size.lr), "discriminator": optimizer(size.lr)},
    }


def paired(spec: DataSpec, budget: Budget, given: Tree) -> Tree:
    size = budget.pick(LADDER)
    own = {"train": {"batch_size": 2 * size.batch_size}, "pool": 0}
    return merge(unpaired(spec, budget, given, "unet"), own)


def cut(spec: DataSpec, budget: Budget, given: Tree) -> Tree:
    size = budget.pick(LADDER)
    own = {"contrast": {"places": 4 * size.width, "width": 4 * size.width}, "pool": 0}
    return merge(unpaired(spec, budget, given), own)


def ugatit(spec: DataSpec, budget: Budget, given: Tree) -> Tree:
    tree, size = unpaired(spec, budget, given, "ugatit"), budget.pick(LADDER)
    layers = tree["discriminator"]["layers"]
    for key, count in {"discriminator": layers, "global_discriminator": layers + 1}.items():
        tree[key] = _discriminator(size, _chosen(given, key, "attention"), _layers(spec, count))
    return tree | {"pool": 0}


def munit(spec: DataSpec, budget: Budget, given: Tree) -> Tree:
    tree, size = unpaired(spec, budget, given, "munit"), budget.pick(LADDER)
    kind = _chosen(given, "discriminator", "multiscale")
    discriminator = _discriminator(size, kind, tree["discriminator"]["layers"])
    return tree | {"discriminator": discriminator, "pool": 0}


def _chosen(given: Tree, key: str, otherwise: str) -> str:
    """A network that the user names is sized too."""
    value = lookup(given, key)
    return value if isinstance(value, str) else lookup(given, f"{key}.type", otherwise)


def _layers(spec: DataSpec, most: int) -> int:
    """As many halvings as leave a discriminator's last two layers something to see."""
    return max(1, min(most, int(math.log2(min(spec.height, spec.width) / 3))))


def _network(spec: DataSpec, size: Size, kind: str) -> Tree:
    patch = min(16, 2 ** halvings(spec.side, size.grid))
    trunk = {
        "type": kind,
        "width": size.width,
        "halvings": 1 if size.grid < 128 else 2,
        "blocks": size.blocks,
        "patch": patch,
        "padding": "zeros",
        "skip": True,
    }
    if kind == "unet":
        levels = min(10, max(2, halvings(spec.side, 4)))
        widths = [size.width * min(6, 2**level) for level in range(levels)]
        return {"type": kind, "widths": widths, "blocks": 0, "norm": "none", "skip": True}
    halves = {"blocks": max(1, size.blocks // 2)}
    if kind == "munit":
        return trunk | halves | {"style_halvings": 2, "mlp_width": 4 * size.width, "kernel": 3}
    return trunk | (halves if kind == "ugatit" else {})


def _discriminator(size: Size, kind: str, layers: int) -> Tree:
    table = {"type": kind, "width": size.width, "layers": layers}
    if kind == "multiscale":
        return table | {"scales": 2, "layers": layers + 1, "padding": "zeros"}
    return table | ({"padding": "zeros"} if kind == "attention" else {"norm": "none"})
