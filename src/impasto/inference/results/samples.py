"""The files that `sample` writes for a model that draws pictures."""

import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from impasto.core.errors import UserError, listed
from impasto.core.measurements import Values
from impasto.core.model import Label, Model, require_count
from impasto.core.model_options import has_command, options_of
from impasto.core.notices import notice
from impasto.core.progress import progress_bars
from impasto.core.recipe_monitoring import Sheet
from impasto.core.specs import DataSpec
from impasto.core.values import shown, stretched, unstretched
from impasto.data.pixels.arguments import fitted_to
from impasto.data.pixels.kind import channel_name
from impasto.inference.results.jobs import ResultJob, resumable
from impasto.inference.results.numbering import SHEET, clear_samples
from impasto.inference.results.originals import with_alpha
from impasto.inference.results.sample_sets import SampleRequest, SampleSet
from impasto.inference.results.variations import Original, Variations
from impasto.inference.steering import USUAL_COUNT
from impasto.io.reading.headers import Header
from impasto.io.writing.pictures import SAMPLE, save_png
from impasto.io.writing.saving import Saver
from impasto.io.writing.sheets import contact_sheet

_BATCH_SIZE = "batch-size"
_MOST_ON_A_SHEET = 256
_PIXELS_ON_A_SHEET = 2048**2


class Upscaler(Protocol):
    """What `sample` needs of a translator that enlarges its samples."""

    spec: DataSpec
    enlargement: int
    result_values: Values | None

    def translate(self, images: Tensor) -> Tensor: ...


@resumable
def write_samples(
    model: Model,
    job: ResultJob,
    *,
    n: int | None = None,
    layout: str = "flat",
    format: str | None = None,
    upscale: Any = None,
    **options: Any,
) -> list[Path]:
    """Write `n` samples, each as soon as it is drawn, and then their table or their sheet.

    `upscale` is a loaded model. `options` go to `model.sample`.
    """
    request = SampleRequest.of(options)
    upscaler = None if upscale is None else _as_upscaler(upscale, model)
    variations = None
    if request.varies_pictures and request.size is None:
        variations = Variations(model, request.image)
        options["image"] = variations.for_the_model()
    elif request.image is not None and model.spec.values is not None:
        options["image"] = model.pictures(request.image, fitted=True)

    finisher = _Finisher(model.spec, format, variations, upscaler)
    samples = SampleSet.of(model, job.folder, layout, request, finisher.suffixes())
    if samples.prompts and request.prompt is None and request.image is None:
        captions = listed(samples.prompts, 3)
        notice(f"No prompt is given, so it draws captions from its training: {captions}.")
    numbers = _numbers(n, samples, request)
    sheet = _sheet_layout(model, samples, numbers, request.label)

    writer = _Writer(job, samples, numbers, finisher, sheet)
    if writer.missing:
        _draw(model.stretched(), options, writer)
    return writer.finish()


class _SheetLayout(NamedTuple):
    """What grid.png shows."""

    numbers: Sequence[int] = ()
    """Of its samples, row by row."""
    columns: int | None = None
    row_labels: Sequence[str] = ()


class _Finisher:
    """Takes what a model has drawn to its file: at the size of a varied picture, and upscaled."""

    def __init__(
        self,
        spec: DataSpec,
        format: str | None,
        variations: Variations | None,
        upscaler: Upscaler | None,
    ) -> None:
        self._spec = spec
        self._variations = variations
        self._upscaler = upscaler
        self._values = spec.values if upscaler is None else upscaler.result_values
        self._saver = Saver.of(self._values, format)
        self._header = None
        if upscaler is not None and spec.values is not None:  # for the size of its pixels
            self._header = Header(
                spec.height,
                spec.width,
                mode="",
                colour=False,
                alpha=False,
                channels=spec.channels,
                file=spec.values.file,
            )

    def suffixes(self) -> list[str]:
        """The suffixes of the samples' files, in turn."""
        headers = [None] if self._variations is None else self._variations.headers
        return [self._saver.suffix(source=header or self._header) for header in headers]

    def save(self, number: int, drawn: Tensor, path: Path) -> Tensor:
        """Write a sample (1, C, H, W) in [0, 1]. Gives its pixels, without a picture's alpha."""
        if self._variations is None:
            result = Original(unstretched(drawn, self._spec.values))
        else:
            result = self._variations.result(number, drawn)
        pixels = result.pixels
        header = result.header or self._header
        if self._upscaler is not None:
            pixels = self._upscaler.translate(pixels)
        width = result.header.width if result.header else result.pixels.shape[3]
        whole = with_alpha(pixels, result.alpha, self._spec.background)
        self._saver.save(whole, path, SAMPLE, source=header, factor=pixels.shape[3] / width)
        return pixels

    def thumbnail(self, pixels: Tensor, most_pixels: float) -> Tensor:
        """A sample as the sheet shows it: (C, H, W)."""
        seen = shown(stretched(pixels, self._values), self._values)
        if self._variations is not None:  # the sheet's cells have one size
            seen = fitted_to(seen, self._spec)
        scale = min(1.0, (most_pixels / seen[0, 0].numel()) ** 0.5)
        size = [max(1, int(side * scale)) for side in seen.shape[2:]]
        return interpolate(seen, size, mode="area")[0]


