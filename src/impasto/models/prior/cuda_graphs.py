"""CUDA graphs: thousands of small kernels, launched as one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from impasto.core.nested import map_tensors


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class GraphCache:
    """Calls functions of CUDA tensors, from a recording once the same call comes again.

    A recording holds kernels and addresses, and no Python. So all that varies between two calls
    with one `key` must be in their tensors, and the function must never wait for a value.
    """

    def __init__(self) -> None:
        self._recordings: dict[object, _Recording | None] = {}

    def __call__(self, key: object, function: Callable[..., Any], *arguments: Any) -> Any:
        given = _tensors(arguments)
        key = key, *(tensor.shape for tensor in given)
        if key not in self._recordings:  # this call also warms up what cannot be recorded
            self._recordings[key] = None
            return function(*arguments)
        with torch.cuda.device(given[0].device):
            recording = self._recordings[key] = self._recordings[key] or _record(
                function, arguments
            )
            for place, tensor in zip(recording.inputs, given, strict=True):
                place.copy_(tensor)
            recording.graph.replay()
        return map_tensors(Tensor.clone, recording.outputs)


def _record(function: Callable[..., Any], arguments: Any) -> _Recording:
    graph, own = torch.cuda.CUDAGraph(), map_tensors(Tensor.clone, arguments)
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        outputs = function(*own)
    return _Recording(graph, _tensors(own), outputs)


def _tensors(nested: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, nested)
    return found
