"""The base recipe of image-to-image translation, which leaves a method only its losses to write."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from impasto.core.batch_norm import batch_norms
from impasto.core.choices import Overrides
from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.core.settings import Choice, Settings, Tree, default, merge, one_of
from impasto.core.specs import Budget
from impasto.core.values import shown
from impasto.data.pairs.spec import PairSpec
from impasto.evaluation import health
from impasto.models.translation import sizing
from impasto.models.translation.methods import UnpairedChoices, restores
from impasto.models.translation.model import Translating, Translator
from impasto.models.translation.networks.reader import Reader
from impasto.models.translation.resizing import as_channels
from impasto.nn.adversarial import OBJECTIVES
from impasto.nn.adversary.contract import Adversary
from impasto.nn.adversary.from_scratch import FromScratch
from impasto.nn.adversary.image_pool import ImagePool
from impasto.nn.adversary.pretrained import Pretrained
from impasto.nn.augment import Augmentation, random_crop
from impasto.nn.critic import Critic
from impasto.nn.initialization import Initialization, initialize
from impasto.nn.spectral import refresh_spectral_norms
from impasto.sizing.critic import refuse_beside_a_critic

Named = dict[str, Tensor]
Discriminator = Annotated[Choice, one_of("translation discriminator")]

_PREVIEWED = 10
_CRITICS = {"a": "critic_of_a", "b": "critic"}


class Weights(Settings):
    adversarial: NonNegativeFloat = 1.0
    """Of the generators' adversarial terms."""
    discriminator: PositiveFloat = 0.5
    """Of the discriminators' terms, on real and on generated images."""


