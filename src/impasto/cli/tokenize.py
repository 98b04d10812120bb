"""The commands that turn images into tokens and back."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import impasto
from impasto.cli.parameters import (
    Device,
    Input,
    ModelPath,
    OutFolder,
    Overwrite,
    Resize,
    Trust,
    say,
)


def encode(
    model: ModelPath,
    input: Input,
    out: Annotated[Path, Option(help="The token file to write, such as tokens.npz.")],
    resize: Resize = False,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Turn images into a tokenizer's tokens."""
    loaded = impasto.load(model, device=device, trust_code=trust_code)
    report = impasto.encode(loaded, input, out=out, resize=resize, overwrite=overwrite)
    say(f"Wrote the tokens of {report['images']:,} images to {out}.")
    for number, level in enumerate(report["levels"]):
        used = "{usage:.0%} of {codes:,} codes in use, perplexity {perplexity:.0f}".format(**level)
        say(f"level_{number}: {used}")


def decode(
    model: ModelPath,
    tokens: Annotated[Path, Argument(help="A token file, as `encode` writes it.")],
    out: OutFolder,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Turn tokens back into images."""
    loaded = impasto.load(model, device=device, trust_code=trust_code)
    paths = impasto.decode(loaded, tokens, out=out, overwrite=overwrite)
    say(f"Wrote {len(paths)} to {out}.")


def reconstruct(
    model: ModelPath,
    input: Input,
    out: OutFolder,
    resize: Resize = False,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Pass images through a tokenizer's tokens and back."""
    loaded = impasto.load(model, device=device, trust_code=trust_code)
    paths = impasto.reconstruct(loaded, input, out=out, resize=resize, overwrite=overwrite)
    say(f"Wrote {len(paths)} to {out}.")
