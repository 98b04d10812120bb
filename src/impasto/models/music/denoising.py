"""The denoiser of piano rolls: its network's input, its loss and its clean estimate."""

import math
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.settings import Choice
from impasto.models.music import note_chain
from impasto.models.music.context import Context
from impasto.nn.processes import Level, Process

Output = Literal["notes", "plain"]

_PLACES = 10
# The log-odds of an onset and of a sustain in sparse music, and of the chain's three moves.
_CELL_PRIOR, _CHAIN_PRIOR = (-4.0, -3.0), (-4.5, -3.0, 0.0)


class RollDenoiser(nn.Module):
    """Wraps a network so that it denoises piano rolls, in either of two parametrisations.

    With `output=plain`, the network gets the noisy roll, and predicts what the process says.

    With `notes`, it works a beat at a time, is told where each cell lies, and scores the moves of
    `note_chain`.
    """

    places: Tensor
    cell_prior: Tensor
    chain_prior: Tensor

    def __init__(
        self,
        network: Choice,
        process: Process,
        output: Output,
        condition: ConditionSpec,
        *,
        shape: tuple[int, int, int],
        beat: int,
        bar: int,
        parts: int = 1,
    ) -> None:
        super().__init__()
        self.process, self.is_plain, self.beat = process, output == "plain", beat
        if self.is_plain:
            self.network = network.build(channels=2, condition=condition)
            return
        folded = replace(condition, grid=self._grid_width(condition.grid))
        self.network = network.build(channels=3 * parts * beat, condition=folded)
        places = waves(shape[1] // beat, bar // beat, shape[2])
        constants = {"cell_prior": _CELL_PRIOR, "chain_prior": _CHAIN_PRIOR}
        self.register_buffer("places", places, persistent=False)
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def _grid_width(self, grid: int) -> int:
        """The channels of the network's own `grid`, given those of the condition's."""
        return (grid + 2) * self.beat + _PLACES

    def output(
        self,
        noisy: Tensor,
        time: Tensor,
        alpha: Tensor | float,
        sigma: Tensor | float,
        condition: Condition,
        context: Context | None = None,
    ) -> Tensor:
        """The network's answer. Only a denoiser of parts reads the `context`."""
        if self.is_plain:
            return self.network(noisy, time, condition).float()
        likely, scaled = self._views(noisy, alpha, sigma, context)
        grid = scaled if condition.grid is None else torch.cat([scaled, condition.grid], 1)
        grid = torch.cat([self._folded(grid), self.places.expand(len(noisy), -1, -1, -1)], 1)
        scores = self.network(self._folded(likely), time, replace(condition, grid=grid))
        unfolded = scores.float().unflatten(1, (3, -1)).transpose(2, 3).flatten(2, 3)
        return unfolded + self.chain_prior

    def _evidence(
        self, noisy: Tensor, alpha: Tensor | float, sigma: Tensor | float, context: Context | None
    ) -> Tensor:
        return note_chain.evidence(noisy, alpha, sigma)

    def _views(
        self, noisy: Tensor, alpha: Tensor | float, sigma: Tensor | float, context: Context | None
    ) -> tuple[Tensor, Tensor]:
        """How likely each cell makes its three states; and the noisy roll, at a steady spread."""
        odds = self._evidence(noisy, alpha, sigma, context) + self.cell_prior
        likely = pad(odds, (0, 0, 0, 0, 0, 1)).softmax(1)
        return 4 * likely - self._silence(), noisy / (sigma**2 + alpha**2 / 4) ** 0.5

    def _silence(self) -> Tensor:
        """Silence, so that an empty cell is all zeros."""
        return pad(torch.zeros_like(self.cell_prior), (0, 0, 0, 0, 0, 1), value=4.0)

    def _folded(self, x: Tensor) -> Tensor:
        return x.unflatten(2, (-1, self.beat)).transpose(2, 3).flatten(1, 2)

    def error(
        self,
        roll: Tensor,
        noise: Tensor,
        uniform: Tensor,
        condition: Condition,
        context: Context | None = None,
    ) -> Tensor:
        """The loss, at the noise levels that `uniform` (B,) stands for."""
        time, alpha, sigma = self.process.draw(uniform)
        alpha, sigma = alpha.view(-1, 1, 1, 1), sigma.view(-1, 1, 1, 1)
        noisy = alpha * roll + sigma * noise
        output = self.output(noisy, time, alpha, sigma, condition, context)
        if self.is_plain:
            error = output - self.process.target(roll, noise, alpha, sigma)
            return (self.process.weight(sigma) * error.square()).mean()
        seen = self._evidence(noisy, alpha, sigma, context)
        return note_chain.surprise(output, seen, roll).mean()

    def clean(
        self, output: Tensor, noisy: Tensor, level: Level, context: Context | None = None
    ) -> Tensor:
        """The expected roll."""
        if self.is_plain:
            return self.process.clean(output, noisy, level)
        seen = self._evidence(noisy, level.alpha, level.sigma, context)
        return note_chain.expected_roll(output, seen)


def waves(beats: int, per_bar: float, pitches: int) -> Tensor:
    """Waves along the bar and the window, and along the pitches: (1, _PLACES, beats, pitches)."""
    time = torch.arange(float(beats))[:, None]
    height = torch.arange(pitches) * (math.pi / (pitches - 1))
    turn = 2 * math.pi * time / per_bar
    planes = [turn.cos(), turn.sin(), (2 * turn).cos(), (turn / 2).cos(), (time == 0).float()]
    planes += [(n * height).cos() for n in range(1, 6)]
    return torch.stack([plane.expand(beats, pitches) for plane in planes])[None]
