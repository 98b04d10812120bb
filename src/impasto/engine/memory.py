"""Activation checkpointing, and the blocks of a model on which it and sharding work."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrize import ParametrizationList
from torch.utils.checkpoint import checkpoint

from impasto.core.batch_norm import batch_norms
from impasto.core.errors import UserError
from impasto.core.recipe import Recipe, trained_networks


def blocks(recipe: Recipe) -> list[nn.Module]:
    """The layers and blocks that a list or a `Sequential` of the trained model holds, inner first.

    A network calls such parts, and leaves their weights to them. Discriminators are not in the
    model, which is as well: a gradient penalty cannot pass through sharding or recomputation.
    """
    trained = {part for network in trained_networks(recipe) for part in network.modules()}
    members = {
        member
        for holder in recipe.model.modules()
        if isinstance(holder, nn.ModuleList | nn.Sequential)
        and not isinstance(holder, ParametrizationList)
        for member in holder
    }
    return [
        part
        for part in reversed(list(recipe.model.modules()))
        if part in members and part in trained and _is_callable(part) and _has_weights(part)
    ]


def _is_callable(module: nn.Module) -> bool:
    return type(module).forward is not nn.Module.forward


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def recompute_blocks(recipe: Recipe) -> None:
    """Activation checkpointing (Chen et al. 2016), in place: the weights keep their names."""
    networks: list[Any] = trained_networks(recipe)
    capable = [net for net in networks if hasattr(net, "enable_gradient_checkpointing")]
    if capable:
        for network in capable:  # those of diffusers know their blocks
            network.enable_gradient_checkpointing()
        return
    several = [b for b in blocks(recipe) if any(map(_has_weights, b.children()))]
    if not several:
        raise UserError(
            "train.recompute works on blocks of several layers in a ModuleList or a Sequential, "
            "and this model has none. Leave it out, and lower train.micro_batch_size."
        )
    for block in several:
        if not any(part is not block and part in several for part in block.modules()):
            block.forward = partial(_recomputed, block)


def _recomputed(block: nn.Module, *args: Any, **kwargs: Any) -> Any:
    forward = partial(type(block).forward, block, **kwargs)
    if not torch.is_grad_enabled():
        return forward(*args)
    options: dict[str, Any] = {}
    if norms := batch_norms(block):
        options["context_fn"] = lambda: (nullcontext(), _untracked(norms))
    return checkpoint(forward, *args, use_reentrant=False, **options)


@contextmanager
def _untracked(norms: list[Any]) -> Iterator[None]:
    """The second pass must not move the running statistics again."""
    buffers = [(norm, *named) for norm in norms for named in norm.named_buffers(recurse=False)]
    for norm, name, buffer in buffers:
        setattr(norm, name, buffer.clone())
    try:
        yield
    finally:
        for norm, name, buffer in buffers:
            setattr(norm, name, buffer)
