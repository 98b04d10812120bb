"""Flags that families and kinds of data declare, as parameters of a command."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.options import flag
from impasto.core.plugin import Flag, Plugin

Command = Callable[..., None]


def with_declared_flags(command: str) -> Callable[[Command], Command]:
    """Add every plugin's flags for `command`. Those that are given arrive in `**options`."""
    flags: dict[str, tuple[Any, Flag, Plugin]] = {}
    takers = defaultdict(list)
    for plugin in catalog.plugins():
        for name, (kind, about) in plugin.flags(command).items():
            flags.setdefault(name, (kind, about, plugin))
            takers[name].append(plugin.title)

    def parameter(name: str) -> inspect.Parameter:
        kind, about, _ = flags[name]
        option = Option(flag(name), help=about.help, rich_help_panel=", ".join(takers[name]))
        default = False if kind is bool else about.default
        hint: Any = Annotated[kind if kind is bool else kind | None, option]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint
        )

    def decorate(function: Command) -> Command:
        @wraps(function)
        def call(**arguments: Any) -> None:
            typed = {name: arguments.pop(name) for name in flags}
            given = {k: v for k, v in typed.items() if not (v is None or v is False or v == [])}
            function(**arguments, **_with_files_read(given, flags))

        *own, _options = inspect.signature(function).parameters.values()
        parameters = [*own, *map(parameter, flags)]
        vars(call)["__signature__"] = inspect.Signature(parameters)
        call.__annotations__ = {p.name: p.annotation for p in parameters}
        return call

    return decorate


def _with_files_read(
    given: dict[str, Any], flags: dict[str, tuple[Any, Flag, Plugin]]
) -> dict[str, Any]:
    """Replace each flag that names a file by the option that it stands for."""
    for name, (_, about, plugin) in flags.items():
        if about.reads and name in given:
            option, reader = about.reads
            if option in given:
                rivals = [
                    n for n, (_, other, _) in flags.items() if option in (n, *(other.reads or ()))
                ]
                raise UserError(f"Give only one of {', '.join(map(flag, rivals))}.")
            given[option] = plugin.resolve(reader)(given.pop(name))
    return given


class GroupedCommand(TyperCommand):
    """Its help lists the flags under the models or data that take them."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            takers = getattr(parameter, "rich_help_panel", None)
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if record := parameter.get_help_record(ctx):
                sections.setdefault(f"For {takers}" if takers else usual, []).append(record)
        # The flags that most models take come first.
        for title in sorted(sections, key=lambda t: -t.count(",") if t.startswith("For ") else -99):
            if sections[title]:
                with formatter.section(title):
                    formatter.write_dl(sections[title])
