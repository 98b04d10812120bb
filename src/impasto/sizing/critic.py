"""When a run learns from the pretrained critic, and how the critic's heads are trained."""

from collections.abc import Mapping

from impasto.core.choices import Switch
from impasto.core.errors import OfAnotherMethod, listed
from impasto.core.specs import DataSpec
from impasto.sizing.optimizers import Optimizer, adversarial_muon
from impasto.sizing.rule import Ladder, two_digits

PHOTO_SIDES = Ladder({0: 128, 3e13: 256, 1e16: 512, 5e17: 1024})
"""The side of the pictures, for models that learn their detail on crops, which is cheap."""
_SMALLEST_SIDE = 48


def suits_the_critic(spec: DataSpec) -> bool:
    """Whether the pictures are grey or in colour, and large enough for the critic to see shapes.

    Its backbone's third stage needs three positions a side, and thumbnails give it fewer.
    """
    if spec.values and not (spec.channels in (1, 3) or spec.values.file.rgb):
        return False
    return spec.side >= _SMALLEST_SIDE and min(spec.height, spec.width) >= _SMALLEST_SIDE / 2


def has_critic(switch: Switch, spec: DataSpec) -> bool:
    """Decide by the setting `critic` if it is given, and otherwise by the pictures."""
    return suits_the_critic(spec) if switch == "auto" else switch == "on"


def critic_optimizer(lr: float) -> Optimizer:
    """The optimizer of the critic's heads. Muon bounds their steps, as spectral norm would."""
    return adversarial_muon(two_digits(lr), beta1=0.0)


def refuse_beside_a_critic(is_set: Mapping[str, bool]) -> None:
    """Refuse those of a discriminator's settings, by key, that a run with a critic has set."""
    keys = [key for key in is_set if is_set[key]]
    if keys:
        raise OfAnotherMethod(
            f"With a critic, {listed(keys)} cannot be set: it has heads and a loss of its own. "
            "Leave that out, or train from scratch with critic=null."
        )
