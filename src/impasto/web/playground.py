"""The playground without Gradio: a model's commands, their fields, and what Generate does."""

import base64
import io
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image, ImageOps

import impasto
from impasto.core.errors import UserError
from impasto.core.measurements import FileForm
from impasto.core.model import Model
from impasto.core.model_options import has_command, options_of
from impasto.core.notices import overheard
from impasto.core.options import flag, without_none
from impasto.core.plugin import Flag
from impasto.core.values import shown, stretched
from impasto.data.pixels.measuring import measure
from impasto.data.pixels.settings import DataSettings
from impasto.io.reading import decoding, stacks
from impasto.io.writing.pictures import save_png, to_picture

_RESULTS_KEPT = 20
_LARGEST_VIEW = 1024
_MOST_FRAMES = 240
_COMMANDS = "sample", "translate", "reconstruct", "walk", "inpaint"
_NEEDED_CONDITION = {"label": "label", "prompt": "prompt", "negative_prompt": "prompt"}


class Field(NamedTuple):
    kind: Any
    about: Flag
    value: Any
    is_folded: bool


class Results(NamedTuple):
    pictures: list[tuple[Path, str]]
    """Each with its caption."""
    sounds: dict[str, Path]
    """By the caption of their pictures."""
    download: Path
    messages: list[str]
    """The command's notices and warnings."""


def commands_of(model: Model) -> list[str]:
    """The commands that the page can run with a model, its main one first."""
    family = model.family
    main = family.guide.use
    if main in family.commands and not has_command(main, model):
        raise UserError(f"A {type(model).__name__} has no method `{main}`, so it cannot play here.")
    others = [name for name in _COMMANDS if name != main and name in family.options]
    return [main, *(name for name in others if has_command(name, model))]


def paints_a_mask(model: Model, command: str) -> bool:
    return "mask" in model.family.flags(command)


def fields_for(model: Model, command: str) -> dict[str, Field]:
    """The options that a model takes in a command: first its usual ones, and then the rest."""
    usual = model.family.guide.form(command, model)
    options = options_of(command, model)
    condition = model.asks_for()
    fields = {}
    for name in dict.fromkeys([*usual, *options]):
        if name not in options:
            continue
        if name in _NEEDED_CONDITION and _NEEDED_CONDITION[name] != condition:
            continue
        kind, about = options[name]
        if name == "input" or (about.offered == "everywhere" and not about.reads):
            fields[name] = Field(kind, about, usual.get(name), name not in usual)
    return fields


def play(model: Model, command: str, values: Mapping[str, Any], scratch: Path) -> Results:
    """Run a command into a new folder under `scratch`. `values` are those of its fields."""
    fields = fields_for(model, command)
    typed = {name: _parsed(name, field, values.get(name)) for name, field in fields.items()}
    options = without_none(typed)
    if "input" in fields and "input" not in options:
        raise UserError(f"Drop in a file first, under {fields['input'].about.label}.")
    for old in sorted(scratch.glob("play-*"), key=lambda path: path.stat().st_mtime)[
        :-_RESULTS_KEPT
    ]:
        shutil.rmtree(old, ignore_errors=True)
    out = Path(tempfile.mkdtemp(prefix="play-", dir=scratch), "impasto")
    if paints_a_mask(model, command):
        options["mask"] = _mask(values.get("mask"), out.with_name("mask.png"))
    target = out / "walk.gif" if command == "walk" else out
    accepted = options_of(command, model)
    for name, value in model.family.guide.form(command, model).items():
        if name in accepted and name not in fields:
            options[name] = value
    with overheard() as messages:
        written = getattr(impasto, command)(model, out=target, **options)
    paths = [written] if isinstance(written, Path) else written
    names = _captions(model, options) if command == "sample" else ()
    captions = [names[n % len(names)] if names else path.stem for n, path in enumerate(paths)]
    pictures = [(_viewable(path), text) for path, text in zip(paths, captions, strict=True)]
    sounds = {path.stem: path for path in out.glob("*.wav")}
    download = paths[0] if len(paths) == 1 else Path(shutil.make_archive(str(out), "zip", out))
    return Results([entry for entry in pictures if entry[0].exists()], sounds, download, messages)


