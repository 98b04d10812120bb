"""The adversary whose heads read a frozen, pretrained network's features."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from impasto.core.condition import Condition
from impasto.core.phases import Loss, Step
from impasto.nn.adversarial import OBJECTIVES
from impasto.nn.adversary.contract import Adversary
from impasto.nn.augment import Augmentation, Jitter, augment
from impasto.nn.critic import Critic, Views, feature_distance


class Look(NamedTuple):
    """The critic's views of real pictures, and the jitter that the fakes must get too."""

    views: Views
    jitter: Jitter


class Pretrained(Adversary):
    """Plays with a `Critic`. Its backbone runs once a step on each side, for both updates.

    Args:
        weight: Of the generator's adversarial terms.
        perceptual: Weight of the distance between the features of each fake and its real picture.
        augmentations: Applied before the critic's own jitter.
        name: Tells this one's kept tensors from those of another in the same recipe.
    """

    def __init__(
        self,
        critic: Critic,
        *,
        weight: float = 1.0,
        perceptual: float = 0.0,
        augmentations: Sequence[Augmentation] = (),
        name: str = "critic",
    ) -> None:
        self.critic, self.trained = critic, critic.heads
        self.weight, self.perceptual, self.augmentations = weight, perceptual, augmentations
        self._keys = [f"{name} view {number}" for number in range(len(critic.heads))]

    def survey(self, pictures: Iterable[Tensor]) -> None:
        self.critic.measure(pictures)

    @torch.no_grad()
    def look(self, real: Tensor, step: Step) -> Look:
        """Draw this step's jitter, and view the real pictures through it."""
        real = augment(real, self.augmentations, step.noise)
        jitter = Jitter(step.noise, self.critic.config.jitter)
        return Look(self.critic.views(jitter(real)), jitter)

    def judge(
        self, real: Look, fake: Tensor, condition: Condition, step: Step
    ) -> tuple[dict[str, Tensor], Views]:
        """Give the generator's terms, and the views of the fakes, for a caller that has looked."""
        views = self._views_of_fakes(real, fake, step)
        terms = {
            "adversarial": self.weight * self.critic.adversarial_term(views, condition),
            "overshoot": self.weight * _overshoot(fake),
        }
        if self.perceptual:
            terms["perceptual"] = self.perceptual * feature_distance(views, real.views).mean()
        return terms, views

    def generator_terms(
        self, real: Tensor, fake: Tensor, condition: Condition, step: Step
    ) -> dict[str, Tensor]:
        return self.judge(self.look(real, step), fake, condition, step)[0]

    def loss(self, real: Tensor, fake: Tensor, condition: Condition, step: Step) -> Loss:
        """The heads' hinge loss, on the views that the generator's update has kept, if it has."""
        if self._keys[0] not in step.all_kept:
            with torch.no_grad():
                self._views_of_fakes(self.look(real, step), fake, step)
        twice = Condition(None if condition.vector is None else condition.vector.repeat(2, 1))
        hinge = OBJECTIVES["hingegan"]
        means = []
        for key, head in zip(self._keys, self.critic.heads, strict=True):
            of_real, of_fake = head(step.kept(key), twice).chunk(2)
            maps = hinge.real(of_real), hinge.fake(of_fake), of_real, of_fake
            means.append(torch.stack(maps).mean((1, 2, 3)))
        on_real, on_fake, real_score, fake_score = torch.stack(means).mean(0)
        scores = {"real_score": real_score, "fake_score": fake_score}
        return Loss({"real": on_real, "fake": on_fake}, scores)

    def scores(self, pictures: Tensor, condition: Condition, step: Step) -> Tensor:
        return self.critic(self.look(pictures, step).views, condition)

    def _views_of_fakes(self, real: Look, fake: Tensor, step: Step) -> Views:
        """View the fakes as the real pictures were, and keep both sides for `loss`."""
        views = self.critic.views(real.jitter(augment(fake, self.augmentations, step.noise)))
        for key, of_real, of_fake in zip(self._keys, real.views, views, strict=True):
            step.keep(key, torch.cat([of_real, of_fake.detach()]))
        return views


def _overshoot(pictures: Tensor) -> Tensor:
    """A penalty on values beyond [-1, 1]. A tanh would never quite reach black, or white."""
    return 3 * (pictures.float().abs() - 1).relu().square().mean()
