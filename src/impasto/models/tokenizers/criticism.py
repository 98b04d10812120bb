"""Reconstructions before a pretrained critic, for the autoencoder and the VQGAN."""

from torch import Tensor

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.recipe import Step
from impasto.core.specs import DataSpec
from impasto.nn.critic.critic import Critic, feature_distance, overshoot_term


def cropped_shape(spec: DataSpec, crop: int | None) -> tuple[int, int, int]:
    height, width = (min(side, crop or side) for side in spec.shape[1:])
    return spec.channels, height, width


def critic_for(config: Critic.Config | None, spec: DataSpec, crop: int | None) -> Critic | None:
    if config is None:
        return None
    return Critic(config, shape=cropped_shape(spec, crop), condition=ConditionSpec())


def critic_terms(
    critic: Critic, output: Tensor, images: Tensor, step: Step
) -> tuple[Tensor, Tensor]:
    """The adversarial and the perceptual term, from one pass of the backbone over each side."""
    real, jitter = critic.look(images, step)
    fake = critic.views(jitter(output))
    critic.keep(step, real, fake)
    adversarial = critic.adversarial_term(fake, Condition()) + overshoot_term(output)
    return adversarial, feature_distance(fake, real).mean()
