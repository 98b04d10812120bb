"""When a run gets a critic without asking for one."""

from importlib.util import find_spec

from impasto.core.settings import Tree
from impasto.core.specs import DataSpec

_SMALLEST_SIDE = 48


def sees_shapes_in(spec: DataSpec) -> bool:
    """Whether the backbone's third stage gets three positions a side. Thumbnails give it fewer."""
    return spec.side >= _SMALLEST_SIDE and min(spec.height, spec.width) >= _SMALLEST_SIDE / 2


def is_installed() -> bool:
    return find_spec("transformers") is not None


def is_wanted(given: Tree, *, is_ruled_out: bool, spec: DataSpec | None = None) -> bool:
    """Whether the user's settings ask for a critic, or leave it open where it pays.

    `is_ruled_out` says that they name something which only training without one has.
    """
    if "critic" in given:
        return given["critic"] is not None
    return not is_ruled_out and is_installed() and (spec is None or sees_shapes_in(spec))


def advice(given: Tree, spec: DataSpec) -> list[str]:
    """For a run without a critic: a word on the extra, if only that is missing.

    The base install is told what it misses and is not refused, as its programs must keep working.
    """
    if "critic" in given or is_installed() or not sees_shapes_in(spec):
        return []
    return [
        "Pictures of this size come out far better with a pretrained network as the critic. "
        "This run does without, as that needs: pip install 'impasto[hub]'"
    ]
