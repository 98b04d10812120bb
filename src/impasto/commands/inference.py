"""`sample`, `walk`, `inpaint` and `translate`: each is carried out by the model's family."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from impasto.commands.load import load
from impasto.commands.requests import files_in, open_job
from impasto.core import catalog
from impasto.core.errors import UserError, listed
from impasto.core.model import Model
from impasto.core.model_options import checked_options, has_command, with_files_read
from impasto.core.notices import notice
from impasto.inference.results.numbering import SHEET, others_among
from impasto.io.writing.displays import Written
from impasto.storage.outputs import PathLike, output_file, require_spared

_PATHS = Path, list[Path]


def sample(
    model: PathLike | Model, *, out: PathLike, overwrite: bool = False, **options: Any
) -> list[Path]:
    """Write 0000.png, 0001.png, ... and their contact sheet, grid.png. Returns the samples' paths.

    `options` are the flags of `impasto sample` that the model takes: n, label, prompt, seed, steps,
    guidance and so on. `n` is 16, or the next number that gives each prompt, label or picture
    as many. With `first`, the numbers begin there, and earlier samples stay. A `layout` of folders
    or table writes a dataset, with no sheet. A model of music writes four of 0000.mid, ..., and
    pictures.
    """
    model = _loaded(model)
    upscaler = options.get("upscale")
    if not isinstance(upscaler, Model | None):
        options["upscale"] = load(upscaler, device=str(model.device))
    paths = _run("sample", model, None, out, overwrite, options)
    if others := others_among(paths, options.get("first") or 0):
        notice(f"{out} also holds {listed(others, 3)}, which this command did not write.")
    return Written(paths, Path(out).expanduser() / SHEET)


def walk(
    model: PathLike | Model, *, out: PathLike, overwrite: bool = False, **options: Any
) -> Path:
    """Write a path through pictures, prompts, labels or seeds, as an .mp4, a .gif or a .png strip.

    `options` are the flags of `impasto walk` that the model takes. By default there are 96 `frames`
    in a video, 40 in a GIF and 10 in a strip.
    """
    path = output_file(out, overwrite, "walk.mp4", "walk.gif", "walk.png")
    require_spared(set(files_in(options.get("image"))), [path])
    model = _loaded(model)
    function = _function_for("walk", model)
    options = checked_options("walk", model, options)
    return function(model, path, **with_files_read(options, model.family, "walk"))


def inpaint(
    model: PathLike | Model,
    input: PathLike,
    *,
    out: PathLike,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Redo part of an image, or of each image in a folder, and write it as STEM.png.

    `options` are the flags of `impasto inpaint` that the model takes. `mask` is an image that is
    white where to redo and black where to keep; a grey is a strength. The result has the input's
    size, and every kept pixel is the input's own.

    With a model of music, `input` is MIDI, and so is the result. In place of a mask, it takes
    `bars` or a `track` to redo, or a `mode`: continue, accompany, melody or add. `n` takes are
    STEM-0.mid and so on.
    """
    return Written(_run("inpaint", _loaded(model), Path(input), out, overwrite, options))


def translate(
    model: PathLike | Model,
    input: PathLike,
    *,
    out: PathLike,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Write STEM.png for an image, or for each in a folder, at its own size: from A to B, or back.

    A video gives STEM.mp4, with its sound.
    `options` are the flags of `impasto translate` that the model takes, such as `reverse`. A munit
    model draws in the `style` of an example image, or in random styles: that of `seed`, or `n`
    from there on, as STEM-0.png and so on. With `vary`, each input gets styles of its own.
    """
    return Written(_run("translate", _loaded(model), Path(input), out, overwrite, options))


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
    """Carry out a command that writes a folder, as a job that can go on if it is interrupted."""
    function = _function_for(command, model)
    options = checked_options(command, model, options)
    declared = model.family.declared(command)
    files = {
        name: files_in(value)
        for name, value in options.items()
        if isinstance(value, Path) or (name in declared and declared[name].kind in _PATHS)
    }
    options = with_files_read(options, model.family, command)
    inputs = [] if input is None else [input.expanduser()]
    with open_job(command, model, options, files, inputs, out=out, overwrite=overwrite) as job:
        output = job if getattr(function, "is_resumable", False) else job.folder
        return function(model, *inputs, output, **options)


def _function_for(command: str, model: Model) -> Callable[..., Any]:
    family = model.family
    if has_command(command, model):
        return family.resolve(family.commands[command])
    families = (other for other in catalog.families() if command in other.options)
    recipes = " or ".join(recipe for other in families for recipe in other.classes["recipe"])
    way_out = family.guide.other_use or f"Use a {recipes} model."
    raise UserError(f"A {type(model).__name__} model cannot {command}. {way_out}")
