"""Training a discrete VAE (Ramesh et al. 2021) through the Gumbel-softmax relaxation."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import linear, mse_loss, smooth_l1_loss

from impasto.core import collectives
from impasto.core.choices import Overrides
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe_monitoring import Sheet
from impasto.core.schedules import Exponential
from impasto.core.seeds import Noise
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget, DataSpec
from impasto.models.tokenizers import sizing
from impasto.models.tokenizers.dvae.gumbel import kl_from_uniform, relaxed_codes
from impasto.models.tokenizers.dvae.model import Dvae
from impasto.models.tokenizers.recipe import TokenizerRecipe
from impasto.nn.augment import random_crop
from impasto.nn.search import count_codes

_ERRORS = {"mse": mse_loss, "smooth_l1": smooth_l1_loss}


class Temperature(Settings):
    """max(start * exp(-rate * step), floor), by the step of the whole run."""

    start: PositiveFloat = 1.0
    """The temperature of the first step."""
    rate: NonNegativeFloat | Literal["auto"] = "auto"
    """It falls by a factor of e every 1 / rate steps. With auto, that is the whole run."""
    floor: PositiveFloat = 0.0625
    """It never falls below this."""

    def model_post_init(self, context: object) -> None:
        if self.start < self.floor:
            raise ValueError("temperature.start is below temperature.floor. Lower that too")


class _Relaxation(NamedTuple):
    output: Tensor
    """In the networks' own range."""
    features: Tensor
    tokens: Tensor
    log_usage: Tensor


class DvaeRecipe(TokenizerRecipe):
    """A tokenizer with one grid of tokens: the Gumbel-softmax discrete VAE."""

    class Config(Settings):
        model: Dvae.Config = default({})
        temperature: Temperature = default({})
        straight_through: bool = False
        """Decode one code per position in training too, and keep the soft gradient."""
        loss: Literal["mse", "smooth_l1"] = "mse"
        """The error of the reconstruction."""
        kl_weight: NonNegativeFloat = 0.0
        """Weight of the mean KL per position from the uniform prior. At 0 it is not computed."""
        balance: NonNegativeFloat = 0.0
        """Weight of the KL of the codes' overall use from the uniform, which keeps them in use."""
        crop: Annotated[int, Field(ge=4)] | None = None
        """Train on random squares of this side: cheaper steps, and more variety."""

    adjustable = ("temperature", "straight_through", "kl_weight", "balance", "crop")
    collapse_remedy = "raise `balance`, lower the learning rate, or use model.logits=cosine"
    model: Dvae

    @classmethod
    def defaults(cls, spec: DataSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.dvae(spec, budget, sizing.DvaeChoices.of(overrides)).tree()

    def __init__(self, config: Config, spec: DataSpec) -> None:
        super().__init__()
        self.config = config
        self.model = Dvae(config.model, spec)
        self.use = _CodeUsage(config.model.codes)

    def initialize(self, batch: Batch) -> None:
        self.model.pixels.start(batch["image"])

    def planned(self, steps: int) -> None:
        rate, floor = self.config.temperature.rate, self.config.temperature.floor
        self._annealed = Exponential(rate=1 / steps if rate == "auto" else rate, floor=floor)

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"main": [self.model, self.use]}

    def phases(self) -> Sequence[Phase]:
        return [Phase("main", self._loss, updates="main")]

    def scheduled(self, step: int, total: int | None) -> Mapping[str, float]:
        return {"temperature": self._annealed(self.config.temperature.start, step, total)}

    def _loss(self, batch: Batch, step: Step) -> Loss:
        config, model = self.config, self.model
        images = random_crop(batch["image"], config.crop, step.noise)
        relaxed = self._relax(images, step.noise, step.values["temperature"])
        self.use.observe(relaxed.tokens)
        terms = {"error": _ERRORS[config.loss](relaxed.output, model.pixels.inward(images))}
        if config.kl_weight:
            with torch.autocast(images.device.type, enabled=False):
                logits = linear(relaxed.features.float(), *model.scorer())
            terms["kl"] = config.kl_weight * kl_from_uniform(logits).mean()
        if config.balance:
            terms["balance"] = config.balance * relaxed.log_usage.mean()
        return Loss(terms)

    def _relax(self, images: Tensor, noise: Noise, temperature: float) -> _Relaxation:
        model = self.model
        features = model.features(model.padded(images))
        # As one more column of the codebook, each code's usage is mixed at no further cost.
        table = torch.cat([model.codebook(0), self.use.log_usage()[:, None]], 1)
        mixed, tokens = relaxed_codes(
            features.flatten(0, 2),
            *model.scorer(),
            table,
            noise.bulk_uniform(*features.shape[1:3], len(table)).flatten(0, 2),
            temperature=temperature,
            straight_through=self.config.straight_through,
        )
        vectors = mixed[:, :-1].unflatten(0, features.shape[:3]).permute(0, 3, 1, 2)
        output = model.decoder(vectors)[:, :, : images.shape[2], : images.shape[3]]
        return _Relaxation(output.float(), features, tokens, mixed[:, -1])

    def after_update(self, group: str, *, applied: bool) -> None:
        self.use.commit(applied=applied)

    def refit(self, batch: Batch, step: Step) -> None:
        self.model.detokenize(self.model.tokenize(self.model.padded(batch["image"])))

    def preview(self, batch: Batch, step: Step, **between: Tensor) -> Mapping[str, Sheet]:
        soft = self._relax(batch["image"], step.noise, step.values["temperature"]).output
        return super().preview(batch, step, soft=self.model.pixels.outward(soft), **between)


class _CodeUsage(nn.Module):
    """A moving mean of how often each code is the hard token."""

    DECAY = 0.95
    shares: Tensor

    def __init__(self, codes: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.full((codes,), 1 / codes))
        self._observed: list[Tensor] = []

    def log_usage(self) -> Tensor:
        """log(share / fair share), bounded below: (K,).

        It is the gradient of KL(shares || uniform). A loss that is linear in it is a plain mean
        over examples, as that KL over a batch is not, so accumulation cannot change it.
        """
        return (self.shares * len(self.shares) + 0.01).log()

    def observe(self, tokens: Tensor) -> None:
        self._observed.append(tokens)

    def commit(self, *, applied: bool) -> None:
        observed, self._observed = self._observed, []
        if applied:
            counts = collectives.summed(count_codes(torch.cat(observed), len(self.shares)))
            self.shares.lerp_(counts / counts.sum(), 1 - self.DECAY)
