"""`inpaint` for a model that draws pictures: its inputs, its mask and its results."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate

from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.seeds import derive_seed
from impasto.data.pixels import decoding
from impasto.data.pixels.inputs import Inputs, Picture
from impasto.data.sources import Folder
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
    stencil = _read_mask(Path(mask).expanduser())
    inputs = Inputs(input)
    targets, paths = inputs.targets(folder), []
    for name, picture in inputs.each():
        arguments = {**options, "seed": derive_seed(seed, PurePosixPath(name).name)}
        result = _inpainted(picture, stencil, model, arguments)
        if picture.header.deep:
            save_deep_png(result, targets[name][0])
        else:
            save_png(to_picture(result), targets[name][0])
        paths += targets[name]
    return paths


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


def _read_mask(path: Path) -> Image.Image:
    try:
        picture = Picture.read(Folder(path.parent), path.name)
    except decoding.Unreadable as error:
        raise UserError(f"Cannot read the mask {path}: {error}. Name an image.") from error
    white = picture.pixels(channels=1, background="black")[:, :, 0] > 127
    if not white.any():
        raise UserError(
            f"The mask {path} has no white. Paint white where the image is to be redone."
        )
    return Image.fromarray(white)
