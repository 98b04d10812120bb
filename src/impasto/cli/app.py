"""The Typer application, with all its commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer import Option

import impasto
from impasto.cli import doctor, experiments, inference, inspection, interop, tokenize, training
from impasto.cli.declared import GroupedCommand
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


_RENAMED = {"evaluate": "eval", "import_checkpoint": "import"}

_COMMANDS: tuple[Any, ...] = (
    *(training.demo, inspection.recipes, inspection.check, training.train, training.resume),
    *(experiments.sweep, experiments.compare),
    *(inference.sample, inference.walk, inference.inpaint, inference.translate),
    *(tokenize.encode, tokenize.decode, tokenize.reconstruct),
    *(family.resolve(path) for family in catalog.families() for path in family.own_commands),
    *(inspection.info, inspection.evaluate, interop.import_checkpoint, interop.export),
    *(inspection.ui, doctor.doctor),
)
for command in _COMMANDS:
    app.command(_RENAMED.get(command.__name__), cls=GroupedCommand)(command)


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
