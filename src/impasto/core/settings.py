"""Typed settings: the base class, tables that choose a class by `type`, and readable errors."""

import difflib
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    GetPydanticSchema,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError, core_schema

from impasto.core import catalog
from impasto.core.errors import UserError, listed

MAX_DEPTH = 32

Tree = dict[str, Any]
S = TypeVar("S", bound=BaseModel)


class Settings(BaseModel):
    """A frozen table of settings that refuses unknown keys. A field's docstring is its help."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_default=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if isinstance(table, Mapping):
            if cls.model_config["extra"] == "forbid":
                refuse_unknown(table, cls.model_fields)
            for key, value in table.items():
                field = cls.model_fields.get(key)
                if isinstance(value, bool) and field and not _takes_bool(field.annotation):
                    raise _error(key, value, "true and false are not values of this setting")
        return table


def _takes_bool(annotation: Any) -> bool:
    options = getattr(annotation, "__args__", ())
    return annotation in (bool, Any) or any(_takes_bool(option) for option in options)


def _error(key: str, value: Any, reason: str) -> ValidationError:
    kind = PydanticCustomError("impossible", "{reason}", {"reason": reason})
    return ValidationError.from_exception_data(
        "settings", [InitErrorDetails(type=kind, loc=(key,), input=value)]
    )


def refuse_unknown(table: Mapping[str, Any], known: Iterable[str]) -> None:
    """Inside a validator: fail on keys that are not `known`, and remember which ones are."""
    keys = list(known)
    kind = PydanticCustomError("unknown_key", "unknown key", {"keys": keys})
    errors = [
        InitErrorDetails(type=kind, loc=(str(key),), input=value)
        for key, value in table.items()
        if key not in keys
    ]
    if errors:
        raise ValidationError.from_exception_data("settings", errors)


def check_signature(cls: type, arguments: Mapping[str, Any], *, also: Iterable[str] = ()) -> None:
    """Inside a validator: check the arguments of a foreign class against its constructor."""
    parameters = inspect.signature(cls).parameters.values()
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        refuse_unknown(arguments, dict.fromkeys([*also, *(p.name for p in parameters)]))


@dataclass(frozen=True)
class Choice:
    """A validated table whose `type` names a class; the other keys are that class's settings.

    The class has a nested `Config`, or is itself a `Settings`.
    """

    type: str
    cls: Any
    config: Settings

    def build(self, **known: Any) -> Any:
        """An instance. `known` is what the data decides, which the user never types."""
        if isinstance(self.config, self.cls):
            return self.config
        try:
            inspect.signature(self.cls).bind(self.config, **known)
        except TypeError as error:
            raise UserError(
                f"{self.type} does not fit here ({error}). Give it the constructor "
                f"__init__(self, config, *, {', '.join(known)})."
            ) from None
        return self.cls(self.config, **known)

    def table(self) -> Tree:
        return {"type": self.type, **self.config.model_dump(mode="json")}


def one_of(kind: str) -> GetPydanticSchema:
    """Marks a field as a choice of class: `Annotated[Choice, one_of("denoiser")]`.

    The field takes a table, or just a name. With no `type` it is the first built-in of its kind.
    """

    def parse(value: Any, info: ValidationInfo) -> Choice:
        if isinstance(value, Choice):
            return value
        if isinstance(value, str):
            value = {"type": value}
        if not isinstance(value, Mapping):
            raise ValueError(f"give the name of a {kind}, or a table with its type")
        table = dict(value)
        name = str(table.pop("type", next(iter(catalog.names(kind)))))
        cls = catalog.find(kind, name, trust_code=(info.context or {}).get("trust_code", True))
        schema = cls if issubclass(cls, Settings) else getattr(cls, "Config", Settings)
        return Choice(name, cls, schema.model_validate(table, context=info.context))

    schema = core_schema.with_info_plain_validator_function(
        parse, serialization=core_schema.plain_serializer_function_ser_schema(Choice.table)
    )
    return GetPydanticSchema(lambda _type, _handler: schema)


def default(value: Any) -> Any:
    """A field's default in the form that a user would write, such as a name or a table."""
    return value


