"""The denoiser of a model with parts, which is shown the notes that are to stay."""

from dataclasses import replace

import torch
from torch import Tensor

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.settings import Choice
from impasto.models.music import note_chain
from impasto.models.music.context import Context
from impasto.models.music.denoising import RollDenoiser, waves
from impasto.models.music.ensemble import Ensemble
from impasto.nn.processes import Process

_PLANES = 7
"""For each part: its noisy roll, where it is known, its recalled roll, and how much else in
it seems to begin and to go on at each step."""
_KEY_BITS = 6


class PartsDenoiser(RollDenoiser):
    """To the network the parts are channels, so that one more adds little to its cost.

    A known cell has no noise, and its evidence is certain. So the chain gives it back exactly, and
    goes on with a note that is held into the cells to draw.
    """

    usual: Tensor
    """(K * P,): the log-odds of an onset in each column, against those of all columns."""

    def __init__(
        self, network: Choice, process: Process, condition: ConditionSpec, ensemble: Ensemble
    ) -> None:
        parts, pitches, metres = len(ensemble.parts), len(ensemble.pitches), ensemble.metres
        beat = metres[0].beat
        places = torch.cat([_places(ensemble, number) for number in range(len(metres))])
        by_step, by_beat = condition.grid + _PLANES * parts, places.shape[1] + 2 * parts + 2
        super().__init__(
            network,
            process,
            "notes",
            replace(condition, grid=by_step * beat + by_beat),
            shape=(2, ensemble.steps, pitches),
            beat=beat,
            bar=int(metres[0].steps),
            parts=parts,
        )
        self.parts = parts
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("usual", torch.zeros(ensemble.width))

    def _grid_width(self, grid: int) -> int:
        return grid

    def fit(self, onsets: Tensor) -> None:
        """Start from how often each column is struck: `onsets` (K * P,) are counts."""
        self.usual.copy_((onsets / onsets.mean().clamp(min=1) + 0.01).log())

    def _evidence(
        self, noisy: Tensor, alpha: Tensor | float, sigma: Tensor | float, context: Context | None
    ) -> Tensor:
        assert context is not None
        certain = note_chain.SURE * (2 * context.known - 1)
        seen = note_chain.evidence(noisy, alpha, sigma)
        return torch.where(context.is_known[:, None], certain, seen)

    def output(
        self,
        noisy: Tensor,
        time: Tensor,
        alpha: Tensor | float,
        sigma: Tensor | float,
        condition: Condition,
        context: Context | None = None,
    ) -> Tensor:
        assert context is not None
        likely, scaled = self._views(noisy, alpha, sigma, context)
        is_known = context.is_known[:, None].to(noisy.dtype)
        own = likely[:, :2].unflatten(3, (self.parts, -1)) / 4
        others = (own.square().sum(4, keepdim=True) - own.square()).flatten(3).clamp(0).sqrt()
        planes = torch.cat([scaled * (1 - is_known), is_known, 3 * context.recalled, others], 1)
        places = self.places[context.metre]
        count, _, beats, pitches = places.shape
        told = [
            context.plays[:, :: self.beat].transpose(1, 2)[..., None],
            torch.stack([context.has_recalled, context.shift / 6], 1)[..., None, None],
            self.usual.view(1, self.parts, 1, -1) / 2,
        ]
        grid = [self._by_part(planes), places, *(x.expand(count, -1, beats, pitches) for x in told)]
        grid += [] if condition.grid is None else [self._folded(condition.grid)]
        scores = self.network(
            self._by_part(likely), time, replace(condition, grid=torch.cat(grid, 1))
        )
        scores = scores.float().unflatten(1, (3, self.parts, self.beat)).permute(0, 1, 4, 3, 2, 5)
        prior = (
            self.chain_prior + torch.stack([self.usual, 0 * self.usual, 0 * self.usual])[:, None]
        )
        return scores.reshape(count, 3, *noisy.shape[2:]) + prior

    def _by_part(self, x: Tensor) -> Tensor:
        """(B, C, T, K * P) -> (B, C * K * beat, T / beat, P)."""
        x = x.unflatten(3, (self.parts, -1)).unflatten(2, (-1, self.beat))
        return x.permute(0, 1, 4, 3, 2, 5).flatten(1, 3)


def _places(ensemble: Ensemble, number: int) -> Tensor:
    """Where each cell lies in a bar of one metre; that metre; and, for drums, its key's digits."""
    metres, keys = ensemble.metres, torch.tensor(ensemble.pitches)
    beats = ensemble.steps // metres[0].beat
    places = waves(beats, metres[number].steps / metres[0].beat, len(keys))
    more = [torch.tensor(float(number == other)) for other in range(1, len(metres))]
    has_drums = len(ensemble.pitched) < len(ensemble.parts)
    more += [(keys >> bit & 1) - 0.5 for bit in range(_KEY_BITS * has_drums)]
    return torch.cat([places, *(x.expand(1, 1, beats, len(keys)) for x in more)], 1)
