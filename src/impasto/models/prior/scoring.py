"""`score`: the bits that a prior spends on each picture, and maps of where."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.core.devices import choose_device, place
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import notice, warn
from impasto.core.progress import with_progress
from impasto.core.values import shown, stretched
from impasto.data.pixels.inputs import Inputs, Picture, Scan
from impasto.io.writing.pictures import save_result
from impasto.models.prior.model import Prior
from impasto.storage.model_folder import find_model, load_model
from impasto.storage.outputs import PathLike, output_folder, require_outside_models

# The bits per token at which a map is half lit. They are fixed, so that maps can be compared.
_HALF_LIT = {"bits": 10.0, "excess": 40.0}


def score(
    model: PathLike | Model,
    input: PathLike,
    *,
    out: PathLike | None = None,
    label: str | None = None,
    prompt: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score an image, or each in a folder, with a prior. Gives `rows`, the oddest first.

    A row has the `file`, its `bits` per token, and its `excess`: the bits per token beyond those
    that the model expects of such a picture. Each `slice` of a stack has a row. With `out`, the two
    maps are written there, as STEM-bits.png and STEM-excess.png. A `label` or a `prompt` scores the
    pictures as ones of that class or caption.
    """
    if not isinstance(model, Model):
        model = place(load_model(find_model(model), trust_code=False), choose_device("auto"))
    if not isinstance(model, Prior):
        raise UserError(
            f"A {type(model).__name__} model has no likelihood. Train a prior on a tokenizer."
        )
    spec = model.spec
    inputs = Inputs(input, spec.values, channels_of_stacks=spec.channels)
    targets = {}
    if out is not None:
        require_outside_models(Path(out).expanduser())
        targets = inputs.targets(output_folder(out, overwrite), [f"-{kind}" for kind in _HALF_LIT])
    rows, cropped = [], 0
    for name, picture in _readable(inputs):
        height, width = picture.size
        cropped += abs(height * spec.width / (width * spec.height) - 1) > 0.1
        for row, image in _slices(name, picture, model):
            scores = model.score(image, label=label, prompt=prompt)
            rows.append(row | {"bits": float(scores.bits), "excess": float(scores.excess)})
            if targets:
                seen = shown(stretched(image, spec.values), spec.values)[0]
                maps = scores.bits_map[0], scores.excess_map[0]
                for path, heat, half in zip(targets[name], maps, _HALF_LIT.values(), strict=True):
                    of_stack = path.with_stem(f"{path.stem}-{row.get('slice')}")
                    save_result(_lit(seen, heat / half), of_stack if "slice" in row else path)
    if cropped and spec.fit == "crop" and not spec.patches:
        notice(f"Only the middle is scored of {cropped:,} images of another shape, as in training.")
    return {"rows": sorted(rows, key=lambda row: -row["excess"])}


def _readable(inputs: Inputs) -> Iterator[tuple[str, Picture | Scan]]:
    """The pictures. Those that do not fit the model must not cost the others their scores."""
    is_any_read = False
    try:
        for each in inputs.each(partial(with_progress, doing="Scoring")):
            is_any_read = True
            yield each
    except UserError as error:
        if not is_any_read:
            raise
        warn(str(error))


def _slices(
    name: str, picture: Picture | Scan, model: Prior
) -> Iterator[tuple[dict[str, Any], Tensor]]:
    """The start of each row, and its image (1, C, H, W), read as in training."""
    spec = model.spec
    size = None if spec.patches else spec.shape[1:]
    images = picture.tensor(
        channels=spec.channels, size=size, fit=spec.fit, background=spec.background
    )
    for number, image in enumerate(images.split(1)):
        yield {"file": name} | ({"slice": number} if len(images) > 1 else {}), image


def _lit(image: Tensor, heat: Tensor) -> Tensor:
    """A picture (C, H, W) in dim grey, under a glow from red to white that is half lit at 1."""
    share = heat.relu().square() / (1 + heat.square())
    glow = (3 * share - torch.arange(3)[:, None, None]).clamp(0, 1)
    return 1 - (1 - 0.5 * image[:3].mean(0)) * (1 - glow)
