"""Default settings of the GAN: whether it has a critic, and its networks if it has none.

Cost is held by the grid on which the networks have their full width. Larger images are generated,
and scored, in larger patches, and then by narrow levels of their own.
"""

from typing import NamedTuple

from impasto.core.choices import Choices, Switch, TypeName, setting
from impasto.core.settings import Tree
from impasto.core.specs import BRIEF, Budget, DataSpec, halvings
from impasto.models.gan import photo_sizing
from impasto.nn.codec import latent_spec
from impasto.nn.critic import policy
from impasto.nn.optimizer_defaults import linear_schedule
from impasto.nn.scaling import NARROW, folding, interpolated


class Size(NamedTuple):
    grid: int
    """The grid that has `width` channels has at most this side."""
    width: int
    """Of the generator. It doubles with each level, up to `widest`."""
    widest: int
    blocks: int
    batch_size: int
    lr: float
    flops_per_image: float


LADDER = [
    (0.0, Size(20, 16, 48, 0, 32, 2e-3, 4e7)),  # a minute or two on a laptop
    (BRIEF, Size(20, 32, 64, 0, 16, 2e-3, 6e7)),
    (5e13, Size(40, 32, 128, 0, 32, 1.5e-3, 5e8)),  # an hour on a laptop
    (3e15, Size(80, 32, 256, 1, 32, 6e-4, 7e9)),  # minutes on a GPU
    (1e17, Size(160, 64, 384, 1, 64, 3e-4, 5e10)),
    (2e18, Size(320, 64, 512, 2, 64, 2e-4, 2e11)),  # a day on a GPU
    (2e19, Size(320, 96, 768, 2, 64, 2e-4, 5e11)),  # a day on eight
]


_DEEP_WIDTHS = [(0.0, 16), (5e13, 24), (3e15, 48), (1e17, 64), (2e18, 96)]


class GanChoices(Choices):
    critic: Switch = "auto"
    network: TypeName = setting("model.network")
    loss: str | None = None


def largest_side(budget: Budget, choices: GanChoices) -> int | None:
    return None if choices.critic == "off" else photo_sizing.largest_side(budget)


def defaults(spec: DataSpec, budget: Budget, choices: GanChoices) -> Tree:
    if policy.has_critic(choices.critic, spec):
        return photo_sizing.defaults(spec, budget)
    tree = _residual(spec, budget)
    if choices.network == "biggan_deep":
        deep = {"type": "biggan_deep", "width": budget.pick(_DEEP_WIDTHS)}
        tree["model"]["network"], tree["discriminator"] = deep, dict(deep)
        tree["initialization"] = "orthogonal"
    if choices.loss in ("r1sgan", "wgangp"):  # these bring a penalty of their own
        tree["r1"] = {"weight": 0.0}
    return tree


def _residual(spec: DataSpec, budget: Budget) -> Tree:
    size = interpolated(LADDER, budget, "width", "widest", "batch_size", "lr", "flops_per_image")
    per_pixel = spec.channels / latent_spec(spec).redundancy
    patch, finer = folding(spec.side, size.grid, per_pixel, size.width)
    grid = spec.side / patch / 2**finer
    levels = max(2, 1 + halvings(grid, 7))
    is_small = size.blocks == 0
    # Small images have few levels, and can afford to start wider.
    width = size.width * 2 ** (0 if is_small else halvings(size.grid / 2, grid))
    widths = [min(size.widest, width * 2**level) for level in range(levels)]
    discriminator_widths = [
        min(size.widest, width * 2**level // 2) for level in range(max(3, levels))
    ]
    narrow = [min(width, max(NARROW // 2, width // 2**level)) for level in range(finer, 0, -1)]
    widths = narrow + widths
    discriminator_widths = [
        min(own, discriminator_widths[0]) for own in narrow
    ] + discriminator_widths
    passes = budget.flops / (size.flops_per_image * 2**finer) / budget.items
    # The more often the discriminator meets each image, the more it must be kept guessing.
    augment = ["color", "translation", "cutout"] if passes > 100 else ["translation"]
    if budget.flops < BRIEF:  # seeing many images then counts for more than depth
        discriminator_widths, augment = widths, augment if passes > 25 else []

    def adam(lr: float) -> Tree:
        schedule = linear_schedule(short_warmup=is_small)
        return {"type": "adam", "lr": round(lr, 8), "betas": [0.0, 0.99], "schedule": schedule}

    return {
        "train": {"batch_size": size.batch_size, "micro_batch_size": max(4, 32 // 2**finer)},
        "model": {
            "network": {
                "type": "residual",
                "widths": widths[::-1],
                "blocks": size.blocks,
                "patch": patch,
            },
            "noise_width": 64 if is_small else 128,
            "conditioner": None if spec.condition == "none" else {"width": 32},
        },
        "discriminator": {
            "type": "projection",
            "widths": discriminator_widths,
            "blocks": size.blocks,
            "patch": patch,
        },
        # It grows with the pixels and falls with the batch, as Karras et al. 2020 found.
        "r1": {"weight": float(f"{0.002 * spec.side**2 / size.batch_size:.2g}")},
        "augment": augment,
        "optimizers": {"generator": adam(size.lr), "discriminator": adam(1.5 * size.lr)},
    }
