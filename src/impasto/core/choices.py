"""The few settings that a recipe's method and sizes depend on, read from the user's into types."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AliasPath, BaseModel, BeforeValidator, ConfigDict, Field

from impasto.core.settings import validate

Overrides = Mapping[str, Any]
"""The settings that the user has given, as nested tables, before any default is known."""


def _on_or_off(value: Any) -> str:
    return "off" if value is None else "on"


def _type_of(value: Any) -> Any:
    return value.get("type") if isinstance(value, Mapping) else value


Switch = Annotated[Literal["auto", "on", "off"], BeforeValidator(_on_or_off)]
"""Whether a setting is left out, has a value, or is null. Give it the default "auto"."""

TypeName = Annotated[str | None, BeforeValidator(_type_of)]
"""The name in a setting that chooses a class, whether it is given bare or as a table's `type`."""


class Choices(BaseModel):
    """A subclass declares each setting that its recipe's defaults depend on. It sees no other."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)

    @classmethod
    def of(cls, overrides: Overrides) -> Self:
        return validate(cls, overrides)


def setting(key: str, default: Any = None) -> Any:
    """Declare a field of `Choices` that is read from a dotted key, such as `model.rate`."""
    return Field(default, validation_alias=AliasPath(*key.split(".")))
