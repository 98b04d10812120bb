"""The `evaluation` section of a run's settings."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from impasto.core.settings import Settings
from impasto.engine.settings import Interval

DEFAULT_BACKBONE = "facebook/dinov2-small"
MOST_SCORED = 100_000


def _names(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class EvaluationSettings(Settings):
    metrics: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()
    """Scores of `impasto eval` to log while training; all means all that suit the model."""
    best: str | None = None
    """One such score, to choose best/ by."""
    every: Interval = "auto"
    """If there is anything to measure. auto is five times in a run."""
    samples: Annotated[int, Field(ge=2, le=MOST_SCORED)] = 256
    """The most images to draw, and to compare with."""
    backbone: str = DEFAULT_BACKBONE
    """What gives the features: a hub name, a folder, or your own class."""
    side: Annotated[int, Field(ge=8, le=1024)] | None = None
    """Images are resized to it for the backbone. By default 224; or 112, for those no larger."""
    inception: str | None = None
    """A file with the weights for fid, kid and inception_score, in place of their download."""
