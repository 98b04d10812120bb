"""The two losses of a GAN that trains against a pretrained critic."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.recipe import Batch, Loss, Step
from impasto.core.specs import DataSpec
from impasto.models.gan.anchor import Anchor
from impasto.nn.critic.critic import Critic, Views, overshoot_term


class Projected(nn.Module):
    """The critic, and the anchor that reads its features.

    The critic is told the description that a picture was drawn from, as it is told the class
    (Casanova et al. 2021). A spotted leaf must then be answered with spots, not with any leaf.
    """

    def __init__(
        self,
        critic: Critic.Config,
        anchor: Anchor.Config | None,
        spec: DataSpec,
        *,
        noise_width: int,
        condition: ConditionSpec,
    ) -> None:
        super().__init__()
        self.noise_width, self.described = noise_width, anchor.width if anchor else 0
        if self.described > noise_width:
            raise UserError(
                f"anchor.layout and anchor.look take {self.described} numbers of the noise, but "
                f"model.noise_width is {noise_width}. Raise that, or lower those two."
            )
        told = replace(condition, vector=condition.vector + self.described)
        self.critic = Critic(critic, shape=spec.shape, condition=told)
        self.anchor = anchor and Anchor(anchor, spec, sum(self.critic.pyramid.widths))

    def survey(self, batches: Iterable[Batch]) -> None:
        self.critic.measure(batches)
        if self.anchor:
            self.anchor.measure((batch, self.critic.views(batch["image"])) for batch in batches)

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        return {"anchor_share": self.anchor.share(step, total)} if self.anchor else {}

    def generator_loss(
        self,
        batch: Batch,
        step: Step,
        condition: Condition,
        *,
        draw: Callable[[Tensor], Tensor],
        augmented: Callable[[Tensor], Tensor],
    ) -> Loss:
        """`draw` makes images of normal noise. The critic's own update reuses what it sees here."""
        critic, anchor = self.critic, self.anchor
        real, jitter = critic.look(augmented(batch["image"]), step)
        step.keep("normal", normal := self._normal(batch, real, step))
        images = draw(normal)
        fake = critic.views(jitter(augmented(images)))
        critic.keep(step, real, fake)
        terms = {
            "adversarial": critic.adversarial_term(fake, self._told(condition, normal)),
            "overshoot": overshoot_term(images),
        }
        if anchor:
            errors = anchor.errors(images, batch["image"], fake, real)
            terms |= {name: step.values["anchor_share"] * error for name, error in errors.items()}
        return Loss(terms)

    def critic_loss(self, step: Step, condition: Condition) -> Loss:
        return self.critic.loss(step, self._told(condition, step.kept("normal")))

    def real_scores(self, batch: Batch, step: Step, condition: Condition) -> Tensor:
        views, _ = self.critic.look(batch["image"], step)
        return self.critic(views, self._told(condition, self._normal(batch, views, step)))

    def _normal(self, batch: Batch, views: Views, step: Step) -> Tensor:
        normal = step.noise.normal(self.noise_width)
        return self.anchor.described(normal, batch, views) if self.anchor else normal

    def _told(self, condition: Condition, normal: Tensor) -> Condition:
        if self.anchor is None:
            return condition
        # Faint beside the class, or the heads would learn each picture by its description.
        parts = condition.vector, 0.3 * normal[:, : self.described]
        return Condition(torch.cat([part for part in parts if part is not None], 1))
