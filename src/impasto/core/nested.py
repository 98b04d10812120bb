"""Functions over the tensors in nested dictionaries, lists, tuples and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with `function` applied to each tensor in it. Other leaves pass through."""
    return map_leaves(Tensor, function, value)


def map_leaves(kind: type, function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each instance of `kind` in it."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_leaves(kind, function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_leaves(kind, function, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            mapped = map_leaves(kind, function, getattr(value, field.name))
            object.__setattr__(value, field.name, mapped)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    """All tensors of a nested value, in order."""
    tensors: list[Tensor] = []
    map_tensors(tensors.append, value)
    return tensors


def count_rows(batch: Any) -> int:
    """The length of its first tensor; 1 if it has none."""
    tensors = tensors_in(batch)
    return tensors[0].shape[0] if tensors else 1


def take_rows(batch: Any, rows: Sequence[int]) -> Any:
    """These rows of each tensor. Past its end, a tensor starts again."""
    return map_tensors(lambda tensor: tensor[[row % len(tensor) for row in rows]], batch)


def to_device(batch: Any, device: torch.device) -> Any:
    """Float64, which NumPy gives by default and MPS cannot hold, becomes float32 on the way."""

    def move(tensor: Tensor) -> Tensor:
        if tensor.dtype == torch.float64 and torch.get_default_dtype() != torch.float64:
            tensor = tensor.float()
        if device.type == "mps":  # see `devices.memory_format`
            tensor = tensor.contiguous()
        return tensor.to(device, non_blocking=device.type == "cuda")

    return map_tensors(move, batch)


@torch.no_grad()
def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


@torch.no_grad()
def cloned(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Copies, which a GPU makes in one kernel if all have one type."""
    copies = [torch.empty_like(tensor) for tensor in tensors]
    if copies:
        torch._foreach_copy_(copies, list(tensors))
    return copies
