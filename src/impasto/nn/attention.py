"""Attention, and the blocks that apply it to a feature map."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, max_pool2d, pad, scaled_dot_product_attention

from impasto.core.condition import Condition
from impasto.nn.blocks import zero_
from impasto.nn.convolutions import PointConv
from impasto.nn.norms import GroupNorm

_MOST_PLAIN_SCORES = 2**17  # of one head; beyond them the fused kernel wins by staying in the cache


def dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Scaled dot-product attention of (B, heads, T, D), in the form that is fastest for it.

    The fused CPU kernel calls a matrix product for each head of each example. Where those go to
    oneDNN, whose calls are costly, short sequences are several times faster in batched products.
    """
    sizes = query.shape[2], key.shape[2]
    if not (_multiplies_by_onednn(query) and sizes[0] * sizes[1] <= _MOST_PLAIN_SCORES):
        return scaled_dot_product_attention(
            query, key, value, attn_mask=mask, is_causal=is_causal, scale=scale
        )
    scores = (query * (query.shape[3] ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        scores = scores + scores.new_full(sizes, -torch.inf).triu(1)
    if mask is None:
        return scores.softmax(3) @ value
    return (scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(3) * mask) @ value


def _multiplies_by_onednn(x: Tensor) -> bool:
    if not x.is_cpu or torch.compiler.is_compiling():
        return False
    backend: Any = torch.backends.mkldnn
    return x.dtype == torch.bfloat16 or backend.matmul.fp32_precision == "bf16"


class Attention(nn.Module):
    """Multi-head attention of (B, T, D) to itself, or to a context (B, S, context_width)."""

    def __init__(self, width: int, heads: int, context_width: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(context_width or width, width, bias=False)
        self.value = nn.Linear(context_width or width, width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(
        self, x: Tensor, context: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """`mask` (B, S) is true for the tokens that may be attended to."""
        if context is not None and context.shape[1] == 1:  # there is nothing to choose between
            return self.out(self.value(context)).expand_as(x)
        context = x if context is None else context
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(x), self.key(context), self.value(context))
        )
        mask = None if mask is None else mask[:, None, None, :]
        mixed = dot_product_attention(query, key, value, mask=mask)
        return self.out(mixed.transpose(1, 2).flatten(2))


def _to_tokens(x: Tensor) -> Tensor:
    """(B, C, H, W) -> (B, H * W, C). In the channels-last layout this copies nothing."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def _to_map(tokens: Tensor, like: Tensor) -> Tensor:
    return tokens.unflatten(1, like.shape[2:]).permute(0, 3, 1, 2)


class AttentionBlock(nn.Module):
    """Residual attention over the positions of a feature map, then to any sequence it is given."""

    def __init__(self, width: int, heads: int, groups: int, context_width: int) -> None:
        super().__init__()
        self.norm = GroupNorm(groups, width)
        self.attention = Attention(width, heads)
        self.cross_attention = Attention(width, heads, context_width) if context_width else None
        if self.cross_attention is not None:
            zero_(self.cross_attention.out)

    @property
    def out(self) -> nn.Linear:
        return self.attention.out

    def forward(self, x: Tensor, condition: Condition) -> Tensor:
        tokens = _to_tokens(self.norm(x))
        added = self.attention(tokens)
        if self.cross_attention is not None:
            added = added + self.cross_attention(tokens, condition.sequence, condition.mask)
        return x + _to_map(added, x)


class NonLocal(nn.Module):
    """The self-attention of SAGAN (Zhang et al. 2019): one head, to a grid of half the side."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow, half = max(1, width // 8), max(1, width // 2)
        self.query = PointConv(width, narrow, bias=False)
        self.key = PointConv(width, narrow, bias=False)
        self.value = PointConv(width, half, bias=False)
        self.out = PointConv(half, width, bias=False)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, *_: object) -> Tensor:
        maps = self.query(x), max_pool2d(self.key(x), 2), max_pool2d(self.value(x), 2)
        query, key, value = (_to_tokens(part)[:, None] for part in maps)
        # The fused kernels need one width for all three, and zeros add nothing to a product.
        query, key = (pad(part, (0, value.shape[3] - part.shape[3])) for part in (query, key))
        mixed = dot_product_attention(query, key, value, scale=1.0)[:, 0]
        return x + self.gate * self.out(_to_map(mixed, x))


class TransformerBlock(nn.Module):
    """Self-attention, cross-attention to the condition's sequence if any, and a gated MLP.

    This is the spatial transformer of latent diffusion (Rombach et al. 2022).
    """

    def __init__(self, width: int, heads: int, groups: int, context_width: int) -> None:
        super().__init__()
        self.norm = GroupNorm(groups, width, eps=1e-6)
        self.project = nn.Linear(width, width)
        self.self_norm = nn.LayerNorm(width)
        self.self_attention = Attention(width, heads)
        self.crosses = context_width > 0
        if self.crosses:
            self.cross_norm = nn.LayerNorm(width)
            self.cross_attention = Attention(width, heads, context_width)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 8 * width)
        self.contract = nn.Linear(4 * width, width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, condition: Condition) -> Tensor:
        h = self.project(_to_tokens(self.norm(x)))
        h = h + self.self_attention(self.self_norm(h))
        if self.crosses:
            h = h + self.cross_attention(self.cross_norm(h), condition.sequence, condition.mask)
        value, gate = self.expand(self.mlp_norm(h)).chunk(2, -1)
        h = h + self.contract(value * gelu(gate))
        return x + _to_map(self.out(h), x)


class KeyValueCache:
    """The keys and values of the positions so far, for drawing one position at a time."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._used = 0

    def __len__(self) -> int:
        return self._used

    def append(self, key: Tensor, value: Tensor) -> None:
        """Add the next position's key and value, each (B, heads, 1, D)."""
        if not self._used:
            # Positions last: heads are narrow, and products along a long axis vectorise.
            shape = key.shape[0] * key.shape[1], key.shape[3], self._length
            self._keys, self._values = key.new_empty(shape), value.new_empty(shape)
        self._keys[:, :, self._used] = key.reshape(len(self._keys), -1)
        self._values[:, :, self._used] = value.reshape(len(self._values), -1)
        self._used += 1

    def attend(self, query: Tensor) -> Tensor:
        """Attend to the positions so far: (B, heads, 1, D) -> (B, heads, 1, D)."""
        scaled = query.reshape(len(self._keys), 1, -1) * query.shape[3] ** -0.5
        weights = torch.bmm(scaled, self._keys[:, :, : self._used]).softmax(2)
        return torch.bmm(weights, self._values[:, :, : self._used].mT).view(query.shape)
