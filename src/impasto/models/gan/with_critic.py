"""A GAN against the pretrained critic, with the anchor that ties its noise to training pictures."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from impasto.core.condition import Condition
from impasto.core.phases import Batch, Loss, Step
from impasto.models.gan.anchor import Anchor, averaged, look_distance, require_room, told
from impasto.models.gan.method import Method, Terms
from impasto.models.gan.model import Gan
from impasto.nn.adversary.pretrained import Pretrained
from impasto.nn.augment import Augmentation
from impasto.nn.conditioners import Conditioner
from impasto.nn.critic import Critic, Views

_THUMBNAIL = 16


class WithCritic(Method):
    """The method for pictures that are small enough to be drawn and criticised whole."""

    steadying_setting = "anchor.layout_weight"
    adversary: Pretrained

    def __init__(
        self,
        model: Gan,
        conditioner: Conditioner,
        critic: Critic.Config,
        anchor: Anchor.Config | None,
        augmentations: Sequence[Augmentation],
    ) -> None:
        self.noise_width = model.config.noise_width
        self.description_width = anchor.width if anchor else 0
        require_room(self.description_width, self.noise_width)
        condition = conditioner.spec
        condition = replace(condition, vector=condition.vector + self.description_width)
        self.critic = Critic(critic, shape=model.spec.shape, condition=condition)
        self.networks = nn.ModuleDict({"critic": self.critic})
        """What a checkpoint must hold of this method."""
        self.factor = max(1, round(model.spec.side / _THUMBNAIL))
        if anchor is not None:
            layout = self._thumbnails(torch.empty(1, *model.spec.shape)).numel()
            self.anchor = Anchor(anchor, model.spec, layout, sum(self.critic.pyramid.widths))
            self.networks["anchor"] = self.anchor
        super().__init__(model, conditioner, Pretrained(self.critic, augmentations=augmentations))

    def survey(self, batches: Iterable[Batch]) -> None:
        super().survey(batches)  # first, as the anchor reads the features that it scales
        if self.anchor:
            viewed = ((batch, self.critic.views(batch["image"])) for batch in batches)
            self.anchor.measure((batch, self._descriptors(batch, views)) for batch, views in viewed)

    def generator_terms(self, batch: Batch, step: Step) -> Terms:
        real = self.adversary.look(batch["image"], step)
        normal, is_anchored = self._noise(batch, real.views, step)
        fakes = self.model.draw_from(normal, self.conditioner.read(batch))
        description = told(normal, self.description_width, is_anchored)
        step.keep("fake", fakes)
        step.keep("description", description)
        terms, views = self.adversary.judge(real, fakes, self._condition(batch, description), step)
        if self.anchor:
            weights = self.anchor.config
            layout = self._thumbnails(fakes - batch["image"]).abs().mean((1, 2, 3))
            look = look_distance(views, real.views)
            terms["layout"] = weights.layout_weight * (layout * is_anchored[:, 0]).mean()
            terms["look"] = weights.look_weight * (look * is_anchored[:, 0]).mean()
        return Terms(terms, lambda: fakes)

    def discriminator_loss(self, batch: Batch, step: Step) -> Loss:
        condition = self._condition(batch, step.kept("description"))
        return self.adversary.loss(batch["image"], self.fakes(batch, step), condition, step)

    def real_scores(self, batch: Batch, step: Step) -> Tensor:
        views = self.adversary.look(batch["image"], step).views
        normal, is_anchored = self._noise(batch, views, step)
        description = told(normal, self.description_width, is_anchored)
        return self.critic(views, self._condition(batch, description))

    def _noise(self, batch: Batch, views: Views, step: Step) -> tuple[Tensor, Tensor]:
        """The generator's input (B, D), and which of its rows describe their picture (B, 1)."""
        normal = step.noise.normal(self.noise_width)
        is_anchored = step.noise.uniform(1) < step.values.get("anchor_share", 0)
        if self.anchor:
            described = self.anchor.described(normal, batch, self._descriptors(batch, views))
            normal = torch.where(is_anchored, described, normal)
        return normal, is_anchored

    def _thumbnails(self, images: Tensor) -> Tensor:
        return avg_pool2d(images, self.factor, ceil_mode=True)

    def _descriptors(self, batch: Batch, views: Views) -> Tensor:
        looks = (view.flatten(1) for view in averaged(views)[:-1])
        return torch.cat([self._thumbnails(batch["image"]).flatten(1), *looks], 1)

    def _condition(self, batch: Batch, description: Tensor) -> Condition:
        """What the critic is told: the class or the text, and then the description."""
        vector = self.conditioner.of(batch).vector
        if vector is not None:
            return Condition(torch.cat([vector, description], 1))
        return Condition(description if self.anchor else None)
