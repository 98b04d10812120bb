"""Denoising without clean targets: Noise2Void (Krull et al. 2019), or Noise2Noise with pairs."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from impasto.core.choices import Overrides
from impasto.core.errors import UserError
from impasto.core.phases import Batch, Loss, Phase, Step
from impasto.core.recipe import Recipe
from impasto.core.recipe_monitoring import Row, Sheet
from impasto.core.seeds import Noise
from impasto.core.settings import Settings, Tree, default
from impasto.core.specs import Budget
from impasto.data.pairs.noise import Reach
from impasto.data.pairs.spec import PairSpec
from impasto.evaluation import health
from impasto.models.translation import sizing
from impasto.models.translation.blind_spots import with_blind_spots
from impasto.models.translation.model import Translator
from impasto.models.translation.recipe import sheet_of
from impasto.models.translation.slices import sometimes_alone

_PERIOD = 3


class DenoiseRecipe(Recipe):
    """A denoiser from noisy pictures or stacks alone, or from two exposures of each."""

    class Config(Settings):
        model: Translator.Config = default({})
        period: Annotated[int, Field(ge=2, le=16)] = _PERIOD
        """One pixel in so many is hidden, on each axis. Lower learns sooner, and blurs more."""

    reads = "noisy"
    adjustable = ("period",)
    score = "mse"
    is_replayable = True
    model: Translator

    @classmethod
    def defaults(cls, spec: PairSpec, budget: Budget, overrides: Overrides) -> Tree:
        return sizing.denoise(spec, budget).tree()

    def __init__(self, config: Config, spec: PairSpec) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.model = Translator(config.model, spec)
        self.reach = Reach(*spec.domains.noise_reach)
        self.is_blind = spec.domains.input is not None
        if config.period != _PERIOD and not self.is_blind:
            raise UserError("With pairs, no pixel is hidden. Leave period out.")

    def groups(self) -> Mapping[str, Sequence[nn.Module]]:
        return {"main": [self.model]}

    def phases(self) -> Sequence[Phase]:
        return [Phase("main", self._loss, "main")]

    def _loss(self, batch: Batch, step: Step) -> Loss:
        both = self._turned(torch.cat([batch["a"], batch["b"]], 1), step.noise)
        a, b = both.split([batch["a"].shape[1], batch["b"].shape[1]], 1)
        a, weights = self._question(a, step.noise)
        result = self.model.a_to_b(sometimes_alone(a, self.spec.channels, step.noise))
        return Loss({"error": (weights * (result - b).square()).mean()})

    def _question(self, a: Tensor, noise: Noise) -> tuple[Tensor, Tensor | float]:
        """What the network is shown, and the weight of each pixel of its answer."""
        if not self.is_blind:
            return a, 1.0
        shown, is_centre = with_blind_spots(
            a, self.spec.channels, self.reach, self.config.period, noise
        )
        return shown, is_centre / is_centre.float().mean((2, 3), keepdim=True).clamp(min=1e-6)

    def _turned(self, images: Tensor, noise: Noise) -> Tensor:
        """Mirror patches at random; and turn them, if their noise is known to have no direction."""
        coins = noise.uniform(3, 1, 1, 1) < 0.5
        for axis in (2, 3):
            images = torch.where(coins[:, axis - 2], images.flip(axis), images)
        is_even = self.is_blind and self.reach.rows == self.reach.columns
        if is_even and self.spec.height == self.spec.width:
            images = torch.where(coins[:, 2], images.mT, images)
        return images

    def validate(self, batch: Batch, step: Step) -> Mapping[str, Tensor]:
        """The squared error on a 0..1 scale. It is the true one plus the noise's own variance."""
        a, weights = self._question(batch["a"], step.noise)
        return {"mse": (weights * ((self.model.a_to_b(a) - batch["b"]) / 2).square()).mean()}

    def diagnose(self, rows: Sequence[Row]) -> Mapping[str, str]:
        return health.overfitting(rows, "mse", "lower model.network.widths")

    def preview(self, batch: Batch, step: Step) -> Mapping[str, Sheet]:
        """What was removed should look like noise, and show nothing of the specimen."""
        noisy, result = batch["a"][:, : self.spec.channels], self.model.a_to_b(batch["a"])
        rows = {"input": noisy, "result": result}
        if not self.is_blind:
            return {"a_to_b": sheet_of(rows | {"target": batch["b"]}, self.spec)}
        removed = noisy - result
        rows["removed"] = removed / (3 * removed.std((1, 2, 3), keepdim=True) + 1e-6)
        return {"a_to_b": sheet_of(rows, self.spec)}
