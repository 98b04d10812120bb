"""The command that brings other projects' checkpoints in."""

from typing import Annotated

from typer import Argument, Option

import impasto
from impasto.cli.parameters import OutFolder, say


def import_checkpoint(
    checkpoint: Annotated[
        str, Argument(help="A checkpoint, its run's folder, or a diffusers pipeline on the hub.")
    ],
    out: OutFolder,
    size: Annotated[
        str | None, Option(help="The size that it was trained at, such as 256 or 128x256.")
    ] = None,
    pixels: Annotated[
        str | None, Option(help="VQ-VAE-2: signed (-1 to 1) or unit (0 to 1), as it was trained.")
    ] = None,
    heads: Annotated[
        int | None, Option(help="Polyffusion, FGG: attention heads, if its params file is lost.")
    ] = None,
    revision: Annotated[str | None, Option(help="A branch, tag or commit on the hub.")] = None,
) -> None:
    """Make a model folder from another project's checkpoint. The format is detected."""
    folder = impasto.import_checkpoint(
        checkpoint, out=out, size=size, pixels=pixels, heads=heads, revision=revision
    )
    say(f"Wrote {folder}, a {impasto.info(folder)['recipe']} model.")
