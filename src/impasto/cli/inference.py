"""The commands that put a model to use."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import impasto
from impasto.cli.declared import with_declared_flags
from impasto.cli.parameters import (
    Base,
    Device,
    Encoder,
    Input,
    ModelPath,
    OutFolder,
    Overwrite,
    Trust,
    say,
)


@with_declared_flags("sample")
def sample(
    model: ModelPath,
    out: OutFolder,
    text_encoder: Encoder = None,
    base: Base = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
    **options: Any,
) -> None:
    """Make new images or music, and a contact sheet of them."""
    loaded = impasto.load(
        model, device=device, trust_code=trust_code, text_encoder=text_encoder, base=base
    )
    if options.get("upscale"):
        options["upscale"] = impasto.load(options["upscale"], device=device, trust_code=trust_code)
    paths = impasto.sample(loaded, out=out, overwrite=overwrite, **options)
    sheet = f" Look at {out / 'grid.png'}" if (out / "grid.png").exists() else ""
    say(f"Wrote {len(paths)} to {out}.{sheet}")


@with_declared_flags("walk")
def walk(
    model: ModelPath,
    out: Annotated[Path, Option(help="The file to write: an .mp4, a .gif, or a .png strip.")],
    text_encoder: Encoder = None,
    base: Base = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
    **options: Any,
) -> None:
    """Move from one picture, prompt, class or noise to the next."""
    loaded = impasto.load(
        model, device=device, trust_code=trust_code, text_encoder=text_encoder, base=base
    )
    say(f"Wrote {impasto.walk(loaded, out=out, overwrite=overwrite, **options)}")


@with_declared_flags("inpaint")
def inpaint(
    model: ModelPath,
    input: Annotated[Path, Argument(help="An image or a MIDI file, or a folder of them.")],
    out: OutFolder,
    text_encoder: Encoder = None,
    base: Base = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
    **options: Any,
) -> None:
    """Redo part of an image, or redo, add to or continue a MIDI file."""
    loaded = impasto.load(
        model, device=device, trust_code=trust_code, text_encoder=text_encoder, base=base
    )
    paths = impasto.inpaint(loaded, input, out=out, overwrite=overwrite, **options)
    say(f"Wrote {len(paths)} to {out}.")


@with_declared_flags("translate")
def translate(
    model: ModelPath,
    input: Input,
    out: OutFolder,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
    **options: Any,
) -> None:
    """Turn images of domain A into images of domain B, each at its own size."""
    loaded = impasto.load(model, device=device, trust_code=trust_code)
    paths = impasto.translate(loaded, input, out=out, overwrite=overwrite, **options)
    say(f"Wrote {len(paths)} to {out}.")


@with_declared_flags("encode")
def encode(
    model: ModelPath,
    input: Input,
    out: Annotated[Path, Option(help="The token file to write, such as tokens.npz.")],
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
    **options: Any,
) -> None:
    """Turn images into a tokenizer's tokens."""
    loaded = impasto.load(model, device=device, trust_code=trust_code)
    report = impasto.encode(loaded, input, out=out, overwrite=overwrite, **options)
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


@with_declared_flags("reconstruct")
def reconstruct(
    model: ModelPath,
    input: Input,
    out: OutFolder,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
    **options: Any,
) -> None:
    """Pass images through a tokenizer's tokens and back."""
    loaded = impasto.load(model, device=device, trust_code=trust_code)
    paths = impasto.reconstruct(loaded, input, out=out, overwrite=overwrite, **options)
    say(f"Wrote {len(paths)} to {out}.")
