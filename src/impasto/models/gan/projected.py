"""The pretrained critic of a GAN, with the anchor that ties its noise to training pictures."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Step
from impasto.core.specs import DataSpec
from impasto.models.gan.anchor import Anchor
from impasto.nn.adversary.pretrained import Pretrained
from impasto.nn.augment import Augmentation
from impasto.nn.critic import Critic, Views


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
        augmentations: Sequence[Augmentation],
    ) -> None:
        super().__init__()
        self.noise_width, self.described = noise_width, anchor.width if anchor else 0
        if self.described > noise_width:
            raise UserError(
                f"anchor.layout and anchor.look take {self.described} numbers of the noise, but "
                f"model.noise_width is {noise_width}. Raise that, or lower those two."
            )
        with_description = replace(condition, vector=condition.vector + self.described)
        self.critic = Critic(critic, shape=spec.shape, condition=with_description)
        self.anchor = anchor and Anchor(anchor, spec, sum(self.critic.pyramid.widths))
        self.adversary = Pretrained(self.critic, augmentations=augmentations)

    def survey(self, batches: Iterable[Batch]) -> None:
        """Measure the anchor, once the critic's own features have been."""
        if self.anchor:
            self.anchor.measure((batch, self.critic.views(batch["image"])) for batch in batches)

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        return {"anchor_share": self.anchor.share(step, total)} if self.anchor else {}

    def generator_loss(
        self, batch: Batch, condition: Condition, step: Step, draw: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Give the images that `draw` makes of partly anchored noise, and their loss's terms."""
        real = self.adversary.look(batch["image"], step)
        normal, is_anchored = self._noise(batch, real.views, step)
        images = draw(normal)
        step.keep("description", self._description(normal, is_anchored))
        condition = self.with_kept_description(condition, step)
        terms, views = self.adversary.judge(real, images, condition, step)
        if self.anchor:
            errors = self.anchor.errors(images, batch["image"], views, real.views)
            terms |= {name: (error * is_anchored[:, 0]).mean() for name, error in errors.items()}
        return images, terms

    def with_kept_description(self, condition: Condition, step: Step) -> Condition:
        """Add to a condition the descriptions that this step's fakes were drawn from."""
        return _extended(condition, step.kept("description"))

    def real_scores(self, batch: Batch, condition: Condition, step: Step) -> Tensor:
        """Score real pictures under their own descriptions, as training does."""
        views = self.adversary.look(batch["image"], step).views
        description = self._description(*self._noise(batch, views, step))
        return self.critic(views, _extended(condition, description))

    def _noise(self, batch: Batch, views: Views, step: Step) -> tuple[Tensor, Tensor]:
        """The generator's input (B, D), and which of its rows describe their picture (B, 1)."""
        normal = step.noise.normal(self.noise_width)
        is_anchored = step.noise.uniform(1) < step.values.get("anchor_share", 0)
        if self.anchor:
            normal = torch.where(is_anchored, self.anchor.described(normal, batch, views), normal)
        return normal, is_anchored

    def _description(self, normal: Tensor, is_anchored: Tensor) -> Tensor:
        """Faint beside the class, or the heads would learn each picture by it."""
        return 0.3 * normal[:, : self.described] * is_anchored


def _extended(condition: Condition, description: Tensor) -> Condition:
    if condition.vector is not None:
        return Condition(torch.cat([condition.vector, description], 1))
    return Condition(description if description.shape[1] else None)
