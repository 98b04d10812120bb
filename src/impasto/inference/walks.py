"""Paths through noises, pictures and conditions, which every generator's `walk` shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from impasto.core.condition import Condition
from impasto.core.errors import UserError
from impasto.core.seeds import Noise
from impasto.nn.limits import MOST_FRAMES, require_at_most

MOST_STOPS = 256


@dataclass(frozen=True)
class Route:
    """How the frames of a walk are spread over its stops."""

    frames: int
    loop: bool = False
    """The last stop leads back to the first."""
    exact: bool = False
    """Every stop gets a frame of its own, even if the frames do not divide evenly."""

    def __post_init__(self) -> None:
        if self.frames < 2:
            raise UserError(f"A walk cannot have {self.frames} frames. Ask for 2 or more.")
        require_at_most("frames", self.frames, MOST_FRAMES)

    def frames_at(self, stops: int) -> Tensor:
        """The frame at which each stop is reached."""
        return self._knots(stops)[:stops].round().long()

    def weights(self, stops: int) -> Tensor:
        """How much of each stop is in each frame: (frames, stops)."""
        if stops == 1:
            return torch.ones(self.frames, 1)
        if self.exact and stops > self.frames:
            raise UserError(f"{self.frames} frames cannot show {stops} stops. Ask for more.")
        knots = self._knots(stops)
        frames = torch.arange(self.frames)
        leg = (torch.searchsorted(knots, frames, right=True) - 1).clamp(max=len(knots) - 2)
        ahead = ((frames - knots[leg]) / knots.diff()[leg])[:, None]
        return (1 - ahead) * one_hot(leg, stops) + ahead * one_hot((leg + 1) % stops, stops)

    def _knots(self, stops: int) -> Tensor:
        """The place of each stop among the frames. A loop ends one frame after the last."""
        if self.loop:
            knots = torch.linspace(0, self.frames, stops + 1)
        else:
            knots = torch.linspace(0, self.frames - 1, stops)
        return knots.round() if self.exact else knots


def seeds_of(seed: int | Sequence[int] | None, *, pictures: int, conditions: int) -> list[int]:
    """The seeds that a walk goes through, after its pictures. By default, the fewest that move."""
    seeds = [seed] if isinstance(seed, int) else list(seed or ())
    if not seeds:
        fewest_stops = 2 if conditions == 1 else 1
        seeds = list(range(fewest_stops - pictures))
    if pictures + len(seeds) == 1 and conditions == 1:
        raise UserError(
            "A walk needs somewhere to go. Give two prompts, labels, seeds or pictures."
        )
    require_at_most("stops", pictures + len(seeds), MOST_STOPS)
    return seeds


def first_noises(seeds: Sequence[int]) -> list[Noise]:
    """For each seed, the noise of the first picture that `sample` draws with it."""
    return [Noise(seed, "sample", rows=range(1), total=1) for seed in seeds]


def blend(weights: Tensor, stops: Tensor) -> Tensor:
    """Weighted sums of the stops: (N, K), (K, ...) -> (N, ...)."""
    return (weights @ stops.flatten(1)).unflatten(1, stops.shape[1:])


def blend_normals(weights: Tensor, normals: Tensor) -> Tensor:
    """Blend noises, and keep their length, as a shorter noise gives a duller picture."""
    flat = normals.flatten(1)
    blended = normalize(weights @ flat, dim=1) * (weights @ flat.norm(dim=1, keepdim=True))
    return blended.unflatten(1, normals.shape[1:])


def blend_conditions(weights: Tensor, stops: Condition) -> Condition:
    """Blend conditions. A word beyond the end of the shorter of two texts joins halfway."""
    parts = {name: part for name, part in vars(stops).items() if part is not None}
    blended = Condition(**{name: blend(weights, part.float()) for name, part in parts.items()})
    if stops.sequence is None or stops.mask is None or blended.mask is None:
        return blended
    words = blend(weights, stops.sequence * stops.mask[:, :, None])
    sequence = words / blended.mask.clamp(min=1e-6)[:, :, None]
    return replace(blended, sequence=sequence, mask=blended.mask >= 0.5)
