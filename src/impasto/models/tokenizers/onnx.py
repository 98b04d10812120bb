"""ONNX export of a tokenizer: an encoder and a decoder."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from impasto.core.specs import grid_sizes
from impasto.interop.onnx.graphs import Graph, Port, Sizes, image_axes, image_port, to_unit_range
from impasto.interop.onnx.writer import write_graphs
from impasto.nn.tokenizer import Tokenizer


def _graphs(model: Tokenizer, free: bool) -> Iterator[Graph]:
    spec, levels = model.spec, model.levels
    grids = grid_sizes(levels, spec.height, spec.width)

    def tokens(number: int) -> Port:
        def example(sizes: Sizes) -> Tensor:
            grid = grid_sizes(levels, sizes.height, sizes.width)[number]
            return torch.randint(levels[number].codes, (sizes.batch, *grid))

        axes = (f"rows_{number}", f"columns_{number}") if free else grids[number]
        meaning = f"codes below {levels[number].codes}, {levels[number].stride} pixels apart"
        return Port(("batch", *axes), meaning, example)

    def encode(image: Tensor) -> list[Tensor]:
        return model.tokenize(model.padded(2 * image - 1))

    def decode(**given: Tensor) -> Tensor:
        return to_unit_range(model.detokenize(list(given.values())))

    ports = {f"level_{number}": tokens(number) for number in range(len(levels))}
    yield Graph("encoder", encode, {"image": image_port(spec.shape, free=free)}, ports)
    height, width = (side * levels[0].stride for side in grids[0])
    meaning = "pictures in [0, 1], up to whole tokens; crop the bottom and right"
    image = Port(("batch", *image_axes((spec.channels, height, width), free=free)), meaning)
    yield Graph("decoder", decode, ports, {"image": image})


write = partial(write_graphs, graphs_of=_graphs)
