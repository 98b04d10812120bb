"""The files that `sample` writes for a model that draws pictures."""

import inspect
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from impasto.core.errors import UserError, listed
from impasto.core.model import Model, require_count
from impasto.core.notices import notice
from impasto.core.progress import progress_bars
from impasto.core.recipe import Sheet
from impasto.core.values import shown, stretched, unstretched
from impasto.data.pixels.kind import channel_name
from impasto.data.pixels.sample_sets import SampleSet
from impasto.data.pixels.saving import Saver
from impasto.nn.steering import USUAL_COUNT
from impasto.storage.pictures import SAMPLE, save_png
from impasto.storage.sheets import contact_sheet

_MOST_ON_A_SHEET = 256
_PIXELS_ON_A_SHEET = 2048**2


def write_samples(
    model: Model,
    folder: Path,
    *,
    n: int | None = None,
    layout: str = "flat",
    format: str | None = None,
    upscale: Model | None = None,
    **options: Any,
) -> list[Path]:
    values = own = model.spec.values
    if upscale is not None:
        _require_upscaler(upscale, model)
        values = upscale.spec.values_of("b")
    saver = Saver.of(values, format)
    samples = SampleSet.of(model, folder, layout, options, saver.suffix())
    if own is not None and options.get("image") is not None:
        options["image"] = model.pictures(options["image"], fitted=True)
    prompts, first = samples.prompts, options.get("first", 0)
    if prompts and options.get("prompt") is None and options.get("image") is None:
        notice(f"No prompt is given, so it draws captions from its training: {listed(prompts, 3)}.")
    n = _count(n, len(prompts), options)
    require_count(n, first)
    turn = first % max(1, len(prompts))
    in_turn = [*prompts[turn:], *prompts[:turn]]
    on_sheet, columns, labels = _sheet_layout(model, n, in_turn[:n], options.get("label"))
    paths: list[Path] = []
    thumbnails: dict[int, Tensor] = {}
    with progress_bars() as track:
        indices = track(range(n), "Sampling")

        def write(pictures: Tensor) -> None:
            for picture, index in zip(pictures.split(1), indices, strict=False):
                picture = unstretched(picture, own)
                picture = picture if upscale is None else upscale.translate(picture)
                paths.append(saver.save(picture, samples.path(first + index), SAMPLE))
                if index in on_sheet:
                    (seen,) = shown(stretched(picture, values), values)
                    thumbnails[index] = _shrunk(seen, _PIXELS_ON_A_SHEET / len(on_sheet))

        if "on_batch" in inspect.signature(model.sample).parameters:
            model.stretched().sample(n, on_batch=write, **options)
        else:  # a user's own model
            write(model.stretched().sample(n, **options))
    samples.describe(range(first, first + n))
    if layout == "flat":  # in a dataset, the sheet would pass for one more picture
        pictures = torch.stack([thumbnails.pop(index) for index in on_sheet if index in thumbnails])
        save_png(contact_sheet(Sheet(pictures, columns, labels)), folder / "grid.png")
    return paths


def _require_upscaler(upscaler: Model, model: Model) -> None:
    if upscaler.spec.domains is None or upscaler.spec.domains.factor == 1:
        raise UserError(
            "The model of --upscale does not enlarge. Train one that does: "
            "impasto train pix2pix FOLDER --out RUN data.input=shrunk4"
        )
    ours, theirs = (
        channel_name(own.spec.channels) + (f" of {v.file.dtype}" if (v := own.spec.values) else "")
        for own in (model, upscaler)
    )
    if ours != theirs:
        raise UserError(
            f"The samples are {ours}, but the upscaler reads {theirs}. Train it on the same data."
        )


def _count(n: int | None, prompts: int, options: dict[str, Any]) -> int:
    if n is None and hasattr(options.get("noise"), "__len__"):
        return len(options["noise"])
    if n is None:
        return -(-USUAL_COUNT // prompts) * prompts if prompts else USUAL_COUNT
    if 0 < n < prompts and options.get("prompt") is not None and not options.get("first"):
        raise UserError(f"{n} samples are too few for {prompts} prompts. Raise -n, or omit it.")
    return n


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
