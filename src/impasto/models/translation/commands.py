"""`translate`: reading the inputs, choosing styles, and writing the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.core.progress import progress_bars
from impasto.core.seeds import derive_seed
from impasto.data.pixels.inputs import Inputs, Picture, Scan
from impasto.inference.results.jobs import Job, resumable
from impasto.inference.results.pending import pending
from impasto.io.writing.saving import Saver
from impasto.models.translation.model import Translating
from impasto.models.translation.side_by_side import pairs_among
from impasto.storage.outputs import PathLike

_MOST_STYLES = 1000


@resumable
def translate(
    model: Translating,
    input: Path,
    job: Job,
    *,
    reverse: bool = False,
    n: int = 1,
    style: PathLike | None = None,
    vary: bool = False,
    whole: bool = False,
    half: bool = False,
    opaque: bool = False,
    format: str | None = None,
    **options: Any,
) -> list[Path]:
    (source, target), spec, domains = model.ends(reverse), model.spec, model.domains
    saver = Saver.of(spec.values_of(target), format, source_values=spec.values_of(source))
    for option, is_taken in {"seed": model.is_random, "steps": model.is_uncertain}.items():
        if option in options and not is_taken:
            raise UserError(
                f"A {type(model).__name__} model does not take --{option}. Leave it out."
            )
    styles = _styles(model, target, options.pop("seed", None), n=n, example=style, vary=vary)
    inputs = Inputs(
        input,
        spec.values_of(source),
        channels_of_stacks=spec.shape_of(source)[0],
        bits=domains.bits[source == "b"],
    )
    endings = [""] if n == 1 else [f"-{number}" for number in range(n)]
    if model.is_uncertain and n > 1:
        endings += ["-mean", "-spread"]
    pairs = _pairs(model, inputs, whole=whole, half=half)
    side = "left" if (source == "a") != domains.swapped else "right"
    is_stretched = format == "preview" and saver.values is not None
    keeps_alpha = model.passes_alpha(source) and not (opaque or is_stretched)

    is_any_enlarged = False
    with progress_bars() as track:
        run = partial(
            model.translate, reverse=reverse, track=partial(track, doing="Tiles"), **options
        )
        each = pending(inputs, job, partial(track, doing="Translating"), endings)
        for name, picture, targets in each:
            if keeps_alpha and isinstance(picture, Scan) and _is_deep_with_alpha(picture):
                picture = Picture.read(inputs.source, name)
            image = _read(model, picture, source, side if name in pairs else None, keeps_alpha)
            is_any_enlarged |= image.shape[2] > model.training_size(*image.shape[2:])[0]
            draw = partial(_by_channel, run) if _restores_by_channel(model, picture) else run
            header = picture.header
            if domains.bits[target == "b"] > 8:
                header = header._replace(deep=True)
            results = (draw(image, **chosen) for chosen in styles(name))
            for path in _saved(results, targets, n, saver, source=header, factor=domains.factor):
                job.add(path)
    is_native = options.get("native") or options.get("tile")
    if is_any_enlarged and domains.shrunk and not (is_native or model.keeps_detail):
        notice(
            f"This model draws at {spec.height}x{spec.width}, so it adds nothing finer to larger "
            "pictures. A larger data.size, or data.patch, trains one that does."
        )
    return job.paths


def _pairs(model: Translating, inputs: Inputs, *, whole: bool, half: bool) -> set[str]:
    """The names of the inputs that hold a pair side by side, of which one half is translated."""
    if whole and half:
        raise UserError("--whole and --half contradict each other. Give only one.")
    if half:
        return set(inputs.names)
    if whole or not model.domains.joined:
        return set()
    return pairs_among(inputs, model.domains.aspect or model.spec.width / model.spec.height)


def _is_deep_with_alpha(scan: Scan) -> bool:
    """Whether it is a 16-bit picture, which lost its alpha when it was read as values."""
    return scan.header.alpha and scan.header.deep and not scan.header.channels


def _read(
    model: Translating, picture: Picture | Scan, domain: str, half: str | None, keeps_alpha: bool
) -> Tensor:
    """With the channels that the model reads; or as RGBA, if any of it is transparent."""
    read = partial(picture.tensor, background=model.spec.background, half=half)
    if keeps_alpha and isinstance(picture, Picture) and picture.header.alpha:
        image = read(channels=4)
        if image[:, 3].min() < 1:
            return image
    if _restores_by_channel(model, picture):
        return read(channels=3)
    return read(channels=model.spec.shape_of(domain)[0])


def _restores_by_channel(model: Translating, picture: Picture | Scan) -> bool:
    """Whether a model that enlarges or denoises grey pictures is given one in colour."""
    spec, domains = model.spec, model.domains
    is_grey = spec.channels == domains.channels_b == 1 and not (spec.values or domains.values_b)
    restores = domains.factor > 1 or domains.input == "noisy"
    return is_grey and restores and isinstance(picture, Picture) and picture.header.colour


def _by_channel(run: Callable[..., Tensor], image: Tensor, **options: Any) -> Tensor:
    """Translate the red, green and blue of (1, 3 or 4, H, W), each as a grey picture."""
    planes, alpha = image[:, :3].split(1, 1), image[:, 3:]
    if alpha.numel():
        planes = tuple(torch.cat([plane, plane, plane, alpha], 1) for plane in planes)
    results = [run(plane, **options) for plane in planes]
    return torch.cat([*(result[:, :1] for result in results), results[0][:, 3:]], 1)


def _saved(
    results: Iterable[Tensor], targets: Sequence[Path], count: int, saver: Saver, **like: Any
) -> Iterator[Path]:
    """Write `count` results; and their mean and their spread, if there are `targets` for those."""
    is_summarised = len(targets) > count
    mean = squares = torch.zeros(())
    for number, (result, path) in enumerate(zip(results, targets, strict=False), 1):
        yield saver.save(result, path, **like)
        if is_summarised:  # Welford's method, so that no result has to be kept
            mean, before = mean + (result - mean) / number, mean
            squares = squares + (result - before) * (result - mean)
    if not is_summarised:
        return
    spread = (squares / (count - 1)).sqrt()
    if spread.shape[1] == 4 and saver.values is None:
        spread[:, 3] = mean[:, 3]  # or it would be transparent
    yield saver.save(mean, targets[-2], **like)
    yield _saver_of_spreads(saver, spread.shape[1]).save(spread, targets[-1], **like)


def _saver_of_spreads(saver: Saver, channels: int) -> Saver:
    """A spread has the units of the results, but starts from 0."""
    if (values := saver.values) is None:
        return saver
    spans = tuple(high - low for low, high in zip(values.low, values.high, strict=True))
    ends = {"low": (0,) * channels, "least": (0,) * channels, "high": spans, "most": spans}
    return replace(saver, values=values.model_copy(update=ends))


def _styles(
    model: Translating,
    domain: str,
    seed: int | None,
    *,
    n: int,
    example: PathLike | None,
    vary: bool,
) -> Callable[[str], Iterator[dict[str, Any]]]:
    """From an input's name to the options for each of its results."""
    if not 1 <= n <= _MOST_STYLES:
        raise UserError(
            f"Cannot make {n} results of each picture. Ask for 1 or more, up to {_MOST_STYLES:,}."
        )
    if example is not None and model.is_uncertain:
        raise UserError("This model takes no --style. For styles, train munit.")
    if not model.is_random:
        if n > 1 or vary or example is not None:
            raise UserError(
                "This model has one result for each picture, so it takes no -n, --style or --vary. "
                "For several, train munit or palette."
            )
        return lambda _: iter([{}])
    if example is not None:
        if n > 1 or vary or seed is not None:
            raise UserError(
                "-n, --seed and --vary are for random styles. Leave them or --style out."
            )
        examples = Inputs(example, model.spec.values_of(domain))
        if len(examples.names) > 1:
            raise UserError(f"{example} holds several images. Name one as the style.")
        ((_, picture),) = examples.each()
        channels = model.spec.shape_of(domain)[0]
        style = picture.tensor(channels=channels, background=model.spec.background)
        return lambda _: iter([{"style": style}])

    def random(name: str) -> Iterator[dict[str, Any]]:
        for shared in range(seed or 0, (seed or 0) + n):
            yield {"seed": derive_seed(shared, PurePosixPath(name).name) if vary else shared}

    return random
