"""The files that `sample` and `walk` write for a model that draws pictures."""

import inspect
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from impasto.core.errors import UserError
from impasto.core.model import Model, require_count
from impasto.core.progress import progress_bars
from impasto.core.recipe import Sheet
from impasto.nn.limits import MOST_FRAMES
from impasto.storage.atomic import write_text
from impasto.storage.pictures import SAMPLE, save_gif, save_png, save_result
from impasto.storage.sheets import contact_sheet

_MOST_ON_A_SHEET = 256
_PIXELS_ON_A_SHEET = 2048**2
_DEFAULT_COUNT = 16
# A GIF or a strip is one picture, which Pillow must hold whole.
MOST_PIXELS_OF_A_WALK = 2**28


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
    require_count(n)
    shown, columns, labels = _sheet_layout(model, n, prompts[:n], options.get("label"))
    paths: list[Path] = []
    thumbnails: dict[int, Tensor] = {}
    with progress_bars() as track:
        indices = track(range(n), "Sampling")

        def write(pictures: Tensor) -> None:
            for picture, index in zip(pictures, indices, strict=False):
                paths.append(folder / f"{index:04d}.png")
                save_result(picture, paths[-1], SAMPLE)
                if index in shown:
                    thumbnails[index] = _shrunk(picture, _PIXELS_ON_A_SHEET / len(shown))

        if "on_batch" in inspect.signature(model.sample).parameters:
            model.sample(n, on_batch=write, **options)
        else:  # a user's own model
            write(model.sample(n, **options))
    if prompts:
        lines = (f"{prompts[index % len(prompts)]}\n" for index in range(n))
        write_text(folder / "prompts.txt", "".join(lines))
    pictures = torch.stack([thumbnails.pop(index) for index in shown if index in thumbnails])
    save_png(contact_sheet(Sheet(pictures, columns, labels)), folder / "grid.png")
    return paths


def _sheet_layout(
    model: Model, n: int, prompts: Sequence[str], label: object
) -> tuple[list[int], int | None, list[str]]:
    """Choose the samples that grid.png shows, in order; its columns; and the labels of its rows."""
    if not prompts:
        # Classes come in turn, so with as many columns each has its own.
        count = len(model.spec.classes)
        is_tabular = label is None and 4 <= count <= min(16, n // 2)
        return list(range(min(n, _MOST_ON_A_SHEET))), count if is_tabular else None, []
    # Each prompt stands beside its samples, in as many full rows of up to 8 as there are.
    each = n // len(prompts)
    columns = min(8, each)
    every_row = (
        (text, start * len(prompts) + number)
        for number, text in enumerate(prompts)
        for start in range(0, each - columns + 1, columns)
    )
    rows = list(islice(every_row, _MOST_ON_A_SHEET // max(4, columns)))
    order = [first + column * len(prompts) for _, first in rows for column in range(columns)]
    return order, columns, [text for text, _ in rows]


def _shrunk(picture: Tensor, most_pixels: float) -> Tensor:
    """A copy of (C, H, W), reduced if it is larger."""
    scale = min(1.0, (most_pixels / picture[0].numel()) ** 0.5)
    size = [max(1, int(side * scale)) for side in picture.shape[1:]]
    return interpolate(picture[None], size, mode="area")[0]


def write_walk(model: Model, path: Path, *, frames: int | None = None, **options: Any) -> Path:
    is_gif = path.suffix.lower() == ".gif"
    frames = (40 if is_gif else 10) if frames is None else frames
    if frames > (most := min(MOST_FRAMES, int(MOST_PIXELS_OF_A_WALK / model.spec.side**2))):
        raise UserError(f"A walk of this model has at most {most:,} frames. Ask for fewer.")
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
