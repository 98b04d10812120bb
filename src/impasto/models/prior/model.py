"""A trained autoregressive prior over a tokenizer's tokens, with that tokenizer."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import pydantic
from pydantic import Field, NonNegativeFloat, PositiveInt, ValidationInfo, field_validator
from torch import Tensor, nn

from impasto.core.batch_limits import batch_limit
from impasto.core.errors import UserError
from impasto.core.model import Conditioning, Label, Model, OnBatch
from impasto.core.seeds import Noise
from impasto.core.settings import Settings, Tree, default, merge, validate
from impasto.core.specs import DataSpec, grid_sizes
from impasto.core.text import Prompt
from impasto.inference.codec import TokenCodec
from impasto.inference.tokenizer import build_tokenizer
from impasto.models.prior import PriorFamily
from impasto.models.prior.autoregressive import Pick, draw_tokens
from impasto.models.prior.cuda_graphs import GraphCache
from impasto.models.prior.level import LevelPrior
from impasto.nn.conditioners import Guided, build_conditioner, guidance_scale


class Sampling(Settings):
    temperature: NonNegativeFloat = 1.0
    """Default temperature. Lower is more typical and less varied; 0 takes the likeliest code."""
    top_k: PositiveInt | None = None
    """By default, draw from only so many of the likeliest codes."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """By default, draw from only the likeliest codes that hold this share of the probability."""


def _merged(shared: Mapping[str, Any], changes: Tree) -> Tree:
    table = {"network": shared["network"].table(), "context": shared["context"].model_dump()}
    return merge(table, changes)


class Prior(Model):
    class Config(LevelPrior.Config):
        levels: dict[str, Tree] = default({})
        """Changes to `network` and `context` for single levels, as levels.1.network.width=256."""
        conditioner: Guided | None = None
        """Only with classes or captions."""
        sampling: Sampling = default({})

        @field_validator("levels")
        @classmethod
        def _check(cls, levels: dict[str, Tree], info: ValidationInfo) -> dict[str, Tree]:
            if levels and {"network", "context"} <= info.data.keys():
                tables = {name: _merged(info.data, changes) for name, changes in levels.items()}
                adapter = pydantic.TypeAdapter(dict[str, LevelPrior.Config])
                adapter.validate_python(tables, context=info.context)
            return levels

        def of_level(self, level: int) -> LevelPrior.Config:
            return validate(LevelPrior.Config, _merged(vars(self), self.levels.get(str(level), {})))

    family = PriorFamily()
    config: Config

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__(config, spec)
        guidance_scale(config.conditioner, None)
        self.tokenizer = build_tokenizer(spec)
        grids = self.codec.levels
        if strays := config.levels.keys() - set(map(str, range(len(grids)))):
            raise UserError(
                f"There are settings for model.levels.{min(strays)}, but the tokenizer's levels "
                f"are 0 to {len(grids) - 1}. Use a preset or settings that fit it."
            )
        self.levels: Any = nn.ModuleList()
        for level, size in enumerate(grid_sizes(grids, spec.height, spec.width)):
            conditioner = build_conditioner(spec, config.conditioner, spread=0.3)
            self.levels.append(LevelPrior(config.of_level(level), grids[level:], size, conditioner))

    @property
    def codec(self) -> TokenCodec:
        """Made on each use, since joining priors gives the whole the tokenizer of a piece."""
        return TokenCodec(self.spec, self.tokenizer)

    def untrained(self) -> list[int]:
        return [number for number, level in enumerate(self.levels) if not level.trained]

    def sample(
        self,
        n: int = 16,
        *,
        label: Label = None,
        prompt: Prompt = None,
        seed: int = 0,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        guidance: float | None = None,
        cuda_graphs: bool = False,
        first: int = 0,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """`n` images, (n, C, H, W) in [0, 1]. An option left at None is the model's own.

        With `cuda_graphs`, the second batch is recorded, and later ones are replayed. `first` is
        the number of the first sample.
        """
        if cuda_graphs and self.device.type != "cuda":
            raise UserError(f"CUDA graphs need a CUDA device, not {self.device}. Leave them out.")
        if missing := self.untrained():
            raise UserError(
                f"Level {missing[0]} of this prior is untrained, so it cannot sample. Train "
                f"it: impasto train prior DATA --out NEW level={missing[0]} train.init=THIS_RUN. "
                "Or join it with a prior of that level: impasto combine."
            )
        pick = self.picker(temperature, top_k, top_p)
        scale = guidance_scale(self.config.conditioner, guidance)
        graphs = GraphCache() if cuda_graphs else None
        draw = partial(self.draw, pick=pick, guidance=scale, graphs=graphs)
        return self.generate(n, self.request(label, prompt), seed, draw, on_batch, first=first)

    def picker(self, temperature: float | None, top_k: int | None, top_p: float | None) -> Pick:
        defaults = self.config.sampling
        if temperature is not None and not 0 <= temperature < math.inf:
            raise UserError(f"A temperature of {temperature} is not possible. Give 0 or more.")
        if top_k is not None and (top_k < 1 or not isinstance(top_k, int)):
            raise UserError(f"A top-k of {top_k} is not possible. Give a count from 1.")
        if top_p is not None and not 0 < top_p <= 1:
            raise UserError(f"A top-p of {top_p} is not possible. Give more than 0, up to 1.")
        temperature = defaults.temperature if temperature is None else temperature
        top_k, top_p = top_k or defaults.top_k, top_p or defaults.top_p
        return partial(draw_tokens, temperature=temperature, top_k=top_k, top_p=top_p)

    def draw(
        self,
        noise: Noise,
        request: Conditioning,
        *,
        pick: Pick,
        guidance: float,
        known: Mapping[int, Tensor] | None = None,
        graphs: GraphCache | None = None,
    ) -> Tensor:
        """Images in [-1, 1], from the top level down. Levels that are `known` are not drawn."""
        tokens: list[Tensor] = []
        vectors: list[Tensor] = []
        zero = noise.uniform().zero_()  # it becomes NaN for an image of which a logit was
        for number, level in reversed(list(enumerate(self.levels))):
            uniform = noise.uniform(math.prod(level.size))
            if known and number in known:
                drawn = known[number]
            else:
                drawn, nan_guard = level.draw(uniform, vectors, request, guidance, pick, graphs)
                zero = zero + nan_guard
            tokens.insert(0, drawn)
            vectors.insert(0, self.codec.embed(drawn, number))
        return self.codec.decode(tokens) + zero[:, None, None, None]

    def at_once(self, pixels: int) -> int:
        """A token costs about as much for many images as for one, so the batches are larger."""
        return max(batch_limit(16), 2 * super().at_once(pixels))
