"""Collective operations for models. In a single process, each gives its input back.

Every process must make the same calls, so they belong in `Recipe.after_update`: never in a
forward pass, which one process may run on its own.
"""

import torch
import torch.distributed as dist
from torch import Tensor


def _processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def summed(tensor: Tensor) -> Tensor:
    """The sum over processes, in place."""
    if _processes() > 1:
        dist.all_reduce(tensor)
    return tensor


def joined(tensor: Tensor) -> Tensor:
    """Every process's rows, by rank. All must have as many."""
    if _processes() == 1:
        return tensor
    parts = [torch.empty_like(tensor) for _ in range(_processes())]
    dist.all_gather(parts, tensor.contiguous())
    return torch.cat(parts)
