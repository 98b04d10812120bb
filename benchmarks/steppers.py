"""A run's training step: through the engine, or in a plain loop over the same networks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Self
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from impasto.core.phases import Batch, Step
from impasto.core.recipe import Recipe
from impasto.core.seeds import Noise
from impasto.engine import tuning
from impasto.engine.distributed.parallel import World
from impasto.engine.learner import Learner
from impasto.engine.settings import TrainerSettings
from impasto.engine.starting import compile_networks
from impasto.nn.convolutions import FrozenStem
from impasto.planning.cost import operation_counter

# A run is timed in its middle, where all its phases have begun.
_LENGTH, _MIDDLE = 2000, 1000

Stepper = Callable[[int], None]
"""Takes one step, on the batch with this number."""


class Built(NamedTuple):
    """A run as it stands before its first step, on its device."""

    recipe: Recipe
    settings: TrainerSettings
    examples: Callable[[range], Batch]
    """Those at some positions of its stream of data."""

    def with_train(self, **changes: object) -> Self:
        """The same run, with other values for some settings of the section `train`."""
        train = self.settings.train.model_copy(update=changes)
        return self._replace(settings=self.settings.model_copy(update={"train": train}))


@contextmanager
def through_the_engine(run: Built, device: torch.device) -> Iterator[Stepper]:
    learner = Learner(run.recipe, run.settings, device, World())
    learner.plan(_LENGTH)
    learner.step = _MIDDLE
    compile_networks(learner, run.settings.train, _LENGTH, is_resumed=False)

    def step(number: int) -> None:
        first = number * learner.batch_size
        positions = (range(first + r.start, first + r.stop) for r in learner.slots.values())
        learner.advance(list(map(run.examples, positions)), _LENGTH)
        if learner.skipped and learner.precision != "fp16":
            raise SystemExit("An update was skipped, so the step would seem faster than it is.")

    with tuning.tuned(device, deterministic=False), learner.training():
        yield step


@contextmanager
def in_a_plain_loop(run: Built, device: torch.device) -> Iterator[Stepper]:
    """Eager, in float32, on the whole batch at once, with PyTorch's own layers, layout and AdamW.

    It shares the recipe's losses and cached latents, so it gains from all that those save.
    """
    recipe, size = run.recipe, run.settings.train.batch_size
    recipe.planned(_LENGTH)
    recipe.to(memory_format=torch.contiguous_format).eval()
    weights = {}
    for name, networks in recipe.groups().items():
        group = torch.nn.ModuleList(networks).train()
        weights[name] = [weight for weight in group.parameters() if weight.requires_grad]
    recipe.requires_grad_(False)
    optimizers = {name: torch.optim.AdamW(group, 1e-4) for name, group in weights.items()}
    averages = {p: p.clone() for p in recipe.model.parameters()} if run.settings.ema.decay else {}

    def step(number: int) -> None:
        batch, kept = run.examples(range(number * size, (number + 1) * size)), {}
        for phase in recipe.phases():
            if not phase.due(_MIDDLE + number):
                continue
            noise = Noise(number, phase.name, rows=range(size), total=size, device=device)
            told = Step(_MIDDLE, noise, recipe.scheduled(_MIDDLE, _LENGTH), kept)
            for weight in weights[phase.updates]:
                weight.requires_grad = True
            recipe.before_phase(phase.name)
            sum(phase.loss(batch, told).terms.values()).backward()
            optimizers[phase.updates].step()
            optimizers[phase.updates].zero_grad()
            for weight in weights[phase.updates]:
                weight.requires_grad = False
            recipe.after_update(phase.updates, applied=True)
        for weight, average in averages.items():
            average.lerp_(weight, 0.001)

    with _as_in_pytorch():
        yield step


@contextmanager
def _as_in_pytorch() -> Iterator[None]:
    """Switch off the networks' faster forms of convolutions and norms, and channels-last."""
    stand_ins = {
        "on_plain_cpu": lambda _: False,
        "memory_format": lambda _: torch.contiguous_format,
    }
    modules = [module for name, module in sys.modules.items() if name.startswith("impasto.")]
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(FrozenStem, "forward", torch.nn.Conv2d.forward))
        for module in modules:
            for name in stand_ins.keys() & vars(module).keys():
                stack.enter_context(mock.patch.object(module, name, stand_ins[name]))
        yield


def operations_of(work: Callable[[], object]) -> int:
    """Those of its products and convolutions."""
    with sdpa_kernel(SDPBackend.MATH), operation_counter() as counter:
        work()
    return counter.get_total_flops()
