"""The files that `sample` writes for a model that draws pictures."""

from collections.abc import Callable, Sequence, Set
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from impasto.core.errors import UserError, listed
from impasto.core.model import Model, require_count
from impasto.core.model_options import options_of
from impasto.core.notices import notice
from impasto.core.progress import progress_bars
from impasto.core.recipe_monitoring import Sheet
from impasto.core.specs import DataSpec
from impasto.core.values import shown, stretched, unstretched
from impasto.data.pixels.arguments import fitted_to
from impasto.data.pixels.kind import channel_name
from impasto.inference.results.jobs import Job, resumable
from impasto.inference.results.numbering import SHEET, clear_samples
from impasto.inference.results.originals import with_alpha
from impasto.inference.results.sample_sets import SampleSet
from impasto.inference.results.variations import Original, Variations
from impasto.inference.steering import USUAL_COUNT
from impasto.io.reading.headers import Header
from impasto.io.writing.pictures import SAMPLE, save_png
from impasto.io.writing.saving import Saver
from impasto.io.writing.sheets import contact_sheet

_BATCH_SIZE = "batch-size"
_MOST_ON_A_SHEET = 256
_PIXELS_ON_A_SHEET = 2048**2


@resumable
def write_samples(
    model: Model,
    job: Job,
    *,
    n: int | None = None,
    layout: str = "flat",
    format: str | None = None,
    upscale: Model | None = None,
    **options: Any,
) -> list[Path]:
    if upscale is not None:
        _require_upscaler(upscale, model)
    variations = None
    if options.get("image") is not None:
        if options.get("strength") != 1 and options.get("size") is None:
            variations = Variations(model, options["image"])
            options["image"] = variations.for_the_model()
        elif model.spec.values is not None:
            options["image"] = model.pictures(options["image"], fitted=True)
    finisher = _Finisher(model.spec, format, variations, upscale)
    samples = SampleSet.of(model, job.folder, layout, options, finisher.suffixes())
    prompts, first = samples.prompts, options.get("first", 0)
    if prompts and options.get("prompt") is None and options.get("image") is None:
        notice(f"No prompt is given, so it draws captions from its training: {listed(prompts, 3)}.")
    n = _count(n, len(prompts), options)
    require_count(n, first)
    turn = first % max(1, len(prompts))
    in_turn = [*prompts[turn:], *prompts[:turn]]
    on_sheet, columns, labels = _sheet_layout(model, n, in_turn[:n], options.get("label"))
    if layout != "flat":  # in a dataset, the sheet would pass for one more picture
        on_sheet = []
    paths = [samples.path(first + index) for index in range(n)]
    missing = {index for index in range(n) if not job.has(index)}
    make_room = cache(lambda: clear_samples(job, paths, first))

    def write(index: int, drawn: Tensor) -> None:
        make_room()  # only once the model has accepted its options
        with job.part(index):
            pixels = finisher.save(first + index, drawn, paths[index])
            if index in on_sheet:
                job.keep(index, finisher.thumbnail(pixels, _PIXELS_ON_A_SHEET / len(on_sheet)))
            job.add(paths[index])

    if missing:
        _draw(model.stretched(), job, n, missing, options, write)
    make_room()
    samples.describe(range(first, first + n))
    if on_sheet:
        thumbnails = torch.stack([job.kept(index) for index in on_sheet])
        save_png(contact_sheet(Sheet(thumbnails, columns, labels)), job.folder / SHEET)
    return paths


class _Finisher:
    """Takes what a model has drawn to its file: at the size of a varied picture, and upscaled."""

    def __init__(
        self,
        spec: DataSpec,
        format: str | None,
        variations: Variations | None,
        upscaler: Model | None,
    ) -> None:
        self._spec, self._variations, self._upscaler = spec, variations, upscaler
        self._values = spec.values if upscaler is None else upscaler.result_values
        self._saver = Saver.of(self._values, format)
        self._header = None
        if upscaler is not None and spec.values is not None:  # for the size of its pixels
            size, file = (spec.height, spec.width), spec.values.file
            self._header = Header(*size, "", False, False, channels=spec.channels, file=file)

    def suffixes(self) -> list[str]:
        """Those of the samples, in turn."""
        headers = [None] if self._variations is None else self._variations.headers
        return [self._saver.suffix(source=header or self._header) for header in headers]

    def save(self, number: int, drawn: Tensor, path: Path) -> Tensor:
        """Write a sample (1, C, H, W) in [0, 1]. Gives its pixels, without a picture's alpha."""
        result = Original(unstretched(drawn, self._spec.values))
        if self._variations is not None:
            result = self._variations.result(number, drawn)
        pixels, header = result.pixels, result.header or self._header
        if self._upscaler is not None:
            pixels = self._upscaler.translate(pixels)
        width = result.header.width if result.header else result.pixels.shape[3]
        whole = with_alpha(pixels, result.alpha, self._spec.background)
        self._saver.save(whole, path, SAMPLE, source=header, factor=pixels.shape[3] / width)
        return pixels

    def thumbnail(self, pixels: Tensor, most_pixels: float) -> Tensor:
        """(C, H, W), for the sheet."""
        seen = shown(stretched(pixels, self._values), self._values)
        if self._variations is not None:  # the sheet's cells have one size
            seen = fitted_to(seen, self._spec)
        scale = min(1.0, (most_pixels / seen[0, 0].numel()) ** 0.5)
        size = [max(1, int(side * scale)) for side in seen.shape[2:]]
        return interpolate(seen, size, mode="area")[0]


def _draw(
    model: Model,
    job: Job,
    n: int,
    missing: Set[int],
    options: dict[str, Any],
    write: Callable[[int, Tensor], None],
) -> None:
    """Draw `n` samples, and hand each of the `missing` ones to `write`, with its index."""
    takes = options_of("sample", model)
    start = 0
    if min(missing) > 0 and {"on_batch", "first"} <= takes.keys() and options.get("noise") is None:
        # Rounding depends on a sample's batch, so the batches must be those of a straight run.
        start = min(missing) - min(missing) % int(job.kept(_BATCH_SIZE))
        options = options | {"first": options.get("first", 0) + start}
    with progress_bars() as track:
        indices = track(range(start, n), "Sampling")

        def on_batch(pictures: Tensor) -> None:
            for picture, index in zip(pictures.split(1), indices, strict=False):
                if index == 0:
                    job.keep(_BATCH_SIZE, torch.tensor(len(pictures)))
                if index in missing:
                    write(index, picture)

        if "on_batch" in takes:
            model.sample(n - start, on_batch=on_batch, **options)
        else:  # a user's own model
            on_batch(model.sample(n, **options))


def _require_upscaler(upscaler: Model, model: Model) -> None:
    if getattr(upscaler, "enlargement", 1) == 1:
        raise UserError(
            "The model of --upscale does not enlarge. Train one that does: "
            "impasto train pix2pix FOLDER --out RUN data.input=shrunk4"
        )
    drawn, read = _described(model.spec), _described(upscaler.spec)
    if drawn != read:
        raise UserError(
            f"The samples are {drawn}, but the upscaler reads {read}. Train it on the same data."
        )


def _described(spec: DataSpec) -> str:
    name = channel_name(spec.channels)
    return name if spec.values is None else f"{name} of {spec.values.file.dtype}"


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
