"""The adversary whose whole network starts from random weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from impasto.core.batch_norm import batch_norms
from impasto.core.condition import Condition
from impasto.core.phases import Loss, Step
from impasto.nn.adversarial import Objective
from impasto.nn.adversary.contract import Adversary
from impasto.nn.adversary.image_pool import ImagePool
from impasto.nn.augment import Augmentation, augment


class FromScratch(Adversary):
    """Plays with a discriminator `network(pictures, condition)`.

    The network gives scores (B, ...), or a list of such maps, whose losses are summed.

    Args:
        weight: Of the generator's adversarial term.
        loss_weight: Of the network's own terms.
        augmentations: Applied to all that the network sees, and alike to a condition's grid.
        pool: Earlier fakes, with their grids, that the network also learns from.
        rescaled: Brings pictures into the range that the network reads.
        in_one_pass: Score real and fake pictures as one batch, unless batch norm would mix them.
    """

    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        *,
        weight: float = 1.0,
        loss_weight: float = 1.0,
        augmentations: Sequence[Augmentation] = (),
        pool: ImagePool | None = None,
        rescaled: Callable[[Tensor], Tensor] | None = None,
        in_one_pass: bool = False,
    ) -> None:
        self.trained, self.objective, self.weight = network, objective, weight
        self.loss_weight = loss_weight
        self.augmentations, self.pool, self.rescaled = augmentations, pool, rescaled
        self.in_one_pass = in_one_pass and not batch_norms(network)

    def generator_terms(
        self, real: Tensor, fake: Tensor, condition: Condition, step: Step
    ) -> dict[str, Tensor]:
        of_fake = self._maps(self._shown(_on_grid(fake, condition), step), condition)
        if self.objective.is_relativistic:  # the other objectives need no pass over real pictures
            of_real = self._maps(self._shown(_on_grid(real, condition), step), condition)
            swapped = self._discriminator_terms(of_fake, of_real)
            return {"adversarial": self.weight * (swapped["real"] + swapped["fake"])}
        losses = [self.objective.generator(scores).mean() for scores in of_fake]
        return {"adversarial": self.weight * _summed(losses)}

    def loss(self, real: Tensor, fake: Tensor, condition: Condition, step: Step) -> Loss:
        real, fake = _on_grid(real, condition), _on_grid(fake, condition)
        if self.pool is not None:
            fake = self.pool.exchange(fake, step.noise)
        fake, real = self._shown(fake, step), self._shown(real, step)
        if self.in_one_pass and condition.vector is None:
            maps = self._maps(torch.cat([real, fake]), condition)
            of_real, of_fake = zip(*(scores.chunk(2) for scores in maps), strict=True)
        else:
            of_fake, of_real = self._maps(fake, condition), self._maps(real, condition)
        scores = {"real_score": of_real[0].mean(), "fake_score": of_fake[0].mean()}
        terms = self._discriminator_terms(of_real, of_fake)
        return Loss({side: self.loss_weight * term for side, term in terms.items()}, scores)

    def scores(self, pictures: Tensor, condition: Condition, step: Step) -> Tensor:
        """Score pictures. Of a network with several maps of scores, this is the first."""
        return self._maps(self._shown(_on_grid(pictures, condition), step), condition)[0]

    def after_update(self, *, applied: bool) -> None:
        super().after_update(applied=applied)
        if self.pool is not None:
            self.pool.commit(applied=applied)

    def _shown(self, pictures: Tensor, step: Step) -> Tensor:
        pictures = augment(pictures, self.augmentations, step.noise)
        return pictures if self.rescaled is None else self.rescaled(pictures)

    def _maps(self, shown: Tensor, condition: Condition) -> tuple[Tensor, ...]:
        """Run the network on pictures whose first channels are the condition's grid, if any."""
        if condition.grid is not None:
            channels = condition.grid.shape[1]
            condition, shown = replace(condition, grid=shown[:, :channels]), shown[:, channels:]
        maps = self.trained(shown, condition)
        if isinstance(maps, Tensor):
            maps = [maps]
        return tuple(scores.float() for scores in maps)

    def _discriminator_terms(
        self, real: Sequence[Tensor], fake: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        each = [self.objective.discriminator_terms(*pair) for pair in zip(real, fake, strict=True)]
        return {side: _summed([terms[side] for terms in each]) for side in ("real", "fake")}


def _on_grid(pictures: Tensor, condition: Condition) -> Tensor:
    """Join pictures to their condition's grid, so that both are stored and augmented as one."""
    return pictures if condition.grid is None else torch.cat([condition.grid, pictures], 1)


def _summed(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], start=terms[0])
