"""`inpaint` for a model that draws pictures: its inputs, its mask and its results."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate

from impasto.core.errors import UserError, listed
from impasto.core.model import Model
from impasto.core.notices import warn
from impasto.core.progress import with_progress
from impasto.core.seeds import derive_seed
from impasto.data.pixels import decoding
from impasto.data.pixels.inputs import Inputs, Picture
from impasto.data.pixels.masks import read_mask
from impasto.storage.outputs import PathLike
from impasto.storage.pictures import save_deep_png, save_png, to_picture


def write_inpainted(
    model: Model,
    input: Path,
    folder: Path,
    *,
    mask: PathLike | None = None,
    seed: int,
    **options: Any,
) -> list[Path]:
    if mask is None:
        raise UserError("Give a --mask: an image that is white where to redo, and black elsewhere.")
    stencil = read_mask(Path(mask).expanduser())
    inputs = Inputs(input)
    targets, paths, stretched = inputs.targets(folder), [], []
    for name, picture in inputs.each(partial(with_progress, doing="Inpainting")):
        if abs(math.log(_aspect(picture.image) / _aspect(stencil))) > 0.05:
            stretched.append(name)
        arguments = {**options, "seed": derive_seed(seed, PurePosixPath(name).name)}
        result = _inpainted(picture, stencil, model, arguments)
        if picture.header.deep:
            save_deep_png(result, targets[name][0])
        else:
            save_png(to_picture(result), targets[name][0])
        paths += targets[name]
    if stretched:
        warn(
            f"the mask has another shape than {listed(stretched, 3)}, so it was stretched to fit. "
            "Paint a mask at each picture's own size."
        )
    return paths


def _aspect(image: Image.Image) -> float:
    return image.width / image.height


def _inpainted(
    picture: Picture,
    stencil: Image.Image,
    model: Model,
    options: Mapping[str, Any],
) -> Tensor:
    """The model works at its own size; what it draws is scaled back into the original."""
    channels, height, width = model.spec.shape
    where = torch.from_numpy(np.array(stencil.resize(picture.image.size, Image.Resampling.NEAREST)))
    small = picture.tensor(
        channels=channels, size=(height, width), fit="stretch", background=model.spec.background
    )
    # The maximum, so that no trace of what is to be redone stays in the model's view.
    small_where = adaptive_max_pool2d(where[None].float(), (height, width))[0]
    drawn = model.inpaint(small, small_where, **options)
    drawn = interpolate(drawn, where.shape, mode="bicubic", antialias=True)[0]

    own = 4 if decoding.is_transparent(picture.image) else 3 if picture.header.colour else 1
    (kept,) = picture.tensor(channels=max(own, channels))
    new = torch.ones_like(kept)  # opaque, where the model knows no alpha
    new[: max(3, channels)] = drawn.clamp(0, 1)
    return torch.where(where, new, kept)
