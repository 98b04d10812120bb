"""Replaying a phase's whole forward and backward pass: its losses and frozen networks too."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from impasto.core.nested import map_tensors, tensors_in
from impasto.core.phases import Batch, Step
from impasto.core.recipe import Recipe
from impasto.core.seeds import Draw
from impasto.engine.graphs import CALLS_BEFORE_REPLAY, Graphs
from impasto.engine.settings import TrainSettings

STEPS_BEFORE_REPLAY = 1 + CALLS_BEFORE_REPLAY
"""The first finds out which noise a phase draws."""

Numbers = tuple[Tensor, dict[str, Tensor]]
"""A micro-batch's loss, and the other numbers to log."""

_KNOWN_PACKAGES = ("impasto", "torch", "transformers")


def suits(recipe: Recipe, train: TrainSettings, precision: str) -> bool:
    """Whether this run's phases may be replayed. A user's own class may hold any Python."""
    packages = {type(module).__module__.partition(".")[0] for module in recipe.modules()}
    is_special = train.deterministic or train.detect_anomaly or train.recompute
    is_known = recipe.is_replayable and packages.issubset(_KNOWN_PACKAGES)
    return is_known and not is_special and precision != "fp16"


class Replay:
    """Makes all that changes from step to step an input of a graph: data, noise and values."""

    def __init__(self, device: torch.device) -> None:
        self.graphs = Graphs(device)
        self._draws: dict[Hashable, list[Draw]] = {}

    def run(
        self,
        name: str,
        learn: Callable[[Batch, Step], Numbers],
        batch: Batch,
        step: Step,
        *,
        weights: Sequence[Tensor],
        buffers: Sequence[Tensor],
    ) -> Numbers:
        """What `learn(batch, step)` does: keep tensors in `step`, and give `weights` gradients."""
        form = name, tuple(step.all_kept), tuple(tensor.shape for tensor in tensors_in(batch))
        if form not in self._draws:
            draws = step.noise.recorded()
            numbers = learn(batch, step)
            self._draws[form] = draws
            return numbers
        device = step.noise.device
        values = {key: torch.full((), value, device=device) for key, value in step.values.items()}
        inputs = batch, dict(step.all_kept), step.noise.drawn(self._draws[form]), values
        function = partial(_of_tensors, learn, step, weights)
        numbers, kept, gradients = self.graphs.run(
            (name, tuple(step.all_kept)), function, inputs, reads=weights, changes=buffers
        )
        for key, tensor in kept.items():
            step.keep(key, tensor)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        return map_tensors(Tensor.clone, numbers)


def _of_tensors(
    learn: Callable[[Batch, Step], Numbers], step: Step, weights: Sequence[Tensor], inputs: Any
) -> tuple[Numbers, dict[str, Tensor], list[Tensor | None]]:
    """Run `learn` on a step of its own. Gives its numbers, what it has kept, and the gradients."""
    batch, earlier, noise, values = inputs
    own = Step(step.index, step.noise.supplied(noise), values, dict(earlier))
    try:
        numbers = map_tensors(Tensor.detach, learn(batch, own))
        kept = {key: value for key, value in own.all_kept.items() if value is not earlier.get(key)}
        return numbers, kept, [weight.grad for weight in weights]
    finally:
        for weight in weights:
            weight.grad = None
