"""The one interface through which a recipe asks "real or fake, given this condition?"."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from torch import Tensor, nn

from impasto.core.condition import Condition
from impasto.core.phases import Loss, Step
from impasto.nn.spectral import refresh_spectral_norms


class Adversary(ABC):
    """Gives the losses of both players of a GAN. Pictures are (B, C, H, W) in [-1, 1].

    It holds no state. The recipe keeps the networks as its own modules, under which names they
    are saved, and puts `trained` into the group of the discriminator's optimizer.
    """

    trained: nn.Module

    def survey(self, pictures: Iterable[Tensor]) -> None:  # noqa: B027
        """Measure batches of real pictures, before a new run's first step."""

    @abstractmethod
    def generator_terms(
        self, real: Tensor, fake: Tensor, condition: Condition, step: Step
    ) -> dict[str, Tensor]:
        """The generator's weighted terms by name, of which `adversarial` is always one."""

    @abstractmethod
    def loss(self, real: Tensor, fake: Tensor, condition: Condition, step: Step) -> Loss:
        """The adversary's own terms `real` and `fake`, and its `real_score` and `fake_score`."""

    @abstractmethod
    def scores(self, pictures: Tensor, condition: Condition, step: Step) -> Tensor:
        """Scores (B, ...), which are high for pictures that look real."""

    def after_update(self, *, applied: bool) -> None:
        """Called after each of its own updates. A skipped one is not `applied`."""
        if applied:
            refresh_spectral_norms(self.trained)
