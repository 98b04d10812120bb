"""When a run learns from the pretrained critic, and how the critic's heads are trained."""

from impasto.core.choices import Switch
from impasto.core.settings import Tree
from impasto.core.specs import DataSpec
from impasto.nn.optimizer_defaults import muon

_SMALLEST_SIDE = 48


def sees_shapes_in(spec: DataSpec) -> bool:
    """Whether the backbone's third stage gets three positions a side. Thumbnails give it fewer.

    Nor does it know channels that are neither grey nor colours.
    """
    if spec.values and not (spec.channels in (1, 3) or spec.values.file.rgb):
        return False
    return spec.side >= _SMALLEST_SIDE and min(spec.height, spec.width) >= _SMALLEST_SIDE / 2


def has_critic(switch: Switch, spec: DataSpec) -> bool:
    """Decide by the setting `critic` if it is given, and otherwise by the pictures."""
    return sees_shapes_in(spec) if switch == "auto" else switch == "on"


def optimizer(lr: float) -> Tree:
    """For the heads. Muon bounds their steps, and did better than Adam with spectral norm."""
    return muon(float(f"{lr:.2g}"), is_small=True, momentum=0.5, betas=[0.0, 0.99], clip_norm=None)
