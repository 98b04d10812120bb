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

_DRAWS: dict[Initialization, Callable[[Tensor], Tensor]] = {
    "orthogonal": nn.init.orthogonal_,
    "xavier_uniform": nn.init.xavier_uniform_,
    "xavier_normal": nn.init.xavier_normal_,
    "kaiming_uniform": nn.init.kaiming_uniform_,
    "kaiming_normal": nn.init.kaiming_normal_,
    "normal": partial(nn.init.normal_, std=0.02),
    "xavier_small": partial(nn.init.xavier_normal_, gain=0.02),
}


@torch.no_grad()
def initialize(network: nn.Module, kind: Initialization) -> None:
    """Redraw the weight of each convolution and linear layer. `default` keeps the network's own."""
    if kind == "default":
        return
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            continue
        weight = _stored_weight(layer)
        if not weight.is_meta:
            weight.copy_(_DRAWS[kind](weight.new_empty(weight.shape)))
    refresh_spectral_norms(network, STEPS_TO_SETTLE)


def _stored_weight(layer: Any) -> Tensor:
    """The parameter itself, also of a layer under spectral norm."""
    if parametrize.is_parametrized(layer):
        return layer.parametrizations.weight.original
    return layer.weight
