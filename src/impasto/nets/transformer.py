"""A causal transformer over a grid of tokens."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, scaled_dot_product_attention

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.errors import UserError
from impasto.core.settings import Settings
from impasto.layers.attention import KeyValueCache
from impasto.layers.blocks import zero_
from impasto.layers.neighbours import NeighbourEmbedding
from impasto.maths.autoregressive import Choose

_Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


class CausalTransformer(nn.Module):
    """Tokens (B, h, w) and a condition -> logits (B, h, w, K), each from earlier tokens only.

    A position's input is the tokens to its left and above it, which spares attention from having
    to learn that the sequence is a grid; its row and column; and the condition at that place.
    """

    class Config(Settings):
        width: PositiveInt = 128
        """Width of each position's vector."""
        blocks: PositiveInt = 4
        """Blocks of attention and an MLP."""
        heads: PositiveInt = 4
        """Attention heads."""
        expansion: PositiveInt = 4
        """Width inside each MLP, in multiples of `width`."""
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
        """Dropout on the input, and on what each branch adds."""

    def __init__(
        self, config: Config, *, codes: int, size: tuple[int, int], condition: ConditionSpec
    ) -> None:
        super().__init__()
        condition.require("vector", "grid", network="The transformer")
        if config.width % config.heads:
            raise UserError(
                f"The transformer's width={config.width} is not a multiple of its "
                f"heads={config.heads}. Change either."
            )
        self.config, width = config, config.width
        self.tokens = NeighbourEmbedding(codes, width, size, [(0, -1), (-1, 0)])
        self.rows, self.columns = (nn.Embedding(side, width) for side in size)
        for table in (self.rows, self.columns):
            nn.init.normal_(table.weight, std=0.1)
        self.grid = nn.Linear(condition.grid, width) if condition.grid else None
        self.vector = nn.Linear(condition.vector, width) if condition.vector else None
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.blocks))
        self.norm = nn.LayerNorm(width)
        self.out = nn.Linear(width, codes)
        zero_(self.out)

    def forward(self, tokens: Tensor, condition: Condition) -> Tensor:
        x = self.tokens(self.tokens.flattened(tokens)) + self._known(condition)
        x = dropout(x, self.config.dropout, self.training)
        for block in self.blocks:
            x = block(x, _attend_causally)
        return self.out(self.norm(x)).unflatten(1, tokens.shape[1:])

    def fill(self, tokens: Tensor, condition: Condition, choose: Choose) -> None:
        """Draw `tokens` (B, h, w) in place. Each position goes through the network once."""
        flat, known, length = (
            self.tokens.flattened(tokens),
            self._known(condition),
            tokens[0].numel(),
        )
        caches = [partial(_attend_cached, KeyValueCache(length)) for _ in self.blocks]
        for position in range(length):
            x = (self.tokens(flat, position) + known[:, position])[:, None]
            for block, cache in zip(self.blocks, caches, strict=True):
                x = block(x, cache)
            flat[:, position] = choose(position, self.out(self.norm(x[:, 0])))
        tokens.copy_(flat[:, :-1].view_as(tokens))

    def _known(self, condition: Condition) -> Tensor:
        """What each position is told besides tokens: (B or 1, T, D)."""
        known = (self.rows.weight[:, None] + self.columns.weight).flatten(0, 1)[None]
        if self.grid is not None and condition.grid is not None:
            known = known + self.grid(condition.grid.flatten(2).mT)
        if self.vector is not None:
            known = known + self.vector(condition.vector)[:, None]
        return known


class _Block(nn.Module):
    def __init__(self, config: CausalTransformer.Config) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.up = nn.Linear(width, config.expansion * width)
        self.down = nn.Linear(config.expansion * width, width)
        zero_(self.mix)
        zero_(self.down)

    def forward(self, x: Tensor, attend: _Attend) -> Tensor:
        heads = self.qkv(self.norm1(x)).unflatten(2, (3, self.config.heads, -1))
        attended = attend(*heads.permute(2, 0, 3, 1, 4)).transpose(1, 2).flatten(2)
        x = x + dropout(self.mix(attended), self.config.dropout, self.training)
        thought = self.down(gelu(self.up(self.norm2(x))))
        return x + dropout(thought, self.config.dropout, self.training)


def _attend_causally(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return scaled_dot_product_attention(query, key, value, is_causal=True)


def _attend_cached(cache: KeyValueCache, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    cache.append(key, value)
    return cache.attend(query)
