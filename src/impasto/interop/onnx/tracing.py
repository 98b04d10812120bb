"""Tracing a graph's function into an ONNX file, through torch.export."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from impasto.interop.onnx.graphs import Graph

OPSET = 18


class _Traced(nn.Module):
    def __init__(self, model: nn.Module, graph: Graph) -> None:
        super().__init__()
        self.model = model
        self._graph = graph

    def forward(self, inputs: Sequence[Tensor]) -> Any:
        return self._graph.function(**dict(zip(self._graph.inputs, inputs, strict=True)))


def trace(model: nn.Module, graph: Graph, example: Sequence[Tensor]) -> Any:
    """Gives an `ONNXProgram`. Its `save` puts weights of over 2 GB into a file of their own."""
    free = [
        {n: torch.export.Dim.DYNAMIC for n, axis in enumerate(port.axes) if isinstance(axis, str)}
        for port in graph.inputs.values()
    ]
    with _quietly():
        captured = torch.export.export(
            _Traced(model, graph).eval(), (list(example),), dynamic_shapes=(free,), strict=False
        )
        program = torch.onnx.export(
            captured,
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    _tidy(program.model, graph)
    return program


def _tidy(model: Any, graph: Graph) -> None:
    """Name the free axes, and drop the exporter's notes, which hold this machine's paths."""
    ports = [*graph.inputs.values(), *graph.outputs.values()]
    for value, port in zip([*model.graph.inputs, *model.graph.outputs], ports, strict=True):
        value.shape = type(value.shape)(port.axes)
    for holder in (model.graph, *model.graph.inputs, *model.graph.initializers.values()):
        holder.metadata_props.clear()
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
        for value in node.outputs:
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.shape = None  # in terms of axes that have just been renamed


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter's reports on its own insides. Our check finds what matters."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