class Translation(Recipe):
    """Base class of image-to-image recipes, with their discriminators, pools and previews.

    A method writes `generate`, whose results go, with the batch's `a` and `b`, to its
    `generator_losses`, `discriminator_losses` and `pictures`. One forward pass serves both updates.
    """

    class Config(Settings):
        model: Translator.Config = default({})
        discriminator: Discriminator | None = default("patch")
        """patch, attention, multiscale, or your own class."""
        critic: Critic.Config | None = None
        """A pretrained network to judge in its place. null trains from scratch."""
        crop: Annotated[int, Field(ge=4, le=4096)] | None = None
        """Train on random squares of this side, which are cheaper than whole pictures."""
        loss: Literal["lsgan", "sgan", "hingegan"] = "lsgan"
        """Least squares, cross-entropy, or the hinge loss."""
        weights: Weights = default({})
        pool: Annotated[int, Field(ge=0, le=10_000)] = 0
        """Earlier results that each discriminator also learns from. It steadies small batches."""
        augment: tuple[Augmentation, ...] = ()
        """Any of color, translation and cutout, on all that the discriminators see."""
        initialization: Initialization = "default"
        """The networks' own; normal; xavier_small; or another of the gan recipe's."""
        discriminator_initialization: Initialization | None = None
        """If it differs from that of the generators."""

    reads = "domains"
    adjustable: ClassVar[tuple[str, ...]] = (
        "weights",
        "augment",
        "critic.backbone",
        "critic.jitter",
    )
    switch = "critic"
    prefers_critic: ClassVar[bool] = False
    """Whether its `defaults` choose the critic for photographs, which affords larger pictures."""
    previews_batch = True
    is_replayable = True

    def __init__(self, config: Any, spec: PairSpec, model: Translating) -> None:
        super().__init__()
        self.config = config
        self.spec = spec
        self.model: Any = model
        self.helpers = nn.ModuleDict()
        """Networks that train with the generators, but are not exported."""
        self.discriminators = nn.ModuleDict()
        self.pools = nn.ModuleDict()
        self.critic: Critic | None = None
        """That of B's pictures."""
        self.critic_of_a: Critic | None = None
        self.judged: dict[str, str] = {}
        """For the name of each adversary, the domain whose pictures it judges."""
        if config.pool:  # which takes note of its pictures in Python
            self.is_replayable = False
        _require_use(config, model)
        initialize(model, config.initialization)

    # What a method writes.

    def generate(self, a: Tensor, b: Tensor, step: Step) -> Named:
        """The forward pass. `fake_b`, the translation of `a`, must be among its results."""
        raise NotImplementedError

    def generator_losses(self, results: Named, step: Step) -> Named:
        """Weighted scalars, which are summed, and logged by name."""
        raise NotImplementedError

    def discriminator_losses(self, results: Named, step: Step) -> Named:
        """Weighted scalars for the discriminators. Here the results have no gradients.

        By default, a discriminator named "a" or "b" tells that domain from `fake_a` or `fake_b`.
        """
        terms: Named = {}
        for d in "ab":
            if d in self.judged:
                terms |= self.discriminator_gan_loss(d, results[d], results[f"fake_{d}"], step)
        if not terms:
            raise NotImplementedError
        return terms

    def pictures(self, results: Named) -> Mapping[str, Named]:
        """For each preview, its labelled rows of images in [-1, 1]."""
        return {"a_to_b": self.usual_rows(results, "a", "b")}

    # What it may call.

    def add_discriminator(
        self, name: str, *, sees: str, given: str | None = None, choice: Choice | None = None
    ) -> None:
        """Add a discriminator for the domain `sees`, "a" or "b", conditioned on any `given`.

        In a run with a critic, that takes the place of the one which is named as its domain.
        """
        channels, *sides = self.spec.shape_of(sees)
        height, width = (min(side, self.config.crop or side) for side in sides)
        shape = channels, height, width
        self.judged[name] = sees
        if self.config.critic is not None and name == sees:
            critic = Critic(self.config.critic, shape=shape, condition=ConditionSpec())
            for reader in _readers(self.model):
                reader.require_fit(critic.pyramid)
            setattr(self, _CRITICS[sees], critic)
            return
        grid = self.spec.shape_of(given)[0] if given else 0
        if (choice := choice or self.config.discriminator) is None:
            raise UserError(
                f"This method needs a discriminator for {name}. Leave discriminator out, and add "
                "critic=null."
            )
        self.discriminators[name] = choice.build(shape=shape, condition=ConditionSpec(grid=grid))
        kind = self.config.discriminator_initialization or self.config.initialization
        initialize(self.discriminators[name], kind)
        if self.config.pool:
            self.pools[name] = ImagePool(self.config.pool, (grid + shape[0], *shape[1:]))

    def adversary(self, name: str) -> Adversary:
        """What judges pictures under this name: by default, the discriminator that was added."""
        config = self.config
        if name not in self.discriminators:
            critic = getattr(self, _CRITICS[name])
            return Pretrained(critic, weight=config.weights.adversarial, name=f"critic of {name}")
        # Least squares is halved in its own paper, and not in those on translation.
        whole = 2 if config.loss == "lsgan" else 1
        return FromScratch(
            self.discriminators[name],
            OBJECTIVES[config.loss],
            weight=whole * config.weights.adversarial,
            loss_weight=whole * config.weights.discriminator,
            augmentations=config.augment,
            pool=cast(ImagePool, self.pools[name]) if name in self.pools else None,
            in_one_pass=True,
        )

    def generator_gan_loss(
        self, name: str, fake: Tensor, step: Step, given: Tensor | None = None
    ) -> Tensor:
        """The generators' weighted adversarial loss, from the discriminator `name` on `fake`."""
        # No discriminator's objective here compares with real pictures, so the fakes stand in.
        real = fake if name in self.discriminators else step.kept(name)
        terms = self.adversary(name).generator_terms(real, fake, Condition(grid=given), step)
        return torch.stack(list(terms.values())).sum()

    def discriminator_gan_loss(
        self, name: str, real: Tensor, fake: Tensor, step: Step, given: Tensor | None = None
    ) -> Named:
        """The two weighted terms of the discriminator `name`: NAME_real and NAME_fake."""
        loss = self.adversary(name).loss(real, fake, Condition(grid=given), step)
        return {f"{name}_{side}": term for side, term in loss.terms.items()}

    @staticmethod
    def together(network: nn.Module, *batches: Tensor, **options: Any) -> list[Any]:
        """What `network` gives for each batch, from one pass unless batch norm would mix them."""
        if len(batches) == 1 or batch_norms(network):
            return [network(batch, **options) for batch in batches]
        sizes = [len(batch) for batch in batches]
        return _split_batch(network(torch.cat(batches), **options), sizes)

    def like(self, domain: str, images: Tensor) -> Tensor:
        """`images` with the channels of a domain, for a network that reads that one."""
        return as_channels(images, self.spec.shape_of(domain)[0])

    def usual_rows(self, results: Named, source: str, target: str) -> Named:
        """Preview rows for whichever of `fake_b`, `cycle_a` and `same_b` exist, or in reverse."""
        real = "target" if self.reads == "pairs" else f"real {target.upper()}"
        keys = {
            "input": source,
            "result": f"fake_{target}",
            "cycle": f"cycle_{source}",
            real: target,
            "identity": f"same_{target}",
        }
        return {label: results[key] for label, key in keys.items() if key in results}

    # What the engine calls.

    @classmethod
    def defaults(cls, spec: PairSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.from_scratch(spec, budget, UnpairedChoices.of(overrides)).tree()

    @classmethod
    def largest_side(cls, budget: Budget, overrides: Overrides) -> int | None:
        if not cls.prefers_critic:
            return None
        return sizing.largest_side(budget, UnpairedChoices.of(overrides))

    @classmethod
    def inherited(cls, settings: Tree, spec: PairSpec) -> Tree:
        """A generator goes on against its own kind of adversary. A restorer may have had none."""
        is_open = restores(spec) or UnpairedChoices.of(settings).network in sizing.RETOUCHERS
        if is_open and not settings.get("discriminator"):
            return settings
        return merge({"critic": None}, settings)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        groups: dict[str, Sequence[nn.Module]] = {"generator": [self.model, self.helpers]}
        if self.judged:
            trained = [self.adversary(name).trained for name in self.judged]
            groups["discriminator"] = [*trained, self.pools]
        return groups

    def survey(self, batches: Iterable[Batch]) -> None:
        for direction, network in self.model.named_children():
            for reader in _readers(network):
                assert self.critic is not None
                reader.take(self.critic.pyramid, (batch[direction[0]] for batch in batches))
        for name, domain in self.judged.items():
            self.adversary(name).survey(batch[domain] for batch in batches)

    def phases(self) -> Sequence[Phase]:
        losses = {"generator": self._generator_loss, "discriminator": self._discriminator_loss}
        return [Phase(name, loss, name) for name, loss in losses.items() if name in self.groups()]

    def _generator_loss(self, batch: Batch, step: Step) -> Loss:
        results = self._results(self.cropped(batch, step), step)
        for name, value in results.items():
            step.keep(name, value)
        return Loss(self.generator_losses(results, step))

    def cropped(self, batch: Batch, step: Step) -> Batch:
        """Cut each row of a batch to the setting `crop`, with A and B at one place."""
        if self.config.crop is None:
            return batch
        both = random_crop(torch.cat([batch["a"], batch["b"]], 1), self.config.crop, step.noise)
        return {"a": both[:, : batch["a"].shape[1]], "b": both[:, batch["a"].shape[1] :]}

    def _discriminator_loss(self, batch: Batch, step: Step) -> Loss:
        return Loss(self.discriminator_losses(dict(step.all_kept), step))

    def _results(self, batch: Batch, step: Step) -> Named:
        own = batch["a"][:, : self.spec.channels]  # without any neighbouring slices
        return {"a": own, "b": batch["b"], **self.generate(batch["a"], batch["b"], step)}

    def after_update(self, group: str, *, applied: bool) -> None:
        if group == "discriminator":
            for name in self.judged:
                self.adversary(name).after_update(applied=applied)
        elif applied:
            for network in self.groups()[group]:
                refresh_spectral_norms(network)

    def refit(self, batch: Batch, step: Step) -> None:
        self._results(batch, step)

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        """Mean differences on a 0..1 scale: `change` from the input, and `l1` from the target."""
        result = self.translated(batch["a"], step)
        if not self.spec.domains.values_b:
            result = result.clamp(-1, 1)
        untouched = self.like("b", batch["a"][:, : self.spec.channels])
        errors = {"change": (result - untouched).abs().mean() / 2}
        if self.spec.domains.paired:
            errors["l1"] = (result - batch["b"]).abs().mean() / 2
        return errors | health.moments("drawn", result) | health.moments("real", batch["b"])

    def summarize(self, means: Mapping[str, Any]) -> Mapping[str, float]:
        return health.with_variety(means, health.spread(means, "drawn"))

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        remedy = "Lower weights.adversarial, or optimizers.generator.lr."
        if "discriminator" not in self.groups():  # a mean is rightly less varied than its targets
            return {}
        return health.collapsed_modes(rows, remedy) | health.won_discriminator(rows)

    def translated(self, a: Tensor, step: Step) -> Tensor:
        """What the exported model makes of `a`."""
        return self.model.a_to_b(a)

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        pictures = self.pictures(self._results(batch, step))
        return {name: sheet_of(rows, self.spec) for name, rows in pictures.items()}


def _readers(network: nn.Module) -> list[Reader]:
    return [part for part in network.modules() if isinstance(part, Reader)]


def _require_use(config: Translation.Config, model: Translating) -> None:
    """Refuse the settings that contradict each other."""
    if config.critic is None and _readers(model):
        raise UserError(
            "The retoucher learns from the pretrained critic, which this run lacks. Choose another "
            "model.network; or add critic.stages=3 and discriminator=null, with a "
            "weights.adversarial above 0."
        )
    if config.critic is not None:
        keys = "discriminator", "pool", "augment"
        is_set = {key: bool(getattr(config, key)) for key in keys}
        is_set["weights.discriminator"] = config.weights.discriminator != Weights().discriminator
        refuse_beside_a_critic(is_set)
    if config.crop and model.is_tied_to_size:
        raise UserError("This network takes only whole pictures. Set crop=null.")


def sheet_of(rows: Named, spec: PairSpec) -> Sheet:
    """Labelled rows of pictures in [-1, 1], from either domain."""
    values = spec.values_of("a"), spec.values_of("b")
    seen = [shown((row[:_PREVIEWED] + 1) / 2, *values) for row in rows.values()]
    channels = max(row.shape[1] for row in seen)
    images = torch.cat([as_channels(row, channels) for row in seen])
    return Sheet(images, len(images) // len(rows), list(rows))


def _split_batch(output: Any, sizes: list[int]) -> list[Any]:
    """Nested lists of tensors, cut along the batch."""
    if isinstance(output, Tensor):
        return list(output.split(sizes))
    return list(zip(*(_split_batch(item, sizes) for item in output), strict=True))
