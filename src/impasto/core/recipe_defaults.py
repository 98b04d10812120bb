"""The part of a recipe that planning reads, before the recipe is built."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from impasto.core.choices import Overrides
from impasto.core.settings import Settings, Tree
from impasto.core.specs import Budget, ConditionKind


@dataclass(frozen=True)
class FirstStage:
    """A tokenizer that a run trains for itself, before its own model."""

    recipe: str
    """The user's settings for it stand in the section of this name."""
    share: float
    """Of the run's budget."""


class RecipeDefaults:
    """A recipe's settings, its data, and its defaults. All of it is optional.

    Each `spec` is a `DataSpec`, or the subclass that the recipe's kind of data gives.
    """

    Config: ClassVar[type[Settings]] = Settings
    """The recipe's own settings, which stand at the top level of a run's configuration."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """Keys or sections of `Config` that may change on a resume."""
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
    growing: ClassVar[tuple[str, ...]] = ()
    """The keys or sections under `model` in which it may differ from that of `train.init`."""

    @classmethod
    def defaults(cls, spec: Any, budget: Budget, overrides: Overrides) -> Tree:
        """Settings that suit this data and budget. The user's `overrides` go on top.

        Read those that the defaults depend on with a subclass of `Choices`.
        """
        return {}

    @classmethod
    def pinned(cls, overrides: Overrides) -> Tree:
        """Settings that a run stores in place of the user's, such as a full path or a commit."""
        return {}

    @classmethod
    def inherited(cls, settings: Tree, spec: Any) -> Tree:
        """What a run takes over of the `settings` of the model that it starts from."""
        return settings

    @classmethod
    def grown(cls, settings: Tree, source: Any, spec: Any, budget: Budget) -> Tree:
        """Enlarge the `inherited` settings of a model for data of the form `source`, if it can."""
        return settings

    @classmethod
    def largest_side(cls, budget: Budget, overrides: Overrides) -> int | None:
        """The side that larger pictures are brought down to. None leaves it to the kind of data."""
        return None

    @classmethod
    def first_stage(cls, spec: Any, budget: Budget, overrides: Overrides) -> FirstStage | None:
        """What a run without a `tokenizer` should train first, to take that as its tokenizer."""
        return None

    @classmethod
    def advice(cls, spec: Any, budget: Budget, overrides: Overrides) -> Sequence[str]:
        """What to tell the user about the `defaults`, once, when a run is planned."""
        return ()
