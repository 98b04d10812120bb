"""Reconstructions before an adversary, for the autoencoder and the VQGAN."""

from torch import Tensor

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.phases import Batch, Loss, Step
from impasto.core.specs import DataSpec
from impasto.nn.adversary.contract import Adversary
from impasto.nn.critic import Critic


def cropped_shape(spec: DataSpec, crop: int | None) -> tuple[int, int, int]:
    height, width = (min(side, crop or side) for side in spec.shape[1:])
    return spec.channels, height, width


def critic_for(config: Critic.Config, spec: DataSpec, crop: int | None) -> Critic:
    return Critic(config, shape=cropped_shape(spec, crop), condition=ConditionSpec())


def keep_reconstructions(crops: Tensor, reconstructions: Tensor, step: Step) -> None:
    """Hand this step's pictures to `loss_on_reconstructions`."""
    step.keep("real", crops)
    step.keep("fake", reconstructions)


def loss_on_reconstructions(adversary: Adversary, batch: Batch, step: Step) -> Loss:
    """The adversary's own loss, on the crops and reconstructions that were kept in this step."""
    return adversary.loss(step.kept("real"), step.kept("fake"), Condition(), step)
