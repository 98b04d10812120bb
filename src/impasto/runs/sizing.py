"""From what the user gave to the complete configuration of a new run."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.settings import Tree, flatten, lookup, nest, validate
from impasto.core.specs import Budget, DataSpec
from impasto.data.kind import kind_read_by
from impasto.engine.group import require_groups
from impasto.engine.settings import LENGTHS, TrainSettings
from impasto.engine.tuning import repays_compiling
from impasto.runs.config import (
    DEFAULT_LENGTH,
    RunConfig,
    layered,
    parse_config,
    recipe_class,
)
from impasto.runs.cost import Cost
from impasto.runs.hardware import NOMINAL_FLOPS, Hardware

_NOMINAL_SECONDS_PER_STEP = 0.1
_NOMINAL_SECONDS_WITHOUT_END = {"cpu": 3 * 3600, "mps": 8 * 3600, "cuda": 24 * 3600}
# Not the setting's own default: a run that began without a limit keeps all its previews.
_FOR_NEW_RUNS = DEFAULT_LENGTH | {"preview": {"keep": 100}}
# A CPU's first minutes count at the nominal speed: short runs get their tuned sizes on any CPU.
_TUNED_MINUTES = 10
# The rest is left to the desktop and to other programs.
_SHARE_OF_MEMORY = 0.85
_LONGEST_ADVISED = 100
"""Nobody is helped by hearing what a run of more times their own length would buy."""


def budget_of(
    train: TrainSettings,
    device: torch.device,
    items: int,
    *,
    processes: int,
    hardware: Hardware | None = None,
) -> Budget:
    """The machine counts only towards minutes: a run of so many steps must not vary with it."""
    if train.minutes is not None:
        hardware = hardware or Hardware.nominal(device.type)
        tuned = min(train.minutes, _TUNED_MINUTES) if hardware.kind == "cpu" else 0
        per_worker = NOMINAL_FLOPS["cpu"] * tuned + hardware.rounded_flops * (train.minutes - tuned)
        flops = 60 * per_worker * hardware.speedup(processes)
        return Budget(flops, hardware.kind, items, hardware.memory_each(processes))
    rate = NOMINAL_FLOPS[device.type]
    steps = train.steps if train.epochs is None else train.epochs * items / train.batch_size
    if steps is None:
        return Budget(rate * _NOMINAL_SECONDS_WITHOUT_END[device.type], device.type, items)
    return Budget(rate * _NOMINAL_SECONDS_PER_STEP * steps, device.type, items)


def steps_for(flops: float, device: torch.device) -> int:
    """The length of the run that `budget_of` gives these operations."""
    return max(1, round(flops / (NOMINAL_FLOPS[device.type] * _NOMINAL_SECONDS_PER_STEP)))


def next_size(
    train: TrainSettings, spec: DataSpec, side_for: Callable[[TrainSettings], int]
) -> list[str]:
    """A line on how to get larger pictures. There is none if the files are the limit."""
    key = next((key for key in LENGTHS if getattr(train, key) is not None), None)
    if key is None or spec.side < 0.8 * (side := side_for(train)):
        return []
    has_time = f"This run has time for {spec.height}x{spec.width} pixels."
    now = getattr(train, key)
    # 1, 1.5, 2, ... 9.5, 10, 15, 20 and so on, which people would type.
    lengths = (int(half * 10**power / 2) for power in range(7) for half in range(2, 20))
    for length in (length for length in lengths if now < length <= _LONGEST_ADVISED * now):
        if (larger := side_for(train.model_copy(update={key: length}))) > side:
            height, width = (round(pixels * larger / side / 8) * 8 for pixels in spec.shape[1:])
            needed = f"train.{key}={length}"
            return [f"{has_time} The next size, about {height}x{width}, would need {needed}."]
    return [f"{has_time} data.size sets a larger size, whose steps are slower."]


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
    defaults = layered(_FOR_NEW_RUNS, nest(recipe_class(recipe).defaults(spec, budget, overrides)))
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
    recipe: str, given: Tree, spec: DataSpec, budget: Budget, device: torch.device, gpus: int = 1
) -> RunConfig:
    """Fill in the automatic settings (sizes, batch, compilation), so that a resume reuses them.

    The default batch grows with `gpus`.
    """
    try:
        return _completed(recipe, given, spec, budget, device, gpus)
    except UserError as error:
        if _with_the_switch_off(recipe, given, spec) is None:
            raise
        switch = recipe_class(recipe).switch
        raise UserError(
            f"{error}\nThat setting belongs to training without a {switch}. Leave it out, or add "
            f"{switch}=null."
        ) from None


def _completed(
    recipe: str, given: Tree, spec: DataSpec, budget: Budget, device: torch.device, gpus: int
) -> RunConfig:
    cls = recipe_class(recipe)
    defaults = layered(_FOR_NEW_RUNS, nest(cls.defaults(spec, budget, given)))
    tree = layered(defaults, _batch_for(gpus, defaults), given)
    decided = {"condition": spec.condition} | kind_read_by(cls).settings_of(spec)
    if "condition" not in cls.Config.model_fields:
        del decided["condition"]
    tree = with_micro_batch(layered(tree, decided), given)
    train = validate(TrainSettings, tree["train"])
    if train.compile == "auto":
        epochs = train.epochs and round(train.epochs * budget.items / train.batch_size)
        steps = train.steps if epochs is None else int(epochs)
        tree["train"]["compile"] = repays_compiling(device, steps, train.minutes)
    return parse_config(recipe, tree)


def _batch_for(gpus: int, defaults: Tree) -> Tree:
    """A batch that the GPUs share evenly.

    It grows as their square root: each is then kept busy, and the run still gains steps.
    """
    if gpus == 1:
        return {}
    batch = lookup(defaults, "train.batch_size", TrainSettings.model_fields["batch_size"].default)
    each = math.ceil(batch / gpus**0.5)
    each += -each % 8 if each > 8 else 0  # so that it has divisors for a micro-batch
    micro = _largest_divisor(each, lookup(defaults, "train.micro_batch_size") or each)
    return {"train": {"batch_size": each * gpus, "micro_batch_size": micro}}


def fitted_to_memory(config: RunConfig, cost: Cost, budget: Budget, processes: int) -> RunConfig:
    """With the largest micro-batch that fits. A CPU gains nothing from one above its default."""
    train = config.shared.train
    assert budget.memory is not None
    room = _SHARE_OF_MEMORY * budget.memory - cost.memory(0)
    most = int(room / max(1, cost.memory(1) - cost.memory(0)))
    if budget.device == "cpu" and most >= (train.micro_batch_size or 0):
        return config
    is_even = train.batch_size % processes == 0
    micro = _largest_divisor(train.batch_size // (processes if is_even else 1), most)
    tree = layered(config.tree(), {"train": {"micro_batch_size": micro}})
    return parse_config(config.recipe, tree)


def _largest_divisor(number: int, most: int) -> int:
    return next((size for size in range(min(number, most), 0, -1) if number % size == 0), 1)


def with_micro_batch(tree: Tree, given: Mapping[str, Any]) -> Tree:
    """Whichever of the two batch sizes the user left out is made to fit the other."""
    if not isinstance(tree.get("train"), Mapping):
        return tree
    batch = lookup(tree, "train.batch_size", TrainSettings.model_fields["batch_size"].default)
    micro = lookup(tree, "train.micro_batch_size") or batch
    # In YAML, a number may stand in quotes.
    batch, micro = (int(s) if isinstance(s, str) and s.isdecimal() else s for s in (batch, micro))
    if not all(type(size) is int and size > 0 for size in (batch, micro)):
        return tree  # validation will say what is wrong
    if lookup(given, "train.micro_batch_size") is None:
        wanted = micro
        divisors = (
            size for size in range(1, min(batch, wanted**2, 2**20) + 1) if batch % size == 0
        )
        micro = min(divisors, key=lambda size: max(wanted / size, (size / wanted) ** 2))
    elif lookup(given, "train.batch_size") is None:
        batch = max(1, round(batch / micro)) * micro
    return layered(tree, {"train": {"batch_size": batch, "micro_batch_size": micro}})
