"""The files that `sample` and `walk` write for a model that draws pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.recipe import Sheet
from impasto.storage.atomic import write_text
from impasto.storage.pictures import save_gif, save_png, to_picture
from impasto.storage.sheets import contact_sheet

_MOST_ON_A_SHEET = 256
_DEFAULT_COUNT = 16


def write_samples(
    model: Model, folder: Path, *, n: int | None = None, **options: Any
) -> list[Path]:
    prompts = _prompts(model, options.get("prompt"))
    if n is None:
        n = -(-_DEFAULT_COUNT // len(prompts)) * len(prompts) if prompts else _DEFAULT_COUNT
    elif 0 < n < len(prompts) and options.get("prompt") is not None:
        raise UserError(
            f"{n} samples are too few for {len(prompts)} prompts. Raise -n, or omit it."
        )
    pictures = model.sample(n, **options)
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


def write_walk(model: Model, path: Path, *, frames: int | None = None, **options: Any) -> Path:
    is_gif = path.suffix.lower() == ".gif"
    frames = (40 if is_gif else 10) if frames is None else frames
    pictures = model.walk(frames, **options)
    if is_gif:
        save_gif(pictures, path)
    else:
        save_png(contact_sheet(Sheet(pictures, frames)), path)
    return path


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
