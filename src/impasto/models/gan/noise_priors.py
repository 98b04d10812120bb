"""A generator's noise distributions, as functions of normal noise, so all truncate and blend."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

NoisePrior = Literal["normal", "censored_normal", "uniform", "bernoulli"]


def from_normal(normal: Tensor, prior: NoisePrior, *, unit: bool) -> Tensor:
    """(B, D) -> (B, D). `unit` scales each vector to length 1, before any censoring."""
    if prior == "bernoulli":
        return (normal > 0).to(normal.dtype)
    noise = torch.erf(normal / math.sqrt(2)) if prior == "uniform" else normal
    noise = normalize(noise, dim=1) if unit else noise
    return noise.relu() if prior == "censored_normal" else noise


def truncate(normal: Tensor, limit: float) -> Tensor:
    """Standard normal numbers, each moved to the same quantile of the truncated distribution.

    Unlike redrawing, this keeps a seed's picture recognisable at every limit.
    """
    inside = math.erf(limit / math.sqrt(2))
    quantile = (inside * torch.erf(normal / math.sqrt(2))).clamp(-1 + 1e-7, 1 - 1e-7)
    return math.sqrt(2) * torch.erfinv(quantile)
