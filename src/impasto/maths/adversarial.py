"""Adversarial losses and gradient penalties."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import relu, softplus


class Objective(NamedTuple):
    """Losses per score: the discriminator's on real and on fake images, and the generator's."""

    real: Callable[[Tensor], Tensor]
    fake: Callable[[Tensor], Tensor]
    generator: Callable[[Tensor], Tensor]


OBJECTIVES = {
    # Goodfellow et al. 2014, in the non-saturating form.
    "sgan": Objective(lambda r: softplus(-r), softplus, lambda f: softplus(-f)),
    # Lim and Ye 2017.
    "hingegan": Objective(lambda r: relu(1 - r), lambda f: relu(1 + f), lambda f: -f),
}


def input_gradient(critic: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradient of each score with respect to its input, itself differentiable.

    Compiled graphs and fused attention have no second derivative, so both are set aside. So is
    autocast: in float32 the inner gradient needs no loss scaling.
    """
    x = x.detach().float().requires_grad_()
    with (
        torch.compiler.set_stance("force_eager"),
        sdpa_kernel(SDPBackend.MATH),
        torch.autocast(x.device.type, enabled=False),
    ):
        (gradient,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
    return gradient


def r1_penalty(critic: Callable[[Tensor], Tensor], real: Tensor) -> Tensor:
    """Half the mean squared norm of the gradient at real images (Mescheder et al. 2018)."""
    return input_gradient(critic, real).square().flatten(1).sum(1).mean() / 2
