"""Reconstructions before a pretrained critic, for the autoencoder and the VQGAN."""

from impasto.core.condition import ConditionSpec
from impasto.core.specs import DataSpec
from impasto.nn.critic.critic import Critic


def cropped_shape(spec: DataSpec, crop: int | None) -> tuple[int, int, int]:
    height, width = (min(side, crop or side) for side in spec.shape[1:])
    return spec.channels, height, width


def critic_for(config: Critic.Config | None, spec: DataSpec, crop: int | None) -> Critic | None:
    if config is None:
        return None
    return Critic(config, shape=cropped_shape(spec, crop), condition=ConditionSpec())
