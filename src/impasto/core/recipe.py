"""The contract between a model and the engine: a recipe declares phases, the engine runs them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from impasto.core.phases import Batch, Phase
from impasto.core.recipe_defaults import RecipeDefaults
from impasto.core.recipe_monitoring import RecipeMonitoring


class Recipe(nn.Module, RecipeDefaults, RecipeMonitoring):
    """All that training needs: the model, and whatever else only serves to train it.

    A recipe that is named in the settings is built as `Recipe(config, spec)`. Only `model`,
    `groups` and `phases` are required. Its settings are in `RecipeDefaults`, and its scores and
    previews in `RecipeMonitoring`.
    """

    model: nn.Module
    """The part that is averaged, exported and sampled from."""
    needs_pixels: bool = False
    """Whether batches must hold images even with a tokenizer, and not its cached codes."""
    is_replayable: bool = False
    """Whether a CUDA graph may stand in for each phase's loss. That must then run the same kernels
    at every step, and neither read `Step.index` nor leave anything in an attribute."""

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        """The networks of each optimizer. One that is in no group is frozen, in eval mode."""
        raise NotImplementedError

    def phases(self) -> Sequence[Phase]:
        """The updates of one step, in order."""
        raise NotImplementedError

    def start_from(self, source: Any) -> None:
        """Refuse, or take more of, the model of `train.init`, whose weights `model` then gets."""

    def weights_from(self, source: Any) -> dict[str, Tensor]:
        """The weights of that model, in the shapes of this one if it has grown."""
        return dict(source.state_dict())

    def carried(self) -> Sequence[str]:
        """The networks beside `model` that go on from the checkpoint of a `train.init` run."""
        return ()

    def encoded(self, examples: Any, device: torch.device, *, trains: bool) -> Any:
        """What to use in place of the data's `examples`, such as their cached latents."""
        return examples

    def meet_tokenizer(self, examples: Any) -> None:
        """Measure what takes both the trained tokenizer and the `examples`' own pixels.

        It is called before the first step, so what it finds must be kept in buffers.
        """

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

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        """Values that depend on the step alone. They are logged, and reach `Step.values`."""
        return {}

    def before_phase(self, name: str) -> None:
        """Called once before each phase that is due."""

    def after_update(self, group: str, *, applied: bool) -> None:
        """Called after each phase, without gradients. A skipped update is not `applied`."""


def trained_networks(recipe: Recipe) -> list[nn.Module]:
    """The networks of all of a recipe's groups."""
    return [network for group in recipe.groups().values() for network in group]
