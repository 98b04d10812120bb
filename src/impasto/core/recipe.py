"""The contract between a model and the engine: a recipe declares phases, the engine runs them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from impasto.core.choices import Overrides
from impasto.core.seeds import Noise
from impasto.core.settings import Settings, Tree
from impasto.core.specs import Budget, ConditionKind, DataSpec

Batch = Any
"""Tensors in any nesting of dictionaries, lists, tuples and dataclasses."""


Row = Mapping[str, Any]
"""One of metrics.jsonl."""


class Loss:
    """Named scalar terms, already weighted, which the engine sums and logs one by one.

    Each is a mean over the micro-batch. `metrics` are only logged.
    """

    def __init__(
        self, terms: Mapping[str, Tensor], metrics: Mapping[str, Tensor] | None = None
    ) -> None:
        self.terms = terms
        self.metrics = metrics or {}


@dataclass
class Step:
    """What a loss may know besides its micro-batch."""

    index: int
    """Steps completed before this one."""
    noise: Noise
    """Random numbers with one row per example."""
    values: Mapping[str, float] = field(default_factory=dict)
    """What `Recipe.scheduled` gave for this step."""
    _kept: dict[str, Tensor] = field(default_factory=dict)

    def keep(self, name: str, tensor: Tensor) -> None:
        """Hand a value, without its graph, to later phases of this step and micro-batch."""
        self._kept[name] = tensor.detach()

    def kept(self, name: str) -> Tensor:
        """What an earlier phase kept."""
        return self._kept[name]

    @property
    def all_kept(self) -> Mapping[str, Tensor]:
        return self._kept

    def reuse(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """What an earlier phase kept; or, if none did, `compute()` without gradients."""
        if name not in self._kept:
            with torch.no_grad():
                self.keep(name, compute())
        return self._kept[name]


@dataclass(frozen=True)
class Phase:
    """A loss, the group of networks that it updates, and when."""

    name: str
    loss: Callable[[Batch, Step], Loss]
    updates: str
    """A key of `Recipe.groups()`, and of the `optimizers` settings."""
    every: int = 1
    start: int = 0
    stop: int | None = None

    def running(self, step: int) -> bool:
        return self.start <= step and (self.stop is None or step < self.stop)

    def due(self, step: int) -> bool:
        return self.running(step) and (step + 1) % self.every == 0


@dataclass(frozen=True)
class Sheet:
    """Pictures to be laid out in a grid."""

    images: Tensor
    """(N, C, H, W) in [0, 1]."""
    columns: int | None = None
    row_labels: Sequence[str] = ()


@dataclass(frozen=True)
class FirstStage:
    """A tokenizer that a run trains for itself, before its own model."""

    recipe: str
    """The user's settings for it stand in the section of this name."""
    share: float
    """Of the run's budget."""


class Recipe(nn.Module):
    """All that training needs: the model, and whatever else only serves to train it.

    A recipe that is named in the settings is built as `Recipe(config, spec)`. Only `model`,
    `groups` and `phases` are required.
    """

    Config: ClassVar[type[Settings]] = Settings
    """The recipe's own settings, which stand at the top level of a run's configuration."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """Keys or sections of `Config` that may change on a resume."""
    score: ClassVar[str | None] = None
    """The key of `validate` whose lowest value marks the best model."""
    reads: ClassVar[str | type] = "images"
    """The kind of data: images, domains (drawn apart), pairs or midi; or a `DataKind` class."""
    condition: ClassVar[ConditionKind] = "auto"
    """What is read beside the images, unless `Config` has a `condition` to say so."""
    needs_tokenizer: ClassVar[bool] = False
    """Whether a run must name one. Any recipe whose `Config` has a `tokenizer` may."""
    learns_from: ClassVar[str | None] = None
    """The recipe whose model the `teacher` in its `Config` must name. That is its `train.init`."""
    switch: ClassVar[str | None] = None
    """The key that, set to null, chooses the plainer of two methods. No other setting does."""
    previews_live: ClassVar[bool] = False
    """Whether the weights in training get previews too, beside the averaged ones."""
    previews_batch: ClassVar[bool] = False
    """Whether the latest training batch gets previews too, beside the fixed one."""

    model: nn.Module
    """The part that is averaged, exported and sampled from."""
    needs_pixels: bool = False
    """Whether batches must hold images even with a tokenizer, and not its cached codes."""

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        """Settings that suit this data and budget. The user's `overrides` go on top.

        Read those that the defaults depend on with a subclass of `Choices`.
        """
        return {}

    @classmethod
    def pinned(cls, overrides: Overrides) -> Tree:
        """Settings that a run stores in place of the user's, such as a full path or a commit."""
        return {}

    @classmethod
    def inherited(cls, settings: Tree, spec: DataSpec) -> Tree:
        """What a run takes over of the `settings` of the model that it starts from."""
        return settings

    @classmethod
    def largest_side(cls, budget: Budget, overrides: Overrides) -> int | None:
        """The side that larger pictures are brought down to. None leaves it to the kind of data."""
        return None

    @classmethod
    def first_stage(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> FirstStage | None:
        """What a run without a `tokenizer` should train first, to take that as its tokenizer."""
        return None

    @classmethod
    def advice(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Sequence[str]:
        """What to tell the user about the `defaults`, once, when a run is planned."""
        return ()

    def start_from(self, source: Any) -> None:
        """Refuse, or take more of, the model of `train.init`, whose weights `model` then gets."""

    def encoded(self, examples: Any, device: torch.device, *, trains: bool) -> Any:
        """What to use in place of the data's `examples`, such as their cached latents."""
        return examples

    def initialize(self, batch: Batch) -> None:
        """Measure what starts from the data, on a large batch that is the same in every process.

        Weights from `train.init` are in place by then, and should be left as they are.
        """

    def survey(self, batches: Iterable[Batch]) -> None:
        """Measure what takes more examples than one batch holds, before a new run's first step.

        `batches` are a thousand or so training examples, and can be gone through more than once.
        A resume does not call it, so what it finds must be kept in buffers.
        """

    def planned(self, steps: int) -> None:
        """The length that the run was first planned with. `phases` is read again afterwards.

        Unlike the total that `scheduled` gets, it stays when a run is extended or cut short.
        """

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        """The networks of each optimizer. One that is in no group is frozen, in eval mode."""
        raise NotImplementedError

    def phases(self) -> Sequence[Phase]:
        """The updates of one step, in order."""
        raise NotImplementedError

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        """Values that depend on the step alone. They are logged, and reach `Step.values`."""
        return {}

    def before_phase(self, name: str) -> None:
        """Called once before each phase that is due."""

    def after_update(self, group: str, *, applied: bool) -> None:
        """Called after each phase, without gradients. A skipped update is not `applied`."""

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
