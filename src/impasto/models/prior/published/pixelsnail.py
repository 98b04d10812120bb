"""PixelSNAIL (Chen et al. 2018), in the form that VQ-VAE-2 uses as its prior."""

from functools import partial
from itertools import islice, product
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.settings import Settings
from impasto.core.specs import Grid
from impasto.models.prior.autoregressive import Attend, Choose
from impasto.models.prior.published.gated import GatedBlock, WeightNormConv, fixed_kernels
from impasto.models.prior.published.gated_cache import GatedCache
from impasto.models.prior.vocabulary import Logits, NeighbourEmbedding, Vocabulary
from impasto.nn.attention import KeyValueCache, dot_product_attention
from impasto.nn.limits import Blocks, BlocksOrZero, Dropout, Width


class PixelSnail(nn.Module):
    """Gated causal convolutions with attention: tokens (B, h, w) -> logits (B, h, w, K)."""

    class Config(Settings):
        width: Width = 64
        """Channels between blocks."""
        inner_width: Width = 64
        """Channels inside a gated block."""
        blocks: Blocks = 2
        """Blocks, each of several gated convolutions and then, if it is on, attention."""
        gated_blocks: Blocks = 2
        """Gated convolutions in each block."""
        kernel: Literal[3, 5, 7] = 5
        """Side of their kernels."""
        attention: bool = True
        """Without it, a token is drawn from its surroundings alone, at any size of grid."""
        heads: Width = 8
        """Attention heads. Together they are half of `width` wide."""
        head_blocks: BlocksOrZero = 0
        """Pointwise gated blocks before the logits."""
        vocabulary: Vocabulary = "vectors"
        """Know codes by the tokenizer's vectors, which takes less data; or by a free table."""
        dropout: Dropout = 0.1
        """Dropout inside gated blocks."""

    places: Tensor

    def __init__(
        self, config: Config, *, level: Grid, size: tuple[int, int], condition: ConditionSpec
    ) -> None:
        super().__init__()
        condition.require("vector", "grid", network="PixelSNAIL")
        if config.attention and config.width % (2 * config.heads):
            raise UserError(
                f"PixelSNAIL's width={config.width} is not a multiple of twice its "
                f"heads={config.heads}. Change either."
            )
        self.config = config
        width = config.width
        reach = config.kernel // 2
        above = product(range(-reach, 0), range(-reach, reach + 1))
        offsets = [*above, *((0, column) for column in range(-reach, 0))]
        self.tokens = NeighbourEmbedding(config.vocabulary, level, width, size, offsets)
        axes = torch.meshgrid([torch.arange(side) / side - 0.5 for side in size], indexing="ij")
        self.register_buffer("places", torch.stack(axes, -1).flatten(0, 1), persistent=False)
        count = config.blocks * config.gated_blocks
        block = partial(GatedBlock, width, config.inner_width, dropout=config.dropout)
        self.gated: Any = nn.ModuleList(block(config.kernel, causal=True) for _ in range(count))
        self.grid, self.vector = (
            WeightNormConv(inputs, count * 2 * width, bias=False) if inputs else None
            for inputs in (condition.grid, condition.vector)
        )
        tail = _Attention if config.attention else _Merge
        self.tails = nn.ModuleList(tail(config) for _ in range(config.blocks))
        self.head = nn.Sequential(*(block() for _ in range(config.head_blocks)), nn.ELU())
        self.out = Logits(config.vocabulary, level, width)

    def forward(self, tokens: Tensor, condition: Condition) -> Tensor:
        x = self.tokens(tokens)
        size = tokens.shape[1:]
        modulations = self._modulations(condition, slice(None))
        layers = zip(self.gated, modulations or [None] * len(self.gated), strict=True)
        for tail in self.tails:
            y = x.unflatten(1, size)
            for gated, modulation in islice(layers, self.config.gated_blocks):
                y = gated(y, modulation=modulation)
            x = tail(x, y.flatten(1, 2), self.places.expand(len(x), -1, -1), _attend_to_earlier)
        return self.out(self.head(x)).unflatten(1, size)

    @torch.inference_mode()
    def fill(self, tokens: Tensor, condition: Condition, choose: Choose) -> None:
        """Draw `tokens` (B, h, w) in place. Each position goes through the network once."""
        batch, height, width = tokens.shape
        flat = self.tokens.flattened(tokens)
        places = self.places[:, None, None].expand(-1, batch, 1, -1)
        read, logits = self.tokens.reader(), self.out.layer()
        caches = [partial(_attend_cached, KeyValueCache(height * width)) for _ in self.tails]
        with fixed_kernels(self):
            convolutions = GatedCache(self.gated, len(self.tails), batch, width)
            for position in range(height * width):
                row, column = divmod(position, width)
                if not column:
                    convolutions.next_row(self._modulations(condition, slice(row, row + 1)))
                x = read(flat, position)[:, None]
                inputs = []
                added = convolutions.added(column)
                for tail, change, cache in zip(self.tails, added, caches, strict=True):
                    inputs.append(x)
                    x = tail(x, x + change, places[position], cache)
                convolutions.record(column, inputs)
                flat[:, position] = choose(position, logits(self.head(x[:, 0])))
        tokens.copy_(flat[:, :-1].view_as(tokens))

    def _modulations(self, condition: Condition, rows: slice) -> tuple[Tensor, ...]:
        """For each gated block, what broadcasts to (B, rows, w, 2C). Empty, with no condition."""
        parts = []
        if self.grid is not None and condition.grid is not None:
            parts.append(self.grid(condition.grid[:, :, rows].permute(0, 2, 3, 1)))
        if self.vector is not None:
            parts.append(self.vector(condition.vector)[:, None, None])
        return sum(parts[1:], parts[0]).chunk(len(self.gated), -1) if parts else ()


