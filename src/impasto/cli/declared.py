"""Flags that families and kinds of data declare, as parameters of a command."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from impasto.core import catalog
from impasto.core.model_options import with_files_read
from impasto.core.options import flag
from impasto.core.plugin import Option

Command = Callable[..., None]


def with_declared_flags(command: str, *, read_files: bool = True) -> Callable[[Command], Command]:
    """Add every plugin's flags for `command`. Those that are given arrive in `**options`.

    With `read_files`, a flag such as --prompt-file arrives as the option that it stands for.
    """
    flags: dict[str, Option] = {}
    takers = defaultdict(list)
    for plugin in catalog.plugins():
        for name, option in plugin.flags(command).items():
            flags.setdefault(name, option)
            takers[name].append(plugin.title)

    def parameter(name: str) -> inspect.Parameter:
        kind, about = flags[name]
        option = typer.Option(flag(name), help=about.help, rich_help_panel=", ".join(takers[name]))
        default = False if kind is bool else about.default
        hint: Any = Annotated[kind if kind is bool else kind | None, option]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint
        )

    def decorate(function: Command) -> Command:
        @wraps(function)
        def call(**arguments: Any) -> None:
            typed = {name: arguments.pop(name) for name in flags}
            options = {k: v for k, v in typed.items() if not (v is None or v is False or v == [])}
            if read_files:
                for plugin in catalog.plugins():
                    options = with_files_read(options, plugin, command)
            function(**arguments, **options)

        *fixed, _options = inspect.signature(function).parameters.values()
        parameters = [*fixed, *map(parameter, flags)]
        vars(call)["__signature__"] = inspect.Signature(parameters)
        call.__annotations__ = {p.name: p.annotation for p in parameters}
        return call

    return decorate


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
