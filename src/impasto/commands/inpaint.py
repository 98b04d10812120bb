"""`inpaint`."""

from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate

from impasto.commands.load import load, method_of
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.seeds import derive_seed
from impasto.data.pixels import decoding
from impasto.data.pixels.inputs import Inputs, Picture
from impasto.data.sources import Folder
from impasto.models.music.commands import inpaint as music_inpainting
from impasto.models.music.model import Music
from impasto.storage.outputs import PathLike, output_folder
from impasto.storage.pictures import save_deep_png, save_png, to_picture


def inpaint(
    model: PathLike | Model,
    input: PathLike,
    *,
    mask: PathLike | None = None,
    out: PathLike,
    seed: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Redo part of an image, or of each image in a folder, and write it as STEM.png.

    `mask` is an image that is white where to redo and black where to keep. The result has the
    input's size, and every kept pixel is the input's own. `options` go to the model's `inpaint`.

    With a model of music, `input` is MIDI, and so is the result. In place of a mask, it takes
    `bars` to redo, or a `mode`: accompany, melody or add. The rest is as for `sample`.
    """
    folder = output_folder(out, overwrite)
    model = model if isinstance(model, Model) else load(model)
    if isinstance(model, Music):
        if mask is not None:
            raise UserError("A model of music takes no --mask. Give --bars, or a --mode.")
        return music_inpainting.inpaint(
            model, Path(input).expanduser(), folder, {**options, "seed": seed}
        )
    redo = method_of(model, "inpaint", options)
    if mask is None:
        raise UserError("Give a --mask: an image that is white where to redo, and black elsewhere.")
    stencil = _read_mask(Path(mask).expanduser())
    inputs = Inputs(input)
    targets, paths = inputs.targets(folder), []
    for name, picture in inputs.each():
        arguments = {**options, "seed": derive_seed(seed, PurePosixPath(name).name)}
        result = _inpainted(picture, stencil, model, redo, arguments)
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
    redo: Callable[..., Tensor],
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
    drawn = redo(small, small_where, **options)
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