class _Merge(nn.Module):
    """The end of a block without attention. Its inputs are (B, T, channels)."""

    def __init__(self, config: PixelSnail.Config) -> None:
        super().__init__()
        self.out = WeightNormConv(config.width + 2, config.width)

    def forward(self, before: Tensor, after: Tensor, places: Tensor, attend: Attend) -> Tensor:
        return self.out(torch.cat([after, places], -1))


class _Attention(nn.Module):
    def __init__(self, config: PixelSnail.Config) -> None:
        super().__init__()
        self.heads = config.heads
        width = config.width
        self.for_keys = GatedBlock(2 * width + 2, width, dropout=config.dropout)
        self.for_queries = GatedBlock(width + 2, width, dropout=config.dropout)
        self.queries = WeightNormConv(width + 2, width // 2)
        self.keys_and_values = WeightNormConv(2 * width + 2, width)
        self.out = GatedBlock(width, width, dropout=config.dropout, auxiliary=width // 2)

    def forward(self, before: Tensor, after: Tensor, places: Tensor, attend: Attend) -> Tensor:
        query = self.queries(self.for_queries(torch.cat([after, places], -1)))
        both = self.keys_and_values(self.for_keys(torch.cat([before, after, places], -1)))
        key, value = both.unflatten(2, (2 * self.heads, -1)).transpose(1, 2).chunk(2, 1)
        attended = attend(query.unflatten(2, (self.heads, -1)).transpose(1, 2), key, value)
        return self.out(after, auxiliary=attended.transpose(1, 2).flatten(2))


def _attend_to_earlier(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """A position sees strictly earlier ones, and the first gets zeros."""
    ahead = query.roll(-1, 2)
    return pad(dot_product_attention(ahead, key, value, is_causal=True), (0, 0, 1, -1))


def _attend_cached(cache: KeyValueCache, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    attended = cache.attend(query) if len(cache) else torch.zeros_like(query)
    cache.append(key, value)
    return attended
