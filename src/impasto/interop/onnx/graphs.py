"""A model's networks as functions of plain tensors, which is what ONNX can hold."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.specs import DataSpec, grid_sizes
from impasto.models.diffusion.model import Diffusion
from impasto.models.gan.model import Gan
from impasto.models.gan.noise_priors import from_normal
from impasto.models.music.conditioner import Withheld
from impasto.models.music.model import Music
from impasto.models.translation.model import Translating, Translator
from impasto.models.translation.styles import StyleTranslator
from impasto.nn.processes import Level
from impasto.nn.tokenizer import Tokenizer


class Sizes(NamedTuple):
    batch: int
    height: int
    width: int
    words: int


class Port(NamedTuple):
    """An input or an output. An axis with a name is free."""

    axes: tuple[int | str, ...]
    meaning: str
    example: Callable[[Sizes], Tensor] | None = None


@dataclass(frozen=True)
class Graph:
    name: str
    function: Callable[..., Any]
    """It takes the inputs by name, and gives the outputs in their order."""
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]


def graphs_of(model: Model, *, free_size: bool) -> list[Graph]:
    """Without `free_size`, pictures have the size of training."""
    if isinstance(model, Gan):
        return [_generator(model)]
    if isinstance(model, Tokenizer):
        return list(_tokenizer(model, free_size))
    if isinstance(model, Translator | StyleTranslator):
        return list(_translators(model, free_size and not model.is_tied_to_size))
    if isinstance(model, Diffusion):
        return list(_diffusion(model, free_size))
    if isinstance(model, Music):
        return [_music(model)]
    reason = "is your own class. Call torch.onnx.export on its network, or use --format impasto"
    if hasattr(model, "levels"):
        reason = (
            "draws token by token, with caches that one graph does not hold. "
            "Use --format impasto; its tokenizer's run can go to ONNX"
        )
    raise UserError(f"A {type(model).__name__} model cannot go to ONNX, as it {reason}.")


def _port(meaning: str, fill: Callable[..., Tensor], *axes: int | str) -> Port:
    """The batch, and then `axes`, whose names are those of `Sizes`."""

    def example(sizes: Sizes) -> Tensor:
        return fill([sizes.batch, *(getattr(sizes, a) if isinstance(a, str) else a for a in axes)])

    return Port(("batch", *axes), meaning, example)


def _sides(height: int, width: int, free: bool) -> tuple[int | str, int | str]:
    return ("height", "width") if free else (height, width)


def _images(spec: DataSpec, channels: int, free: bool, meaning: str = "pictures") -> Port:
    sides = _sides(spec.height, spec.width, free)
    return _port(f"{meaning}, in [0, 1]", torch.rand, channels, *sides)


def _unit(images: Tensor) -> Tensor:
    return ((images + 1) / 2).clamp(0, 1)


def _flags(shape: list[int]) -> Tensor:
    """True and false by turns."""
    return torch.arange(torch.Size(shape).numel()).view(shape) % 2 == 1


def _asked(spec: DataSpec) -> dict[str, Port]:
    if spec.text is None:
        meaning, fill = "a place in classes of onnx.json", partial(torch.randint, len(spec.classes))
        return {"label": _port(meaning, fill)} if spec.classes else {}
    ports = {"sentence": _port("the text encoder's pooled vector", torch.randn, spec.text.width)}
    if width := spec.text.word_width:
        meaning = f"its last hidden states, for at most {spec.text.max_words} tokens"
        ports["words"] = _port(meaning, torch.randn, "words", width)
        ports["mask"] = _port("true where words holds a token", _flags, "words")
    return ports


def _generator(model: Gan) -> Graph:
    config, spec = model.config, model.spec

    def draw(noise: Tensor, **asked: Tensor) -> Tensor:
        shaped = from_normal(noise, config.noise, unit=config.unit_noise)
        return _unit(model.network(shaped, model.conditioner(asked.get("label", asked))))

    noise = _port("standard normal numbers", torch.randn, config.noise_width)
    outputs = {"image": _images(spec, spec.channels, False)}
    return Graph("generator", draw, {"noise": noise, **_asked(spec)}, outputs)


def _tokenizer(model: Tokenizer, free: bool) -> Iterator[Graph]:
    spec, levels = model.spec, model.levels

    def tokens(number: int) -> Port:
        def example(sizes: Sizes) -> Tensor:
            grid = grid_sizes(levels, sizes.height, sizes.width)[number]
            return torch.randint(levels[number].codes, (sizes.batch, *grid))

        grid = grid_sizes(levels, spec.height, spec.width)[number]
        axes = (f"rows_{number}", f"columns_{number}") if free else grid
        meaning = f"codes below {levels[number].codes}, {levels[number].stride} pixels apart"
        return Port(("batch", *axes), meaning, example)

    def encode(image: Tensor) -> list[Tensor]:
        return model.tokenize(model.padded(2 * image - 1))

    def decode(**given: Tensor) -> Tensor:
        return _unit(model.detokenize(list(given.values())))

    ports = {f"level_{number}": tokens(number) for number in range(len(levels))}
    yield Graph("encoder", encode, {"image": _images(spec, spec.channels, free)}, ports)
    whole = [side * levels[0].stride for side in grid_sizes(levels, spec.height, spec.width)[0]]
    meaning = "pictures in [0, 1], up to whole tokens; crop the bottom and right"
    image = Port(("batch", spec.channels, *_sides(whole[0], whole[1], free)), meaning)
    yield Graph("decoder", decode, ports, {"image": image})


def _translators(model: Translating, free: bool) -> Iterator[Graph]:
    spec = model.spec

    def images(domain: str) -> Port:
        return _images(spec, spec.shape_of(domain)[0], free, f"pictures of {domain.upper()}")

    def translate(reverse: bool, image: Tensor, style: Tensor | None = None) -> Tensor:
        if style is None:
            return _unit(getattr(model, "b_to_a" if reverse else "a_to_b")(2 * image - 1))
        return _unit(model.draw(2 * image - 1, style, reverse=reverse))

    def style_of(domain: str, image: Tensor) -> Tensor:
        return getattr(model, domain).style(2 * image - 1)

    for reverse in (False, True) if model.is_two_way else (False,):
        source, target = model.ends(reverse)
        inputs = {"image": images(source)}
        if isinstance(model, StyleTranslator):
            meaning = f"a style of {target.upper()}; a random one is standard normal"
            inputs["style"] = style = _port(meaning, torch.randn, model.config.style_width)
            function = partial(style_of, target)
            yield Graph(f"style_of_{target}", function, {"image": images(target)}, {"style": style})
        function = partial(translate, reverse)
        yield Graph(f"{source}_to_{target}", function, inputs, {"translated": images(target)})


def _level_ports() -> dict[str, Port]:
    def between(low: float, high: float) -> Callable[[list[int]], Tensor]:
        return lambda shape: torch.empty(shape).uniform_(low, high)

    return {
        "time": _port("of the level, from levels of onnx.json", between(0, 1000)),
        "alpha": _port("of the level: noisy = alpha * clean + sigma * noise", between(0.3, 0.9)),
        "sigma": _port("of the level", between(0.3, 0.9)),
    }


def _level(time: Any, alpha: Any, sigma: Any) -> Level:
    """One for each row. The arithmetic of a level is the same for tensors as for numbers."""
    return Level(time, alpha.view(-1, 1, 1, 1), sigma.view(-1, 1, 1, 1))


def _diffusion(model: Diffusion, free: bool) -> Iterator[Graph]:
    def denoise(noisy: Tensor, time: Tensor, alpha: Tensor, sigma: Tensor, **asked: Any) -> Tensor:
        withheld = asked.pop("withheld", None)
        condition: Condition = model.conditioner(asked.get("label", asked), withheld)
        output = model.network(noisy, time, condition)
        return model.process.clean(output, noisy, _level(time, alpha, sigma))

    spec, (channels, height, width) = model.spec, model.shape
    # Several levels of latents must fit each other's grids, which not every size does.
    axes = channels, *_sides(height, width, free and model.tokenizer is None)
    what = "latents" if model.tokenizer else "pictures in [-1, 1]"
    inputs = {"noisy": _port(f"{what}, with noise", torch.randn, *axes), **_level_ports()}
    if asked := _asked(spec):
        inputs |= asked | {"withheld": _port("true to ignore what is asked", _flags)}
    clean = Port(("batch", *axes), "the estimate without noise, not yet clipped")
    yield Graph("denoiser", denoise, inputs, {"clean": clean})

    if (tokenizer := model.tokenizer) is not None and (scale := model.latents) is not None:

        def decode(latents: Tensor) -> Tensor:
            return _unit(scale.decode(tokenizer, latents)[:, :, : spec.height, : spec.width])

        inputs = {"latents": _port("what sampling ends with", torch.randn, *axes)}
        yield Graph("decoder", decode, inputs, {"image": _images(spec, spec.channels, False)})


def _music(model: Music) -> Graph:
    given, shape = model.conditioner.given, model.spec.shape

    def denoise(noisy: Tensor, time: Tensor, alpha: Tensor, sigma: Tensor, **asked: Any) -> Tensor:
        withheld: Withheld = {name: asked["withheld"][:, n] for n, name in enumerate(given)}
        level, condition = _level(time, alpha, sigma), model.conditioner.condition(asked, withheld)
        output = model.denoiser.output(noisy, time, level.alpha, level.sigma, condition)
        return model.denoiser.clean(output, noisy, level)

    def sparse(size: list[int]) -> Tensor:
        return (torch.rand(size) < 0.2).float()

    fields = {
        "chords": _port("root, tones and bass, 12 flags each from C", sparse, shape[1], 36),
        "rhythm": _port("onsets in each sixteenth; -1 for any", sparse, shape[1]),
        "texture": _port("a roll whose texture to follow", sparse, *shape),
        "melody": _port("a roll to accompany", sparse, *shape),
    }
    meaning = f"onsets and sustains by sixteenth and pitch from {model.pitches.start}, with noise"
    inputs = {"noisy": _port(meaning, torch.randn, *shape), **_level_ports()}
    if given:
        inputs |= {name: fields[name] for name in given}
        inputs["withheld"] = _port(f"true to ignore: {', '.join(given)}", _flags, len(given))
    clean = Port(("batch", *shape), "the expected roll; in the end, over 0.5 is a note")
    return Graph("denoiser", denoise, inputs, {"clean": clean})
