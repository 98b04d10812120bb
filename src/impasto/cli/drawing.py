"""The commands that make new pictures."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import impasto
from impasto.cli.common import (
    Device,
    Encoder,
    Guidance,
    Input,
    Label,
    ModelPath,
    Negative,
    OutFolder,
    Overwrite,
    Prompt,
    PromptFile,
    Seed,
    Steps,
    Truncation,
    Trust,
    Vectors,
    given,
    say,
)
from impasto.core.errors import UserError


def sample(
    model: ModelPath,
    out: OutFolder,
    n: Annotated[int | None, Option("-n", help="How many. 16, or enough for all prompts.")] = None,
    seed: Seed = 0,
    label: Label = None,
    prompt: Prompt = None,
    prompt_file: PromptFile = None,
    vectors: Vectors = None,
    negative_prompt: Negative = None,
    steps: Steps = None,
    guidance: Guidance = None,
    sampler: Annotated[str | None, Option(help="Diffusion: multistep, ddim or ddpm.")] = None,
    truncation: Truncation = None,
    temperature: Annotated[
        float | None, Option(help="Prior: lower is more typical, and less varied.")
    ] = None,
    top_k: Annotated[int | None, Option(help="Prior: draw from so many likeliest codes.")] = None,
    top_p: Annotated[
        float | None, Option(help="Prior: draw from the likeliest codes that hold this share.")
    ] = None,
    text_encoder: Encoder = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Draw new images, and a contact sheet of them."""
    options = given(
        label=label or None, steps=steps, guidance=guidance, sampler=sampler, truncation=truncation
    )
    options |= given(temperature=temperature, top_k=top_k, top_p=top_p)
    options |= given(prompt=_prompts(prompt, prompt_file, vectors), negative_prompt=negative_prompt)
    loaded = impasto.load(model, device=device, trust_code=trust_code, text_encoder=text_encoder)
    paths = impasto.sample(loaded, out=out, n=n, seed=seed, overwrite=overwrite, **options)
    say(f"Wrote {len(paths)} to {out}. Look at {out / 'grid.png'}")


def walk(
    model: ModelPath,
    out: Annotated[Path, Option(help="The file to write: a .gif, or a .png for a strip.")],
    prompt: Annotated[list[str] | None, Option(help="A text to pass through. Repeat it.")] = None,
    prompt_file: PromptFile = None,
    vectors: Vectors = None,
    label: Annotated[list[str] | None, Option(help="A class to pass through. Repeat it.")] = None,
    seed: Annotated[list[int] | None, Option(help="A noise to pass through. Repeat it.")] = None,
    frames: Annotated[int | None, Option(help="By default 10 in a strip, and 40 in a GIF.")] = None,
    truncation: Truncation = None,
    text_encoder: Encoder = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Move a GAN from one prompt, class or noise to the next."""
    options = given(label=label or None, seed=seed or None, truncation=truncation)
    options |= given(prompt=_prompts(prompt, prompt_file, vectors))
    loaded = impasto.load(model, device=device, trust_code=trust_code, text_encoder=text_encoder)
    say(f"Wrote {impasto.walk(loaded, out=out, frames=frames, overwrite=overwrite, **options)}")


def inpaint(
    model: ModelPath,
    input: Input,
    mask: Annotated[Path, Option(help="An image: white where to redo, black where to keep.")],
    out: OutFolder,
    seed: Seed = 0,
    label: Annotated[str | None, Option(help="The class of what is drawn.")] = None,
    prompt: Annotated[str | None, Option(help="A text for the whole picture.")] = None,
    negative_prompt: Negative = None,
    text_encoder: Encoder = None,
    steps: Steps = None,
    guidance: Guidance = None,
    repeats: Annotated[int | None, Option(help="Passes per step; more blends better.")] = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Redo part of an image with a diffusion model."""
    options = given(label=label, steps=steps, guidance=guidance, repeats=repeats)
    options |= given(prompt=prompt, negative_prompt=negative_prompt)
    loaded = impasto.load(model, device=device, trust_code=trust_code, text_encoder=text_encoder)
    paths = impasto.inpaint(
        loaded, input, mask=mask, out=out, seed=seed, overwrite=overwrite, **options
    )
    say(f"Wrote {len(paths)} to {out}.")


def _prompts(typed: list[str] | None, file: Path | None, vectors: Path | None) -> Any:
    from impasto.runs.sampling import read_prompts

    if sum(map(bool, (typed, file, vectors))) > 1:
        raise UserError("Give only one of --prompt, --prompt-file and --vectors.")
    path = file or vectors
    return read_prompts(path, as_vectors=file is None) if path else typed or None
