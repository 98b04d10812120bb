"""The command that writes a folder to give to someone else."""

from typing import Annotated, Literal

from typer import Option

import impasto
from impasto.cli.parameters import Device, ModelPath, OutFolder, Overwrite, Trust, say


def export(
    model: ModelPath,
    out: OutFolder,
    format: Annotated[
        Literal["impasto", "onnx", "diffusers"],
        Option(help="Our own folder, ONNX graphs, or a diffusers pipeline."),
    ] = "impasto",
    samples: Annotated[
        bool, Option("--samples/--no-samples", help="Show samples on the model card.")
    ] = True,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Write a model, with its card and hashes, as a folder to give to someone else."""
    folder = impasto.export(
        model,
        out=out,
        format=format,
        samples=samples,
        device=device,
        overwrite=overwrite,
        trust_code=trust_code,
    )
    say(f"Wrote {folder}. Its README.md says how to use it.")
