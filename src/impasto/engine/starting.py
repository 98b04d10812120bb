"""Showing a recipe its data before the first step, the same in any number of processes."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from impasto.core.batches import Batches, fixed_choice
from impasto.core.model import evaluating
from impasto.core.nested import map_tensors, to_device
from impasto.core.phases import Batch
from impasto.core.recipe import Recipe
from impasto.core.seeds import forked, reseed

_NUMBERS_AT_ONCE = 2**21
_SURVEYED = 1024


def show_data(
    recipe: Recipe, data: Batches, seed: int, device: torch.device, *, is_new: bool
) -> None:
    """Call `Recipe.initialize`, and for a new run `Recipe.survey`."""
    initializes = type(recipe).initialize is not Recipe.initialize
    if not initializes and type(recipe).survey is Recipe.survey:
        return
    sizes: list[int] = []
    map_tensors(lambda tensor: sizes.append(tensor.numel()), data.batch(fixed_choice(data, 1)))
    count = min(256, max(4, _NUMBERS_AT_ONCE // max(1, sum(sizes))))
    with forked(device), torch.no_grad(), evaluating(recipe):
        reseed(device, seed, "initialize")
        if initializes:
            recipe.initialize(to_device(data.batch(fixed_choice(data, count)), device))
        if is_new:
            recipe.survey(_Sample(data, min(32, count), device))


@dataclass(frozen=True)
class _Sample:
    data: Batches
    batch_size: int
    device: torch.device

    def __iter__(self) -> Iterator[Batch]:
        chosen = fixed_choice(self.data, _SURVEYED)
        for start in range(0, len(chosen), self.batch_size):
            yield to_device(self.data.batch(chosen[start : start + self.batch_size]), self.device)
