"""What sizing gives: typed default settings, and the tree that the user's are laid on top of."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from impasto.core.settings import Choice, Settings, Tree, nest
from impasto.sizing.optimizers import Optimizer


def stored_as(key: str) -> Any:
    """Declare an optional field of `Defaults` that sets a dotted key, such as `r1.weight`."""
    return field(default=None, metadata={"key": key})


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The settings that a recipe chooses for a run. A subclass adds those that only it has.

    An optional field that is None sets nothing, and nor does a key that a `Settings` was not given.
    A required field that is None sets null.
    """

    model: Settings | None = None
    optimizers: Mapping[str, Optimizer]
    batch_size: int = stored_as("train.batch_size")
    micro_batch_size: int | None = stored_as("train.micro_batch_size")
    ema_decay: float | None = stored_as("ema.decay")
    validation_items: int | None = stored_as("validation.max_items")

    def tree(self) -> Tree:
        """The settings as nested tables, as `Recipe.defaults` returns them."""
        return nest(_written(self))


def _written(value: Any) -> Any:
    """A typed value as a user would write it in a file of settings."""
    if isinstance(value, Choice):
        return {"type": value.type, **_written(value.config)}
    if isinstance(value, Settings):
        return {key: _written(item) for key, item in value if key in value.model_fields_set}
    if isinstance(value, Mapping):
        return {key: _written(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(value)
    if not is_dataclass(value):
        return value
    table = {}
    for declared in fields(value):
        item = getattr(value, declared.name)
        if item is not None or declared.default is not None:
            table[declared.metadata.get("key", declared.name)] = _written(item)
    return table
