"""The Typer application, with all its commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from typer import Option

import impasto
from impasto.cli import captioning, inference, inspection, interop, training
from impasto.cli.declared import Command, GroupedCommand
from impasto.core import catalog
from impasto.core.errors import Interrupted
from impasto.core.notices import notice

app = typer.Typer(
    help="Train generative models on your own data. Start with: impasto demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _add(*commands: Command, name: str | None = None) -> None:
    for command in commands:
        app.command(name, cls=GroupedCommand)(command)


_add(training.demo, inspection.recipes, inspection.check, captioning.caption)
_add(training.train, training.resume, training.sweep, training.compare)
_add(inference.sample, inference.walk, inference.inpaint, inference.translate)
_add(inference.encode, inference.decode, inference.reconstruct)
for family in catalog.families():
    _add(*map(family.resolve, family.own_commands))
_add(inspection.info)
_add(inspection.evaluate, name="eval")
_add(interop.import_checkpoint, name="import")
_add(interop.export, inspection.ui, inspection.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"impasto {impasto.__version__}")
        raise typer.Exit


@contextmanager
def _signal_status() -> Iterator[None]:
    """Exit with the signal's own status. Typer would give that of Ctrl-C for each."""
    try:
        yield
    except Interrupted as stop:
        notice(str(stop))
        raise typer.Exit(stop.exit_status) from None


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    context.with_resource(_signal_status())
