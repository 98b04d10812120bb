"""Before the first step: showing a recipe its data, and compiling its networks."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from impasto.core.batches import Batches, fixed_choice
from impasto.core.errors import UserError
from impasto.core.model import evaluating
from impasto.core.nested import tensors_in, to_device
from impasto.core.notices import notice, warn
from impasto.core.phases import Batch
from impasto.core.recipe import Recipe
from impasto.core.seeds import forked, reseed
from impasto.engine import replay, tuning
from impasto.engine.learner import Learner
from impasto.engine.settings import TrainSettings

_NUMBERS_AT_ONCE = 2**21
_SURVEYED = 1024


def show_data(
    recipe: Recipe, data: Batches, seed: int, device: torch.device, *, is_new: bool
) -> None:
    """Call `Recipe.initialize`, and for a new run `Recipe.survey`, alike in every process."""
    initializes = type(recipe).initialize is not Recipe.initialize
    if not initializes and type(recipe).survey is Recipe.survey:
        return
    example = data.batch(fixed_choice(data, 1))
    numbers = sum(tensor.numel() for tensor in tensors_in(example))
    count = min(256, max(4, _NUMBERS_AT_ONCE // max(1, numbers)))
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


def compile_networks(
    learner: Learner, train: TrainSettings, total: int | None, *, is_resumed: bool
) -> None:
    """Compile the trained networks, if the settings ask for it or `total` steps repay it.

    If they do not, a run on one GPU replays its steps from CUDA graphs, which takes no compiler.
    """
    choice = train.compile
    if choice == "auto":
        choice = tuning.repays_compiling(learner.device, total, train.minutes)
    if not choice:
        is_open = train.compile == "auto" and learner.world.size == 1
        can_replay = is_open and tuning.can_capture(learner.device)
        if can_replay and replay.suits(learner.recipe, train, learner.precision):
            learner.replay_from_graphs()
        return
    networks = nn.ModuleList(n for g in learner.groups.values() for n in g.networks)
    mode = "inductor" if choice is True else choice
    if mode == "cuda_graphs" and learner.in_lockstep:
        # A process that fails in a pass cannot fall back while the others wait inside theirs.
        notice("With sharding, or batch norm over several processes, there are no CUDA graphs.")
        mode = "inductor"
    try:
        learner.compiler = tuning.compile_in_place(networks, mode, learner.device)
    except UserError as error:
        if not is_resumed:
            raise
        # The choice may have been automatic, and made on another machine.
        warn(f"the run goes on without compiling, more slowly. {error}")
    else:
        notice("Compiling the networks. The first steps can take minutes.")
