"""Default networks and training settings of the translators, for the images and the budget.

With the critic, cost is held by training on crops. From scratch it is held by the finest grid:
larger images are read and drawn in larger patches, and the skip from the input carries their
detail.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

from impasto.core.schedules import Linear
from impasto.core.settings import Choice
from impasto.core.specs import Budget
from impasto.data.pairs.spec import PairSpec
from impasto.models.translation.methods import (
    PairedChoices,
    UnpairedChoices,
    learns_from_critic,
    method_of,
    restores,
)
from impasto.models.translation.networks.denoiser import Denoiser
from impasto.models.translation.networks.resnet import Resnet, SkipSettings
from impasto.models.translation.networks.restorer import Restorer
from impasto.models.translation.networks.retoucher import Retoucher
from impasto.models.translation.networks.retoucher_kinds import AttentiveRetoucher, StyledRetoucher
from impasto.models.translation.networks.unet import PairedUNet
from impasto.models.translation.published.munit_networks import (
    MultiscaleDiscriminator,
    StyleAutoencoder,
)
from impasto.models.translation.published.ugatit_networks import (
    AttentionDiscriminator,
    AttentionTranslator,
)
from impasto.nn.critic import Critic
from impasto.nn.patch_discriminator import PatchDiscriminator
from impasto.nn.unet import UNet
from impasto.sizing.critic import PHOTO_SIDES, critic_optimizer
from impasto.sizing.defaults import Defaults, Key
from impasto.sizing.grids import halvings, levels_down_to
from impasto.sizing.optimizers import Optimizer, adversarial_muon, muon
from impasto.sizing.rule import BRIEF, Ladder, Power


class Size(NamedTuple):
    grid: int
    """The finest grid has at most this side."""
    width: int
    blocks: int
    batch: int
    lr: float


SIZES = Ladder(
    {
        #         grid width blocks batch    lr
        0:    Size( 32,   16,     2,    4, 2e-3),  # minutes on a laptop
        1e14: Size( 32,   32,     4,    4, 1e-3),  # an hour on a laptop
        3e15: Size( 64,   48,     6,    8, 5e-4),  # minutes on a GPU
        1e17: Size(128,   64,     6,    8, 3e-4),
        2e18: Size(256,   64,     9,    8, 2e-4),  # a day on a GPU
    },
    growing=("width", "blocks", "lr"),
)  # fmt: skip
SCHEDULE = Choice("linear", Linear, Linear(warmup_steps=20, hold=0.5))
BETAS = (0.5, 0.99)

# With the critic. Few pictures to a step, and many steps, did best on one core.
RETOUCHER = Power(64, compute=0.14, least=48, most=384, unit=16)
RETOUCHER_BLOCKS = Power(1, compute=0.06)
CROP = Power(110, compute=0.07, least=128, most=256, unit=32)
BATCH = Power(2, compute=0.15, least=2)
"""Pictures that a step translates, counting both ways."""
LR = Power(5e-3, compute=-0.17, most=6e-3)
RETOUCHERS: dict[str, Any] = {
    "retoucher": Retoucher,
    "attentive": AttentiveRetoucher,
    "styled": StyledRetoucher,
}


@dataclass(frozen=True, kw_only=True)
class TranslationDefaults(Defaults):
    network: Annotated[Choice | None, Key("model.network")] = None
    discriminator: Choice | None
    critic: Critic.Config | None = None
    crop: int | None = None
    global_discriminator: Choice | None = None
    pool: int | None = None
    cycle_weight: Annotated[float | None, Key("weights.cycle")] = None
    identity_weight: Annotated[float | None, Key("weights.identity")] = None
    attention_weight: Annotated[float | None, Key("weights.attention")] = None
    content_weight: Annotated[float | None, Key("weights.content")] = None
    contrast_weight: Annotated[float | None, Key("weights.contrast")] = None
    contrast_places: Annotated[int | None, Key("contrast.places")] = None
    contrast_width: Annotated[int | None, Key("contrast.width")] = None
    normalize: Annotated[str | None, Key("data.normalize")] = None
    neighbours: Annotated[str | None, Key("data.neighbours")] = None
    adversarial_weight: Annotated[float | None, Key("weights.adversarial")] = None
    l1_weight: Annotated[float | None, Key("weights.l1")] = None
    l2_weight: Annotated[float | None, Key("weights.l2")] = None
    perceptual_weight: Annotated[float | None, Key("weights.perceptual")] = None
    detail_gain: float | None = None
    head_start: float | None = None


@dataclass(frozen=True, kw_only=True)
class PaletteDefaults(Defaults):
    normalize: Annotated[str, Key("data.normalize")]
    network: Annotated[Choice, Key("model.network")]
    sampling_steps: Annotated[int, Key("model.sampling.steps")]


@dataclass(frozen=True, kw_only=True)
class DenoiseDefaults(Defaults):
    network: Annotated[Choice, Key("model.network")]


def largest_side(budget: Budget, choices: UnpairedChoices) -> int | None:
    return None if choices.critic == "off" or choices.adversarial == 0 else PHOTO_SIDES.at(budget)


def from_scratch(
    spec: PairSpec, budget: Budget, choices: UnpairedChoices, network: str = "resnet"
) -> TranslationDefaults:
    size = SIZES.at(budget)
    return TranslationDefaults(
        network=_network(spec, size, choices.network or network),
        discriminator=_discriminator(spec, size.width, choices.discriminator or "multiscale"),
        optimizers={"generator": _adam(size.lr), "discriminator": _adam(size.lr)},
        batch_size=size.batch,
    )


def with_critic(
    spec: PairSpec,
    budget: Budget,
    choices: UnpairedChoices,
    network: str = "retoucher",
    ways: int = 1,
) -> TranslationDefaults:
    kind, width, lr = choices.network or network, RETOUCHER.count(budget), LR.rate(budget)
    if cls := RETOUCHERS.get(kind):
        widths = tuple(round(width * share / 8) * 8 for share in (3 / 8, 3 / 4, 1, 3 / 2))
        config = cls.Config(widths=widths, blocks=RETOUCHER_BLOCKS.count(budget))
        chosen: Choice | None = Choice(kind, cls, config)
    else:
        chosen = _network(spec, SIZES.at(budget), kind)
    crop = CROP.count(budget)
    # The others have norms in every layer, which would measure a crop otherwise than a picture.
    is_cropped = kind in RETOUCHERS and spec.side > 1.2 * crop
    return TranslationDefaults(
        network=chosen,
        discriminator=None,
        critic=Critic.Config(width=max(64, width * 3 // 64 * 16)),
        crop=crop if is_cropped else None,
        optimizers={
            "generator": adversarial_muon(lr, beta1=0.5),
            "discriminator": critic_optimizer(0.45 * lr),
        },
        batch_size=-(-BATCH.count(budget) // ways),
        ema_decay=0.98,
    )


def cyclegan(spec: PairSpec, budget: Budget, choices: UnpairedChoices) -> TranslationDefaults:
    """CycleGAN's defaults. The networks start as a copy, where the paper's weights hold them."""
    if learns_from_critic(spec, choices):
        defaults = with_critic(spec, budget, choices, ways=2)
        return replace(defaults, cycle_weight=0.4, identity_weight=0.0)
    defaults = from_scratch(spec, budget, choices)
    return replace(defaults, cycle_weight=3.0, identity_weight=1.0, pool=50)


def cut(spec: PairSpec, budget: Budget, choices: UnpairedChoices) -> TranslationDefaults:
    if learns_from_critic(spec, choices):
        defaults = with_critic(spec, budget, choices)
        defaults = replace(defaults, contrast_weight=0.02, identity_weight=0.0)
    else:
        defaults = from_scratch(spec, budget, choices)
    count = 4 * SIZES.at(budget).width
    return replace(defaults, contrast_places=count, contrast_width=count)


def ugatit(spec: PairSpec, budget: Budget, choices: UnpairedChoices) -> TranslationDefaults:
    if learns_from_critic(spec, choices):
        defaults = with_critic(spec, budget, choices, "attentive", ways=2)
        return replace(defaults, cycle_weight=0.4, identity_weight=0.0, attention_weight=1.0)
    width = SIZES.at(budget).width
    global_kind = choices.global_discriminator or "attention"
    return replace(
        from_scratch(spec, budget, choices, "ugatit"),
        discriminator=_discriminator(spec, width, choices.discriminator or "attention"),
        global_discriminator=_discriminator(spec, width, global_kind, wider=1),
    )


def munit(spec: PairSpec, budget: Budget, choices: UnpairedChoices) -> TranslationDefaults:
    if learns_from_critic(spec, choices):
        defaults = with_critic(spec, budget, choices, "styled", ways=2)
        return replace(defaults, identity_weight=1.0, content_weight=0.05)
    return from_scratch(spec, budget, choices, "munit")


def paired(spec: PairSpec, budget: Budget, choices: PairedChoices) -> TranslationDefaults:
    """pix2pix's defaults. It is mostly a regression, which larger batches and Muon speed up."""
    size = SIZES.at(budget)
    method = method_of(spec, choices)
    is_restoration = restores(spec)
    # A user's own network may end in tanh, and so cannot reach beyond [-1, 1]. Every method sets
    # this, as it is read before the data has chosen one.
    normalize = "bounded" if ":" in (choices.network or "") else "linear"
    if method == "critic" and not is_restoration:
        defaults = replace(with_critic(spec, budget, choices), l1_weight=1.0, perceptual_weight=0.5)
        return replace(defaults, normalize=normalize, neighbours="auto")
    network = choices.network or ("restorer" if is_restoration else "unet")
    if spec.domains.denoises and method == "faithful":
        network = choices.network or "denoiser"
    # In a minute or two a discriminator has little to teach, so it gets less time and less say.
    is_brief = budget.flops < BRIEF
    generator = _regression_muon(size, network)
    defaults = TranslationDefaults(
        normalize=normalize,
        neighbours="auto",
        network=_network(spec, size, network, is_judged=method != "faithful"),
        discriminator=None,
        l1_weight=100.0 if is_brief else 60.0,
        optimizers={"generator": generator},
        batch_size=2 * size.batch,
    )
    if method == "faithful":
        if is_restoration:
            defaults = replace(defaults, l1_weight=0.0, l2_weight=100.0)
        return replace(defaults, adversarial_weight=0.0)

    if is_restoration:  # a high rate undoes what the pixels taught, and a long average blurs
        generator = replace(generator, lr=round(size.lr / 3, 6))
        defaults = replace(defaults, ema_decay=0.97, head_start=0.0 if choices.init else 0.6)
    if method == "critic":
        return replace(
            defaults,
            critic=Critic.Config(),
            l1_weight=3.0,
            perceptual_weight=1.0,
            optimizers={"generator": generator, "discriminator": critic_optimizer(size.lr)},
            batch_size=size.batch,
        )

    if is_restoration:  # its errors are small, and a discriminator would hardly see them
        defaults = replace(defaults, l1_weight=30.0, detail_gain=4.0)
    width = size.width if is_brief else size.width * 3 // 2
    return replace(
        defaults,
        # L1 sees to the layout, so the discriminator can look more closely.
        discriminator=_discriminator(spec, width, choices.discriminator or "multiscale", wider=-1),
        optimizers={"generator": generator, "discriminator": _adam(size.lr)},
    )


