"""`translate`: reading the inputs, choosing styles, and writing the results."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.core.errors import UserError, listed
from impasto.core.measurements import Values
from impasto.core.notices import notice, warn
from impasto.core.progress import progress_bars
from impasto.core.seeds import derive_seed
from impasto.data.pixels.inputs import Inputs, Picture, Scan
from impasto.data.pixels.lazy import Lazy
from impasto.inference.results.jobs import ResultJob, resumable
from impasto.inference.results.originals import TransparentFrames, read_with_alpha
from impasto.inference.results.pending import pending
from impasto.inference.transparency import flattened
from impasto.io.reading.headers import Header
from impasto.io.writing.refilming import is_video, refilm
from impasto.io.writing.saving import Saver
from impasto.models.translation.methods import removes_noise, restores
from impasto.models.translation.model import Translating
from impasto.models.translation.moments import Moments
from impasto.models.translation.resizing import as_channels
from impasto.models.translation.side_by_side import pairs_among
from impasto.models.translation.steadying import steadied
from impasto.storage.outputs import PathLike, require_spared

_MOST_STYLES = 1000
_SLICES_KEPT, _BYTES_KEPT = 16, 2**29


@resumable
def translate(
    model: Translating,
    input: Path,
    job: ResultJob,
    *,
    reverse: bool = False,
    n: int = 1,
    seed: int | None = None,
    style: PathLike | None = None,
    vary: bool = False,
    whole: bool = False,
    half: bool = False,
    opaque: bool = False,
    format: str | None = None,
    **options: Any,
) -> list[Path]:
    """Write `n` results for each picture in `input`. `options` go to `model.translate`."""
    spec = model.spec
    source, target = model.ends(reverse)
    saver = Saver.of(spec.values_of(target), format, source_values=spec.values_of(source))
    if spec.kind == "noisy" and _has_few_counts(saver.values):
        notice("There are few counts, so results are floats where their format allows.")
        saver = replace(saver, has_fractions=True)
    styles = _Styles(model, target, n=n, seed=seed, example=style, vary=vary)
    if is_video(input):
        if format or half or n > 1 or spec.is_measured:
            raise UserError(
                "A video gives one MP4 file, from a model of ordinary pictures. Leave out -n, "
                "--format and --half; for measured values, save its frames as a TIFF stack."
            )
        options |= styles.of(input.name)[0]
        return _translate_video(model, input, job, reverse=reverse, **options)
    if input.is_dir() and (videos := [path.name for path in input.iterdir() if is_video(path)]):
        warn(f"skipping {listed(sorted(videos), 3)}: name a video on its own to translate it.")
    is_stretched = format == "preview" and saver.values is not None
    reader = _Reader(model, input, source, whole=whole, half=half, opaque=opaque or is_stretched)

    is_any_shrunk = False
    with progress_bars() as track:
        options |= {"reverse": reverse, "track": partial(track, doing="Tiles")}
        to_do = pending(reader.inputs, job, partial(track, doing="Translating"), styles.endings)
        for name, picture, targets in to_do:
            slices = reader.read(name, picture)
            height, width = slices[0].shape[2:]
            is_any_shrunk |= height > model.training_size(height, width)[0]
            results = (
                _translated(model, reader, picture, slices, track, options | style)
                for style in styles.of(name)
            )
            header = picture.header
            if model.domains.bits[target == "b"] > 8:
                header = header._replace(deep=True)
            for path in _save(results, targets, n, saver, header, model.domains.factor):
                job.add(path)

    is_native = options.get("native") or options.get("tile")
    if is_any_shrunk and model.domains.shrunk and not (is_native or model.keeps_detail):
        notice(
            f"This model draws at {spec.height}x{spec.width}, so it adds nothing finer to larger "
            "pictures. A larger data.size, or data.patch, trains one that does."
        )
    return job.paths


def _translated(
    model: Translating,
    reader: "_Reader",
    picture: Picture | Scan,
    slices: Sequence[Tensor],
    track: Callable[..., Iterable[int]],
    options: dict[str, Any],
) -> Iterator[Tensor]:
    """The result (1, C, H, W) of each slice of an input, made when it is asked for."""
    header = picture.header

    def translate_all(parts: Sequence[Tensor]) -> Iterator[Tensor]:
        if header.frames > 1:
            return model.translate_slices(parts, header, **options)
        return iter([model.translate(parts[0], **options)])

    def channel(number: int) -> Sequence[Tensor]:
        return Lazy(len(slices), lambda place: slices[place][:, number, None])

    results: Iterator[Tensor]
    if reader.goes_by_colour(picture):
        results = iter([_by_channel(model.translate, slices[0], **options)])
    elif reader.inputs.goes_by_channel(header):
        # In step with each other, so that a slice is read once for all of its channels.
        channels = [translate_all(channel(number)) for number in range(header.channels)]
        results = (torch.cat(parts, 1) for parts in zip(*channels, strict=True))
    else:
        results = translate_all(slices)
    if header.frames == 1:
        return results
    numbers = track(list(range(header.frames)), doing="Slices")
    return (result for _, result in zip(numbers, results, strict=True))


def _translate_video(
    model: Translating, video: Path, job: ResultJob, *, reverse: bool, **options: Any
) -> list[Path]:
    """Write STEM.mp4. A restoration is not steadied, as it must show what each frame does."""
    target = job.folder / f"{video.stem}.mp4"
    require_spared({video.resolve()}, [target])
    translate_image = partial(model.translate, reverse=reverse, **options)
    channels = model.spec.shape_of(model.ends(reverse).source)[0]

    def translate_frame(frame: Tensor) -> Tensor:
        if _denoises_or_enlarges_grey(model):
            return _by_channel(translate_image, frame)
        result = translate_image(as_channels(frame, channels))
        if result.shape[1] == 4:
            return flattened(result[:, :3], result[:, 3:], model.spec.background)
        return result

    def change(frames: Iterator[Tensor]) -> Iterator[Tensor]:
        if restores(model.spec):
            return (translate_frame(frame / 255) for frame in frames)
        if channels == 1:  # or colour that the model does not see would show through its paint
            frames = (as_channels(frame, 1).round().byte() for frame in frames)
        return steadied(frames, translate_frame, keeps_detail=model.keeps_detail)

    refilm(video, target, change)
    job.add(target)
    return job.paths


def _has_few_counts(values: Values | None) -> bool:
    """Whether rounding to whole counts would lose much of a denoised picture, or all of it."""
    if values is None or values.file.dtype == "float32":
        return False
    return min(high - low for low, high in zip(values.low, values.high, strict=True)) < 32


def _denoises_or_enlarges_grey(model: Translating) -> bool:
    spec, domains = model.spec, model.domains
    is_grey = spec.channels == domains.channels_b == 1 and not spec.is_measured
    return is_grey and (domains.factor > 1 or removes_noise(spec))


class _Reader:
    """The inputs, each in the form that the model's `translate` takes."""

    def __init__(
        self, model: Translating, path: Path, domain: str, *, whole: bool, half: bool, opaque: bool
    ) -> None:
        spec, domains = model.spec, model.domains
        self._spec = spec
        self._restores_grey = _denoises_or_enlarges_grey(model)
        self._channels = spec.shape_of(domain)[0]
        self._keeps_alpha = model.passes_alpha(domain) and not opaque
        self.inputs = Inputs(
            path,
            spec.values_of(domain),
            channels_of_stacks=self._channels,
            bits=domains.bits[domain == "b"],
            in_pieces=True,
            by_channel=all(spec.shape_of(end)[0] == 1 and spec.values_of(end) for end in "ab"),
        )
        self._pairs = self._side_by_side(whole=whole, half=half)
        self._input_half = "left" if (domain == "a") != domains.swapped else "right"

    def _side_by_side(self, *, whole: bool, half: bool) -> set[str]:
        """The names of the inputs that hold a pair, of which one half is translated."""
        spec, domains = self._spec, self._spec.domains
        if whole and half:
            raise UserError("--whole and --half contradict each other. Give only one.")
        if half:
            return set(self.inputs.names)
        if whole or not domains.joined:
            return set()
        return pairs_among(self.inputs, domains.aspect or spec.width / spec.height)

    def read(self, name: str, picture: Picture | Scan) -> Sequence[Tensor]:
        """Its slices, (1, C, H, W) each. Of a stack, only the last few that were read are kept."""
        half = self._input_half if name in self._pairs else None
        if isinstance(picture, Picture) or not picture.header.channels:
            return self._read_whole(name, picture, half).split(1)
        header = picture.header
        size = 4 * header.height * header.width * max(header.channels, self._channels)
        kept = max(1, min(_SLICES_KEPT, _BYTES_KEPT // size))
        return Lazy(
            header.frames, lambda number: picture.slice(number).tensor(half=half), kept=kept
        )

    def _read_whole(self, name: str, picture: Picture | Scan, half: str | None) -> Tensor:
        """(N, C, H, W), with the model's channels; or as RGBA, if any of it is transparent."""
        channels = 3 if self.goes_by_colour(picture) else self._channels
        if self._keeps_alpha and isinstance(picture, Scan):
            picture = read_with_alpha(picture, self.inputs, name)
        has_alpha = isinstance(picture, Picture | TransparentFrames) and picture.header.alpha
        if self._keeps_alpha and has_alpha:
            rgba = picture.tensor(channels=4, half=half)
            if rgba[:, 3].min() < 1:
                return rgba
        return picture.tensor(channels=channels, background=self._spec.background, half=half)

    def goes_by_colour(self, picture: Picture | Scan) -> bool:
        """Whether a model that enlarges or denoises grey pictures is given one in colour."""
        return self._restores_grey and isinstance(picture, Picture) and picture.header.colour


class _Styles:
    """What tells the results of one picture apart: their seeds, or an example's style."""

    def __init__(
        self,
        model: Translating,
        domain: str,
        *,
        n: int,
        seed: int | None,
        example: PathLike | None,
        vary: bool,
    ) -> None:
        if not 1 <= n <= _MOST_STYLES:
            raise UserError(
                f"Cannot make {n} results of each picture. Ask for 1 or more, up to "
                f"{_MOST_STYLES:,}."
            )
        if not model.is_random and (n > 1 or vary or example is not None):
            raise UserError(
                "This model has one result for each picture, so it takes no -n, --style or --vary. "
                "For several, train munit or palette."
            )
        if example is not None and not model.has_styles:
            raise UserError("This model takes no --style. For styles, train munit.")
        if example is not None and (n > 1 or vary or seed is not None):
            raise UserError(
                "-n, --seed and --vary are for random styles. Leave them or --style out."
            )
        self._example = None if example is None else _read_style(model, example, domain)
        self._is_random = model.is_random
        self._seeds = range(seed or 0, (seed or 0) + n)
        self._vary = vary
        self.endings = [""] if n == 1 else [f"-{number}" for number in range(n)]
        """What the names of a picture's files end in."""
        if model.is_uncertain and n > 1:
            self.endings += ["-mean", "-spread"]

    def of(self, name: str) -> list[dict[str, Any]]:
        """The options of `model.translate` for each result of the input `name`."""
        if self._example is not None:
            return [{"style": self._example}]
        if not self._is_random:
            return [{}]
        if self._vary:
            return [{"seed": derive_seed(seed, name)} for seed in self._seeds]
        return [{"seed": seed} for seed in self._seeds]


def _read_style(model: Translating, path: PathLike, domain: str) -> Tensor:
    examples = Inputs(path, model.spec.values_of(domain), bits=model.domains.bits[domain == "b"])
    if len(examples.names) > 1:
        raise UserError(f"{path} holds several images. Name one as the style.")
    ((_, picture),) = examples.each()
    return picture.tensor(channels=model.spec.shape_of(domain)[0], background=model.spec.background)


def _by_channel(translate_image: Callable[..., Tensor], image: Tensor, **options: Any) -> Tensor:
    """Translate the red, green and blue of (1, 3 or 4, H, W), each as a grey picture."""
    alpha = image[:, 3:]
    colours = []
    for plane in image[:, :3].split(1, 1):
        grey = torch.cat([plane, plane, plane, alpha], 1) if alpha.numel() else plane
        result = translate_image(grey, **options)
        colours.append(result[:, :1])
    return torch.cat([*colours, result[:, 3:]], 1)


def _save(
    results: Iterable[Iterable[Tensor]],
    targets: Sequence[Path],
    count: int,
    saver: Saver,
    header: Header,
    factor: int,
) -> Iterator[Path]:
    """Write `count` results; and their mean and their spread, if there are `targets` for those."""
    if len(targets) == count:
        for slices, path in zip(results, targets, strict=True):
            yield saver.save(slices, path, source=header, factor=factor)
        return

    def spread_of(mean: Tensor, spread: Tensor) -> Tensor:
        if spread.shape[1] == 4 and saver.values is None:
            spread[:, 3] = mean[:, 3]  # or it would be transparent
        return spread

    # Beside the results, as the system's temporary folder may lie in memory.
    with tempfile.SpooledTemporaryFile(_BYTES_KEPT // 8, dir=str(targets[0].parent)) as scratch:
        targets[0].parent.mkdir(parents=True, exist_ok=True)
        moments = Moments(scratch)
        for slices, path in zip(results, targets, strict=False):
            yield saver.save(moments.observing(slices), path, source=header, factor=factor)
        means = (mean for mean, _ in moments)
        yield saver.save(means, targets[-2], source=header, factor=factor)
        spreads = (spread_of(*both) for both in moments)
        yield _saver_of_spreads(saver).save(spreads, targets[-1], source=header, factor=factor)


def _saver_of_spreads(saver: Saver) -> Saver:
    """A saver for standard deviations, which have the units of the results but start from 0."""
    values = saver.values
    if values is None:
        return saver
    spans = tuple(high - low for low, high in zip(values.low, values.high, strict=True))
    zeros = (0,) * len(spans)
    ends = {"low": zeros, "least": zeros, "high": spans, "most": spans}
    return replace(saver, values=values.model_copy(update=ends))
