"""Which commands a model has, and which options it takes in each. Nothing here imports PyTorch.

A family declares both. A user's own model need declare nothing, so its methods are looked at.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.options import common_options, flag, without_none
from impasto.core.plugin import Family, Flag, Option, Plugin, flags_among

_UNDESCRIBED = Option(Any, Flag("", offered="in Python"))


class _Model(Protocol):
    family: ClassVar[Family]


def has_command(command: str, model: _Model) -> bool:
    """Whether the model's family can carry out `sample`, `walk` or the like with it."""
    family = model.family
    return command in family.commands and (command in family.options or hasattr(model, command))


def options_of(command: str, model: _Model) -> dict[str, Option]:
    """All the options that a model takes in a command."""
    options = dict(common_options(command))
    method = _users_method(command, model)
    if method is not None:
        return _options_in_signatures(command, model, method) | options
    for name, option in model.family.declared(command).items():
        if option.about.needs is None or getattr(model, option.about.needs):
            options[name] = option
    return options


def checked_options(command: str, model: _Model, options: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's options with the declared defaults. One that the model lacks is refused."""
    options = without_none(options)
    accepted = options_of(command, model)
    accepted.pop("on_batch", None)  # the command passes its own
    unknown = options.keys() - accepted.keys()
    method = _users_method(command, model)
    if unknown and (method is None or not _takes_any(method)):
        flags = ", ".join(map(flag, flags_among(accepted)))
        raise UserError(
            f"A {type(model).__name__} model does not take {flag(min(unknown))}. "
            f"It takes {flags or 'no options'}."
        )
    for name, option in model.family.declared(command).items():
        if name in accepted and option.about.default is not None:
            options.setdefault(name, option.about.default)
    return options


def with_files_read(options: Mapping[str, Any], plugin: Plugin, command: str) -> dict[str, Any]:
    """Replace each option that names a file, such as `prompt_file`, by the one it stands for."""
    options = dict(options)
    flags = plugin.flags(command)
    readers = {name: about.reads for name, (_, about) in flags.items() if about.reads}
    for name, (target, reader) in readers.items():
        if name not in options:
            continue
        if target in options:
            rivals = [target, *(other for other in readers if readers[other][0] == target)]
            raise UserError(f"Give only one of {', '.join(map(flag, rivals))}.")
        options[target] = plugin.resolve(reader)(options.pop(name))
    return options


def _users_method(command: str, model: _Model) -> Callable[..., Any] | None:
    """The model's method behind a command, if no options class describes it."""
    family = model.family
    name = family.guide.use if command == "eval" else command
    if name not in family.commands:
        return None
    method = getattr(model, name, None)
    if method is None:
        return None
    overrides_ours = _is_ours(type(family)) and not _is_ours(method)
    if name in family.options and not overrides_ours:
        return None
    return method


def _is_ours(code: object) -> bool:
    return code.__module__.startswith("impasto.")


def _options_in_signatures(
    command: str, model: _Model, method: Callable[..., Any]
) -> dict[str, Option]:
    """The options that a user's code names, described as the built-in ones of the same name."""
    family = model.family
    names = []
    passes_on_the_rest = True
    if command in family.commands:
        function = family.resolve(family.commands[command])
        names += [p.name for p in _parameters(function) if p.kind is p.KEYWORD_ONLY]
        passes_on_the_rest = _takes_any(function)
    if passes_on_the_rest:
        supplied = 2 if command == "inpaint" else 1  # the count or the pictures, and a mask
        names += [p.name for p in _parameters(method)[supplied:] if p.kind is not p.VAR_KEYWORD]
        if _takes_any(method):
            names += family.declared(command)
    if command in ("inpaint", "translate"):
        names.append("input")

    described: dict[str, Option] = {}
    for other in (family, *catalog.families()):
        described = other.declared(command) | described
    for name, (_, about) in described.items():
        if about.reads and about.reads[0] in names:
            names.append(name)
    return {name: described.get(name, _UNDESCRIBED) for name in names}


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _takes_any(function: Callable[..., Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in _parameters(function))
