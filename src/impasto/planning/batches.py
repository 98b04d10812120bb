"""Fitting the batch and the micro-batch to each other, to the devices and to their memory."""

import math
from collections.abc import Mapping
from typing import Any

from impasto.core.settings import Tree, lookup
from impasto.core.specs import Budget
from impasto.engine.settings import TrainSettings
from impasto.planning.config import RunConfig, layered, parse_config
from impasto.planning.cost import Cost

# The rest is left to the desktop and to other programs.
_SHARE_OF_MEMORY = 0.85


def batch_for(gpus: int, defaults: Tree) -> Tree:
    """A batch that the GPUs share evenly.

    It grows as their square root: each is then kept busy, and the run still gains steps.
    """
    if gpus == 1:
        return {}
    batch = lookup(defaults, "train.batch_size", TrainSettings.model_fields["batch_size"].default)
    each = math.ceil(batch / gpus**0.5)
    if each > 8:
        each += -each % 8  # so that it has divisors for a micro-batch
    micro = _largest_divisor(each, lookup(defaults, "train.micro_batch_size") or each)
    return {"train": {"batch_size": each * gpus, "micro_batch_size": micro}}


def fitted_to_memory(config: RunConfig, cost: Cost, budget: Budget, processes: int) -> RunConfig:
    """Give a run the largest micro-batch that fits. A CPU gains nothing above its default."""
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


def with_micro_batch(tree: Tree, overrides: Mapping[str, Any]) -> Tree:
    """Whichever of the two batch sizes the user left out is made to fit the other."""
    if not isinstance(tree.get("train"), Mapping):
        return tree
    batch = lookup(tree, "train.batch_size", TrainSettings.model_fields["batch_size"].default)
    micro = lookup(tree, "train.micro_batch_size") or batch
    # In YAML, a number may stand in quotes.
    batch, micro = (int(s) if isinstance(s, str) and s.isdecimal() else s for s in (batch, micro))
    if not all(type(size) is int and size > 0 for size in (batch, micro)):
        return tree  # validation will say what is wrong
    if lookup(overrides, "train.micro_batch_size") is None:
        wanted = micro
        divisors = (
            size for size in range(1, min(batch, wanted**2, 2**20) + 1) if batch % size == 0
        )
        micro = min(divisors, key=lambda size: max(wanted / size, (size / wanted) ** 2))
    elif lookup(overrides, "train.batch_size") is None:
        batch = max(1, round(batch / micro)) * micro
    return layered(tree, {"train": {"batch_size": batch, "micro_batch_size": micro}})
