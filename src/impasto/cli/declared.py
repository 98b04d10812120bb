"""Makes a command's flags from its options classes."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from impasto.core import catalog
from impasto.core.options import common_options, flag
from impasto.core.plugin import Option, flags_among

Command = Callable[..., None]


def with_declared_flags(command: str) -> Callable[[Command], Command]:
    """Add the flags that are declared for `command`. Those that are typed arrive in `**options`."""
    flags = flags_among(common_options(command))
    takers = defaultdict(list)
    for plugin in catalog.plugins():
        for name, option in plugin.flags(command).items():
            flags.setdefault(name, option)
            takers[name].append(plugin.title)

    def decorate(function: Command) -> Command:
        @wraps(function)
        def call(**arguments: Any) -> None:
            for name in flags:
                value = arguments[name]
                if value is None or value is False or value == []:
                    del arguments[name]
            function(**arguments)

        # Typer builds a command from its function's signature.
        *parameters, _options = inspect.signature(function).parameters.values()
        parameters += [_parameter(name, option, takers[name]) for name, option in flags.items()]
        vars(call)["__signature__"] = inspect.Signature(parameters)
        call.__annotations__ = {p.name: p.annotation for p in parameters}
        return call

    return decorate


def _parameter(name: str, option: Option, takers: list[str]) -> inspect.Parameter:
    kind, default = option.kind | None, option.about.default
    if option.kind is bool:
        kind, default = bool, False
    described = typer.Option(flag(name), help=option.about.help, rich_help_panel=", ".join(takers))
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, described]
    )


class GroupedCommand(TyperCommand):
    """A command whose help lists the flags under the models or the data that take them."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments, options = [], []
        by_takers = defaultdict(list)
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record is None:
                continue
            if parameter.param_type_name == "argument":
                arguments.append(record)
            elif takers := getattr(parameter, "rich_help_panel", None):
                by_takers[takers].append(record)
            else:
                options.append(record)
        sections = {"Arguments": arguments, "Options": options}
        for takers in sorted(by_takers, key=lambda titles: -titles.count(",")):  # the most first
            sections[f"For {takers}"] = by_takers[takers]
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
