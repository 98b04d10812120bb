"""`translate`: reading the inputs, choosing styles, and writing the results."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice, warn
from impasto.core.progress import progress_bars
from impasto.core.seeds import derive_seed
from impasto.core.specs import DataSpec
from impasto.data.pixels.inputs import Inputs, Picture
from impasto.models.translation.model import Translating
from impasto.storage.outputs import PathLike
from impasto.storage.pictures import save_result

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
    **options: Any,
) -> list[Path]:
    assert model.spec.domains is not None
    source, target = model.ends(reverse)
    styles = _styles(model, target, options.pop("seed", None), n=n, example=style, vary=vary)
    inputs = Inputs(input)
    targets = inputs.targets(folder, [""] if n == 1 else [f"-{number}" for number in range(n)])
    channels, deep = model.spec.shape_of(source)[0], model.spec.domains.bits[target == "b"] > 8

    paths, lose_colour, resized, wide = [], 0, 0, []
    half = "left" if (source == "a") != model.spec.domains.swapped else "right"
    splits = model.spec.domains.joined and not whole
    with progress_bars() as track:
        for name, picture in inputs.each(partial(track, doing="Translating")):
            if is_wide := not whole and _may_be_a_pair(picture, model.spec):
                wide.append(name)
            part = half if is_wide and splits else None
            image = picture.tensor(channels=channels, background=model.spec.background, half=part)
            lose_colour += channels == 1 and picture.header.colour
            resized += model.is_tied_to_size and image.shape[2:] != model.spec.shape[1:]
            for path, own in zip(targets[name], styles(name), strict=True):
                tiles = partial(track, doing="Tiles")
                (result,) = model.translate(image, reverse=reverse, track=tiles, **options, **own)
                save_result(result, path, deep=deep or picture.header.deep)
                paths.append(path)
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
    if lose_colour:
        notice(f"Converted to grey, as this model reads that: {lose_colour:,} colour images.")
    if resized:
        notice(
            f"This model works only at {model.spec.height}x{model.spec.width}, so {resized:,} "
            "images were resized to that, and their results back. model.network.light=true "
            "trains one for any size."
        )
    return paths


def _may_be_a_pair(picture: Picture, spec: DataSpec) -> bool:
    """Whether a model that learned from pairs is given about twice the width that it saw."""
    assert spec.domains is not None
    aspect = picture.image.width / picture.image.height
    usual = spec.domains.aspect or spec.width / spec.height
    return spec.domains.paired and aspect >= 1.9 * usual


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
    if not model.has_styles:
        if n > 1 or vary or example is not None:
            raise UserError(
                "This model has one result for each picture, so it takes no -n, --style or --vary. "
                "For styles, train munit."
            )
        return lambda _: iter([{}])
    if example is not None:
        if n > 1 or vary or seed is not None:
            raise UserError(
                "-n, --seed and --vary are for random styles. Leave them or --style out."
            )
        examples = Inputs(example)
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
