"""What all denoisers of piano rolls share: their interface, their loss and their clean estimate."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from impasto.core.condition import Condition
from impasto.core.seeds import Noise
from impasto.models.music import note_chain
from impasto.models.music.context import Context
from impasto.nn.processes import Level, Process

Scale = Tensor | float
"""A level's alpha or sigma: one number, or one for each roll as (B, 1, 1, 1)."""
LEAST_MARGIN = 0.001
"""The least distance from 0.5 at which a cell counts as decided."""
# Log-odds in sparse music: of an onset and of a sustain; and of the chain's three moves.
_CELL_PRIOR = -4.0, -3.0
_CHAIN_PRIOR = -4.5, -3.0, 0.0


class RollDenoiser(nn.Module):
    """Wraps a network that works a beat at a time, and scores the moves of `note_chain`.

    Rolls are (B, 2, T, K * P). A subclass builds the `network`, and gives it its input in `output`.
    """

    sees_context: ClassVar[bool] = False
    """Whether it is shown the notes that are to stay. If not, sampling has to repaint them."""
    cell_prior: Tensor
    chain_prior: Tensor

    def __init__(self, process: Process, beat: int) -> None:
        super().__init__()
        self.process = process
        self.beat = beat
        for name, odds in {"cell_prior": _CELL_PRIOR, "chain_prior": _CHAIN_PRIOR}.items():
            self.register_buffer(name, torch.tensor(odds)[:, None, None], persistent=False)

    def output(
        self,
        noisy: Tensor,
        time: Tensor,
        alpha: Scale,
        sigma: Scale,
        condition: Condition,
        context: Context,
    ) -> Tensor:
        """The network's answer, on which guidance acts, and from which `clean` makes a roll."""
        raise NotImplementedError

    def clean(self, output: Tensor, noisy: Tensor, level: Level, context: Context) -> Tensor:
        """The expected roll."""
        seen = self._evidence(noisy, level.alpha, level.sigma, context)
        return note_chain.expected_roll(output, seen)

    def error(
        self, roll: Tensor, noise: Tensor, uniform: Tensor, condition: Condition, context: Context
    ) -> Tensor:
        """The loss, at the noise levels that `uniform` (B,) stands for."""
        time, alpha, sigma = self.process.draw(uniform)
        alpha, sigma = alpha.view(-1, 1, 1, 1), sigma.view(-1, 1, 1, 1)
        noisy = alpha * roll + sigma * noise
        output = self.output(noisy, time, alpha, sigma, condition, context)
        seen = self._evidence(noisy, alpha, sigma, context)
        return note_chain.surprise(output, seen, roll).mean()

    def margin(self, level: Level) -> float:
        """How far from 0.5 a forced cell is put. A probability must get certain as noise goes."""
        return max(LEAST_MARGIN, level.alpha**2 / 2)

    def normal(self, noise: Noise, *shape: int) -> Tensor:
        """Standard normal noise for a batch of rolls."""
        return noise.normal(*shape)

    def _evidence(self, noisy: Tensor, alpha: Scale, sigma: Scale, context: Context) -> Tensor:
        return note_chain.evidence(noisy, alpha, sigma)

    def _views(
        self, noisy: Tensor, alpha: Scale, sigma: Scale, context: Context
    ) -> tuple[Tensor, Tensor]:
        """How likely each cell makes its three states; and the noisy roll, at a steady spread."""
        odds = self._evidence(noisy, alpha, sigma, context) + self.cell_prior
        likely = pad(odds, (0, 0, 0, 0, 0, 1)).softmax(1)
        silence = pad(torch.zeros_like(self.cell_prior), (0, 0, 0, 0, 0, 1), value=1.0)
        # Less silence, an empty cell is all zeros.
        return 4 * (likely - silence), noisy / (sigma**2 + alpha**2 / 4) ** 0.5

    def _folded(self, x: Tensor) -> Tensor:
        """A beat's steps as channels: (B, C, T, P) -> (B, C * beat, T / beat, P)."""
        return x.unflatten(2, (-1, self.beat)).transpose(2, 3).flatten(1, 2)


def waves(beats: int, per_bar: float, pitches: int) -> Tensor:
    """Waves along the bar and the window, and along the pitches: (1, 10, beats, pitches)."""
    time = torch.arange(float(beats))[:, None]
    height = torch.arange(pitches) * (math.pi / (pitches - 1))
    turn = 2 * math.pi * time / per_bar
    planes = [turn.cos(), turn.sin(), (2 * turn).cos(), (turn / 2).cos(), (time == 0).float()]
    planes += [(n * height).cos() for n in range(1, 6)]
    return torch.stack([plane.expand(beats, pitches) for plane in planes])[None]