def _parsed(name: str, field: Field, value: Any) -> Any:
    """A field's value as its command takes it. None if it is left empty."""
    kind, about = field.kind, field.about
    if isinstance(value, str) and kind is not Path:
        value = value.strip()
    if value is None or value is False or value in ("", []):
        return None
    try:
        if kind == list[int]:
            return [int(word) for word in re.split(r"[\s,]+", value)]
        if kind == list[str] and isinstance(value, str):
            return [line.strip() for line in value.splitlines() if line.strip()]
        if kind in (int, float):
            value = kind(value)
    except (ValueError, TypeError, OverflowError):
        wanted = "a number" if kind is float else "whole numbers"
        raise UserError(f"{flag(name)} takes {wanted}, not {value!r}.") from None
    most: float | None = _MOST_FRAMES if name == "frames" else None
    if about.span:
        most = about.span[1]
    if kind is int and most is not None and value > most:
        raise UserError(f"The page takes {flag(name)} up to {most}. The command line takes more.")
    return value


def _mask(painted: str | None, path: Path) -> Path:
    """Write a mask from the page's canvas, a data URL of strokes on a transparent ground."""
    try:
        content = base64.b64decode((painted or "").partition(",")[2])
        with Image.open(io.BytesIO(content), formats=["PNG"]) as strokes:
            is_small = max(strokes.size) <= _LARGEST_VIEW
            mask = strokes.getchannel("A").point(lambda a: 255 * (a > 127)) if is_small else None
    except (OSError, ValueError, Image.DecompressionBombError):
        mask = None
    if mask is None or not mask.getbbox():
        raise UserError("Paint over the part of the picture that is to be redone.")
    mask.save(path)
    return path


def upload_view(upload: Path) -> tuple[Path, tuple[int, int]]:
    """A picture of an upload that a browser can show, and its size."""
    view = upload.with_name(f"{upload.name}-view.png")
    try:
        with Image.open(view if _save_stretched(upload, view) else upload) as image:
            shown = ImageOps.exif_transpose(image).convert("RGBA")
    except Exception as error:  # decoders fail in every way
        raise UserError(
            f"{upload.name} cannot be read as a picture. Drop in another, such as a PNG or a JPEG."
        ) from error
    shown.thumbnail((_LARGEST_VIEW, _LARGEST_VIEW))
    shown.save(view)
    return view, shown.size


def _viewable(path: Path) -> Path:
    """A picture of a result. Measured values are stretched, in a file that is not downloaded."""
    view = path.parents[1] / f"{path.stem}-view.png"
    if path.suffix == ".gif":
        return path
    return view if _save_stretched(path, view) else path.with_suffix(".png")


def _save_stretched(path: Path, view: Path) -> bool:
    """Draw the middle slice of measured values, in their own range. False for other files."""
    if path.suffix.lower() not in (".png", ".tif", ".tiff", ".npy"):
        return False
    content = path.read_bytes()
    header = stacks.read_header(content, None, channels=1)
    if stack := stacks.open_stack(content, None, channels=1):
        pixels = stack.read()[header.frames // 2]
    elif header.deep or header.file:
        channels = 3 if header.colour else 1
        if header.alpha:
            channels = 4
        pixels = decoding.to_pixels(decoding.load(content), channels=channels, deep=True)
    else:
        return False
    pixels = pixels.astype("f4")
    values = measure([pixels], 1, FileForm(dtype="float32"), DataSettings())
    planes = torch.from_numpy(pixels).permute(2, 0, 1)[None]
    save_png(to_picture(shown(stretched(planes, values), values)[0]), view)
    return True


def _captions(model: Model, options: Mapping[str, Any]) -> Sequence[str]:
    """The labels or the prompts for which samples were drawn, in turn."""
    condition = model.asks_for()
    if condition is None:
        return ()
    if condition in options:
        return list(options[condition])
    if "image" in options:
        return ()
    return model.prompts.texts(None) if model.prompts else model.spec.classes
