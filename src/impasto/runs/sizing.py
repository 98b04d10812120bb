"""From what the user gave to the complete configuration of a new run."""

from collections.abc import Mapping
from typing import Any

import torch

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.settings import Tree, flatten, lookup, nest, validate
from impasto.core.specs import Budget, DataSpec, Domains
from impasto.data.pixels.settings import format_size
from impasto.engine.group import require_groups
from impasto.engine.settings import TrainSettings
from impasto.engine.tuning import repays_compiling
from impasto.runs.config import (
    DEFAULT_LENGTH,
    RunConfig,
    layered,
    parse_config,
    recipe_class,
)

# What a network of ours achieves per second on an ordinary core, laptop GPU and data-centre GPU.
_NOMINAL_FLOPS = {"cpu": 3e10, "mps": 1e12, "cuda": 4e13}
_NOMINAL_SECONDS_PER_STEP = 0.1
_NOMINAL_SECONDS_WITHOUT_END = {"cpu": 3 * 3600, "mps": 8 * 3600, "cuda": 24 * 3600}
# Not the setting's own default: a run that began without a limit keeps all its previews.
_FOR_NEW_RUNS = DEFAULT_LENGTH | {"preview": {"keep": 100}}
SMALLEST_DEFAULT_SIDE = 64
_LARGEST_SIDE = [(0.0, SMALLEST_DEFAULT_SIDE), (5e16, 128), (2e18, 256)]

EXAMPLE_SPEC = DataSpec(channels=3, height=64, width=64, classes=("a", "b"))
_EXAMPLE_DOMAINS = DataSpec(
    channels=3, height=64, width=64, domains=Domains(channels_b=3, paired=False)
)


def budget_of(train: TrainSettings, device: torch.device, *, items: int, processes: int) -> Budget:
    """Cores and processes count only towards minutes: a run of so many steps must not vary."""
    rate = _NOMINAL_FLOPS[device.type]
    if train.minutes is not None:
        workers = processes * (torch.get_num_threads() if device.type == "cpu" else 1)
        return Budget(rate * workers**0.8 * 60 * train.minutes, device.type, items)
    steps = train.steps if train.epochs is None else train.epochs * items / train.batch_size
    if steps is None:
        return Budget(rate * _NOMINAL_SECONDS_WITHOUT_END[device.type], device.type, items)
    return Budget(rate * _NOMINAL_SECONDS_PER_STEP * steps, device.type, items)


def largest_side(budget: Budget) -> int:
    """The size that larger images are brought down to, unless the user gives one."""
    return budget.pick(_LARGEST_SIDE)


def preliminary(recipe: str, given: Tree, spec: DataSpec = EXAMPLE_SPEC) -> RunConfig:
    """The configuration for stand-in data. It finds mistyped settings before any file is read."""
    if recipe_class(recipe).reads in ("domains", "pairs"):
        spec = _EXAMPLE_DOMAINS
    budget = Budget(_NOMINAL_FLOPS["cpu"] * 600, "cpu", 10_000)
    defaults = layered(_FOR_NEW_RUNS, nest(recipe_class(recipe).defaults(spec, budget, given)))
    tree = with_micro_batch(layered(defaults, given), given)
    if recipe in catalog.names("recipe") and isinstance(tree["optimizers"], Mapping):
        require_groups(tree["optimizers"], defaults["optimizers"])
    return parse_config(recipe, tree, _known_keys(recipe, defaults))


def _known_keys(recipe: str, defaults: Tree) -> tuple[str, ...]:
    try:
        tree = parse_config(recipe, with_micro_batch(defaults, {})).tree()
    except UserError:  # a user's recipe may have settings without a default
        tree = defaults
    return tuple(key for key, _ in flatten(tree))


def require_classes(classes: tuple[str, ...], condition: str) -> None:
    if condition == "class" and not classes:
        raise UserError(
            "condition=class, but the data has no classes. Put every image in a folder named "
            "after its class (two or more), or set condition=none."
        )


def complete(
    recipe: str, given: Tree, spec: DataSpec, budget: Budget, device: torch.device
) -> RunConfig:
    """With every choice made that a resume must not make again."""
    cls = recipe_class(recipe)
    tree = layered(_FOR_NEW_RUNS, nest(cls.defaults(spec, budget, given)), given)
    decided: Tree = {"data.size": format_size((spec.height, spec.width))}
    decided["data.channels"] = spec.channels
    if spec.domains is not None:
        decided["data.channels_b"] = spec.domains.channels_b
    if "condition" in cls.Config.model_fields:
        decided["condition"] = spec.condition
    tree = with_micro_batch(layered(tree, {} if spec.roll else nest(decided)), given)
    train = validate(TrainSettings, tree["train"])
    if train.compile == "auto":
        epochs = train.epochs and round(train.epochs * budget.items / train.batch_size)
        steps = train.steps if epochs is None else int(epochs)
        tree["train"]["compile"] = repays_compiling(device, steps, train.minutes)
    return parse_config(recipe, tree)


def with_micro_batch(tree: Tree, given: Mapping[str, Any]) -> Tree:
    """Whichever of the two batch sizes the user left out is made to fit the other."""
    if not isinstance(tree.get("train"), Mapping):
        return tree
    batch = lookup(tree, "train.batch_size", TrainSettings.model_fields["batch_size"].default)
    micro = lookup(tree, "train.micro_batch_size") or batch
    if not all(type(size) is int and size > 0 for size in (batch, micro)):
        return tree  # validation will say what is wrong
    if lookup(given, "train.micro_batch_size") is None:
        wanted = micro
        divisors = (size for size in range(1, min(batch, wanted**2) + 1) if batch % size == 0)
        micro = min(divisors, key=lambda size: max(wanted / size, (size / wanted) ** 2))
    elif lookup(given, "train.batch_size") is None:
        batch = max(1, round(batch / micro)) * micro
    return layered(tree, {"train": {"batch_size": batch, "micro_batch_size": micro}})
