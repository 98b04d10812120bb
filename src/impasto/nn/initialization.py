"""Weight initialisation schemes, by name."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from impasto.nn.spectral import STEPS_TO_SETTLE, refresh_spectral_norms

Initialization = Literal[
    "default",
    "orthogonal",
    "xavier_uniform",
    "xavier_normal",
    "kaiming_uniform",
    "kaiming_normal",
    "normal",
    "xavier_small",
]


_SMALL = {
    "normal": partial(nn.init.normal_, std=0.02),
    "xavier_small": partial(nn.init.xavier_normal_, gain=0.02),
}


@torch.no_grad()
def initialize(network: nn.Module, kind: Initialization) -> None:
    """Redraw the weight of each convolution and linear layer. `default` keeps the network's own."""
    if kind == "default":
        return
    draw: Callable[[Tensor], Tensor] = _SMALL.get(kind) or getattr(nn.init, f"{kind}_")
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            parts: Any = layer.parametrizations if parametrize.is_parametrized(layer) else None
            weight = layer.weight if parts is None else parts.weight.original
            if not weight.is_meta:
                weight.copy_(draw(weight.new_empty(weight.shape)))
    refresh_spectral_norms(network, STEPS_TO_SETTLE)
