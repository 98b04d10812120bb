"""The part of a recipe by which a run is watched: its scores, its warnings and its previews."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from impasto.core.phases import Batch, Step

Row = Mapping[str, Any]
"""A row of metrics.jsonl."""


@dataclass(frozen=True)
class Sheet:
    """Pictures to be laid out in a grid."""

    images: Tensor
    """(N, C, H, W) in [0, 1]."""
    columns: int | None = None
    row_labels: Sequence[str] = ()


class RecipeMonitoring:
    """What the engine calls between two steps. All of it is optional, and none changes a step."""

    score: ClassVar[str | None] = None
    """The key of `validate` whose lowest value marks the best model."""
    previews_live: ClassVar[bool] = False
    """Whether the weights in training get previews too, beside the averaged ones."""
    previews_batch: ClassVar[bool] = False
    """Whether the latest training batch gets previews too, beside the fixed one."""

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        """Means over a batch of held-out data, from the averaged model in eval mode."""
        return {}

    def summarize(self, means: Mapping[str, Any]) -> Mapping[str, float]:
        """The scores to log, from the means of `validate` over all batches, as NumPy values.

        It is for what is no mean itself, such as a perplexity from a mean histogram.
        """
        return {name: float(mean.mean()) for name, mean in means.items()}

    def warnings(self, summary: Mapping[str, float]) -> Sequence[str]:
        """What is going wrong, with a remedy, to judge by the scores of `summarize`."""
        return ()

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        """Find faults that show only in the whole log so far: a remedy under each one's name."""
        return {}

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        """Pictures from the averaged model in eval mode. The batch and noise never change."""
        return {}

    def after_averaging(self) -> None:
        """The averaged weights are in place: fit any buffers to them. Those are put back later."""

    def refit(self, batch: Batch, step: Step) -> None:
        """Run the model forward as training does, so that batch norm fits the averaged weights."""
