"""When a run gets a critic without asking for one, and what it is told if it does not."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from importlib.util import find_spec

from impasto.core.errors import UserError, listed
from impasto.core.settings import Tree, flatten, lookup
from impasto.core.specs import DataSpec
from impasto.nn.optimizer_defaults import muon

RATES = tuple(
    f"optimizers.*.{key}"
    for key in ("lr", "schedule", "clip_norm", "betas", "eps", "weight_decay", "momentum")
)
"""The settings of an optimizer that Muon takes too."""
_SMALLEST_SIDE = 48
_NOT_INSTALLED = (
    "Pictures of this size come out far better with a pretrained network as the critic. "
    "This run does without, as that needs: pip install 'impasto[hub]'"
)


def sees_shapes_in(spec: DataSpec) -> bool:
    """Whether the backbone's third stage gets three positions a side. Thumbnails give it fewer.

    Nor does it know channels that are neither grey nor colours.
    """
    if spec.values and not (spec.channels in (1, 3) or spec.values.file.rgb):
        return False
    return spec.side >= _SMALLEST_SIDE and min(spec.height, spec.width) >= _SMALLEST_SIDE / 2


def is_installed() -> bool:
    return find_spec("transformers") is not None


def names_any(
    given: Tree, sections: Iterable[str], *, but: Iterable[str] = (), network: str = ""
) -> bool:
    """Whether a setting in one of `sections` is given, other than those, or that network's name."""

    def is_among(key: str, rules: Iterable[str]) -> bool:
        return any(fnmatchcase(f"{key}.", f"{rule}.*") for rule in rules)

    named = (key for key, value in flatten(given) if value not in (None, network))
    return any(is_among(key, sections) and not is_among(key, but) for key in named)


def is_wanted(given: Tree, *, is_ruled_out: bool, spec: DataSpec | None = None) -> bool:
    """Whether the user's settings ask for a critic, or leave it open where it pays.

    `is_ruled_out` says that they name something which only training without one has.
    """
    if "critic" in given:
        return given["critic"] is not None
    return not is_ruled_out and is_installed() and (spec is None or sees_shapes_in(spec))


def optimizer(lr: float) -> Tree:
    """For the heads. Muon bounds their steps, and did better than Adam with spectral norm."""
    return muon(float(f"{lr:.2g}"), is_small=True, momentum=0.5, betas=[0.0, 0.99], clip_norm=None)


def advice(given: Tree, spec: DataSpec, *, is_taken: bool) -> list[str]:
    """Why a run has no critic, where one would pay and the user has not declined it.

    The base install is told what it misses and is not refused, as its programs must keep working.
    """
    if is_taken or "critic" in given or not sees_shapes_in(spec):
        return []
    if not is_installed():
        return [_NOT_INSTALLED]
    if lookup(given, "train.init"):  # the settings are the model's own
        return []
    return [
        "Some of these settings belong to training from scratch, so this run has no pretrained "
        "critic. On photographs one does far better: leave them out for it, or add critic=null to "
        "go without this note."
    ]


def refuse_beside_a_critic(is_set: Mapping[str, bool]) -> None:
    if keys := [key for key, is_unfit in is_set.items() if is_unfit]:
        raise UserError(
            f"With a critic, {listed(keys)} cannot be set: it has heads and a loss of its own. "
            "Leave that out, or train from scratch with critic=null."
        )
