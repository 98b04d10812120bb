"""A prior that fills in hidden tokens, many at a time (MaskGIT; Chang et al. 2022)."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu, linear, pad, pixel_shuffle

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.seeds import Noise
from impasto.core.specs import Grid
from impasto.models.prior.autoregressive import Choose
from impasto.models.prior.transformer import Block, CausalTransformer, modulations
from impasto.models.prior.vocabulary import CodeEmbedding, Logits
from impasto.nn.attention import dot_product_attention
from impasto.nn.blocks import ResidualConv
from impasto.nn.convolutions import PointConv, conv3

_PLASTIC = 1.324717957244746
_WHOLE = 2**24  # in whole numbers, the order is the same on any machine
_SHARE_WITH_A_HOLE = 0.25


class MaskedNetwork(nn.Module):
    """Tokens (B, h, w), some of them hidden, and a condition -> the logits of the hidden ones.

    Convolutions halve the grid until attention is cheap. On the tokens' own grid there is only a
    head, which sampling runs once for each token. Tokens are drawn in a fixed order that keeps
    those of one step far apart (Besnier et al. 2025), and not by confidence. So the network has an
    exact likelihood, as one that goes in reading order does.
    """

    class Config(CausalTransformer.Config):
        steps: Annotated[int, Field(ge=1, le=1024)] = 16
        """Passes in which a grid is drawn. More are slower, and fit the tokens better together."""
        cooling: Annotated[float, Field(gt=0, le=1)] = 0.7
        """The temperature falls to this share of itself by the last step."""
        revisions: Annotated[int, Field(ge=0, le=4)] = 3
        """Further passes, each of which draws a quarter of the tokens again."""
        attended: Annotated[int, Field(ge=1, le=64)] = 12
        """The grid is halved until its side is at most this. The finest is half as wide."""

    order: Tensor
    """(T,): the positions, in the order in which they are drawn."""
    neighbours: Tensor
    """(T, 9): the places of each position's 3x3 window, in the grid with a rim."""

    def __init__(
        self, config: Config, *, level: Grid, size: tuple[int, int], condition: ConditionSpec
    ) -> None:
        super().__init__()
        condition.require("vector", "grid", network="The masked prior")
        self.config, self.size, self.hidden = config, size, level.codes
        halvings = max(0, math.ceil(math.log2(math.sqrt(math.prod(size)) / config.attended)))
        widths = [config.width * (halvings + n) // (2 * halvings) for n in range(halvings)]
        widths.append(config.width)
        self.tokens = CodeEmbedding(config.vocabulary, level, widths[0], spread=1.0)
        self.rows, self.columns = (nn.Embedding(side, widths[0]) for side in size)
        for table in (self.rows, self.columns):
            nn.init.normal_(table.weight, std=0.3)
        self.blank = nn.Parameter(torch.zeros(1, widths[0]))
        self.grid = PointConv(condition.grid, widths[0]) if condition.grid else None
        self.halvings: Any = nn.ModuleList(
            _Halving(finer, coarser, is_finest=not n)
            for n, (finer, coarser) in enumerate(pairwise(widths))
        )
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.mixers = nn.ModuleList(ResidualConv(config.width) for _ in range(config.blocks))
        self.vector = self.hint = None
        if condition.vector:
            self.hint = nn.Linear(condition.vector, widths[0], bias=False)
            self.vector = nn.Linear(condition.vector, config.blocks * 2 * config.width)
        self.window = conv3(widths[0], config.width)
        self.norm = nn.LayerNorm(config.width)
        self.out = Logits(config.vocabulary, level, config.width)
        self.register_buffer("order", _spread_order(size), persistent=False)
        self.register_buffer("neighbours", _windows(size), persistent=False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, tokens: Tensor, condition: Condition) -> Tensor:
        """The logits (B, h, w, K) of each token, given the tokens of the steps before its own."""
        predict, seen = self._predictor(condition), torch.full_like(tokens, self.hidden)
        logits = []
        for positions in self._groups():
            logits.append(predict(seen, positions))
            seen = seen.flatten(1).index_copy(1, positions, tokens.flatten(1)[:, positions])
            seen = seen.view_as(tokens)
        return torch.cat(logits, 1)[:, self.order.argsort()].unflatten(1, self.size)

    def guess(self, tokens: Tensor, is_hidden: Tensor, condition: Condition) -> Tensor:
        """The logits (B, h, w, K) in one pass, from the tokens that are not hidden."""
        seen = tokens.masked_fill(is_hidden, self.hidden)
        features = self._features(self._table(), seen, self._places(condition), condition)
        return self.out(self.norm(gelu(self.window(features)).permute(0, 2, 3, 1)))

    def fill(self, tokens: Tensor, condition: Condition, choose: Choose) -> None:
        """Draw the `hidden` ones of `tokens` (B, h, w) in place. The others guide it throughout.

        The first tokens are drawn with little to go by, and would leave a ragged outline. So they
        are drawn again at the end, for which `choose` gets positions from T on.
        """
        predict, groups, cooling = self._predictor(condition), self._groups(), self.config.cooling
        flat = tokens.view(len(tokens), -1)
        blank = flat.clone()
        for step, positions in enumerate(groups):
            temperature = 1 + (cooling - 1) * step / max(1, len(groups) - 1)
            flat[:, positions] = choose(positions, predict(tokens, positions) / temperature)
        for positions in self.order.chunk(4)[: self.config.revisions]:
            flat[:, positions] = blank[:, positions]
            logits = predict(tokens, positions) / cooling
            flat[:, positions] = choose(positions + len(self.order), logits)

    def _groups(self) -> Sequence[Tensor]:
        """The positions that each step draws. It adds about the same share to those before."""
        count = len(self.order)
        steps = min(self.config.steps, count)
        ends = (step + round((1 + count - steps) ** (step / steps)) for step in range(steps + 1))
        return self.order.split([stop - start for start, stop in pairwise(ends)])

    def _predictor(self, condition: Condition) -> Callable[[Tensor, Tensor], Tensor]:
        """Gives `guess` for some positions (N,) alone: tokens and positions -> (B, N, K)."""
        table, places, logits = self._table(), self._places(condition), self.out.layer()
        kernel = self.window.weight.permute(0, 2, 3, 1).flatten(1)

        def predict(tokens: Tensor, positions: Tensor) -> Tensor:
            features = self._features(table, tokens, places, condition).permute(0, 2, 3, 1)
            cells = pad(features, (0, 0, 1, 1, 1, 1)).flatten(1, 2)
            windows = cells[:, self.neighbours[positions]].flatten(2)
            return logits(self.norm(gelu(linear(windows, kernel, self.window.bias))))

        return predict

    def _table(self) -> Tensor:
        return torch.cat([self.tokens(), self.blank])

    def _places(self, condition: Condition) -> Tensor:
        """What each position is told besides its token: (B or 1, D, h, w)."""
        places = (self.rows.weight[:, None] + self.columns.weight)[None].permute(0, 3, 1, 2)
        if self.hint is not None:
            places = places + self.hint(condition.vector)[:, :, None, None]
        return places if self.grid is None else places + self.grid(condition.grid)

    def _features(
        self, table: Tensor, tokens: Tensor, places: Tensor, condition: Condition
    ) -> Tensor:
        x = embedding(tokens, table).permute(0, 3, 1, 2) + places
        finer = []
        for halving in self.halvings:
            finer.append(x)
            x = halving.down(x)
        steering = modulations(self.vector, condition, len(self.blocks))
        for mixer, block, modulation in zip(self.mixers, self.blocks, steering, strict=True):
            cells = mixer(x).permute(0, 2, 3, 1).flatten(1, 2)
            cells = block(cells, modulation, dot_product_attention)
            x = cells.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
        for halving in reversed(self.halvings):
            x = halving.back(x, finer.pop())
        return x


class _Halving(nn.Module):
    """The way `down` to a grid of half the side, and the way `back`.

    It has no forward pass, so that sharding does not take it for a block that runs as a whole.
    """

    def __init__(self, finer: int, coarser: int, *, is_finest: bool) -> None:
        super().__init__()
        self.down = nn.Conv2d(finer, coarser, 3, 2, 1)
        self.up = PointConv(coarser, 4 * finer)
        self.block = nn.Identity() if is_finest else ResidualConv(finer)

    def back(self, coarse: Tensor, skipped: Tensor) -> Tensor:
        enlarged = pixel_shuffle(self.up(coarse), 2)
        return self.block(skipped + enlarged[:, :, : skipped.shape[2], : skipped.shape[3]])


def hidden_in_training(size: tuple[int, int], noise: Noise) -> Tensor:
    """Which tokens (B, h, w) to hide: mostly many, and in some rows a rectangle, as to inpaint."""
    share = (math.pi / 2 * noise.stratified()).cos()
    draws = noise.uniform(*size)
    is_hidden = draws <= share.maximum(draws.amin((1, 2)))[:, None, None]
    spans = []
    for side in size:
        middle, reach = noise.uniform(2, 1).unbind(1)
        places = (torch.arange(side, device=share.device) + 0.5) / side
        spans.append((places - middle).abs() < 0.1 + 0.4 * reach)
    has_hole = noise.uniform(1, 1) < _SHARE_WITH_A_HOLE
    return is_hidden | (has_hole & spans[0][:, :, None] & spans[1][:, None])


def spread_ranks(size: Sequence[int]) -> Tensor:
    """Numbers (h, w) in [0, 1), of which those in any interval lie evenly over the grid.

    It is the R2 sequence (Roberts 2018), used as a dither.
    """
    rows, columns = (torch.arange(side) - side // 2 for side in size)
    down, across = (round(_WHOLE / _PLASTIC**power) for power in (1, 2))
    return (down * rows[:, None] + across * columns) % _WHOLE / _WHOLE


def _spread_order(size: tuple[int, int]) -> Tensor:
    return spread_ranks(size).flatten().argsort(stable=True)


def _windows(size: tuple[int, int]) -> Tensor:
    places = torch.arange((size[0] + 2) * (size[1] + 2)).view(size[0] + 2, size[1] + 2)
    return places.unfold(0, 3, 1).unfold(1, 3, 1).reshape(-1, 9)
