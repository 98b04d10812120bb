"""Training a GAN, by one of its methods: with sketches, with a critic, or with a discriminator."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from impasto.core.choices import Overrides
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget, ConditionKind, DataSpec
from impasto.core.text import TextSettings
from impasto.evaluation import health
from impasto.models.gan import growing, sizing
from impasto.models.gan.anchor import Anchor
from impasto.models.gan.method import Method
from impasto.models.gan.model import Gan
from impasto.models.gan.sketch.generator import SketchGenerator
from impasto.models.gan.sketch.method import SketchSettings, WithSketches
from impasto.models.gan.with_critic import WithCritic
from impasto.models.gan.with_discriminator import (
    DiscriminatorSettings,
    WithDiscriminator,
    refuse_discriminator_settings,
)
from impasto.nn.augment import Augmentation
from impasto.nn.conditioners import build_conditioner
from impasto.nn.critic import Critic
from impasto.nn.growing import widened
from impasto.nn.initialization import Initialization, initialize
from impasto.nn.spectral import STEPS_TO_SETTLE, refresh_spectral_norms


class _SharedSettings(Settings):
    condition: ConditionKind = "auto"
    """auto, none, class or text. auto takes captions if there are any, else class folders."""
    text: TextSettings = default({})
    model: Gan.Config = default({})
    initialization: Initialization = "default"
    """Both networks' own; orthogonal; normal; or xavier_ or kaiming_, uniform or normal."""
    augment: tuple[Augmentation, ...] = ()
    """Any of color, translation and cutout, on all that the discriminator sees."""
    critic: Critic.Config | None = None
    """Learn from a frozen pretrained network. null trains a `discriminator` from scratch."""
    anchor: Anchor.Config | None = None
    """With a critic: tie the noise to the training pictures, against mode collapse."""
    sketch: SketchSettings | None = None
    """With model.network=sketch: how its painter is trained."""


