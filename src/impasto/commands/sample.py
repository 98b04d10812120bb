"""`sample` and `walk`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.commands.load import load, method_of
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.recipe import Sheet
from impasto.data.arrays import read_vectors
from impasto.models.music.commands import sample as music_sampling
from impasto.models.music.model import Music
from impasto.storage.atomic import write_text
from impasto.storage.outputs import PathLike, output_folder, require_writable
from impasto.storage.pictures import save_gif, save_png, to_picture
from impasto.storage.sheets import contact_sheet
from impasto.storage.text_files import decode_text

_MOST_ON_A_SHEET = 256
_DEFAULT_COUNT = 16


def sample(
    model: PathLike | Model,
    *,
    out: PathLike,
    n: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Write 0000.png, 0001.png, ... and their contact sheet, grid.png. Gives the samples' paths.

    `n` is 16, or the next number that gives each prompt as many. `options` go to the model's own
    `sample`: label, prompt, seed, steps, guidance and so on.

    A model of music writes four of 0000.mid, ..., each with a picture. It also takes `tempo`,
    `instrument`, `wav` and `soundfont`; and MIDI files as `chords_from`, `texture` and `melody`.
    """
    folder = output_folder(out, overwrite)
    model = model if isinstance(model, Model) else load(model)
    if isinstance(model, Music):
        return music_sampling.sample(model, folder, n, options)
    draw, prompts = method_of(model, "sample", options), _prompts(model, options.get("prompt"))
    if n is None:
        n = -(-_DEFAULT_COUNT // len(prompts)) * len(prompts) if prompts else _DEFAULT_COUNT
    elif 0 < n < len(prompts) and options.get("prompt") is not None:
        raise UserError(
            f"{n} samples are too few for {len(prompts)} prompts. Raise -n, or omit it."
        )
    pictures = draw(n, **options)
    paths = [folder / f"{index:04d}.png" for index in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        save_png(to_picture(picture), path)
    if prompts:
        lines = (f"{prompts[index % len(prompts)]}\n" for index in range(n))
        write_text(folder / "prompts.txt", "".join(lines))
        sheet = _by_prompt(pictures, prompts[:n])
    else:
        # Classes come in turn, so with as many columns each has its own.
        count = len(model.spec.classes)
        columns = count if options.get("label") is None and 4 <= count <= min(16, n // 2) else None
        sheet = Sheet(pictures[:_MOST_ON_A_SHEET], columns)
    save_png(contact_sheet(sheet), folder / "grid.png")
    return paths


def walk(
    model: PathLike | Model,
    *,
    out: PathLike,
    frames: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Path:
    """Write a GAN's path through some prompts, labels or seeds, as a .png strip or a .gif.

    A strip has 10 frames and a GIF 40, unless told. `options` go to the model's own `walk`.
    """
    path = Path(out).expanduser()
    if path.is_dir() or path.suffix.lower() not in (".png", ".gif"):
        raise UserError(f"Cannot write a walk as {path}. Give --out a name like walk.gif or .png.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists. Choose a new --out, or pass --overwrite to replace it.")
    require_writable(path.parent)
    model = model if isinstance(model, Model) else load(model)
    is_gif = path.suffix.lower() == ".gif"
    frames = (40 if is_gif else 10) if frames is None else frames
    pictures = method_of(model, "walk", options)(frames, **options)
    if is_gif:
        save_gif(pictures, path)
    else:
        save_png(contact_sheet(Sheet(pictures, frames)), path)
    return path


def read_prompts(path: Path, *, as_vectors: bool) -> list[str] | Tensor:
    """A text file's lines; or the sentence vectors of a .npy file."""
    try:
        with path.expanduser().open("rb") as file:
            if as_vectors:
                return torch.from_numpy(read_vectors(file, path))
            lines = decode_text(file.read(), path).text.split("\n")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not (prompts := [line for line in lines if line.strip()]):
        raise UserError(f"{path} is empty. Write one prompt on each line.")
    return prompts


def _prompts(model: Model, prompt: Any) -> list[str]:
    """What to call each of the prompts, which come in turn."""
    if model.prompts is None:
        return []
    if hasattr(prompt, "shape"):
        return [f"vector {row}" for row in range(len(model.prompts(prompt)["sentence"]))]
    return model.prompts.texts(prompt)


def _by_prompt(pictures: Tensor, prompts: Sequence[str]) -> Sheet:
    """Each prompt beside its samples, in as many full rows of up to 8 as there are."""
    each = len(pictures) // len(prompts)
    columns = min(8, each)
    rows = [
        (text, start * len(prompts) + number)
        for number, text in enumerate(prompts)
        for start in range(0, each - columns + 1, columns)
    ][: _MOST_ON_A_SHEET // max(4, columns)]
    order = [first + column * len(prompts) for _, first in rows for column in range(columns)]
    return Sheet(pictures[order], columns, [text for text, _ in rows])
