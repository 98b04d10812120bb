"""Spectral normalisation (Miyato et al. 2018) whose forward pass changes nothing.

PyTorch's version takes a power-iteration step on every call, so its result depends on how many
micro-batches there are. Here the recipe calls `refresh_spectral_norms` once per update.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils import parametrize

STEPS_TO_SETTLE = 15


class SpectralNorm(nn.Module):
    """Divides a weight by an estimate of its largest singular value, u^T W v."""

    u: Tensor
    v: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("u", torch.randn(len(weight)))
        self.register_buffer("v", torch.zeros(weight[0].numel()))
        self.refresh(weight, STEPS_TO_SETTLE)

    @torch.no_grad()
    def refresh(self, weight: Tensor, steps: int) -> None:
        if weight.is_meta:
            return
        matrix = weight.flatten(1)
        for _ in range(steps):
            self.v.copy_(normalize(self.u @ matrix, dim=0))
            self.u.copy_(normalize(matrix @ self.v, dim=0))

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            return weight / (self.u @ weight.flatten(1) @ self.v)


def add_spectral_norms(network: nn.Module) -> None:
    """Normalise every convolution and linear layer of `network`."""
    for layer in list(network.modules()):
        if isinstance(layer, nn.Conv2d | nn.Linear):
            norm = SpectralNorm(layer.weight)
            parametrize.register_parametrization(layer, "weight", norm, unsafe=True)


def refresh_spectral_norms(network: nn.Module, steps: int = 1) -> None:
    """Power iteration in each normalised layer; call it after the weights have moved."""
    for module in network.modules():
        if isinstance(module, parametrize.ParametrizationList):
            for norm in module:
                if isinstance(norm, SpectralNorm):
                    norm.refresh(module.original, steps)
