"""A cache of CUDA graphs, each of which launches thousands of small kernels as one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from impasto.core.nested import copy_all, map_tensors, tensors_in


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class GraphCache:
    """Calls functions of CUDA tensors, and replays a captured graph when a call comes again.

    A graph holds kernels and addresses, and no Python. So all that varies between two calls with
    one `key` must be in their tensors, and the function must never wait for a value.
    """

    def __init__(self) -> None:
        self._graphs: dict[object, _Captured | None] = {}

    def __call__(self, key: object, function: Callable[..., Any], *arguments: Any) -> Any:
        inputs = tensors_in(arguments)
        key = key, *(tensor.shape for tensor in inputs)
        if key not in self._graphs:  # this call also warms up what cannot be recorded
            self._graphs[key] = None
            return function(*arguments)
        with torch.cuda.device(inputs[0].device):
            captured = self._graphs[key] or _capture(function, arguments)
            self._graphs[key] = captured
            copy_all(captured.inputs, inputs)
            captured.graph.replay()
        return map_tensors(Tensor.clone, captured.outputs)


def _capture(function: Callable[..., Any], arguments: Any) -> _Captured:
    graph = torch.cuda.CUDAGraph()
    copies = map_tensors(Tensor.clone, arguments)
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        outputs = function(*copies)
    return _Captured(graph, tensors_in(copies), outputs)
