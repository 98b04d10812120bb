"""Which options a model takes in a command. Nothing here imports PyTorch."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.options import flag
from impasto.core.plugin import Flag, Option, Plugin

if TYPE_CHECKING:
    from impasto.core.model import Model

_UNDESCRIBED = Option(Any, Flag("", offered="in Python"))


def options_of(command: str, model: "Model") -> dict[str, Option]:
    """Those of its family's options class; or, for a user's model, those that its code names."""
    if _is_a_users(command, model):
        return _of_a_users_model(command, model)
    declared = model.family.declared(command)
    return {
        name: option
        for name, option in declared.items()
        if option.about.needs is None or getattr(model, option.about.needs)
    }


def checked_options(command: str, model: "Model", options: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's options with the declared defaults. One that the model lacks is refused."""
    taken = options_of(command, model)
    taken.pop("on_batch", None)  # the command passes its own
    options = {name: value for name, value in options.items() if value is not None}
    unknown = options.keys() - taken.keys()
    if unknown and not (_is_a_users(command, model) and _takes_any(getattr(model, command))):
        flags = [flag(name) for name, (_, about) in taken.items() if about.offered != "in Python"]
        raise UserError(
            f"A {type(model).__name__} model does not take {flag(min(unknown))}. "
            f"It takes {', '.join(flags) or 'no options'}."
        )
    for name, (_, about) in model.family.declared(command).items():
        if name in taken and about.default is not None:
            options.setdefault(name, about.default)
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


def _is_a_users(command: str, model: "Model") -> bool:
    is_built_in = type(model).__module__.startswith("impasto.")
    return not is_built_in and command in model.family.commands


def _of_a_users_model(command: str, model: "Model") -> dict[str, Option]:
    """A user's model need declare nothing: its signatures name its options."""
    family, method = model.family, getattr(model, command)
    function = family.resolve(family.commands[command])
    names = _keywords_of(function)
    if _takes_any(function):  # it passes the rest on to the method
        supplied = 2 if command == "inpaint" else 1  # the count or the pictures, and a mask
        parameters = list(inspect.signature(method).parameters.values())[supplied:]
        names += [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
        if _takes_any(method):
            names += family.flags(command)
    if command in ("inpaint", "translate"):
        names.append("input")

    described: dict[str, Option] = {}
    for other in (family, *catalog.families()):
        described = other.declared(command) | described
    names += [name for name, (_, o) in described.items() if o.reads and o.reads[0] in names]
    return {name: described.get(name, _UNDESCRIBED) for name in names}


def _keywords_of(function: Any) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def _takes_any(function: Any) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())
