"""The PatchNCE loss (Park et al. 2020): a result's patches should match those of its input."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def choose_places(uniform: Tensor, total: int) -> Tensor:
    """Distinct numbers below `total`, one from each of P even stretches: (B, P) -> (B, P)."""
    edges = torch.arange(uniform.shape[1] + 1, device=uniform.device) * total // uniform.shape[1]
    return edges[:-1] + (uniform * edges.diff()).long()


def vectors_at(features: Tensor, places: Tensor) -> Tensor:
    """(B, D, h, w) and places (B, P), counted row by row -> (B, P, D)."""
    return features.flatten(2).mT.gather(1, places[:, :, None].expand(-1, -1, features.shape[1]))


def patch_nce(queries: Tensor, keys: Tensor, temperature: float) -> Tensor:
    """The cross-entropy of finding each query's own key in its image. Unit vectors (B, P, D)."""
    logits = (queries @ keys.mT).float() / temperature
    own = torch.arange(logits.shape[1], device=logits.device).repeat(len(logits))
    return cross_entropy(logits.flatten(0, 1), own)
