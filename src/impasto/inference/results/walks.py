"""The file that `walk` writes: a video, a GIF or a strip."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.model_options import options_of
from impasto.core.progress import progress_bars
from impasto.core.recipe_monitoring import Sheet
from impasto.core.values import shown
from impasto.io.writing.pictures import save_gif, save_png
from impasto.io.writing.sheets import contact_sheet
from impasto.io.writing.video import writing_mp4
from impasto.nn.limits import MOST_FRAMES

# A GIF or a strip is one picture, which Pillow must hold whole.
_MOST_PIXELS = 2**28
_USUAL_FRAMES = {".mp4": 96, ".gif": 40, ".png": 10}
_USUAL_FPS = {".mp4": 24.0, ".gif": 12.5}
_MOST_FPS = {".mp4": 120, ".gif": 50}


def write_walk(
    model: Model, path: Path, *, frames: int | None = None, fps: float | None = None, **options: Any
) -> Path:
    """Write a walk in the format that the suffix of `path` names. `options` go to `model.walk`."""
    kind = path.suffix.lower()
    frames = _USUAL_FRAMES[kind] if frames is None else frames
    most = MOST_FRAMES
    if kind != ".mp4":
        most = min(most, int(_MOST_PIXELS / model.spec.side**2))
    if frames > most:
        video = ", or write an .mp4" if most < MOST_FRAMES else ""
        raise UserError(f"A walk of this model has at most {most:,} frames. Ask for fewer{video}.")
    if fps is not None and not 0.1 <= fps <= _MOST_FPS.get(kind, 0):
        raise UserError(
            f"--fps {fps} is not possible for a {kind}. Give from 0.1 to {_MOST_FPS['.mp4']} for "
            f"an .mp4, or to {_MOST_FPS['.gif']} for a .gif."
        )
    if kind == ".mp4":
        behind = model.spec.background
        with writing_mp4(path, fps=fps or _USUAL_FPS[kind], background=behind) as append:
            _walk(model, frames, options, append)
        return path
    batches: list[Tensor] = []
    _walk(model, frames, options, batches.append)
    if kind == ".gif":
        loops = bool(options.get("loop"))
        save_gif(torch.cat(batches), path, fps=fps or _USUAL_FPS[kind], and_back=not loops)
    else:
        save_png(contact_sheet(Sheet(torch.cat(batches), frames)), path)
    return path


def _walk(
    model: Model, frames: int, options: dict[str, Any], append: Callable[[Tensor], None]
) -> None:
    """Hand the frames to `append`. A walk is for looking at, so measured values are stretched."""
    values = model.spec.values
    if values is not None and options.get("image") is not None:
        options = options | {"image": model.pictures(options["image"], fitted=True)}
    model = model.stretched()
    if "on_batch" not in options_of("walk", model):
        append(shown(model.walk(frames, **options), values))
        return
    with progress_bars() as track:
        progress = track(range(frames), "Walking")

        def on_batch(pictures: Tensor) -> None:
            append(shown(pictures, values))
            for _ in pictures:
                next(progress, None)

        model.walk(frames, on_batch=on_batch, **options)
