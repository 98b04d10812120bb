"""The Gumbel-softmax relaxation (Jang, Gu and Poole 2017; Maddison, Mnih and Teh 2017).

With thousands of codes, the (N, K) logits are most of a dVAE's work and memory. So the layer that
makes them, the noise, the softmax and the codebook are one operation here. It goes through the
rows in chunks that fit the cache, and keeps a single (N, K) tensor for the backward pass.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from impasto.nn.search import argmax, rows_at_once

# A share below exp(-40) counts for nothing. Left to shrink, it and its gradients would become
# denormal numbers, on which a CPU is a hundred times slower.
_LOWEST_LOGIT = -40.0


def relaxed_codes(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    codebook: Tensor,
    uniform: Tensor,
    *,
    temperature: float,
    straight_through: bool,
) -> tuple[Tensor, Tensor]:
    """softmax((logits + Gumbel noise) / temperature) @ codebook, and the logits' own argmax.

    (N, F), (K, F), (K,), (K, D), (N, K) -> (N, D) and (N,). The logits are a linear layer of
    `features`. `uniform` is the source of the noise, and is overwritten. With `straight_through`
    the value is that of the one likeliest noisy code, and the logits' gradient stays the soft one.
    """
    with torch.autocast(features.device.type, enabled=False):
        features, uniform = features.to(codebook.dtype), uniform.to(codebook.dtype)
        return _Relaxed.apply(
            features, weight, bias, codebook, uniform, temperature, straight_through
        )


def kl_from_uniform(logits: Tensor) -> Tensor:
    """KL(softmax(logits) || uniform) at each position, in nats: (..., K) -> (...)."""
    log_q = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    return (log_q.clamp(min=_LOWEST_LOGIT).exp() * log_q).sum(-1) + math.log(logits.shape[-1])


class _Relaxed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        features, weight, bias, codebook, shares, temperature, straight_through = inputs
        size = rows_at_once(len(weight), features.device)
        soft, plain, noisy = [], [], []
        # In place, the uniform numbers y become Gumbel noise, noisy logits, and their softmax.
        for x, y in zip(features.split(size), shares.split(size), strict=True):
            logits = torch.addmm(bias, x, weight.T)
            plain.append(argmax(logits))
            torch.sub(logits, y.clamp_(min=1e-12).log_().neg_().log_(), out=y)
            if straight_through:
                noisy.append(argmax(y))
            y.sub_(y.amax(1, keepdim=True)).div_(temperature).clamp_(min=_LOWEST_LOGIT).exp_()
            soft.append(y.div_(y.sum(1, keepdim=True)) @ codebook)
        mixed, tokens = torch.cat(soft), torch.cat(plain)
        chosen = torch.cat(noisy) if straight_through else None
        ctx.save_for_backward(features, weight, codebook, shares, mixed, chosen)
        ctx.temperature = temperature
        ctx.mark_non_differentiable(tokens)
        return mixed if chosen is None else codebook[chosen], tokens

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, codebook, shares, mixed, chosen = ctx.saved_tensors
        size = rows_at_once(len(weight), features.device)
        d_features = []
        d_bias = weight.new_zeros(len(weight))
        d_weight, d_codebook = torch.zeros_like(weight), torch.zeros_like(codebook)
        if chosen is not None:
            d_codebook.index_add_(0, chosen, gradient)
        # The softmax's gradient is y * (dy - y . dy), and y . dy is known from the output.
        expected = (gradient * mixed).sum(1, keepdim=True)
        columns = (tensor.split(size) for tensor in (features, shares, gradient, expected))
        for x, y, g, y_dot_dy in zip(*columns, strict=True):
            if chosen is None:
                d_codebook.addmm_(y.T, g)
            d_logits = (g @ codebook.T).sub_(y_dot_dy).mul_(y)
            d_features.append(d_logits @ weight)
            d_weight.addmm_(d_logits.T, x)
            d_bias += d_logits.sum(0)
        scaled = (d / ctx.temperature for d in (torch.cat(d_features), d_weight, d_bias))
        return *scaled, d_codebook, None, None, None
