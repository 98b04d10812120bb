"""ONNX export of a tokenizer: an encoder and a decoder."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from impasto.core.specs import grid_sizes
from impasto.core.values import stretched
from impasto.inference.coder import Coder
from impasto.interop.onnx.graphs import (
    Graph,
    Port,
    Sizes,
    image_axes,
    image_port,
    in_words,
    to_pictures,
)
from impasto.interop.onnx.writer import write_graphs


def _graphs(model: Coder, free: bool) -> Iterator[Graph]:
    spec, levels = model.spec, model.levels
    grids = grid_sizes(levels, spec.height, spec.width)
    is_discrete = levels[0].codes > 0

    def latents() -> Port:
        def example(sizes: Sizes) -> Tensor:
            grid = grid_sizes(levels, sizes.height, sizes.width)[0]
            return torch.randn(sizes.batch, levels[0].width, *grid)

        axes = ("rows", "columns") if free else grids[0]
        meaning = f"latents, {levels[0].stride} pixels apart"
        return Port(("batch", levels[0].width, *axes), meaning, example)

    def tokens(number: int) -> Port:
        def example(sizes: Sizes) -> Tensor:
            grid = grid_sizes(levels, sizes.height, sizes.width)[number]
            return torch.randint(levels[number].codes, (sizes.batch, *grid))

        axes = (f"rows_{number}", f"columns_{number}") if free else grids[number]
        meaning = f"codes below {levels[number].codes}, {levels[number].stride} pixels apart"
        return Port(("batch", *axes), meaning, example)

    def encode(image: Tensor) -> list[Tensor]:
        return model.codes_of(model.padded(2 * stretched(image, spec.values) - 1))

    def decode(**inputs: Tensor) -> Tensor:
        codes = list(inputs.values())
        images = model.detokenize(codes) if is_discrete else model.from_latents(*codes)
        return to_pictures(images, spec.values)

    numbers = range(len(levels))
    ports = {f"level_{n}": tokens(n) for n in numbers} if is_discrete else {"latents": latents()}
    yield Graph("encoder", encode, {"image": image_port(spec.shape, spec.values, free=free)}, ports)
    height, width = (side * levels[0].stride for side in grids[0])
    meaning = f"pictures {in_words(spec.values)}, up to whole tokens; crop the bottom and right"
    image = Port(("batch", *image_axes((spec.channels, height, width), free=free)), meaning)
    yield Graph("decoder", decode, ports, {"image": image})


write = partial(write_graphs, graphs_of=_graphs)
