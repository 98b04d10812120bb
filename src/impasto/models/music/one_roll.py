"""The denoisers of a model without parts (`data.parts=none`), whose notes share one roll."""

from dataclasses import replace

import torch
from torch import Tensor

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.settings import Choice
from impasto.models.music.context import Context
from impasto.models.music.denoising import LEAST_MARGIN, RollDenoiser, Scale, waves
from impasto.models.music.ensemble import Ensemble
from impasto.nn.processes import Level, Process


class OneRollDenoiser(RollDenoiser):
    """Scores the chain of notes from the noisy roll, the condition and the place of each cell."""

    places: Tensor

    def __init__(
        self, network: Choice, process: Process, condition: ConditionSpec, ensemble: Ensemble
    ) -> None:
        beat, bar = ensemble.metres[0].beat, int(ensemble.metres[0].steps)
        super().__init__(process, beat)
        places = waves(ensemble.steps // beat, bar // beat, ensemble.width)
        self.register_buffer("places", places, persistent=False)
        grid = (condition.grid + 2) * beat + places.shape[1]
        self.network = network.build(channels=3 * beat, condition=replace(condition, grid=grid))

    def output(
        self,
        noisy: Tensor,
        time: Tensor,
        alpha: Scale,
        sigma: Scale,
        condition: Condition,
        context: Context,
    ) -> Tensor:
        likely, scaled = self._views(noisy, alpha, sigma, context)
        grid = scaled if condition.grid is None else torch.cat([scaled, condition.grid], 1)
        grid = torch.cat([self._folded(grid), self.places.expand(noisy.shape[0], -1, -1, -1)], 1)
        scores = self.network(self._folded(likely), time, replace(condition, grid=grid))
        unfolded = scores.float().unflatten(1, (3, -1)).transpose(2, 3).flatten(2, 3)
        return unfolded + self.chain_prior


class PlainDenoiser(RollDenoiser):
    """Takes a roll for a picture, and predicts what the process says, as Polyffusion and FGG do."""

    def __init__(
        self, network: Choice, process: Process, condition: ConditionSpec, ensemble: Ensemble
    ) -> None:
        super().__init__(process, ensemble.metres[0].beat)
        self.network = network.build(channels=2, condition=condition)

    def output(
        self,
        noisy: Tensor,
        time: Tensor,
        alpha: Scale,
        sigma: Scale,
        condition: Condition,
        context: Context | None = None,
    ) -> Tensor:
        return self.network(noisy, time, condition).float()

    def clean(self, output: Tensor, noisy: Tensor, level: Level, context: Context) -> Tensor:
        return self.process.clean(output, noisy, level)

    def error(
        self, roll: Tensor, noise: Tensor, uniform: Tensor, condition: Condition, context: Context
    ) -> Tensor:
        time, alpha, sigma = self.process.draw(uniform)
        alpha, sigma = alpha.view(-1, 1, 1, 1), sigma.view(-1, 1, 1, 1)
        output = self.output(alpha * roll + sigma * noise, time, alpha, sigma, condition, context)
        error = output - self.process.target(roll, noise, alpha, sigma)
        return (self.process.weight(sigma) * error.square()).mean()

    def margin(self, level: Level) -> float:
        return LEAST_MARGIN
