"""ONNX export of a translator: a graph for each direction, and for each style encoder."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from impasto.interop.onnx.graphs import Graph, Port, image_port, noise_port, to_unit_range
from impasto.interop.onnx.stand_ins import StandIns, round_up
from impasto.interop.onnx.writer import write_graphs
from impasto.models.translation.model import Translating
from impasto.models.translation.resizing import mirror_to_multiple


def _graphs(model: Translating, free: bool) -> Iterator[Graph]:
    def images(domain: str) -> Port:
        shape, meaning = model.spec.shape_of(domain), f"pictures of {domain.upper()}"
        return image_port(shape, free=free and not model.is_tied_to_size, meaning=meaning)

    def translate(reverse: bool, image: Tensor, style: Tensor | None = None) -> Tensor:
        if style is None:
            return to_unit_range(getattr(model, "b_to_a" if reverse else "a_to_b")(2 * image - 1))
        return to_unit_range(model.draw(2 * image - 1, style, reverse=reverse))

    def style_of(domain: str, image: Tensor) -> Tensor:
        return getattr(model, domain).style(2 * image - 1)

    for reverse in (False, True) if model.is_two_way else (False,):
        source, target = model.ends(reverse)
        meaning = f"a style of {target.upper()}; a random one is standard normal"
        style = {"style": noise_port(meaning, model.config.style_width)} if model.has_styles else {}
        inputs, outputs = {"image": images(source), **style}, {"translated": images(target)}
        yield Graph(f"{source}_to_{target}", partial(translate, reverse), inputs, outputs)
        if style:
            inputs = {"image": images(target)}
            yield Graph(f"style_of_{target}", partial(style_of, target), inputs, style)


def _mirror_to_multiple(images: Tensor, multiple: int, least: int = 0) -> Tensor:
    """Without a branch on the size."""
    for axis in (2, 3):
        side = images.shape[axis]
        period = torch.full((), 2 * side, dtype=torch.int64)
        places = torch.arange(round_up(torch.sym_max(side, least), multiple)) % period
        images = images.index_select(axis, torch.minimum(places, period - 1 - places))
    return images


def _adaptive_max_pool2d(x: Tensor, size: Any) -> Tensor:
    return x.amax((2, 3), keepdim=True) if size == 1 else functional.adaptive_max_pool2d(x, size)


STAND_INS: StandIns = {
    mirror_to_multiple: _mirror_to_multiple,
    functional.adaptive_max_pool2d: _adaptive_max_pool2d,
}


write = partial(write_graphs, graphs_of=_graphs, stand_ins=STAND_INS)
