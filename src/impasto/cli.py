"""The command line. It parses, calls the public function of the same name, and prints."""

import errno
import json
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

import impasto
from impasto.core.errors import ImpastoError, Interrupted, UserError, listed
from impasto.core.notices import notice, printable

app = typer.Typer(
    help="Train generative models on your own data. Start with: impasto demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A run folder, or a model folder such as RUN/best.")
]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings, such as train.minutes=3.")
]
OutFolder = Annotated[Path, Option(help="A new or empty folder for the results.")]
Devices = Annotated[int, Option(help="Train in this many processes, one per GPU.")]
Device = Annotated[str, Option(help="auto, cpu, mps, cuda or cuda:N.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Trust = Annotated[
    bool, Option("--trust-code", help="Let the model import, and so run, the classes it names.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Write into a folder that holds files, replacing namesakes.")
]
Label = Annotated[list[str] | None, Option(help="A class to draw. Repeat it for several in turn.")]
Seed = Annotated[int, Option(help="The same seed gives the same pictures.")]
Steps = Annotated[int | None, Option(help="Diffusion: sampling steps.")]
Guidance = Annotated[float | None, Option(help="Diffusion, prior: pull to the request; 1 is none.")]
Prompt = Annotated[list[str] | None, Option(help="A text to draw. Repeat it for several in turn.")]
PromptFile = Annotated[
    Path | None,
    Option(
        "--prompt-file", "--vectors", help="A prompt on each line; or sentence vectors, as .npy."
    ),
]
Negative = Annotated[str | None, Option(help="Diffusion: a text to steer away from.")]
Encoder = Annotated[
    str | None, Option(help="The text encoder's folder or hub name, if it is not where it was.")
]
Truncation = Annotated[
    float | None, Option(help="GAN: limit the noise to this many standard deviations.")
]
Input = Annotated[Path, Argument(help="An image, or a folder of them.")]
Resize = Annotated[
    bool, Option("--resize", help="First scale and crop each image to the size of training.")
]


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


@app.command()
def demo(
    words: Annotated[
        list[str] | None,
        Argument(metavar="[RECIPE] [KEY=VALUE]...", help="A recipe; by default diffusion."),
    ] = None,
    out: Annotated[Path | None, Option(help="The run folder; by default runs/demo-RECIPE.")] = None,
) -> None:
    """Train on data inside the package, then sample. About 90 seconds."""
    names, settings = _sort_words(words)
    if len(names) > 1:
        raise UserError(f"The demo takes one recipe, but got {listed(names)}. Leave the rest out.")
    run = impasto.demo(*names, out=out, settings=settings)
    _say(f"Look at {run.path / 'samples' / 'grid.png'}")
    more = " tokenizer=MODEL" if names == ["prior"] else ""
    recipe = names[0] if names else "diffusion"
    _say(f"Next, on your own images: impasto train {recipe} FOLDER --out RUN{more}")


@app.command()
def recipes(name: Annotated[str | None, Argument(help="A recipe or a preset.")] = None) -> None:
    """List recipes and presets, or print all the settings of one."""
    if name is None:
        _table(impasto.recipes())
    else:
        print(impasto.recipe_settings(name), end="")


@app.command()
def check(
    data: Annotated[list[Path], Argument(help="Folders or zip files of images.")],
    column: Annotated[str | None, Option(help="The metadata's column of captions.")] = None,
    as_json: Json = False,
) -> None:
    """Say what a dataset holds, how it will be read, and what will be skipped."""
    report = impasto.check(*data, column=column)
    if as_json:
        print(json.dumps(report))
        return
    sizes = dict.fromkeys("{}x{}".format(*size) for size in report["sizes"].values())
    _table(
        {
            "usable": f"{report['usable']:,} images: {_counts(report['splits'])}",
            "classes": _counts(report["classes"]) or "none",
            "captions": _captions(report["captions"]) if report["captions"] else "none",
            "sizes": " to ".join(sizes) + " (height x width)",
            "modes": _counts(report["modes"]),
            "read as": "{height}x{width}, channels: {channels}, bits: {bits}".format(
                **report["read_as"]
            ),
            "others": f"{report['other_files']:,} files that are not images",
            "skipped": f"{len(report['skipped']):,} files",
        }
    )
    for line in [*(f"  {s['path']}: {s['reason']}" for s in report["skipped"]), *report["notes"]]:
        _say(line)


@app.command()
def train(
    recipe: Annotated[str, Argument(help="A recipe, a preset or a YAML file.")],
    words: Annotated[
        list[str],
        Argument(
            metavar="DATA... [KEY=VALUE]...",
            help="Folders or zip files of images; and settings, such as train.minutes=3.",
        ),
    ],
    out: Annotated[Path, Option(help="The run folder: new, empty, or that of this run.")],
    devices: Devices = 1,
    trust_code: Trust = False,
) -> None:
    """Train a model. The same command again resumes."""
    data, settings = _sort_words(words)
    for word in data[1:]:
        if word.startswith(("train.", "data.", "model.", "text.")) and not Path(word).exists():
            raise UserError(f"{word} has no value. Write {word}=VALUE, without spaces.")
    run = impasto.train(
        recipe, data, out=out, settings=settings, devices=devices, trust_code=trust_code
    )
    _say_next(run.path)


@app.command()
def resume(
    run: Annotated[Path, Argument(help="The run folder.")],
    words: Overrides = None,
    data: Annotated[list[Path] | None, Option(help="Where the data is, if it has moved.")] = None,
    devices: Devices = 1,
    trust_code: Trust = False,
) -> None:
    """Resume or extend a run from its own folder."""
    from impasto.runs.parsing import parse_overrides

    settings = parse_overrides(words or [])
    impasto.resume(
        run, settings=settings, data=data or None, devices=devices, trust_code=trust_code
    )
    _say_next(run)


@app.command()
def sample(
    model: ModelPath,
    out: OutFolder,
    n: Annotated[int | None, Option("-n", help="How many. 16, or enough for all prompts.")] = None,
    seed: Seed = 0,
    label: Label = None,
    prompt: Prompt = None,
    prompt_file: PromptFile = None,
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
    options = _given(
        label=label or None, steps=steps, guidance=guidance, sampler=sampler, truncation=truncation
    )
    options |= _given(temperature=temperature, top_k=top_k, top_p=top_p)
    options |= _given(prompt=_prompts(prompt, prompt_file), negative_prompt=negative_prompt)
    loaded = impasto.load(model, device=device, trust_code=trust_code, text_encoder=text_encoder)
    paths = impasto.sample(loaded, out=out, n=n, seed=seed, overwrite=overwrite, **options)
    _say(f"Wrote {len(paths)} to {out}. Look at {out / 'grid.png'}")


@app.command()
def walk(
    model: ModelPath,
    out: Annotated[Path, Option(help="The file to write: a .gif, or a .png for a strip.")],
    prompt: Annotated[list[str] | None, Option(help="A text to pass through. Repeat it.")] = None,
    prompt_file: PromptFile = None,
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
    options = _given(label=label or None, seed=seed or None, truncation=truncation)
    options |= _given(prompt=_prompts(prompt, prompt_file))
    loaded = impasto.load(model, device=device, trust_code=trust_code, text_encoder=text_encoder)
    _say(f"Wrote {impasto.walk(loaded, out=out, frames=frames, overwrite=overwrite, **options)}")


@app.command()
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
    options = _given(label=label, steps=steps, guidance=guidance, repeats=repeats)
    options |= _given(prompt=prompt, negative_prompt=negative_prompt)
    loaded = impasto.load(model, device=device, trust_code=trust_code, text_encoder=text_encoder)
    paths = impasto.inpaint(
        loaded, input, mask=mask, out=out, seed=seed, overwrite=overwrite, **options
    )
    _say(f"Wrote {len(paths)} to {out}.")


@app.command()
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
    _say(f"Wrote the tokens of {report['images']:,} images to {out}.")
    for number, level in enumerate(report["levels"]):
        used = "{usage:.0%} of {codes:,} codes in use, perplexity {perplexity:.0f}".format(**level)
        _say(f"level_{number}: {used}")


@app.command()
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
    _say(f"Wrote {len(paths)} to {out}.")


@app.command()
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
    _say(f"Wrote {len(paths)} to {out}.")


@app.command()
def combine(
    priors: Annotated[list[Path], Argument(help="Priors that were trained with level=N.")],
    out: OutFolder,
    trust_code: Trust = False,
) -> None:
    """Join priors of single levels into one that can sample."""
    _say(f"Wrote {impasto.combine(*priors, out=out, trust_code=trust_code)}.")


@app.command()
def info(model: ModelPath, as_json: Json = False) -> None:
    """Show a model's recipe, progress, sizes, classes, best score and warnings."""
    summary = impasto.info(model)
    if as_json:
        print(json.dumps(summary))
        return
    progress, best = f"step {summary['step']}", summary["best"]
    if summary["finished"] is not None:
        state = "finished" if summary["finished"] else "not finished"
        progress += f" of {summary['steps'] or 'a run without an end'}, {state}"
        progress += f", {summary['seconds'] / 60:.1f} minutes of training"
    _table(
        {
            "recipe": summary["recipe"],
            "progress": progress,
            "images": "{height}x{width}, channels: {channels}".format(**summary),
            "parameters": f"{summary['parameters']:,}",
            "classes": listed(summary["classes"], 100) or "none",
            **({"tokenizer": _tokenizer(summary["tokenizer"])} if summary["tokenizer"] else {}),
            **({"text": _encoder(summary["text"])} if summary["text"] else {}),
            "best": f"validation {best['score']:.4g} at step {best['step']}" if best else "none",
        }
    )
    for warning in summary["warnings"]:
        _say(f"Warning: {warning}")


def _sort_words(words: Sequence[str] | None) -> tuple[list[str], dict[str, Any]]:
    """Names and settings, which may come in any order. A path that exists is a name."""
    from impasto.runs.parsing import is_override, parse_overrides

    settings = [word for word in words or [] if is_override(word) and not os.path.exists(word)]
    return [word for word in words or [] if word not in settings], parse_overrides(settings)


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _prompts(typed: list[str] | None, file: Path | None) -> Any:
    from impasto.runs.sampling import read_prompts

    if typed and file:
        raise UserError("Both --prompt and a file of them are given. Keep one.")
    return read_prompts(file) if file else typed or None


def _captions(summary: dict[str, Any]) -> str:
    name, texts = next(iter(summary["examples"].items()))
    found = f"{summary['count']:,} in {listed(summary['found_in'], 3)}"
    return f"{found}; that of {name} is {texts[0][:80]!r}"


def _encoder(summary: dict[str, Any]) -> str:
    if summary["encoder"] is None:
        return f"precomputed vectors of width {summary['width']}"
    return summary["encoder"] + (f", revision {summary['revision']}" if summary["revision"] else "")


def _counts(counts: dict[str, int]) -> str:
    return listed([f"{name} {count:,}" for name, count in counts.items() if count], 30)


def _tokenizer(summary: dict[str, Any]) -> str:
    levels = ("{codes:,} codes every {stride} px".format(**level) for level in summary["levels"])
    return f"{summary['type']} {summary['identity'][:12]}: {'; '.join(levels)}"


def _say(text: str) -> None:
    print(printable(text))


def _table(rows: dict[str, str]) -> None:
    width = max(map(len, rows))
    for name, text in rows.items():
        _say(f"{name:<{width}}  {text}")


def _say_next(run: Path) -> None:
    if not (run / "model" / "config.json").exists():
        return  # a user's own module, which only its author can load
    model = shlex.quote(str(run))
    if (summary := impasto.info(run))["model"] in ("dvae", "vqvae"):
        notice(f"Next: impasto reconstruct {model} IMAGES --out reconstructions")
        notice(f"To draw new images: impasto train prior DATA --out RUN tokenizer={model}")
    else:
        prompt = ' --prompt "YOUR TEXT"' if (summary["text"] or {}).get("encoder") else ""
        notice(f"Next: impasto sample {model} --out samples{prompt}")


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
        if error.errno not in (errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP):
            raise
        print(printable(f"Error: {error}. Choose another path."), file=sys.stderr)
        sys.exit(UserError.exit_status)
    finally:
        signal.signal(signal.SIGTERM, before)
    sys.exit(0)
