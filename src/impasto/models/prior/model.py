"""A trained prior over a tokenizer's tokens, with that tokenizer."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Annotated, Any, NamedTuple

import pydantic
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, ValidationInfo, field_validator
from torch import Tensor, nn
from torch.nn.functional import interpolate

from impasto.core.batch_limits import batch_limit
from impasto.core.errors import NotFinite, UserError
from impasto.core.model import Conditioning, Label, Model, OnBatch, Pictures, evaluating
from impasto.core.nested import take_rows, to_device
from impasto.core.seeds import Noise
from impasto.core.settings import Settings, Tree, default, merge, validate
from impasto.core.specs import DataSpec, grid_sizes
from impasto.core.text import Prompt
from impasto.core.values import stretched
from impasto.inference import steering
from impasto.inference.codec import TokenCodec
from impasto.inference.tiling import filling, patch_places
from impasto.inference.tokenizer import Tokens, build_tokenizer
from impasto.models.prior import PriorFamily
from impasto.models.prior.autoregressive import Pick, draw_tokens
from impasto.models.prior.cuda_graphs import GraphCache
from impasto.models.prior.editing import extended, joined, kept_tokens
from impasto.models.prior.leftovers import Leftovers
from impasto.models.prior.level import LevelPrior
from impasto.nn.conditioners import Guided, build_conditioner, guidance_scale


class Sampling(Settings):
    temperature: NonNegativeFloat = 1.0
    """Default temperature. Lower is more typical and less varied; 0 takes the likeliest code."""
    top_k: PositiveInt | None = None
    """By default, draw from only so many of the likeliest codes."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """By default, draw from only the likeliest codes that hold this share of the probability."""


class Scores(NamedTuple):
    """What `Prior.score` finds. Each map (N, H, W) has its picture's score (N,) as its mean."""

    bits: Tensor
    """Per token, of an ideal code for the tokens."""
    excess: Tensor
    """Per token, beyond what the model expects: of the tokens, and of what they leave out."""
    bits_map: Tensor
    excess_map: Tensor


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
        leftovers: bool = False
        """Measure what the tokenizer leaves out of the training pictures, for `score`'s excess."""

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
        grids = self.tokenizer.levels
        if strays := config.levels.keys() - set(map(str, range(len(grids)))):
            raise UserError(
                f"There are settings for model.levels.{min(strays)}, but the tokenizer's levels "
                f"are 0 to {len(grids) - 1}. Use a preset or settings that fit it."
            )
        self.levels: Any = nn.ModuleList()
        for level, size in enumerate(grid_sizes(grids, spec.height, spec.width)):
            conditioner = build_conditioner(spec, config.conditioner, spread=0.3)
            self.levels.append(LevelPrior(config.of_level(level), grids[level:], size, conditioner))
        self.leftovers = Leftovers(grids[0], spec.channels) if config.leftovers else None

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
        image: Pictures | None = None,
        strength: float | None = None,
        cuda_graphs: bool = False,
        first: int = 0,
        on_batch: OnBatch = None,
    ) -> Tensor:
        """`n` images, (n, C, H, W) in [0, 1]. An option left at None is the model's own.

        Args:
            image: Pictures to vary, in turn. A `strength` of 0 keeps all of a picture's tokens, and
                1 none. The coarsest are the last to go.
            cuda_graphs: Record the second batch, and replay it for the later ones.
            first: The number of the first sample.
        """
        if cuda_graphs and self.device.type != "cuda":
            raise UserError(f"CUDA graphs need a CUDA device, not {self.device}. Leave them out.")
        self._require_trained("sample")
        pictures, share = steering.pictures_to_vary(self, image, strength)
        request, scale = self._asked(label, prompt, guidance, has_pictures=pictures is not None)
        pick = self.picker(temperature, top_k, top_p)
        graphs = GraphCache() if cuda_graphs else None

        def draw(noise: Noise, rows: tuple[Conditioning, Tensor | None]) -> Tensor:
            asked, varied = rows
            given = None
            if varied is not None:
                given = self._kept(2 * varied - 1, torch.full_like(varied[:, :1], share))
            return self.draw(noise, asked, pick=pick, guidance=scale, given=given, graphs=graphs)

        return self.generate(n, (request, pictures), seed, draw, on_batch, first=first)

    def inpaint(
        self,
        images: Pictures,
        mask: Pictures,
        *,
        label: Label = None,
        prompt: Prompt = None,
        seed: int = 0,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        guidance: float | None = None,
    ) -> Tensor:
        """Redo `images` (N, C, H, W) in [0, 1] as strongly as `mask` (H, W) or (N, 1, H, W) says.

        Where it is 0, pixels come back exactly; at 1 nothing of them stays. With no label or
        prompt, the kept part alone decides.
        """
        self._require_trained("inpaint")
        originals, strengths = steering.pictures_to_inpaint(self.spec, images, mask)
        request, scale = self._asked(label, prompt, guidance, has_pictures=True)
        pick = self.picker(temperature, top_k, top_p)

        def draw(noise: Noise, rows: tuple[Conditioning, Tensor, Tensor]) -> Tensor:
            asked, pictures, strength = rows
            # A token sees beyond its own cell, so what is to go must not reach the encoder.
            erased = extended(2 * pictures - 1, strength < 1)
            given = self._kept(erased, strength)
            drawn = self.draw(noise, asked, pick=pick, guidance=scale, given=given)
            return joined(drawn, erased, strength == 0, self.tokenizer.levels[0].stride)

        rows = request, stretched(originals, self.spec.values), strengths
        drawn = self.generate(len(originals), rows, seed, draw)
        return torch.where(strengths > 0, drawn, originals)

    def score(self, images: Pictures, *, label: Label = None, prompt: Prompt = None) -> Scores:
        """The bits that it spends on each of `images` (N, C, H, W) in [0, 1], and where.

        They are brought to the size of training, unless the model knows patches. With no label or
        prompt, they are scored as pictures of any class or caption.
        """
        self._require_trained("score")
        pictures = self.pictures(images, fitted=not self.spec.patches)
        request, guidance = self._asked(label, prompt, None, has_pictures=True)
        is_withheld = not guidance and label is None and prompt is None
        size, patch = pictures.shape[2:], self.spec.shape[1:]
        pictures = filling(pictures, patch)
        maps = torch.empty(len(pictures), 2, *pictures.shape[2:])
        parts = list(product(range(len(pictures)), patch_places(pictures.shape[2:], patch)))
        at_once = self.tokenizer.at_once(math.prod(patch))
        with self.tokenizer.inferring(), evaluating(self):
            for start in range(0, len(parts), at_once):
                chosen = parts[start : start + at_once]
                batch = torch.stack([pictures[row, :, *place] for row, place in chosen])
                asked = to_device(take_rows(request, [row for row, _ in chosen]), self.device)
                drop = torch.full((len(chosen),), is_withheld, device=self.device)
                found = self._maps(2 * batch.to(self.device) - 1, asked, drop).cpu()
                for (row, place), part in zip(chosen, found, strict=True):
                    maps[row, :, *place] = part
        if not maps.isfinite().all():
            raise NotFinite()
        maps = maps[:, :, : size[0], : size[1]]
        return Scores(*maps.mean((2, 3)).T, *maps.unbind(1))

    def _maps(self, images: Tensor, request: Conditioning, drop: Tensor) -> Tensor:
        """The bits and the excess, per token, at each pixel of images in [-1, 1]: (B, 2, H, W)."""
        tokens = self.codec.encode({"image": images})
        vectors = self.coarser_vectors(tokens)
        count, maps = sum(level[0].numel() for level in tokens), []
        for number, (level, grid) in enumerate(zip(tokens, self.tokenizer.levels, strict=True)):
            logits = self.levels[number](level, vectors[number:], request, drop)
            log_shares = logits.log_softmax(3)
            bits = -log_shares.gather(3, level[..., None])[..., 0] / math.log(2)
            excess = bits - torch.special.entr(log_shares.exp()).sum(3) / math.log(2)
            if self.leftovers is not None and not number:
                excess = excess + self.leftovers(self.errors(images, tokens), level)
            both = torch.stack([bits, excess], 1) * level[0].numel() / count
            maps.append(interpolate(both, scale_factor=grid.stride))
        return torch.stack(maps).sum(0)[:, :, : images.shape[2], : images.shape[3]]

    def coarser_vectors(self, tokens: Tokens) -> list[Tensor]:
        """The code vectors of each level but the finest. Level `n` reads the slice `[n:]`."""
        return [self.tokenizer.embed(tokens[n], n) for n in range(1, len(tokens))]

    def errors(self, images: Tensor, tokens: Tokens) -> Tensor:
        """What their tokens leave out of images in [-1, 1], which are padded to whole tokens."""
        return self.tokenizer.padded(images - self.codec.decode(tokens).clamp(-1, 1))

    def _kept(self, images: Tensor, strengths: Tensor) -> dict[int, Tensor]:
        tokens = self.codec.encode({"image": images})
        return kept_tokens(tokens, self.tokenizer.padded(strengths), self.tokenizer.levels)

    def _require_trained(self, verb: str) -> None:
        if missing := self.untrained():
            raise UserError(
                f"Level {missing[0]} of this prior is untrained, so it cannot {verb}. Train "
                f"it: impasto train prior DATA --out NEW level={missing[0]} train.init=THIS_RUN. "
                "Or join it with a prior of that level: impasto combine."
            )

    def _asked(
        self, label: Label, prompt: Prompt, guidance: float | None, *, has_pictures: bool
    ) -> tuple[Conditioning, float]:
        """The conditioner's input, and the guidance. With no label or prompt, pictures decide."""
        settings = self.config.conditioner
        scale = guidance_scale(settings, guidance)
        if not (settings and has_pictures and label is None and prompt is None):
            return self.request(label, prompt), scale
        if guidance is not None or not settings.dropout:
            raise UserError(
                f"With a guidance, or with this model, a picture needs a {self.asks_for()}."
            )
        return self.blank_request(), 0.0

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
        given: Mapping[int, Tensor] | None = None,
        graphs: GraphCache | None = None,
    ) -> Tensor:
        """Images in [-1, 1], from the top level down.

        `given` has, by level, the tokens (B, h, w) to keep, and -1 for those to draw.
        """
        tokens: list[Tensor] = []
        vectors: list[Tensor] = []
        zero = noise.uniform().zero_()  # it becomes NaN for an image of which a logit was
        for number, level in reversed(list(enumerate(self.levels))):
            uniform = noise.uniform(level.draws)
            kept = given.get(number) if given else None
            drawn, nan_guard = level.draw(uniform, vectors, request, guidance, pick, graphs, kept)
            zero = zero + nan_guard
            tokens.insert(0, drawn)
            vectors.insert(0, self.tokenizer.embed(drawn, number))
        return self.codec.decode(tokens) + zero[:, None, None, None]

    def at_once(self, pixels: int) -> int:
        """A token costs about as much for many images as for one, so the batches are larger."""
        return max(batch_limit(16), 2 * super().at_once(pixels))