def validate(
    schema: type[S], tree: Mapping[str, Any], *, trust_code: bool = True, keys: Iterable[str] = ()
) -> S:
    """`tree` as `schema`, or a `UserError` with one line per mistake.

    `keys` are dotted keys from the whole configuration, to suggest for a misplaced one.
    """
    try:
        return schema.model_validate(tree, context={"trust_code": trust_code})
    except ValidationError as error:
        known = list(keys)
        problems: dict[str, list[str]] = {}
        for detail in error.errors():
            if detail["type"] == "too_short" and problems:
                continue  # a list whose items were refused is not itself too short
            subject, reason = _explain(detail, known)
            problems.setdefault(subject, []).append(reason)
        lines = (subject + ", or ".join(reasons) for subject, reasons in problems.items())
        raise UserError("\n".join(line.rstrip(".") + "." for line in lines)) from None


def _explain(detail: ErrorDetails, known: list[str]) -> tuple[str, str]:
    # Pydantic adds the members of a union to the location; no key of ours looks like those.
    path = [p for p in map(str, detail["loc"]) if "[" not in p and p not in _UNION_MEMBERS]
    key, value = ".".join(path), detail["input"]
    if detail["type"] == "unknown_key":
        return "", _explain_unknown(path, value, detail["ctx"]["keys"], known)
    if detail["type"] == "missing":
        return "", f"{key} is missing. Give it as {key}=VALUE"
    reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if detail["type"] == "model_type":
        reason = f"it is a section; set one of its keys, as {key}.KEY=VALUE"
    elif isinstance(value, Mapping):
        return "", reason if detail["type"] == "value_error" else f"{key}: {reason}"
    return f"{key}={value} is not possible: ", reason


_UNION_MEMBERS = {"int", "float", "str", "bool", "constrained-int", "constrained-float"}


def _explain_unknown(path: list[str], value: Any, siblings: list[str], known: list[str]) -> str:
    """Suggests a key beside it that is spelled alike, or the same key in another section."""
    typed = next(flatten({".".join(path): value}))[0]
    section = "".join(f"{part}." for part in path[:-1])
    leaf = typed.rpartition(".")[2]
    namesakes = [key for key in known if key.rpartition(".")[2] == leaf and key != typed]
    alike = difflib.get_close_matches(path[-1].lower(), siblings, n=1, cutoff=0.75)
    if alike:
        guess = section + alike[0] + typed.removeprefix(".".join(path))
    else:
        others = namesakes or [key for key in known if key != typed]
        close = difflib.get_close_matches(typed.lower(), others, 1, 0 if namesakes else 0.7)
        guess = close[0] if close else ""
    hint = f" Did you mean {guess}?" if guess else ""
    where = f"{section[:-1]} has the keys {listed(siblings, 20) or 'none'}" if section else ""
    return f"There is no setting {typed}.{hint} {where or '`impasto recipes NAME` lists them all'}"


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of a tree, under dotted keys."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def lookup(tree: Mapping[str, Any], key: str, otherwise: Any = None) -> Any:
    """The value under a dotted key."""
    value: Any = tree
    for part in key.split("."):
        if not isinstance(value, Mapping) or part not in value:
            return otherwise
        value = value[part]
    return value


def nest(settings: Mapping[str, Any]) -> Tree:
    """A tree from dotted keys, nested tables or any mixture of the two."""
    tree: Tree = {}
    for key, value in flatten(settings):
        *sections, leaf = key.split(".")
        if len(sections) >= MAX_DEPTH:
            raise UserError(f"The key {key[:40]}... has over {MAX_DEPTH} levels. Check its dots.")
        table = tree
        for depth, section in enumerate(sections):
            if isinstance(table.get(section), str):  # a bare name stands for {type: name}
                table[section] = {"type": table[section]}
            table = table.setdefault(section, {})
            if not isinstance(table, dict):
                above = ".".join(sections[: depth + 1])
                raise UserError(f"Both {above} and {key} are given. Keep one of them.")
        if isinstance(table.get(leaf), dict):
            if not isinstance(value, str):
                raise UserError(f"Both {key} and keys below it are given. Keep one of them.")
            table[leaf]["type"] = value
        else:
            table[leaf] = value
    return tree


def merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> Tree:
    """`layer` over `base`. A table whose `type` changes starts afresh."""
    merged = dict(base)
    for key, value in layer.items():
        old = merged.get(key)
        if isinstance(old, Mapping) and "type" in old and isinstance(value, str):
            value = {"type": value}
        if isinstance(old, Mapping) and isinstance(value, Mapping):
            same_type = "type" not in old or value.get("type", old["type"]) == old["type"]
            value = merge(old if same_type else {}, value)
        merged[key] = value
    return merged
