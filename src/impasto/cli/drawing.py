"""The commands that make new pictures and music."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import impasto
from impasto.cli import music
from impasto.cli.parameters import (
    Device,
    Encoder,
    Guidance,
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
    n: Annotated[int | None, Option("-n", help="How many. 16 pictures, or 4 pieces.")] = None,
    seed: Seed = 0,
    label: Label = None,
    prompt: Prompt = None,
    prompt_file: PromptFile = None,
    vectors: Vectors = None,
    negative_prompt: Negative = None,
    steps: Steps = None,
    guidance: Guidance = None,
    sampler: Annotated[
        str | None, Option(help="Diffusion: multistep, dpm_solver, ddim or ddpm.")
    ] = None,
    truncation: Truncation = None,
    temperature: Annotated[
        float | None, Option(help="Prior: lower is more typical, and less varied.")
    ] = None,
    top_k: Annotated[int | None, Option(help="Prior: draw from so many likeliest codes.")] = None,
    top_p: Annotated[
        float | None, Option(help="Prior: draw from the likeliest codes that hold this share.")
    ] = None,
    cuda_graphs: Annotated[
        bool,
        Option("--cuda-graphs", help="Prior: replay the token loop, for many samples on a GPU."),
    ] = False,
    bars: Annotated[int | None, Option(help="Music: how many bars.")] = None,
    melody: Annotated[Path | None, Option(help="Music: a MIDI file to accompany.")] = None,
    tempo: Annotated[float | None, Option(help="Music: quarter notes a minute.")] = None,
    repeat_noise: Annotated[
        bool,
        Option("--repeat-noise", help="Music: one noise for all bars, so that they are alike."),
    ] = False,
    chords: music.Chords = None,
    chords_from: music.ChordsFrom = None,
    texture: music.Texture = None,
    melody_track: music.MelodyTrack = None,
    key: music.Key = None,
    scale: music.Scale = None,
    style: music.Style = None,
    rhythm: music.Rhythm = None,
    soft_rhythm: music.SoftRhythm = False,
    rescale: music.Rescale = None,
    instrument: music.Instrument = None,
    wav: music.Wav = False,
    soundfont: music.Soundfont = None,
    text_encoder: Encoder = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Make new images or music, and a contact sheet of them."""
    options = given(
        label=label or None, steps=steps, guidance=guidance, sampler=sampler, truncation=truncation
    )
    options |= given(
        temperature=temperature, top_k=top_k, top_p=top_p, cuda_graphs=cuda_graphs or None
    )
    options |= given(chords=chords, chords_from=chords_from, texture=texture, bars=bars)
    options |= given(key=key, scale=scale, style=style, rescale=rescale)
    options |= given(rhythm=rhythm, soft_rhythm=soft_rhythm or None, melody_track=melody_track)
    options |= given(instrument=instrument, wav=wav or None, soundfont=soundfont)
    options |= given(melody=melody, tempo=tempo, repeat_noise=repeat_noise or None)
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
    input: Annotated[Path, Argument(help="An image or a MIDI file, or a folder of them.")],
    out: OutFolder,
    mask: Annotated[Path | None, Option(help="An image: white where to redo, else black.")] = None,
    seed: Seed = 0,
    label: Annotated[str | None, Option(help="The class of what is drawn.")] = None,
    prompt: Annotated[str | None, Option(help="A text for the whole picture.")] = None,
    negative_prompt: Negative = None,
    text_encoder: Encoder = None,
    steps: Steps = None,
    guidance: Guidance = None,
    repeats: Annotated[int | None, Option(help="Passes per step; more blends better.")] = None,
    bars: Annotated[str | None, Option(help="Music: the bars to work on, such as 3-4,7.")] = None,
    mode: Annotated[str | None, Option(help="Music: redo, accompany, melody or add.")] = None,
    chords: music.Chords = None,
    chords_from: music.ChordsFrom = None,
    texture: music.Texture = None,
    melody_track: music.MelodyTrack = None,
    key: music.Key = None,
    scale: music.Scale = None,
    style: music.Style = None,
    rhythm: music.Rhythm = None,
    soft_rhythm: music.SoftRhythm = False,
    rescale: music.Rescale = None,
    instrument: music.Instrument = None,
    wav: music.Wav = False,
    soundfont: music.Soundfont = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    trust_code: Trust = False,
) -> None:
    """Redo part of an image, or redo or add notes in a MIDI file."""
    options = given(label=label, steps=steps, guidance=guidance, repeats=repeats)
    options |= given(prompt=prompt, negative_prompt=negative_prompt, mode=mode)
    options |= given(chords=chords, chords_from=chords_from, texture=texture, bars=bars)
    options |= given(key=key, scale=scale, style=style, rescale=rescale)
    options |= given(rhythm=rhythm, soft_rhythm=soft_rhythm or None, melody_track=melody_track)
    options |= given(instrument=instrument, wav=wav or None, soundfont=soundfont)
    loaded = impasto.load(model, device=device, trust_code=trust_code, text_encoder=text_encoder)
    paths = impasto.inpaint(
        loaded, input, mask=mask, out=out, seed=seed, overwrite=overwrite, **options
    )
    say(f"Wrote {len(paths)} to {out}.")


def _prompts(typed: list[str] | None, file: Path | None, vectors: Path | None) -> Any:
    from impasto.commands.sample import read_prompts

    if sum(map(bool, (typed, file, vectors))) > 1:
        raise UserError("Give only one of --prompt, --prompt-file and --vectors.")
    path = file or vectors
    return read_prompts(path, as_vectors=file is None) if path else typed or None
