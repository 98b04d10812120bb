"""`inpaint` for a model that draws pictures: its inputs, its mask and its results."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate

from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import notice, warn
from impasto.core.progress import with_progress
from impasto.core.seeds import derive_seed
from impasto.data.pixels import decoding
from impasto.data.pixels.inputs import Inputs, Picture, Scan
from impasto.data.pixels.pending import pending
from impasto.data.pixels.saving import Saver
from impasto.data.sources import Folder
from impasto.storage.jobs import Job, resumable
from impasto.storage.outputs import PathLike

_BLACK, _WHITE = 32, 223
_WAY_OUT = "Paint white on black where the image is to be redone, or erase that part of a copy."


@resumable
def write_inpainted(
    model: Model,
    input: Path,
    job: Job,
    *,
    mask: PathLike | None = None,
    seed: int,
    **options: Any,
) -> list[Path]:
    if mask is None:
        raise UserError("Give a --mask: an image that is white where to redo, and black elsewhere.")
    stencil = _read_mask(Path(mask).expanduser())
    inputs, saver = Inputs(input, model.spec.values), Saver(model.spec.values)
    track = partial(with_progress, doing="Inpainting")
    for name, picture, (target,) in pending(inputs, job, track):
        arguments = {**options, "seed": derive_seed(seed, PurePosixPath(name).name)}
        result = _inpainted(picture, stencil, model, arguments)
        job.add(saver.save(result, target, source=picture.header))
    return job.paths


def _read_mask(path: Path) -> Image.Image:
    """Read white and grey on black, or a picture with a hole in it, as strengths (mode F)."""
    try:
        picture = Picture.read(Folder(path.parent), path.name)
    except decoding.Unreadable as error:
        raise UserError(f"Cannot read the mask {path}: {error}. Name an image.") from error
    pixels = picture.pixels(channels=4)
    colours, is_opaque = pixels[:, :, :3], pixels[:, :, 3] > 127
    # Paint is black, white or a pure colour, where a photograph has levels in between.
    is_shaded = ((colours > _BLACK) & (colours < _WHITE)).any(2) & is_opaque
    is_coloured = is_shaded & (colours.max(2) - colours.min(2) > _BLACK)
    lit = int((is_opaque & (colours.max(2) > _BLACK)).sum())
    grey = picture.pixels(channels=1, background="black")[:, :, 0]
    is_rough = _is_rough(grey)[is_shaded].sum() > is_shaded.sum() / 10
    is_picture = (is_shaded.sum() > is_opaque.sum() / 2 and is_rough) or is_coloured.sum() > lit / 4

    if not is_opaque.all() and (is_picture or is_shaded.sum() > lit / 2):
        notice(f"The mask {path} is a picture with a hole, so its transparent part is redone.")
        return Image.fromarray((~is_opaque).astype(np.float32))
    if is_picture:
        raise UserError(f"The mask {path} is a picture with no hole in it. {_WAY_OUT}")
    is_grey = (grey > _BLACK) & (grey < _WHITE) & (np.ptp(colours, axis=2) <= _BLACK)
    strengths = np.where(is_grey, grey / 255, grey > 127).astype(np.float32)
    if not strengths.any():
        raise UserError(f"The mask {path} has no white. {_WAY_OUT}")
    if is_grey.mean() > 0.05:
        notice(
            f"{is_grey.mean():.0%} of the mask {path} is grey, which is redone only so strongly."
        )
    if not is_opaque.all() and (strengths.mean() > 0.5 or lit < is_opaque.sum()):
        warn(f"the white of the mask {path} is redone, and its transparent part is kept.")
    return Image.fromarray(strengths)


def _is_rough(grey: decoding.Pixels) -> decoding.Pixels:
    """Where the levels bend sharply, as in a photograph, and not in flat or feathered paint."""
    levels = np.pad(grey.astype(np.int16), 1, "reflect", reflect_type="odd")
    down, across = np.diff(levels[:, 1:-1], 2, 0), np.diff(levels[1:-1], 2, 1)
    return np.maximum(abs(down), abs(across)) > 3


def _inpainted(
    picture: Picture | Scan, stencil: Image.Image, model: Model, options: Mapping[str, Any]
) -> Tensor:
    """Inpaint at the model's own size, and scale what it draws back into the original."""
    channels, height, width = model.spec.shape
    where = torch.from_numpy(np.array(stencil.resize(picture.size[::-1], Image.Resampling.NEAREST)))
    small = picture.tensor(
        channels=channels, size=(height, width), fit="stretch", background=model.spec.background
    )
    # The maximum, so that no trace of what is to be redone stays in the model's view.
    small_where = adaptive_max_pool2d(where[None], (height, width))[0]
    drawn = model.inpaint(small, small_where, **options)
    enlarged = partial(interpolate, size=where.shape, mode="bicubic", antialias=True)
    drawn = enlarged(drawn)
    if ((where > 0) & (where < 1)).any():  # the detail that the model cannot see stays in part
        whole = picture.tensor(channels=channels, background=model.spec.background)
        drawn += (1 - where) * (whole - enlarged(small))
    if isinstance(picture, Scan):
        return torch.where(where > 0, drawn, picture.tensor())

    own = 4 if decoding.is_transparent(picture.image) else 3 if picture.header.colour else 1
    kept = picture.tensor(channels=max(own, channels))
    new = torch.ones_like(kept)  # opaque, where the model knows no alpha
    new[:, : max(3, channels)] = drawn.clamp(0, 1)
    return torch.where(where > 0, new, kept)
