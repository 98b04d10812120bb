"""The command that turns pictures into others."""

from pathlib import Path
from typing import Annotated

from typer import Option

import impasto
from impasto.cli.parameters import Device, Input, ModelPath, OutFolder, Overwrite, Trust, given, say


def translate(
    model: ModelPath,
    input: Input,
    out: OutFolder,
    reverse: Annotated[bool, Option("--reverse", help="From B to A.")] = False,
    resize: Annotated[
        bool, Option("--resize", help="Work at the scale of training, and scale the result back.")
    ] = False,
    tile: Annotated[
        int | None, Option(help="Work in tiles of this side. Large pictures do so anyway.")
    ] = None,
    n: Annotated[int, Option("-n", help="MUNIT: random styles for each picture.")] = 1,
    seed: Annotated[int | None, Option(help="MUNIT: which random style, or the first.")] = None,
    vary: Annotated[bool, Option("--vary", help="MUNIT: other styles for each picture.")] = False,
    style: Annotated[Path | None, Option(help="MUNIT: an image whose style to take.")] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Turn images of domain A into images of domain B, each at its own size."""
    paths = impasto.translate(
        impasto.load(model, device=device, trust_code=trust_code),
        input,
        out=out,
        reverse=reverse,
        n=n,
        style=style,
        vary=vary,
        overwrite=overwrite,
        **given(resize=resize, tile=tile, seed=seed),
    )
    say(f"Wrote {len(paths)} to {out}.")
