"""Default networks and training settings of the translators, for the images and the budget.

Cost is held by the finest grid: larger images are read and drawn in larger patches, and the skip
from the input carries their detail.
"""

import math
from typing import NamedTuple

from impasto.core.settings import Tree
from impasto.core.specs import BRIEF, Budget, DataSpec, halvings
from impasto.models.translation.methods import Networks, PairedChoices, method_of, restores
from impasto.nn.critic import policy
from impasto.nn.optimizer_defaults import muon
from impasto.nn.scaling import interpolated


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


def unpaired(spec: DataSpec, budget: Budget, types: Networks, network: str = "resnet") -> Tree:
    size = _size(budget)
    return {
        "train": {"batch_size": size.batch_size},
        "model": {"network": _network(spec, size, types.network or network)},
        "discriminator": _discriminator(spec, size, types.discriminator or "multiscale"),
        "optimizers": {"generator": _adam(size.lr), "discriminator": _adam(size.lr)},
    }


def paired(spec: DataSpec, budget: Budget, choices: PairedChoices) -> Tree:
    """pix2pix's defaults. It is mostly a regression, which larger batches and Muon speed up."""
    size, method, is_restoration = _size(budget), method_of(spec, choices), restores(spec)
    network = choices.network or ("restorer" if is_restoration else "unet")
    # In a minute or two a discriminator has little to teach, so it gets less time and less say.
    width, l1 = (size.width, 100.0) if budget.flops < BRIEF else (size.width * 3 // 2, 60.0)
    tree: Tree = {
        # A user's own network may end in tanh, and so cannot reach beyond [-1, 1].
        "data": {"normalize": "bounded" if ":" in network else "linear"},
        "train": {"batch_size": 2 * size.batch_size},
        "model": {"network": _network(spec, size, network)},
        "discriminator": None,
        "weights": {"l1": l1},
        "optimizers": {"generator": _adam(1.5 * size.lr) | {"type": "muon"}},
    }
    if method == "faithful":
        tree["weights"] |= {"adversarial": 0}
        if is_restoration:
            tree["weights"] |= {"l1": 0, "l2": 100}
        return tree

    if method == "critic":
        tree |= {"critic": {}, "weights": {"l1": 3.0, "perceptual": 1.0}}
        tree["optimizers"]["discriminator"] = policy.optimizer(size.lr)
        tree["train"] = {"batch_size": size.batch_size}
    else:  # L1 sees to the layout, so the discriminator can look more closely
        kind = choices.discriminator or "multiscale"
        tree["discriminator"] = _discriminator(spec, size._replace(width=width), kind, -1)
        tree["optimizers"]["discriminator"] = _adam(size.lr)
        if is_restoration:  # its errors are small, and a discriminator would hardly see them
            tree |= {"weights": {"l1": 30.0}, "detail_gain": 4.0}
    if network == "restorer":  # a mesh is the cheapest way to seem detailed
        tree["model"]["network"]["distinct"] = True
    if is_restoration:  # a high rate undoes what the pixels taught, and a long average blurs
        tree["optimizers"]["generator"]["lr"] = round(size.lr / 3, 6)
        tree |= {"ema": {"decay": 0.97}, "head_start": 0 if choices.init else 0.6}
    return tree


def palette(spec: DataSpec, budget: Budget) -> Tree:
    size = _size(budget)
    patch = 2 ** min(2, halvings(spec.side, size.grid))
    network = {
        "type": "unet",
        "width": 2 * size.width,
        "multipliers": [1, 2, 2, 4, 4][: max(2, 1 + halvings(spec.side / patch, 12))],
        "blocks": max(1, size.blocks // 4),
        "patch": patch,
        "heads": 2,
        "groups": 4,
    }
    return {
        "data": {"normalize": "linear"},
        "train": {"batch_size": 2 * size.batch_size},
        "model": {"network": network, "sampling": {"steps": 10}},
        "optimizers": {"main": muon(round(3 * size.lr, 8), is_small=size.width < 48)},
        "ema": {"decay": 0.999},
    }


def cyclegan(spec: DataSpec, budget: Budget, types: Networks) -> Tree:
    """CycleGAN's defaults. The networks start as a copy, where the paper's weights hold them."""
    return unpaired(spec, budget, types) | {"weights": {"cycle": 3.0, "identity": 1.0}, "pool": 50}


def cut(spec: DataSpec, budget: Budget, types: Networks) -> Tree:
    count = 4 * _size(budget).width
    return unpaired(spec, budget, types) | {"contrast": {"places": count, "width": count}}


def ugatit(spec: DataSpec, budget: Budget, types: Networks) -> Tree:
    tree, size = unpaired(spec, budget, types, "ugatit"), _size(budget)
    tree["discriminator"] = _discriminator(spec, size, types.discriminator or "attention")
    kind = types.global_discriminator or "attention"
    tree["global_discriminator"] = _discriminator(spec, size, kind, wider=1)
    return tree


def munit(spec: DataSpec, budget: Budget, types: Networks) -> Tree:
    return unpaired(spec, budget, types, "munit")


def _size(budget: Budget) -> Size:
    return interpolated(LADDER, budget, "width", "blocks", "lr")


def _adam(lr: float) -> Tree:
    schedule = {"type": "linear", "warmup_steps": 20, "hold": 0.5}
    return {"type": "adam", "lr": round(lr, 8), "betas": [0.5, 0.99], "schedule": schedule}


def _network(spec: DataSpec, size: Size, kind: str) -> Tree:
    if ":" in kind:  # a user's class
        return {"type": kind}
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
    if kind == "restorer":
        return _restorer(spec, size)
    if kind == "unet":
        levels = min(10, max(2, halvings(spec.side, 4)))
        widths = [int(size.width * share) for share in (1.5, 2, 3, 4, 6, *[8] * 5)[:levels]]
        return {"type": kind, "widths": widths, "blocks": 0, "norm": "none", "skip": True}
    halves = {"blocks": max(1, size.blocks // 2)}
    if kind == "munit":
        return trunk | halves | {"style_halvings": 2, "mlp_width": 4 * size.width, "kernel": 3}
    return trunk | (halves if kind == "ugatit" else {})


def _restorer(spec: DataSpec, size: Size) -> Tree:
    """An enlarged picture has nothing finer than its input's grid, and needs depth on that."""
    factor, width = spec.domains.factor if spec.domains else 1, 2 * size.width
    if factor > 1:
        return {
            "type": "restorer",
            "patch": factor,
            "widths": [3 * width // 2],
            "blocks": 2 + size.blocks,
        }
    depth = 2 + sum(size.grid > side for side in (32, 64))
    levels = [width * times // 2 for times in (2, 3, 4, 6)[:depth]]
    patch = 2 if size.grid < 128 else 1
    return {"type": "restorer", "patch": patch, "widths": levels, "blocks": size.blocks // 2}


def _discriminator(spec: DataSpec, size: Size, kind: str, wider: int = 0) -> Tree:
    """A discriminator whose receptive field is half of the picture, doubled `wider` times."""
    if ":" in kind:
        return {"type": kind}
    if min(spec.height, spec.width) < 6:  # too small for the others' last layers
        kind = "multiscale"
    layers, shortest = min(4, halvings(spec.side, 16)) + wider, min(spec.height, spec.width)
    table = {"type": kind, "width": size.width}
    if kind == "multiscale":
        layers = max(1, min(layers + 1, int(math.log2(shortest)) - 1))
        return table | {"layers": layers, "scales": 2, "padding": "zeros"}
    table["layers"] = max(1, min(layers, int(math.log2(shortest / 3))))
    return table | ({"padding": "zeros"} if kind == "attention" else {"norm": "none"})
