"""The denoiser of a model with parts, which is shown the notes that are to stay."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from impasto.core.condition import Condition, ConditionSpec
from impasto.core.seeds import Noise
from impasto.core.settings import Choice
from impasto.models.music import note_chain
from impasto.models.music.context import Context
from impasto.models.music.denoising import RollDenoiser, Scale, waves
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

    sees_context = True
    places: Tensor
    usual: Tensor
    """(K * P,): the log-odds of an onset in each column, against those of all columns."""

    def __init__(
        self, network: Choice, process: Process, condition: ConditionSpec, ensemble: Ensemble
    ) -> None:
        beat, parts = ensemble.metres[0].beat, len(ensemble.parts)
        super().__init__(process, beat)
        self.parts, self._given = parts, condition.grid
        places = torch.cat([_places(ensemble, number) for number in range(len(ensemble.metres))])
        by_step = condition.grid + _PLANES * parts
        by_beat = places.shape[1] + 2 * parts + 2
        self.network = network.build(
            channels=3 * parts * beat, condition=replace(condition, grid=by_step * beat + by_beat)
        )
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("usual", torch.zeros(ensemble.width))

    def fit(self, onsets: Tensor) -> None:
        """Start from how often each column is struck: `onsets` (K * P,) are counts."""
        self.usual.copy_((onsets / onsets.mean().clamp(min=1) + 0.01).log())

    def normal(self, noise: Noise, *shape: int) -> Tensor:
        # Rolls of parts are wide and their batches small: `noise.normal` would draw mostly in vain.
        return math.sqrt(2) * (2 * noise.bulk_uniform(*shape) - 1).clamp(min=-1 + 1e-7).erfinv()

    def _evidence(self, noisy: Tensor, alpha: Scale, sigma: Scale, context: Context) -> Tensor:
        certain = note_chain.SURE * (2 * context.known - 1)
        seen = note_chain.evidence(noisy, alpha, sigma)
        return torch.where(context.is_known[:, None], certain, seen)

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
        is_known = context.is_known[:, None].to(noisy.dtype)
        squares = (likely[:, :2].unflatten(3, (self.parts, -1)) / 4).square()
        others = (squares.sum(4, keepdim=True) - squares).flatten(3).clamp(0).sqrt()
        planes = torch.cat([scaled * (1 - is_known), is_known, 3 * context.recalled, others], 1)
        places = self.places[context.metre]
        count, _, beats, pitches = places.shape
        hints = [
            context.plays[:, :: self.beat].transpose(1, 2)[..., None],
            torch.stack([context.has_recalled, context.shift / 6], 1)[..., None, None],
            self.usual.view(1, self.parts, 1, -1) / 2,
        ]
        grid = [self._by_part(planes), places]
        grid += [hint.expand(count, -1, beats, pitches) for hint in hints]
        if condition.grid is not None:
            grid.append(self._folded(condition.grid))
        condition = replace(condition, grid=torch.cat(grid, 1))
        scores = self.network(self._by_part(likely), time, condition)
        scores = scores.float().unflatten(1, (3, self.parts, self.beat)).permute(0, 1, 4, 3, 2, 5)
        by_column = torch.stack([self.usual, 0 * self.usual, 0 * self.usual])[:, None]
        return scores.reshape(count, 3, *noisy.shape[2:]) + (self.chain_prior + by_column)

    def output_names(self, parts: Sequence[str]) -> list[Hashable]:
        """A name for each channel that the network gives, which holds among any other `parts`."""
        return list(product(range(3), parts, range(self.beat)))

    def input_names(self, parts: Sequence[str]) -> list[Hashable]:
        """Likewise for the channels that `output` hands to the network."""
        return [
            *product(range(3 + _PLANES), parts, range(self.beat)),
            *product(["place"], range(self.places.shape[1])),
            *product(["plays"], parts),
            *("recalled", "shift"),
            *product(["usual"], parts),
            *product(["given"], range(self._given * self.beat)),
        ]

    def _by_part(self, x: Tensor) -> Tensor:
        """(B, C, T, K * P) -> (B, C * K * beat, T / beat, P)."""
        x = x.unflatten(3, (self.parts, -1)).unflatten(2, (-1, self.beat))
        return x.permute(0, 1, 4, 3, 2, 5).flatten(1, 3)


def _places(ensemble: Ensemble, number: int) -> Tensor:
    """Where each cell lies in a bar of one metre; that metre; and, for drums, its key's digits."""
    metres = ensemble.metres
    keys = torch.tensor(ensemble.pitches)
    beats = ensemble.steps // metres[0].beat
    places = waves(beats, metres[number].steps / metres[0].beat, len(keys))
    more = [torch.tensor(float(number == other)) for other in range(1, len(metres))]
    if any(part.role == "drums" for part in ensemble.parts):
        more += [(keys >> bit & 1) - 0.5 for bit in range(_KEY_BITS)]
    return torch.cat([places, *(x.expand(1, 1, beats, len(keys)) for x in more)], 1)
