"""`sample`, `walk`, `inpaint` and `translate`: each is carried out by the model's family."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from impasto.commands.load import load
from impasto.commands.requests import files_in, job_for
from impasto.core import catalog
from impasto.core.errors import UserError, listed
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.core.options import flag
from impasto.storage.displays import Written
from impasto.storage.outputs import PathLike, output_file, require_spared
from impasto.storage.samples import SHEET, others_among


def sample(
    model: PathLike | Model,
    *,
    out: PathLike,
    n: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Write 0000.png, 0001.png, ... and their contact sheet, grid.png. Returns the samples' paths.

    `n` is 16, or the next number that gives each prompt as many. `options` are the flags of
    `impasto sample` that the model takes: label, prompt, seed, steps, guidance and so on.
    With `first`, the numbers begin there, and earlier samples stay. A `layout` of folders or table
    writes a dataset, with no sheet. A model of music writes four of 0000.mid, ..., and pictures.
    """
    model = _loaded(model)
    if not isinstance(upscaler := options.get("upscale"), Model | None):
        options["upscale"] = load(upscaler, device=str(model.device))
    paths = _run("sample", model, None, out, overwrite, _given(n=n) | options)
    if others := others_among(paths, options.get("first", 0)):
        notice(f"{out} also holds {listed(others, 3)}, which this command did not write.")
    return Written(paths, Path(out).expanduser() / SHEET)


def walk(
    model: PathLike | Model,
    *,
    out: PathLike,
    frames: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write a path through pictures, prompts, labels or seeds, as an .mp4, a .gif or a .png strip.

    They have 96, 40 and 10 frames, unless told. `options` are `fps`, and those of the model's own
    `walk`.
    """
    path = output_file(out, overwrite, "walk.mp4", "walk.gif", "walk.png")
    require_spared(set(files_in(options.get("image"))), [path])
    model, options = _loaded(model), _given(frames=frames) | options
    return _function_for("walk", model, options)(model, path, **options)


def inpaint(
    model: PathLike | Model,
    input: PathLike,
    *,
    mask: PathLike | None = None,
    out: PathLike,
    seed: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Redo part of an image, or of each image in a folder, and write it as STEM.png.

    `mask` is an image that is white where to redo and black where to keep; a grey is a strength.
    The result has the input's size, and every kept pixel is the input's own. `options` go to the
    model's `inpaint`.

    With a model of music, `input` is MIDI, and so is the result. In place of a mask, it takes
    `bars` or a `track` to redo, or a `mode`: continue, accompany, melody or add. `n` takes are
    STEM-0.mid and so on. The rest is as for `sample`.
    """
    options |= _given(seed=seed, mask=mask)
    return Written(_run("inpaint", _loaded(model), Path(input), out, overwrite, options))


def translate(
    model: PathLike | Model,
    input: PathLike,
    *,
    out: PathLike,
    reverse: bool = False,
    n: int = 1,
    style: PathLike | None = None,
    vary: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Write STEM.png for an image, or for each in a folder, at its own size: from A to B, or back.

    A munit model draws in the `style` of an example image, or in random styles: that of `seed`,
    or `n` from there on, as STEM-0.png and so on. With `vary`, each input gets styles of its own.
    `options` go to the model's own `translate`: resize, tile and seed.
    """
    options |= {"reverse": reverse, "n": n, "style": style, "vary": vary}
    return Written(_run("translate", _loaded(model), Path(input), out, overwrite, options))


def _given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _loaded(model: PathLike | Model) -> Model:
    return model if isinstance(model, Model) else load(model)


def _run(
    command: str,
    model: Model,
    input: Path | None,
    out: PathLike,
    overwrite: bool,
    options: Mapping[str, Any],
) -> list[Path]:
    function = _function_for(command, model, options)
    inputs = [] if input is None else [input := input.expanduser()]
    flags = model.family.flags(command)
    files = [name for name, (kind, _) in flags.items() if kind in (Path, list[Path])]
    with job_for(
        command, model, options, out=out, overwrite=overwrite, input=input, file_options=files
    ) as job:
        output = job if getattr(function, "is_resumable", False) else job.folder
        return function(model, *inputs, output, **options)


def _function_for(command: str, model: Model, options: Mapping[str, Any]) -> Callable[..., Any]:
    """Find the family's function. This is the one place that refuses a command or an option."""
    family, name = model.family, type(model).__name__
    if command not in family.commands or not hasattr(model, command):
        able = (other for other in catalog.families() if command in other.options)
        recipes = " or ".join(recipe for other in able for recipe in other.classes["recipe"])
        way_out = family.other_use or f"Use a {recipes} model."
        raise UserError(f"A {name} model cannot {command}. {way_out}")
    function = family.resolve(family.commands[command])
    taken = options_of(command, model)
    flags = {key for other in (family, *catalog.families()) for key in other.flags(command)}
    for key in sorted(options.keys() - (options if taken is None else taken)):
        offered = ", ".join(flag(key) for key in taken or () if key in flags)
        raise UserError(f"A {name} model does not take {flag(key)}. It takes {offered}.")
    return function


def options_of(command: str, model: Model) -> list[str] | None:
    """Those that the family's function names, or the model's method that it calls. None is any."""
    function = model.family.resolve(model.family.commands[command])
    own, passed_on = (inspect.signature(f).parameters for f in (function, getattr(model, command)))
    if any(p.kind is p.VAR_KEYWORD for p in passed_on.values()):
        return None
    # The function supplies the method's inputs: the first argument, and for `inpaint` the mask too.
    taken = [key for key, p in own.items() if p.kind is p.KEYWORD_ONLY]
    return list(dict.fromkeys([*taken, *list(passed_on)[2 if command == "inpaint" else 1 :]]))
