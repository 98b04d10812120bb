"""Adversarial losses and gradient penalties."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import relu, softplus

from impasto.core.devices import eagerly

LossName = Literal[
    "sgan", "r1sgan", "hingegan", "wgan", "wgangp", "lsgan", "rasgan", "ralsgan", "rahingegan"
]
PerScore = Callable[[Tensor], Tensor]


class Objective(NamedTuple):
    """Losses per score: the discriminator's on real and on fake images, and the generator's."""

    real: PerScore
    fake: PerScore
    generator: PerScore
    is_relativistic: bool = False
    """Each score counts against the mean of the other side (Jolicoeur-Martineau 2019)."""

    def discriminator_terms(self, real: Tensor, fake: Tensor) -> dict[str, Tensor]:
        if self.is_relativistic:
            real, fake = real - fake.mean(), fake - real.mean()
        return {"real": self.real(real).mean(), "fake": self.fake(fake).mean()}


def _relativistic(real: PerScore, fake: PerScore) -> Objective:
    """The generator's loss is the discriminator's, with the two sides swapped."""
    return Objective(lambda r: real(r) / 2, lambda f: fake(f) / 2, real, is_relativistic=True)


def _squared_from(target: float, weight: float) -> PerScore:
    return lambda scores: weight * (scores - target).square()


# Goodfellow et al. 2014, in the non-saturating form; Lim and Ye 2017; Arjovsky et al. 2017.
_LOGISTIC = Objective(lambda r: softplus(-r), softplus, lambda f: softplus(-f))
_HINGE = Objective(lambda r: relu(1 - r), lambda f: relu(1 + f), torch.neg)
_WASSERSTEIN = Objective(torch.neg, torch.positive, torch.neg)

OBJECTIVES: dict[LossName, Objective] = {
    "sgan": _LOGISTIC,
    "r1sgan": _LOGISTIC,  # and `r1_penalty`
    "hingegan": _HINGE,
    "wgan": _WASSERSTEIN,
    "wgangp": _WASSERSTEIN,  # and `gradient_penalty`
    "lsgan": Objective(_squared_from(1, 0.5), _squared_from(0, 0.5), _squared_from(1, 0.5)),
    "rasgan": _relativistic(_LOGISTIC.real, _LOGISTIC.fake),
    "ralsgan": _relativistic(_squared_from(1, 1), _squared_from(-1, 1)),
    "rahingegan": _relativistic(_HINGE.real, _HINGE.fake),
}


def input_gradient(critic: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradient of each score with respect to its input, itself differentiable.

    Compiled graphs and fused attention have no second derivative, so both are set aside. So is
    autocast: in float32 the inner gradient needs no loss scaling.
    """
    x = x.detach().float().requires_grad_()
    with eagerly(), sdpa_kernel(SDPBackend.MATH), torch.autocast(x.device.type, enabled=False):
        (gradient,) = torch.autograd.grad(critic(x).sum(), x, create_graph=True)
    return gradient


def r1_penalty(critic: Callable[[Tensor], Tensor], real: Tensor) -> Tensor:
    """Half the mean squared norm of the gradient at real images (Mescheder et al. 2018)."""
    return input_gradient(critic, real).square().flatten(1).sum(1).mean() / 2


def gradient_penalty(
    critic: Callable[[Tensor], Tensor], real: Tensor, fake: Tensor, uniform: Tensor
) -> Tensor:
    """The mean of (gradient norm - 1)^2 at mixes of the two (Gulrajani et al. 2017)."""
    mixes = torch.lerp(real.float(), fake.float(), uniform.view(-1, *[1] * (real.ndim - 1)))
    return (input_gradient(critic, mixes).flatten(1).norm(dim=1) - 1).square().mean()
