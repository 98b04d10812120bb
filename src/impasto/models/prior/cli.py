"""The command line's `combine`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from impasto.core.notices import printable


def combine(
    priors: Annotated[list[Path], Argument(help="Priors that were trained with level=N.")],
    out: Annotated[Path, Option(help="A new or empty folder for the model.")],
    trust_code: Annotated[
        bool, Option("--trust-code", help="Let them import, and so run, the classes they name.")
    ] = False,
) -> None:
    """Join priors of single levels into one that can sample."""
    from impasto.models.prior.combine import combine

    print(printable(f"Wrote {combine(*priors, out=out, trust_code=trust_code)}."))