class GanRecipe(Recipe):
    """Images from a generative adversarial network, which samples in a single pass."""

    class Config(DiscriminatorSettings, _SharedSettings):
        pass

    adjustable = (
        *("d_steps", "r1", "penalty", "augment", "mismatch", "reuse_fakes"),
        *("critic.backbone", "critic.jitter", "anchor.*_weight", "anchor.final", "anchor.noise"),
        *("sketch.perceptual", "sketch.every", "model.network.emphasis"),
    )
    switch = "critic"
    growing = ("network.widths", "network.painter", "network.thin")
    previews_live = True
    is_replayable = True
    model: Gan

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.gan(spec, budget, sizing.GanChoices.of(overrides)).tree()

    @classmethod
    def largest_side(cls, budget: Budget, overrides: Overrides) -> int | None:
        return sizing.largest_side(budget, sizing.GanChoices.of(overrides))

    @classmethod
    def inherited(cls, settings: Overrides, spec: DataSpec) -> Tree:
        """A generator goes on against its own kind of adversary. One that sketches may grow."""
        network = sizing.GanChoices.of(settings).network
        if network in ("residual", "biggan_deep"):
            return {**settings, "critic": None}
        if network == "sketch":
            return {**settings, "data": {**settings["data"], "size": "auto"}}
        return dict(settings)

    @classmethod
    def grown(cls, settings: Tree, source: DataSpec, spec: DataSpec, budget: Budget) -> Tree:
        network = settings["model"]["network"]
        if network["type"] not in growing.GROWING:
            return settings
        if spec.condition != source.condition:
            network = {key: value for key, value in network.items() if key != "emphasis"}
        network = growing.grown(network, spec.side / source.side, budget)
        return settings | {"model": settings["model"] | {"network": network}}

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.model = Gan(config.model, spec)
        self.conditioner = build_conditioner(spec, config.model.conditioner)
        self.method = self._build_method(config, spec)
        initialize(self.model.network, config.initialization)
        initialize(nn.ModuleList(self.method.adversary_networks()), config.initialization)

    def _build_method(self, config: Config, spec: DataSpec) -> Method:
        """Build the method that `critic` chooses, and keep its networks as the recipe's own."""
        is_sketch = isinstance(self.model.network, SketchGenerator)
        if is_sketch and (config.critic is None or config.sketch is None):
            raise UserError(
                "model.network=sketch needs a critic and its sketch settings. Leave out the one "
                "that is null, or choose model.network=thin."
            )
        if config.sketch is not None and not is_sketch:
            raise UserError("The settings under sketch need model.network=sketch. Leave them out.")
        if config.critic is not None:
            refuse_discriminator_settings(config)
            shared = config.critic, config.anchor, config.augment
            method: WithSketches | WithCritic
            if config.sketch is not None:
                method = WithSketches(self.model, self.conditioner, config.sketch, *shared)
            else:
                method = WithCritic(self.model, self.conditioner, *shared)
            self.projected = method.networks
            return method
        if config.anchor is not None:
            raise UserError("anchor needs a critic. Leave it out, or add critic.stages=3.")
        if config.discriminator is None:
            raise UserError("discriminator=null needs a critic. Add critic.stages=3.")
        condition = self.conditioner.spec
        self.discriminator = config.discriminator.build(shape=spec.shape, condition=condition)
        return WithDiscriminator(
            self.model, self.conditioner, self.discriminator, config, config.augment
        )

    def weights_from(self, source: Gan) -> dict[str, Tensor]:
        weights = super().weights_from(source)
        kind, ours = self.config.model.network.type, self.model.network
        if kind not in growing.GROWING or source.spec.channels != self.model.spec.channels:
            return weights
        network = {key: weights.pop(f"network.{key}") for key in source.network.state_dict()}
        # A thin generator's weights are not laid out for widening: it only gains levels.
        network = widened(ours, network) if kind == "sketch" else ours.state_dict() | network
        return weights | {f"network.{key}": weight for key, weight in network.items()}

    def carried(self) -> Sequence[str]:
        if self.config.critic is None:
            return ()
        names = {network: name for name, network in self.named_modules()}
        return [names[network] for network in self.groups()["discriminator"]]

    def encoded(self, examples: Any, device: torch.device, *, trains: bool) -> Any:
        return self.method.encoded(examples, device) if trains else examples

    def survey(self, batches: Iterable[Batch]) -> None:
        self.method.survey(batches)

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        return self.method.scheduled(step, total)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {
            "generator": [*self.method.generator_networks(), self.model.conditioner],
            "discriminator": [*self.method.adversary_networks(), self.conditioner],
        }

    def phases(self) -> Sequence[Phase]:
        """The generator goes first, so that its images serve the discriminator at no extra cost."""
        return [
            Phase("generator", self._generator_loss, "generator", every=self.config.d_steps),
            Phase("discriminator", self._discriminator_loss, "discriminator"),
            *self.method.extra_phases(),
        ]

    def _generator_loss(self, batch: Batch, step: Step) -> Loss:
        terms, fakes = self.method.generator_terms(batch, step)
        if type(self).extra_generator_losses is GanRecipe.extra_generator_losses:
            return Loss(terms)
        return Loss({**terms, **self.extra_generator_losses(fakes(), batch, step)})

    def _discriminator_loss(self, batch: Batch, step: Step) -> Loss:
        loss = self.method.discriminator_loss(batch, step)
        if type(self).extra_discriminator_losses is GanRecipe.extra_discriminator_losses:
            return loss
        extra = self.extra_discriminator_losses(self.method.fakes(batch, step), batch, step)
        return Loss({**loss.terms, **extra}, loss.metrics)

    def extra_generator_losses(
        self, fakes: Tensor, batch: Batch, step: Step
    ) -> Mapping[str, Tensor]:
        """A subclass's own terms, by name. `fakes` are (B, C, H, W), like `batch["image"]`."""
        return {}

    def extra_discriminator_losses(
        self, fakes: Tensor, batch: Batch, step: Step
    ) -> Mapping[str, Tensor]:
        """A subclass's own terms for the discriminator's update. `fakes` have no gradient."""
        return {}

    def after_update(self, group: str, *, applied: bool) -> None:
        if group == "discriminator":
            self.method.adversary.after_update(applied=applied)
        elif applied:
            refresh_spectral_norms(self.model)

    def after_averaging(self) -> None:
        refresh_spectral_norms(self.model, STEPS_TO_SETTLE)

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        """A `real_score` far below that of training shows a discriminator that knows its data."""
        request = self.conditioner.read(batch)
        one = self.model.draw(step.noise, request).clamp(-1, 1)
        other = self.model.draw(step.noise, request).clamp(-1, 1)
        return {
            "real_score": self.method.real_scores(batch, step).mean(),
            "drawn variance": (one - other).square().mean() / 2,
            **health.moments("real", batch["image"]),
        }

    def summarize(self, means: Mapping[str, Any]) -> Mapping[str, float]:
        """`variety` comes from two draws for one class or text: one picture for each is none."""
        return health.with_variety(means, float(means["drawn variance"]) ** 0.5)

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        steadier = self.method.steadying_setting
        remedy = f"Lower optimizers.generator.lr, or raise {steadier} or train.batch_size."
        return {
            **health.collapsed_modes(rows, remedy),
            **health.memorising_discriminator(rows),
            **self.method.diagnose(rows),
        }

    def refit(self, batch: Batch, step: Step) -> None:
        self.model.draw(step.noise, self.conditioner.read(batch))

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        return {"samples": self.model.sheet(batch, self.model.draw)}
