"""`translate`: reading the inputs, choosing styles, and writing the results."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice, warn
from impasto.core.progress import progress_bars
from impasto.core.seeds import derive_seed
from impasto.core.specs import DataSpec
from impasto.data.pixels.inputs import Inputs, Picture, Scan
from impasto.data.pixels.saving import Saver
from impasto.models.translation.model import Translating
from impasto.storage.outputs import PathLike

_MOST_STYLES = 1000


def translate(
    model: Translating,
    input: Path,
    folder: Path,
    *,
    reverse: bool,
    n: int,
    style: PathLike | None,
    vary: bool,
    whole: bool = False,
    format: str | None = None,
    **options: Any,
) -> list[Path]:
    (source, target), spec, domains = model.ends(reverse), model.spec, model.domains
    channels, saver = spec.shape_of(source)[0], Saver.of(spec.values_of(target), format)
    styles = _styles(model, target, options.pop("seed", None), n=n, example=style, vary=vary)
    stacks = channels if domains.version > 1 else 0
    inputs = Inputs(input, spec.values_of(source), channels_of_stacks=stacks)
    summaries = ["-mean", "-spread"] * (model.is_uncertain and n > 1)
    endings = [""] if n == 1 else [*(f"-{number}" for number in range(n)), *summaries]
    targets, deep = inputs.targets(folder, endings), domains.bits[target == "b"] > 8

    paths, lose_colour, resized, wide = [], 0, 0, []
    was_shrunk = False
    half = "left" if (source == "a") != domains.swapped else "right"
    splits = domains.joined and not whole
    with progress_bars() as track:
        for name, picture in inputs.each(partial(track, doing="Translating")):
            if is_wide := not whole and _may_be_a_pair(picture, model.spec):
                wide.append(name)
            part = half if is_wide and splits else None
            image = picture.tensor(channels=channels, background=model.spec.background, half=part)
            was_shrunk |= domains.shrunk and image.shape[2:] != model.training_size(
                *image.shape[2:]
            )
            lose_colour += channels == 1 and picture.header.colour
            resized += model.is_tied_to_size and image.shape[2:] != model.spec.shape[1:]
            header = picture.header._replace(deep=deep or picture.header.deep)
            like: Any = {"source": header, "factor": domains.factor}
            if saver.values and not (domains.shrunk or (header.file and header.file.pixel_size)):
                like = {"source": header._replace(file=saver.values.file)}  # that of the targets
            mean = squares = torch.zeros(())
            for count, (path, own) in enumerate(zip(targets[name], styles(name), strict=False), 1):
                tiles = partial(track, doing="Tiles")
                result = model.translate(image, reverse=reverse, track=tiles, **options, **own)
                paths.append(saver.save(result, path, **like))
                if summaries:  # Welford's method, so that no result has to be kept
                    mean, before = mean + (result - mean) / count, mean
                    squares = squares + (result - before) * (result - mean)
            if summaries:
                paths.append(saver.save(mean, targets[name][-2], **like))
                spread = (squares / (n - 1)).sqrt()
                from_zero = _saver_of_spreads(saver, spread.shape[1])
                paths.append(from_zero.save(spread, targets[name][-1], **like))
    if wide and splits:
        notice(
            f"Taken for pairs side by side, as in training, so only the {half} half is translated: "
            f"{listed(wide, 3)}. --whole translates all of each."
        )
    elif wide:
        warn(
            f"{listed(wide, 3)} may be pairs side by side, but were translated whole. If so, cut "
            "out the inputs; if not, --whole spares this warning."
        )
    if was_shrunk and not (options.get("native") or options.get("tile") or options.get("resize")):
        notice(
            f"This model has seen its pictures shrunk to {spec.height}x{spec.width}, so it "
            "worked at that scale. --native works at full size; data.patch trains a model for that."
        )
    if lose_colour:
        notice(f"Converted to grey, as this model reads that: {lose_colour:,} colour images.")
    if resized:
        notice(
            f"This model works only at {model.spec.height}x{model.spec.width}, so {resized:,} "
            "images were resized to that, and their results back. model.network.light=true "
            "trains one for any size."
        )
    return paths


def _saver_of_spreads(saver: Saver, channels: int) -> Saver:
    """A spread has the units of the results, but starts from 0."""
    if (values := saver.values) is None:
        return saver
    spans = tuple(high - low for low, high in zip(values.low, values.high, strict=True))
    ends = {"low": (0,) * channels, "least": (0,) * channels, "high": spans, "most": spans}
    return replace(saver, values=values.model_copy(update=ends))


def _may_be_a_pair(picture: Picture | Scan, spec: DataSpec) -> bool:
    """Whether a model that learned from pairs is given about twice the width that it saw."""
    assert spec.domains is not None
    aspect = picture.size[1] / picture.size[0]
    usual = spec.domains.aspect or spec.width / spec.height
    could_be = spec.domains.joined or not (spec.domains.patches or spec.domains.input)
    return could_be and spec.domains.paired and aspect >= 1.9 * usual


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
        for own in range(seed or 0, (seed or 0) + n):
            yield {"seed": derive_seed(own, PurePosixPath(name).name) if vary else own}

    return random
