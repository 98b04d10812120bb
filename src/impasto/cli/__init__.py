"""The command line. It parses, calls the public function of the same name, and prints."""

import errno
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, NoReturn

import typer
from typer import Option

import impasto
from impasto.cli import drawing, exporting, importing, inspecting, tokens, training, translating
from impasto.core.errors import ImpastoError, Interrupted, UserError
from impasto.core.notices import notice, printable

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

_WAYS_OUT = {
    errno.ENOSPC: "Make room, or choose a folder on another disk",
    errno.EDQUOT: "Make room within your quota, or choose a folder on another disk",
    errno.EROFS: "Choose a folder on a disk that can be written to",
}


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


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command, and exit with its status."""
    # Until training installs its own handler, so that SIGTERM always gives the same status.
    before = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        app(args=arguments, prog_name="impasto")
    except ImpastoError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        if error.errno in _WAYS_OUT:
            place = f" {error.filename}" if error.filename else ""
            message = (
                f"Error: Cannot write{place}: {os.strerror(error.errno)}. What was saved before is "
                f"intact. {_WAYS_OUT[error.errno]} (IMPASTO_CACHE moves the cache), then run the "
                "command again."
            )
            print(printable(message), file=sys.stderr)
            sys.exit(ImpastoError.exit_status)
        if error.errno not in (errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP):
            raise
        print(printable(f"Error: {error}. Choose another path."), file=sys.stderr)
        sys.exit(UserError.exit_status)
    except RuntimeError as error:
        if "determine home directory" not in str(error):
            raise
        print(
            "Error: A path begins with ~NAME, but there is no such user. Try ~/NAME.",
            file=sys.stderr,
        )
        sys.exit(UserError.exit_status)
    finally:
        signal.signal(signal.SIGTERM, before)
    sys.exit(0)
