"""From what the user gave to the complete configuration of a new run."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import torch

from impasto.core import catalog
from impasto.core.errors import OfAnotherMethod, UserError
from impasto.core.settings import Tree, flatten, nest, validate
from impasto.core.specs import Budget, DataSpec
from impasto.data.kind import kind_read_by
from impasto.engine import tuning
from impasto.engine.group import require_groups
from impasto.engine.settings import TrainSettings
from impasto.planning.batches import (
    batch_for,
    with_micro_batch,
)
from impasto.planning.config import (
    DEFAULT_LENGTH,
    RunConfig,
    layered,
    parse_config,
    recipe_class,
)
from impasto.planning.hardware import NOMINAL_FLOPS


def preliminary(recipe: str, overrides: Tree, spec: DataSpec | None = None) -> RunConfig:
    """Check settings against stand-in data, so that a mistake is found before any file is read.

    Settings pass if any of the recipe's methods has them, as the data has yet to choose one.
    """
    spec = spec or kind_read_by(recipe_class(recipe)).example
    try:
        return _checked(recipe, overrides, spec)
    except UserError:
        if plainer := _with_the_switch_off(recipe, overrides, spec):
            return plainer
        for other in kind_read_by(recipe_class(recipe)).other_examples:
            with suppress(UserError):
                return _checked(recipe, overrides, other)
        raise


def _checked(recipe: str, overrides: Tree, spec: DataSpec) -> RunConfig:
    budget = Budget(NOMINAL_FLOPS["cpu"] * 600, "cpu", 10_000)
    defaults = layered(DEFAULT_LENGTH, nest(recipe_class(recipe).defaults(spec, budget, overrides)))
    tree = with_micro_batch(layered(defaults, overrides), overrides)
    _require_groups(recipe, tree, defaults)
    return parse_config(recipe, tree, _known_keys(recipe, defaults))


def _require_groups(recipe: str, tree: Tree, defaults: Tree) -> None:
    if recipe in catalog.names("recipe") and isinstance(tree["optimizers"], Mapping):
        require_groups(tree["optimizers"], defaults["optimizers"])


def _with_the_switch_off(recipe: str, overrides: Tree, spec: DataSpec) -> RunConfig | None:
    """Check the settings for the recipe's plainer method, if it has one and that is still open."""
    switch = recipe_class(recipe).switch
    if switch is None or switch in overrides:
        return None
    try:
        return _checked(recipe, overrides | {switch: None}, spec)
    except UserError:
        return None


def _known_keys(recipe: str, defaults: Tree) -> Iterator[str]:
    try:
        tree = parse_config(recipe, with_micro_batch(defaults, {})).tree()
    except UserError:  # a user's recipe may have settings without a default
        tree = defaults
    yield from (key for key, _ in flatten(tree))


def complete(
    recipe: str,
    overrides: Tree,
    spec: DataSpec,
    budget: Budget,
    device: torch.device,
    gpus: int = 1,
) -> RunConfig:
    """Fill in the automatic settings (sizes, batch, compilation), so that a resume reuses them.

    The default batch grows with `gpus`.
    """
    try:
        return _completed(recipe, overrides, spec, budget, device, gpus)
    except OfAnotherMethod:
        raise
    except UserError as error:
        if _with_the_switch_off(recipe, overrides, spec) is None:
            raise
        switch = recipe_class(recipe).switch
        raise UserError(
            f"{error}\nThat setting belongs to training without a {switch}. Leave it out, or add "
            f"{switch}=null."
        ) from None


def _completed(
    recipe: str, overrides: Tree, spec: DataSpec, budget: Budget, device: torch.device, gpus: int
) -> RunConfig:
    cls = recipe_class(recipe)
    defaults = layered(DEFAULT_LENGTH, nest(cls.defaults(spec, budget, overrides)))
    tree = layered(defaults, batch_for(gpus, defaults), overrides)
    decided = {"condition": spec.condition} | kind_read_by(cls).settings_of(spec)
    if "condition" not in cls.Config.model_fields:
        del decided["condition"]
    tree = with_micro_batch(layered(tree, decided), overrides)
    train = validate(TrainSettings, tree["train"])
    if train.compile == "auto":
        epochs = train.epochs and round(train.epochs * budget.items / train.batch_size)
        steps = train.steps if epochs is None else int(epochs)
        choice = tuning.repays_compiling(device, steps, train.minutes)
        if choice or not tuning.can_capture(device):  # else `auto` stays, and replays eager steps
            tree["train"]["compile"] = choice
    return parse_config(recipe, tree)
