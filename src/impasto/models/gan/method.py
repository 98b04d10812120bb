"""What the ways of training a GAN have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe_monitoring import Row
from impasto.evaluation import health
from impasto.models.gan.anchor import Anchor
from impasto.models.gan.model import Gan
from impasto.nn.adversary.contract import Adversary
from impasto.nn.conditioners import Conditioner


class Terms(NamedTuple):
    by_name: dict[str, Tensor]
    fakes: Callable[[], Tensor]
    """Gives whole pictures (B, C, H, W) with their graph. A method may have yet to draw them."""


class Method(ABC):
    """Gives the losses of a GAN's two players. It holds no weights: the recipe does.

    Args:
        model: The generator.
        conditioner: The adversary's own embedding of classes or texts.
    """

    steadying_setting: str
    """What a warning of mode collapse advises to raise."""
    anchor: Anchor | None = None

    def __init__(self, model: Gan, conditioner: Conditioner, adversary: Adversary) -> None:
        self.model, self.conditioner, self.adversary = model, conditioner, adversary

    @abstractmethod
    def generator_terms(self, batch: Batch, step: Step) -> Terms:
        """The generator's weighted terms."""

    @abstractmethod
    def discriminator_loss(self, batch: Batch, step: Step) -> Loss:
        """The adversary's loss, on the batch and on `fakes`."""

    @abstractmethod
    def real_scores(self, batch: Batch, step: Step) -> Tensor:
        """Score real pictures as training does."""

    def fakes(self, batch: Batch, step: Step) -> Tensor:
        """The fakes that this step has kept, or else new ones. They have no gradient."""
        return step.reuse("fake", lambda: self.model.draw(step.noise, self.conditioner.read(batch)))

    def generator_networks(self) -> list[nn.Module]:
        """The generator, as the parts that training calls."""
        return [self.model.network]

    def adversary_networks(self) -> list[nn.Module]:
        return [self.adversary.trained]

    def encoded(self, examples: Any, device: torch.device) -> Any:
        """The training examples, with whatever is computed once for each."""
        return examples

    def survey(self, batches: Iterable[Batch]) -> None:
        """Measure real pictures, before a new run's first step."""
        self.adversary.survey(batch["image"] for batch in batches)

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        return {"anchor_share": self.anchor.share(step, total)} if self.anchor else {}

    def extra_phases(self) -> Sequence[Phase]:
        """Updates that follow those of the generator and the discriminator."""
        return []

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.won_discriminator(rows)