class _Writer:
    """Writes the files of a set of samples, but for those that an interrupted job has written."""

    def __init__(
        self,
        job: ResultJob,
        samples: SampleSet,
        numbers: range,
        finisher: _Finisher,
        sheet: _SheetLayout,
    ) -> None:
        self.numbers = numbers
        self.missing = {number for number in numbers if not job.has(number)}
        self._job = job
        self._samples = samples
        self._finisher = finisher
        self._sheet = sheet
        self._paths = [samples.path(number) for number in numbers]
        self._has_room = False

    def remaining_batches(self) -> range:
        """The numbers from the start of the first batch that lacks a sample.

        Rounding depends on a sample's batch, so the batches must be those of a straight run.
        """
        done = min(self.missing) - self.numbers.start
        if done:
            done -= done % int(self._job.kept(_BATCH_SIZE))
        return self.numbers[done:]

    def write(self, batch: Tensor, numbers: Iterator[int]) -> None:
        """Write a batch (B, C, H, W) in [0, 1], under the next of the `numbers`."""
        job, on_sheet = self._job, self._sheet.numbers
        self._make_room()
        for drawn, number in zip(batch.split(1), numbers, strict=False):
            if number == self.numbers.start:
                job.keep(_BATCH_SIZE, torch.tensor(len(batch)))
            if number not in self.missing:
                continue
            path = self._samples.path(number)
            with job.part(number):
                pixels = self._finisher.save(number, drawn, path)
                if number in on_sheet:
                    most_pixels = _PIXELS_ON_A_SHEET / len(on_sheet)
                    job.keep(number, self._finisher.thumbnail(pixels, most_pixels))
                job.add(path)

    def finish(self) -> list[Path]:
        """Write the table, the prompts and the sheet. Gives the paths of all the samples."""
        self._make_room()
        self._samples.describe(self.numbers)
        on_sheet, columns, row_labels = self._sheet
        if on_sheet:
            thumbnails = torch.stack([self._job.kept(number) for number in on_sheet])
            sheet = contact_sheet(Sheet(thumbnails, columns, row_labels))
            save_png(sheet, self._job.folder / SHEET)
        return self._paths

    def _make_room(self) -> None:
        """Remove earlier samples, but not before the model has accepted its options."""
        if not self._has_room:
            clear_samples(self._job, self._paths, self.numbers.start)
            self._has_room = True


def _draw(model: Model, options: Mapping[str, Any], writer: _Writer) -> None:
    """Draw batch by batch if `on_batch` is among the model's options, and otherwise all at once."""
    declared = options_of("sample", model)
    numbers = writer.numbers
    if "on_batch" in declared and "first" in declared and "noise" not in options:
        numbers = writer.remaining_batches()
    if numbers != writer.numbers:
        options = {**options, "first": numbers.start}
    with progress_bars() as track:
        upcoming = track(numbers, "Sampling")
        if "on_batch" in declared:
            model.sample(len(numbers), on_batch=partial(writer.write, numbers=upcoming), **options)
        else:
            writer.write(model.sample(len(numbers), **options), upcoming)


def _as_upscaler(upscaler: Any, model: Model) -> Upscaler:
    """Refuse a model of --upscale that cannot enlarge the samples of `model`."""
    if not has_command("translate", upscaler) or upscaler.enlargement == 1:
        raise UserError(
            "The model of --upscale does not enlarge. Train one that does: "
            "impasto train pix2pix FOLDER --out RUN data.input=shrunk4"
        )
    drawn, read = _described(model.spec), _described(upscaler.spec)
    if drawn != read:
        raise UserError(
            f"The samples are {drawn}, but the upscaler reads {read}. Train it on the same data."
        )
    return upscaler


def _described(spec: DataSpec) -> str:
    name = channel_name(spec.channels)
    return name if spec.values is None else f"{name} of {spec.values.file.dtype}"


def _numbers(n: int | None, samples: SampleSet, request: SampleRequest) -> range:
    """The samples' numbers. Without `n`, each prompt, label or picture gets as many samples."""
    counts = {
        "prompts": 0 if request.prompt is None else len(samples.prompts),
        "labels": len(request.label) if isinstance(request.label, list | tuple) else 0,
        "pictures": len(samples.suffixes),
    }
    things = max(counts, key=lambda name: counts[name])
    if n is None and isinstance(request.noise, Sized):
        n = len(request.noise)
    elif n is None:
        turn = max(counts[things], len(samples.prompts))
        n = math.ceil(USUAL_COUNT / turn) * turn
    elif 0 < n < counts[things] and not request.first:
        raise UserError(
            f"{n} samples are too few for {counts[things]} {things}. Raise -n, or omit it."
        )
    require_count(n, request.first)
    return range(request.first, request.first + n)


def _sheet_layout(model: Model, samples: SampleSet, numbers: range, label: Label) -> _SheetLayout:
    """Arrange the samples by prompt, by class, or else in their order."""
    if samples.layout != "flat":  # in a dataset, the sheet would pass for one more picture
        return _SheetLayout()
    if samples.prompts:
        return _sheet_by_prompt(samples.prompts, numbers)
    # Classes come in turn, so with a multiple of their number, each column has one class.
    classes = len(model.spec.classes)
    first = numbers[:_MOST_ON_A_SHEET]
    if label is None and 4 <= classes <= min(16, len(numbers) // 2):
        return _SheetLayout(first, classes * max(1, math.isqrt(len(first)) // classes))
    return _SheetLayout(first)


def _sheet_by_prompt(prompts: Sequence[str], numbers: range) -> _SheetLayout:
    """Each prompt stands beside its samples, in as many full rows of up to 8 as there are."""
    turn = min(len(prompts), len(numbers))
    each = len(numbers) // turn
    columns = min(8, each)
    every_row = (
        numbers[offset::turn][start : start + columns]
        for offset in range(turn)
        for start in range(0, each - columns + 1, columns)
    )
    rows = list(islice(every_row, _MOST_ON_A_SHEET // max(4, columns)))
    labels = [prompts[row[0] % len(prompts)] for row in rows]
    return _SheetLayout([number for row in rows for number in row], columns, labels)
