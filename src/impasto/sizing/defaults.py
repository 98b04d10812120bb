"""What sizing gives: typed default settings, and the tree that the user's are laid on top of."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields, is_dataclass
from typing import Annotated, Any, get_args

from impasto.core.settings import Choice, Settings, Tree, nest
from impasto.sizing.optimizers import Optimizer


@dataclass(frozen=True)
class Key:
    """Marks a field of `Defaults` that sets a dotted key: `Annotated[float, Key("r1.weight")]`."""

    name: str


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The settings that a recipe chooses for a run. A subclass adds those that only it has.

    An optional field that is None sets nothing, and nor does a key that a `Settings` was not given.
    A required field that is None sets null.
    """

    model: Settings | None = None
    optimizers: Mapping[str, Optimizer]
    batch_size: Annotated[int, Key("train.batch_size")]
    micro_batch_size: Annotated[int | None, Key("train.micro_batch_size")] = None
    ema_decay: Annotated[float | None, Key("ema.decay")] = None
    validation_items: Annotated[int | None, Key("validation.max_items")] = None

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
        is_left_out = item is None and declared.default is None
        if not is_left_out:
            table[_key_of(declared)] = _written(item)
    return table


def _key_of(field: Field[Any]) -> str:
    keys = (mark.name for mark in get_args(field.type) if isinstance(mark, Key))
    return next(keys, field.name)
