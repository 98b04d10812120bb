"""Default settings of diffusion and its distillation, and when a run trains an autoencoder first.

A network should be as large as the budget can train for at least a thousand or so steps, and no
larger. Cost is held by the grid on which it has its full width. Larger images reach that grid by
larger patches, and then by narrow levels of their own.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from impasto.core import catalog
from impasto.core.choices import Choices, Switch, TypeName, setting
from impasto.core.errors import OfAnotherMethod, UserError
from impasto.core.recipe_defaults import FirstStage
from impasto.core.settings import Choice
from impasto.core.specs import Budget, DataSpec, latent_shape
from impasto.inference.codec import latent_spec
from impasto.models.diffusion.model import Diffusion, Guide
from impasto.models.diffusion.student import Student
from impasto.nn.conditioners import ConditionerSettings, Guided
from impasto.nn.processes import Flow
from impasto.nn.unet import UNet
from impasto.sizing.critic import PHOTO_SIDES, suits_the_critic
from impasto.sizing.defaults import Defaults
from impasto.sizing.grids import NARROW, folding, halvings, levels_down_to
from impasto.sizing.optimizers import LONG_WARMUP, SHORT_WARMUP, muon
from impasto.sizing.rule import BRIEF, Ladder, Power, affordable_side, passes, two_digits


class Size(NamedTuple):
    grid: int
    """The grid that has `width` channels has at most this side."""
    width: int
    blocks: int
    batch: int
    micro_batch: int
    lr: float
    flops: float
    """Of training on one image, roughly."""


# On pixels, or on the vectors of discrete tokens.
PIXELS = Ladder(
    {
        #         grid width blocks batch micro    lr flops
        0:     Size(20,   24,     1,   16,   32, 12e-3,  1e8),  # a minute or two on a laptop
        BRIEF: Size(20,   32,     1,   32,   32,  8e-3,  2e8),
        2e13:  Size(20,   48,     1,   32,   32,  5e-3,  4e8),
        1e14:  Size(20,   64,     1,   32,   32,  3e-3,  7e8),  # an hour on a laptop
        5e14:  Size(40,   64,     1,   32,   32,  2e-3,  3e9),
        3e15:  Size(40,   64,     2,   32,   64, 15e-4,  6e9),  # minutes on a GPU
        1e17:  Size(40,  128,     2,  128,   64,  8e-4, 4e10),
        2e18:  Size(80,  192,     2,  128,   32,  4e-4, 4e11),  # a day on a GPU
        2e19:  Size(80,  256,     2,  256,   16,  3e-4, 7e11),  # a day on eight
    },
    growing=("width", "batch", "lr", "flops"),
)  # fmt: skip

# On the latents of a continuous autoencoder. Tuned from five minutes to an hour on one core.
# A published autoencoder takes hundreds of GFLOP for a picture, so a run affords smaller ones.
PUBLISHED_SIDE = 52
CACHED_VIEWS = Power(1, compute=0.2, data=-0.5, most=16, flops=1e14)
LATENT_GRID = Power(14, compute=0.08, least=14)
LATENT_WIDTH = Power(64, compute=0.12, data=0.05, least=64, most=384, unit=16)
LATENT_BLOCKS = Power(1, compute=0.06)
LATENT_BATCH = Power(48, compute=0.1, least=48, unit=8)
LATENT_LR = Power(5e-3, compute=-0.2, most=6e-3)
# Roughly, at the cost of a picture that these sizes come to.
LATENT_PASSES = Power(50, compute=0.55, data=-1)
# An autoencoder is local, and is done sooner than the denoiser: its share falls slowly.
FIRST_STAGE_SHARE = Power(0.5, compute=-0.08, most=0.5)

# Of a student whose network has this width.
STUDENT_WIDTH = 32
STUDENT_BATCH = 16
STUDENT_LR = 1e-3

_AUTOENCODER = "autoencoder"
_PASSES_UNTIL_AUGMENTED = 80


class StageChoices(Choices):
    tokenizer: Switch = "auto"
    autoencoder: Switch = "auto"
    init: str | None = setting("train.init")
    margin: int = setting("data.margin", 0)

    @property
    def is_settled(self) -> bool:
        """Whether the user has said what the model works on, so that no first stage is needed."""
        return self.tokenizer != "auto" or self.init is not None


class DiffusionChoices(Choices):
    augmentation: float | None = setting("model.augmentation")
    guide: Switch = setting("model.guide", "auto")
    network: TypeName = setting("model.network")
    width: object = setting("model.network.width")


@dataclass(frozen=True, kw_only=True)
class LatentDefaults(Defaults):
    cached_latents: bool
    cached_views: int


class StudentChoices(Choices):
    width: object = setting("model.network.width")
    """The teacher's. In a user's own network it need not be a number."""


def first_stage(spec: DataSpec, budget: Budget, choices: StageChoices) -> FirstStage | None:
    is_asked_for = choices.autoencoder == "on"
    if is_asked_for and choices.is_settled:
        raise UserError(
            "The settings under autoencoder are for one that this run trains first, which it does "
            "not if tokenizer or train.init is given. Leave out one of the two."
        )
    pays = _affords_a_first_stage(budget) and suits_the_critic(spec)
    if choices.is_settled or not (is_asked_for or pays):
        return None
    if choices.margin:
        raise OfAnotherMethod(
            "data.margin is not possible with the autoencoder that this run trains first. Leave "
            "it out, or train on pixels with tokenizer=null."
        )
    return FirstStage(_AUTOENCODER, round(FIRST_STAGE_SHARE.exact(budget), 2))


def _affords_a_first_stage(budget: Budget) -> bool:
    return budget.flops >= BRIEF and _AUTOENCODER in catalog.names("recipe")


def largest_side(budget: Budget, choices: StageChoices) -> int | None:
    if choices.is_settled:
        return affordable_side(budget, PUBLISHED_SIDE) if choices.tokenizer == "on" else None
    is_latent = choices.autoencoder == "on" or _affords_a_first_stage(budget)
    return PHOTO_SIDES.at(budget) if is_latent else None


def diffusion(spec: DataSpec, budget: Budget, choices: DiffusionChoices) -> Defaults:
    if spec.tokenizer is None or latent_spec(spec).levels:
        return _on_pixels(spec, budget, choices)
    return _on_latents(spec, budget, choices)


def _on_pixels(spec: DataSpec, budget: Budget, choices: DiffusionChoices) -> Defaults:
    size = PIXELS.at(budget)
    latents = latent_spec(spec)
    channels, rows, columns = latents.shape
    side = (rows * columns) ** 0.5
    per_pixel = channels / latents.redundancy
    patch, finer = folding(side, size.grid, per_pixel, size.width)
    widths = _widths(size, side / patch / 2**finer, per_pixel * patch**2, finer)
    levels = len(widths)
    is_small = size.grid < 32
    is_full = size.width >= 128
    # A run that is long enough can learn the images by heart.
    memorizes = budget.flops >= 1e14 and passes(budget, size.flops * 2**finer) > 200
    network = UNet.Config(
        width=widths[0],
        multipliers=tuple(width // widths[0] for width in widths),
        blocks=size.blocks,
        patch=patch,
        skips="block" if is_full else "level",
        attention_levels=tuple(range(max(1, levels - 2), levels)) if is_full else (),
        heads=2 if is_small else 4,
        groups=math.gcd(widths[0], _groups(size.width)),
        dropout=0.1 if memorizes else 0.0,
    )
    # A very short run does best to learn the layout first, and to lean on its classes.
    is_brief = budget.flops < BRIEF
    shift = _shift(spec.side, spec.side / side * patch, is_brief=is_brief)
    conditioner = _conditioner(
        spec, text_width=max(64, 2 * size.width), class_guidance=2.0 if is_brief else 1.5
    )
    schedule = LONG_WARMUP if is_full else SHORT_WARMUP
    return Defaults(
        model=Diffusion.Config(
            network=Choice("unet", UNet, network),
            process=Choice("flow", Flow, Flow(shift=round(shift, 2))),
            conditioner=conditioner,
            guide=_guide(network, choices) if choices.guide == "on" else None,
        ),
        optimizers={"main": replace(muon(size.lr, is_small=is_small), schedule=schedule)},
        batch_size=16 if size.width <= 32 and spec.side > 40 else size.batch,
        micro_batch_size=max(1, size.micro_batch // 2**finer),
        ema_decay=0.9999 if is_full else 0.999,
    )


def _widths(size: Size, grid: float, per_patch: float, finer: int) -> list[int]:
    """The channels of each level, finest first: `finer` narrow ones, and then those from `grid` on.

    Each position must have room for its patch, which takes `per_patch` channels.
    """
    least = NARROW if finer else min(NARROW, int(per_patch) // 8 * 8)
    multipliers = (1, 2, 2, 4, 4)[: levels_down_to(grid, 10)]
    widths = [max(size.width, least) * multiplier for multiplier in multipliers]
    for _ in range(finer):
        half = widths[0] // 2
        widths.insert(0, half if half >= max(per_patch, NARROW / 2) else widths[0])
    return widths


def _groups(width: int) -> int:
    """The groups of each normalization. Narrow groups are slow."""
    if width >= 128:
        return 32
    return 8 if width > 32 else 2


def _shift(side: float, patch: float, *, is_brief: bool) -> float:
    """The shift of the noise schedule, which grows with the images and with the patches.

    Averaging k x k pixels divides the noise by k, so large images need more of it. So do large
    patches, whose finest detail is out of the network's reach in any case.
    """
    shift = math.sqrt(max(1.0, side / 32))
    if patch > 2:
        return 2 * shift
    return 1.6 * shift if is_brief else shift


def _conditioner(spec: DataSpec, *, text_width: int, class_guidance: float) -> Guided | None:
    if spec.text:
        return Guided(width=text_width, guidance=2.0)
    return Guided(guidance=class_guidance) if spec.classes else None


def _on_latents(spec: DataSpec, budget: Budget, choices: DiffusionChoices) -> LatentDefaults:
    assert spec.tokenizer is not None
    _, rows, columns = latent_shape(spec)
    side = math.sqrt(rows * columns)
    patch = 2 ** halvings(side, LATENT_GRID.exact(budget))
    levels = levels_down_to(side / patch, 7)
    width = LATENT_WIDTH.count(budget)
    epochs = LATENT_PASSES.exact(budget)
    is_small = width < 128
    network = UNet.Config(
        width=width,
        multipliers=(1, 2, 2, 3, 4)[:levels],
        blocks=LATENT_BLOCKS.count(budget),
        patch=patch,
        skips="level" if is_small else "block",
        attention_levels=() if is_small else (levels - 1,),
        heads=2 if is_small else 4,
        groups=4 if is_small else 16,
        dropout=round(0.1 * epochs / (epochs + 500), 2) if epochs > 500 else 0.0,
    )
    has_guide = choices.guide == "on" or choices.network in (None, "unet")
    augmentation = choices.augmentation
    if augmentation is None:  # a short run has no time to learn its pictures by heart
        is_long = epochs > _PASSES_UNTIL_AUGMENTED
        augmentation = round(0.8 * epochs / (epochs + 50), 2) if is_long else 0.0
    is_dear = spec.tokenizer.type != _AUTOENCODER  # to encode at each step
    prediction: Literal["x0", "v"] = "x0" if spec.tokenizer.config.get("sketch") else "v"
    process = Flow(prediction=prediction, shift=round((side / 8) ** 0.5, 2))
    return LatentDefaults(
        cached_latents=bool(augmentation),
        cached_views=CACHED_VIEWS.count(budget) if augmentation and is_dear else 0,
        model=Diffusion.Config(
            network=Choice("unet", UNet, network),
            process=Choice("flow", Flow, process),
            conditioner=_conditioner(spec, text_width=2 * width, class_guidance=1.2),
            augmentation=augmentation,
            guide=_guide(network, choices) if has_guide else None,
        ),
        optimizers={"main": muon(LATENT_LR.rate(budget), is_small=is_small)},
        batch_size=LATENT_BATCH.count(budget),
        micro_batch_size=64,
        ema_decay=0.999 if is_small else 0.9999,
    )


def _guide(network: UNet.Config, choices: DiffusionChoices) -> Guide:
    """The default U-Net at half the model's width, so that it stays the weaker of the two."""
    width = choices.width if isinstance(choices.width, int) else network.width
    unit = math.lcm(network.groups, network.heads, 8)
    smaller = {"width": max(1, width // 2 // unit) * unit, "blocks": 1, "dropout": 0.0}
    return Guide(network=Choice("unet", UNet, network.model_copy(update=smaller)))


def distill(spec: DataSpec, choices: StudentChoices) -> Defaults:
    """The rate falls, and the batch grows, with the width, as in the teacher's own training."""
    wider = max(1, choices.width / STUDENT_WIDTH) if isinstance(choices.width, int) else 1
    lr = two_digits(STUDENT_LR / wider**1.5)
    batch_size = STUDENT_BATCH * round(wider**0.5)
    _, rows, columns = latent_shape(spec)
    conditioner = None if spec.condition == "none" else ConditionerSettings()
    return Defaults(
        model=Student.Config(conditioner=conditioner),
        optimizers={
            "student": muon(lr, is_small=True, momentum=0.5),
            "follower": muon(2 * lr, is_small=True, momentum=0.5),
        },
        batch_size=batch_size,
        micro_batch_size=max(1, min(batch_size, 2**16 // (rows * columns))),
        ema_decay=0.99,
    )
