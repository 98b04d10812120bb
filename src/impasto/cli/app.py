"""The command line. It parses, calls the public function of the same name, and prints."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from typer import Option

import impasto
from impasto.cli import drawing, exporting, importing, inspecting, tokens, training, translating
from impasto.core.errors import Interrupted
from impasto.core.notices import notice

app = typer.Typer(
    help="Train generative models on your own data. Start with: impasto demo",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


for command in (
    *(training.demo, inspecting.recipes, inspecting.check, training.train, training.resume),
    *(drawing.sample, drawing.walk, drawing.inpaint, translating.translate),
    *(tokens.encode, tokens.decode, tokens.reconstruct, tokens.combine, inspecting.info),
):
    app.command()(command)
app.command("eval")(inspecting.evaluate)
app.command("import")(importing.import_checkpoint)
app.command()(exporting.export)
app.command()(inspecting.ui)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"impasto {impasto.__version__}")
        raise typer.Exit


@contextmanager
def _signal_status() -> Iterator[None]:
    """Typer would give every KeyboardInterrupt the status of Ctrl-C."""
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