def denoise(spec: PairSpec, budget: Budget) -> DenoiseDefaults:
    size = SIZES.at(budget)
    return DenoiseDefaults(
        network=_denoiser(spec, size, mirrored=True),
        optimizers={"main": _regression_muon(size, "denoiser")},
        batch_size=2 * size.batch,
    )


def palette(spec: PairSpec, budget: Budget) -> PaletteDefaults:
    size = SIZES.at(budget)
    patch = 2 ** min(2, halvings(spec.side, size.grid))
    network = UNet.Config(
        width=2 * size.width,
        multipliers=(1, 2, 2, 4, 4)[: levels_down_to(spec.side / patch, 12)],
        blocks=max(1, size.blocks // 4),
        patch=patch,
        heads=2,
        groups=4,
    )
    return PaletteDefaults(
        normalize="linear",
        network=Choice("unet", UNet, network),
        sampling_steps=10,
        optimizers={"main": muon(round(3 * size.lr, 8), is_small=size.width < 48)},
        batch_size=2 * size.batch,
        ema_decay=0.999,
    )


def _regression_muon(size: Size, network: str) -> Optimizer:
    clip_norm = 1.0 if network == "denoiser" else None
    return Optimizer("muon", round(1.5 * size.lr, 8), SCHEDULE, betas=BETAS, clip_norm=clip_norm)


def _adam(lr: float) -> Optimizer:
    return Optimizer("adam", lr, SCHEDULE, betas=BETAS)


def _network(spec: PairSpec, size: Size, kind: str, *, is_judged: bool = False) -> Choice | None:
    """The network of this name, sized. None for any other, which keeps its own defaults."""
    trunk = SkipSettings(
        width=size.width,
        halvings=1 if size.grid < 128 else 2,
        blocks=size.blocks,
        patch=min(16, 2 ** halvings(spec.side, size.grid)),
        padding="zeros",
        skip=True,
    ).model_dump()
    # These two have blocks on each side of their style.
    halved: dict[str, Any] = trunk | {"blocks": max(1, size.blocks // 2)}
    match kind:
        case "resnet":
            return Choice(kind, Resnet, Resnet.Config(**trunk))
        case "ugatit":
            return Choice(kind, AttentionTranslator, AttentionTranslator.Config(**halved))
        case "munit":
            styled = StyleAutoencoder.Config(
                **halved, style_halvings=2, mlp_width=4 * size.width, kernel=3
            )
            return Choice(kind, StyleAutoencoder, styled)
        case "unet":
            return Choice(kind, PairedUNet, _unet(spec, size))
        case "denoiser":
            return _denoiser(spec, size, distinct=is_judged)
        case "restorer":
            # Before a judge, a mesh is the cheapest way to seem detailed.
            return Choice(kind, Restorer, _restorer(spec, size, distinct=is_judged))
    return None


def _unet(spec: PairSpec, size: Size) -> PairedUNet.Config:
    multipliers = (1.5, 2, 3, 4, 6, 8, 8, 8, 8, 8)[: max(2, halvings(spec.side, 4))]
    widths = tuple(int(size.width * multiplier) for multiplier in multipliers)
    return PairedUNet.Config(widths=widths, blocks=0, norm="none", skip=True)


def _restorer(spec: PairSpec, size: Size, *, distinct: bool) -> Restorer.Config:
    """An enlarged picture has nothing finer than its input's grid, and needs depth on that."""
    factor = spec.domains.factor
    if factor > 1:
        return Restorer.Config(
            widths=(3 * size.width,), blocks=2 + size.blocks, patch=factor, distinct=distinct
        )
    multipliers = (2, 3, 4, 6)[: levels_down_to(size.grid, 16)]
    return Restorer.Config(
        widths=tuple(size.width * multiplier for multiplier in multipliers),
        blocks=size.blocks // 2,
        patch=2 if size.grid < 128 else 1,
        distinct=distinct,
    )


def _denoiser(
    spec: PairSpec, size: Size, *, distinct: bool = False, mirrored: bool = False
) -> Choice:
    sizes = _restorer(spec, size, distinct=distinct).model_dump()
    return Choice("denoiser", Denoiser, Denoiser.Config(**sizes, mirrored=mirrored))


def _discriminator(spec: PairSpec, width: int, kind: str, wider: int = 0) -> Choice | None:
    """A discriminator whose receptive field is half of the picture, doubled `wider` times.

    None for a user's own class, which keeps its own defaults.
    """
    layers = min(4, halvings(spec.side, 16)) + wider
    shortest = min(spec.height, spec.width)
    if kind == "multiscale" or shortest < 6:  # that is too small for the others' last layers
        layers = max(1, min(layers + 1, int(math.log2(shortest)) - 1))
        scales = MultiscaleDiscriminator.Config(
            width=width, layers=layers, scales=2, padding="zeros"
        )
        return Choice("multiscale", MultiscaleDiscriminator, scales)
    layers = max(1, min(layers, int(math.log2(shortest / 3))))
    if kind == "attention":
        attention = AttentionDiscriminator.Config(width=width, layers=layers, padding="zeros")
        return Choice(kind, AttentionDiscriminator, attention)
    if kind == "patch":
        patches = PatchDiscriminator.Config(width=width, layers=layers, norm="none")
        return Choice(kind, PatchDiscriminator, patches)
    return None
