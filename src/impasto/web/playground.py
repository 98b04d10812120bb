"""What Generate does. All that it knows is in its one request, so nothing unseen can join in."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

from PIL import Image

import impasto
from impasto.core.errors import ImpastoError, UserError
from impasto.core.model import Model
from impasto.core.notices import overheard
from impasto.core.options import without_none
from impasto.io.reading.decoding import STACK_SUFFIXES
from impasto.io.writing.tables import as_csv
from impasto.web.fields import Field, commands_of, fields_for, paints_a_mask, parsed, unseen_options
from impasto.web.library import Library
from impasto.web.pictures import view_of
from impasto.web.songs import Timing, song_among, timing_of
from impasto.web.uploads import file_name
from impasto.web.wording import in_our_words, without_folders

LARGEST_VIEW = 1024
_LARGEST_RESULT = 4096
_MOST_SHOWN = 64
_COARSE = 96
"""Under this side, a picture's pixels are shown as squares."""


class Upload(NamedTuple):
    name: str
    content: IO[bytes]


@dataclass
class Result:
    caption: str
    picture: Path | None = None
    is_coarse: bool = False
    video: Path | None = None
    sound: Path | None = None
    timing: Timing = field(default_factory=Timing)


class Results(NamedTuple):
    shown: list[Result]
    download: Path
    messages: list[str]
    """The command's notices and warnings."""


def play(
    library: Library,
    name: str,
    command: str,
    typed: Mapping[str, Sequence[str]],
    uploads: Mapping[str, Sequence[Upload]],
    folder: Path,
) -> Results:
    """Run a command of a model, with what its form holds. `folder` is empty, and takes all."""
    model = library.model(name)
    if command not in commands_of(model):
        raise UserError("This model has no such command. Reload the page.")
    fields = fields_for(model, command, library.upscalers())
    labels = {key: field.label for key, field in fields.items()} | {"mask": "the painted part"}
    out = folder / "impasto"

    def reworded(text: str) -> str:
        text = without_folders(text, [out], whole="the download")
        given = [*folder.glob("given-*"), *folder.glob("given-*/annotated/*")]
        text = without_folders(text, given, whole="your files")
        return in_our_words(text, labels)

    options = _options(fields, typed, uploads, folder) | unseen_options(model, command)
    if paints_a_mask(model, command):
        options["mask"] = _mask(uploads.get("mask", ()), folder / "given-mask" / "mask.png")
    if "upscale" in options:
        options["upscale"] = library.model(options["upscale"])
    target = out / f"walk{options.pop('file_type', '.gif')}" if command == "walk" else out
    try:
        with overheard() as messages:
            written = getattr(impasto, command)(model, out=target, **options)
    except ImpastoError as error:
        raise UserError(reworded(str(error))) from error

    if command == "score":
        paths, captions = _scored(written["rows"], out)
    else:
        paths = [written] if isinstance(written, Path) else list(written)
        names = _conditions(model, options) if command == "sample" else ()
        captions = [names[n % len(names)] if names else path.stem for n, path in enumerate(paths)]
    if len(paths) > _MOST_SHOWN:
        messages.append(f"These are the first {_MOST_SHOWN}. The download has all {len(paths):,}.")
    shown = [
        _result(model, path, caption, options.get("input"), folder / f"view-{number}.png")
        for number, (path, caption) in enumerate(zip(paths[:_MOST_SHOWN], captions, strict=False))
    ]
    is_one_file = len(paths) == 1 and command != "score"
    download = paths[0] if is_one_file else Path(shutil.make_archive(str(out), "zip", out))
    return Results(shown, download, list(dict.fromkeys(map(reworded, messages))))


def _options(
    fields: Mapping[str, Field],
    typed: Mapping[str, Sequence[str]],
    uploads: Mapping[str, Sequence[Upload]],
    folder: Path,
) -> dict[str, Any]:
    """A path comes only from an upload, and never from a text."""
    options: dict[str, Any] = {}
    for name, asked in fields.items():
        if asked.control not in ("file", "files"):
            options[name] = parsed(asked, typed.get(name, ()))
        elif files := saved(uploads.get(name, ()), folder / f"given-{name}"):
            options[name] = files
            if asked.is_song:
                options[name] = song_among(files, asked.label)
            elif asked.kind is Path:
                options[name] = files[0] if len(files) == 1 else files[0].parent
        elif name == "input":
            raise UserError(f"Choose a file first, under “{asked.label}”.")
    return without_none(options)


def saved(uploads: Sequence[Upload], folder: Path) -> list[Path]:
    """Write uploads into a new folder, under their own names as far as those are safe."""
    paths = []
    for number, upload in enumerate(uploads, 1):
        folder.mkdir(exist_ok=True)
        path = folder / file_name(upload.name)
        if path.exists():
            path = path.with_stem(f"{path.stem} ({number})")
        with path.open("wb") as file:
            shutil.copyfileobj(upload.content, file)
        paths.append(path)
    return paths


def _mask(painted: Sequence[Upload], path: Path) -> Path:
    """Write a mask from the page's canvas, which has strokes on a transparent ground."""
    try:
        with Image.open(painted[0].content, formats=["PNG"]) as strokes:
            is_small = max(strokes.size) <= LARGEST_VIEW
            mask = strokes.getchannel("A").point(lambda a: 255 * (a > 127)) if is_small else None
    except (IndexError, OSError, ValueError, Image.DecompressionBombError):
        mask = None
    if mask is None or not mask.getbbox():
        raise UserError("Paint over the part of the picture that is to be redone.")
    path.parent.mkdir(exist_ok=True)
    mask.save(path)
    return path


def _scored(rows: Sequence[Mapping[str, Any]], out: Path) -> tuple[list[Path], list[str]]:
    """Write the scores beside their maps. Gives the maps of excess and their captions."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    table = as_csv([columns, *(map(row.get, columns) for row in rows)])
    (out / "scores.csv").write_text(table, encoding="utf-8")
    paths, captions = [], []
    for row in rows:
        ending = f"-excess-{row['slice']}.png" if "slice" in row else "-excess.png"
        # Namesakes, such as a.png and a.jpg, keep their suffixes.
        maps = (out / f"{stem}{ending}" for stem in (row["file"], Path(row["file"]).stem))
        for path in [path for path in maps if path.exists()][:1]:
            paths.append(path)
            captions.append(f"{row['file']}: {row['excess']:+.2f} bits a token beyond the usual")
    return paths, captions


def _result(model: Model, path: Path, caption: str, source: Path | None, view: Path) -> Result:
    if path.suffix == ".mp4":
        return Result(caption, video=path)
    result = Result(caption)
    if path.with_suffix(".wav").exists():
        result.sound = path.with_suffix(".wav")
        result.timing = timing_of(path, source, model.family.guide)
    if path.suffix == ".gif":
        result.picture = path
    elif path.suffix in (".png", *STACK_SUFFIXES):
        view_of(path, _LARGEST_RESULT).save(view, compress_level=1)
        result.picture = view
    elif path.with_suffix(".png").exists():
        result.picture = path.with_suffix(".png")
    if result.picture:
        with Image.open(result.picture) as picture:
            result.is_coarse = min(picture.size) < _COARSE
    return result


def _conditions(model: Model, options: Mapping[str, Any]) -> Sequence[str]:
    """The labels or the prompts for which samples were drawn, in turn."""
    condition = model.asks_for()
    if condition is None:
        return ()
    if condition in options:
        return list(options[condition])
    if "image" in options:
        return ()
    return model.prompts.texts(None) if model.prompts else model.spec.classes
