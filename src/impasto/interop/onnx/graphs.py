"""ONNX graphs before tracing: functions of plain tensors, with their inputs and outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from impasto.core.measurements import Values
from impasto.core.specs import DataSpec
from impasto.core.values import restored, unstretched, with_crisp_alpha


class Sizes(NamedTuple):
    """The lengths of the free axes in one example input."""

    batch: int
    height: int
    width: int
    words: int


class Port(NamedTuple):
    """An input or an output of a graph. An axis with a name is free."""

    axes: tuple[int | str, ...]
    meaning: str
    example: Callable[[Sizes], Tensor] | None = None
    is_noise: bool = False
    """The card's program fills it with standard normal numbers."""


@dataclass(frozen=True)
class Graph:
    """One ONNX file. `function` takes the inputs by name, and gives the outputs in their order."""

    name: str
    function: Callable[..., Any]
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]


@dataclass(frozen=True)
class Loop(Graph):
    """A graph that takes `step` once for each row of `table`, and then `finish`.

    Tracing `function` would copy the network for every pass, so it only serves to check the file.
    The step's first inputs are its state, which all start as the input `noise`; its outputs are the
    next state. Then comes the table's `row`; and any other input of the graph, by its name. Of the
    input `more_noise`, each step gets its own part. `finish` takes the first of the state.
    """

    step: Graph
    table: Tensor
    finish: Graph


def port(meaning: str, fill: Callable[..., Tensor], *axes: int | str) -> Port:
    """A tensor of shape (batch, *axes). `fill(shape)` makes an example; names are from `Sizes`."""

    def example(sizes: Sizes) -> Tensor:
        return fill([sizes.batch, *(getattr(sizes, a) if isinstance(a, str) else a for a in axes)])

    return Port(("batch", *axes), meaning, example)


def noise_port(meaning: str, *shape: int) -> Port:
    return port(meaning, torch.randn, *shape)._replace(is_noise=True)


def image_port(
    shape: tuple[int, int, int], values: Values | None, *, free: bool, meaning: str = "pictures"
) -> Port:
    def fill(shape: list[int]) -> Tensor:
        return unstretched(torch.rand(shape), values)

    return port(f"{meaning}, {in_words(values)}", fill, *image_axes(shape, free=free))


def in_words(values: Values | None) -> str:
    """The range or the units of a graph's pictures, for their description."""
    if values is None:
        return "in [0, 1]"
    words = f"as {values.file.dtype} values"
    return f"{words} over {values.white}" if values.white > 1 else words


def image_axes(shape: tuple[int, int, int], *, free: bool) -> tuple[int | str, ...]:
    return (shape[0], "height", "width") if free else shape


def condition_ports(spec: DataSpec) -> dict[str, Port]:
    """The inputs for a class label or a text, if the model takes one."""
    if spec.text is None:
        if not spec.classes:
            return {}
        fill = partial(torch.randint, len(spec.classes))
        return {"label": port("a place in classes of onnx.json", fill)}
    ports = {"sentence": port("the text encoder's pooled vector", torch.randn, spec.text.width)}
    if spec.text.word_width:
        meaning = f"its last hidden states, for at most {spec.text.max_words} tokens"
        ports["words"] = port(meaning, torch.randn, "words", spec.text.word_width)
        ports["mask"] = port("true where words holds a token", alternating, "words")
    return ports


def alternating(shape: list[int]) -> Tensor:
    """False and true by turns."""
    return torch.arange(torch.Size(shape).numel()).view(shape) % 2 == 1


def to_pictures(images: Tensor, values: Values | None, soft_alpha: float | None = None) -> Tensor:
    """From a network's [-1, 1] to the range or the units of the model's own methods."""
    return unstretched(with_crisp_alpha(restored(images, None), soft_alpha), values)


def _uniform(low: float, high: float) -> Callable[[list[int]], Tensor]:
    return lambda shape: torch.empty(shape).uniform_(low, high)


LEVEL_PORTS = {
    "time": port("of the level, from levels of onnx.json", _uniform(0, 1000)),
    "alpha": port("of the level: noisy = alpha * clean + sigma * noise", _uniform(0.3, 0.9)),
    "sigma": port("of the level", _uniform(0.3, 0.9)),
}
