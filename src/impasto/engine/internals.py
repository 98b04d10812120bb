"""PyTorch's private calls, each with a public form that gives the same result.

The private ones handle many tensors in one call, which matters to a small model. They are used
only with the versions of PyTorch on which tests/engine/test_internals.py has compared the two.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

TESTED_VERSIONS = ("2.13",)
ARE_TESTED = ".".join(torch.__version__.split(".")[:2]) in TESTED_VERSIONS


@torch.no_grad()
def copy_all(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def lerp_all(targets: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """Move each target by the share `weight` of the way to its end, in place."""
    if ARE_TESTED and targets:
        torch._foreach_lerp_(targets, ends, weight)
    else:
        for target, end in zip(targets, ends, strict=True):
            target.lerp_(end, weight)


def lerped(starts: list[Tensor], ends: list[Tensor], weight: float) -> list[Tensor]:
    """New tensors that lie the share `weight` of the way from each start to its end."""
    if ARE_TESTED:
        return list(torch._foreach_lerp(starts, ends, weight))
    return [start.lerp(end, weight) for start, end in zip(starts, ends, strict=True)]


def decay_and_subtract(
    targets: list[Tensor], factor: float, updates: list[Tensor], rate: float
) -> None:
    """Each target becomes `factor * target - rate * update`."""
    if ARE_TESTED:
        if factor != 1:
            torch._foreach_mul_(targets, factor)
        torch._foreach_sub_(targets, updates, alpha=rate)
    else:
        for target, update in zip(targets, updates, strict=True):
            target.mul_(factor).sub_(update, alpha=rate)


def total_norm(tensors: list[Tensor], *, foreach: bool | None) -> Tensor:
    if ARE_TESTED and foreach and tensors:  # without sorting them by device and type first
        return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))
    return torch.nn.utils.get_total_norm(tensors, foreach=foreach)


def fused_adam(*lists: list[Tensor], decoupled: bool, **options: Any) -> None:
    """One update. The arguments are those of `torch.optim.adam.adam`; the last list is `steps`."""
    arguments: Any = lists
    options |= {"amsgrad": False, "maximize": False}
    if ARE_TESTED:
        torch._foreach_add_(lists[-1], 1)
        (torch._fused_adamw_ if decoupled else torch._fused_adam_)(*arguments, **options)
    else:
        options |= {"fused": True, "decoupled_weight_decay": decoupled}
        adam(*arguments, **options)


def stop_workers(iterator: Any) -> None:
    """Ask a DataLoader's workers to end now. Otherwise they are asked when it is deleted."""
    if ARE_TESTED:
        iterator._shutdown_workers()
