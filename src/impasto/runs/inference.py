"""`load` and `inpaint`."""

import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, interpolate

from impasto.core.devices import choose_device
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.model_folder import find_model, load_model
from impasto.core.pictures import save_png, to_picture
from impasto.core.seeds import derive_seed
from impasto.core.tokenizer import Tokenizer
from impasto.data import images
from impasto.runs.pictures import Inputs, output_folder

PathLike = str | os.PathLike[str]


def load(
    model: PathLike,
    *,
    device: str = "auto",
    trust_code: bool = False,
    text_encoder: PathLike | None = None,
) -> Model:
    """The model of a run folder or a model folder, ready to use.

    A model that names a class by import path loads only with `trust_code`, as that runs its code.
    `text_encoder` is a folder or a hub name, to use in place of the one that the model records.
    """
    loaded = load_model(find_model(Path(model)), trust_code=trust_code).to(choose_device(device))
    if text_encoder is not None:
        if loaded.prompts is None:
            raise UserError(f"{model} was trained without captions. Leave the text encoder out.")
        loaded.prompts.use(os.fspath(text_encoder))
    return loaded


def inpaint(
    model: PathLike | Model,
    input: PathLike,
    *,
    mask: PathLike,
    out: PathLike,
    seed: int = 0,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Redo part of an image, or of each image in a folder, and write it as STEM.png.

    `mask` is an image that is white where to redo and black where to keep. The result has the
    input's size, and every kept pixel is the input's own. `options` go to the model's `inpaint`.
    """
    folder = output_folder(out, overwrite)
    model = model if isinstance(model, Model) else load(model)
    redo = method_of(model, "inpaint", options)
    stencil = _read_mask(Path(mask).expanduser())
    inputs = Inputs(input)
    targets, paths = inputs.targets(folder), []
    for name, picture in inputs:
        arguments = {**options, "seed": derive_seed(seed, PurePosixPath(name).name)}
        save_png(_inpainted(picture, stencil, model, redo, arguments), targets[name][0])
        paths += targets[name]
    return paths


def _inpainted(
    picture: Image.Image,
    stencil: Image.Image,
    model: Model,
    redo: Callable[..., Tensor],
    options: Mapping[str, Any],
) -> Image.Image:
    """The model works at its own size; what it draws is scaled back into the original."""
    channels, height, width = model.spec.shape
    where = torch.from_numpy(np.array(stencil.resize(picture.size, Image.Resampling.NEAREST)))
    small = images.to_pixels(picture, channels=channels, size=(height, width), fit="stretch")
    # The maximum, so that no trace of what is to be redone stays in the model's view.
    small_where = adaptive_max_pool2d(where[None].float(), (height, width))[0]
    drawn = redo(torch.from_numpy(small).permute(2, 0, 1)[None] / 255, small_where, **options)
    drawn = interpolate(drawn, where.shape, mode="bicubic", antialias=True)[0]

    header = images.header_of(picture)
    own = 4 if images.is_transparent(picture) else 3 if header.colour else 1
    form: dict[str, Any] = {"channels": max(own, channels), "deep": header.deep and channels == 1}
    kept, new = (images.to_pixels(part, **form) for part in (picture, to_picture(drawn)))
    result = np.where(where.numpy()[:, :, None], new, kept)
    return Image.fromarray(result[:, :, 0] if result.shape[2] == 1 else result)


def _read_mask(path: Path) -> Image.Image:
    try:
        with images.quietly():
            picture = images.load(path.read_bytes())
    except (images.Unreadable, OSError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the mask {path}: {reason}. Name an image.") from error
    white = images.to_pixels(picture, channels=1, background="black")[:, :, 0] > 127
    if not white.any():
        raise UserError(
            f"The mask {path} has no white. Paint white where the image is to be redone."
        )
    return Image.fromarray(white)


def method_of(model: Model, name: str, options: Mapping[str, Any]) -> Callable[..., Tensor]:
    """The model's method, if it has one that takes these options."""
    kind = type(model).__name__
    method: Callable[..., Tensor] | None = getattr(model, name, None)
    if method is None:
        able = {"walk": "gan", "translate": "pix2pix, cyclegan, cut, ugatit or munit"}
        way_out = f"Use a {able.get(name, 'diffusion')} model."
        if hasattr(model, "translate"):
            way_out = "It changes pictures: impasto translate MODEL INPUT --out DIR"
        if isinstance(model, Tokenizer) and name == "sample":
            way_out = (
                "Train a prior on it first: impasto train prior DATA --out RUN tokenizer=MODEL"
            )
        raise UserError(f"A {kind} model cannot {name}. {way_out}")
    parameters = inspect.signature(method).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        offered = [_flag(key) for key, p in parameters.items() if p.kind is p.KEYWORD_ONLY]
        offered = [flag for flag in offered if flag != "--track"]
        for key in options.keys() - parameters.keys():
            raise UserError(
                f"A {kind} model does not take {_flag(key)}. It takes {', '.join(offered)}."
            )
    return method


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")
