"""One training step, and the state that it changes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from impasto.core.errors import Diverged, UserError
from impasto.core.notices import warn
from impasto.core.recipe import Batch, Phase, Recipe, Step
from impasto.core.seeds import Noise, reseed
from impasto.engine.ema import copy_all
from impasto.engine.group import Group, build_groups
from impasto.engine.meter import Meter
from impasto.engine.parallel import World
from impasto.engine.settings import TrainerSettings
from impasto.engine.sync_norm import batch_norms, synchronize
from impasto.engine.tuning import DTYPES, choose_precision

_STEPS_UNTIL_KNOWN = 30_000  # and in a run without an end


class Learner:
    """A recipe on its device, with its optimizers and counters. It knows no files and no clock."""

    def __init__(
        self, recipe: Recipe, settings: TrainerSettings, device: torch.device, world: World
    ) -> None:
        train = settings.train
        self.recipe, self.device, self.world = recipe.to(device), device, world
        self.seed, self.batch_size = train.seed, train.batch_size
        self.micro_batch_size = train.micro_batch_size or train.batch_size
        self.slots = world.micro_batches(self.batch_size, self.micro_batch_size)
        self.precision = choose_precision(train.precision, device)
        self.plan(_STEPS_UNTIL_KNOWN)
        if not self.phases or len({phase.name for phase in self.phases}) < len(self.phases):
            raise UserError("A recipe needs at least one phase, and each needs a name of its own.")
        self.groups = build_groups(recipe, settings, device, scale_loss=self.precision == "fp16")
        self.meter = Meter()
        self.values: dict[str, float] = {}
        self.step = 0
        self.samples_seen = 0
        self.skipped = 0
        # For each phase whose latest updates were skipped: how many, and the step of the first.
        self.streaks: dict[str, tuple[int, int]] = {}
        self._active: Group | None = None
        self._buffers: list[tuple[torch.nn.Module, str]] = []
        self._prepare_batch_norms()
        world.broadcast(recipe)

    def plan(self, steps: int) -> None:
        self.planned_steps = steps
        self.recipe.planned(steps)
        self.phases = list(self.recipe.phases())

    def _prepare_batch_norms(self) -> None:
        networks = (network for group in self.groups.values() for network in group.networks)
        norms = [norm for network in networks for norm in batch_norms(network)]
        slots = max(self.batch_size // self.micro_batch_size, self.world.size)
        if norms and slots % self.world.size:
            raise UserError(
                f"Batch norm needs the same number of micro-batches in each process, but there are "
                f"{slots} for {self.world.size}. Change train.micro_batch_size or train.batch_size."
            )
        if norms and slots > self.world.size:
            warn("batch norm sees one micro-batch at a time, so accumulation changes its result.")
        for norm in norms if self.world.size > 1 else ():
            synchronize(norm)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Put the groups in training mode, and all else in eval mode and without gradients."""
        flags = [(p, p.requires_grad) for p in self.recipe.parameters()]
        self.recipe.eval().requires_grad_(False)
        for group in self.groups.values():
            for network in group.networks:
                network.train()
        self._active = None
        modules = (module for module in self.recipe.modules() if module.training)
        self._buffers = [(m, key) for m in modules for key, _ in m.named_buffers(recurse=False)]
        try:
            with torch.enable_grad():
                yield
        finally:
            for parameter, flag in flags:
                parameter.requires_grad = flag

    def advance(self, batches: Sequence[Batch], total: int | None) -> dict[str, float]:
        """Take one step on this process's micro-batches. Gives its scheduled values."""
        scheduled = self.schedule(total)
        kept: list[dict[str, Tensor]] = [{} for _ in batches]
        for phase in self.phases:
            if phase.due(self.step):
                self.update(phase, batches, kept)
        self.step += 1
        self.samples_seen += self.batch_size
        return scheduled

    def schedule(self, total: int | None) -> dict[str, float]:
        """Set the learning rates and the recipe's values for the coming step."""
        self.values = dict(self.recipe.scheduled(self.step, total))
        rates = {f"lr/{name}": g.set_rate(self.step, total) for name, g in self.groups.items()}
        return rates | self.values

    def update(
        self, phase: Phase, batches: Sequence[Batch], kept: Sequence[dict[str, Tensor]]
    ) -> None:
        """Run one phase. `kept` carries `Step.keep` from phase to phase, per micro-batch."""
        group = self._activate(self.groups[phase.updates])
        self.recipe.before_phase(phase.name)
        buffers = [getattr(module, key) for module, key in self._buffers]
        before = [buffer.clone() for buffer in buffers]
        logged: list[tuple[dict[str, Tensor], int]] = []
        objective = torch.zeros((), device=self.device)
        for (slot, rows), batch, shared in zip(self.slots.items(), batches, kept, strict=True):
            key = self.seed, "train", self.step, phase.name
            reseed(self.device, *key, slot)
            noise = Noise(*key, rows=rows, total=self.batch_size, device=self.device)
            with self.autocast():
                loss = phase.loss(batch, Step(self.step, noise, self.values, shared))
            total = _total(phase, loss.terms)
            _backward(group.scaler.scale(total * (len(rows) / self.batch_size)), phase, self.step)
            objective += total.detach()
            logged.append(({"loss": total, **loss.terms, **loss.metrics}, len(rows)))

        self.world.sum_gradients(group.parameters)
        group.scaler.unscale_(group.optimizer)
        norm = torch.nn.utils.get_total_norm(
            [p.grad for p in group.parameters if p.grad is not None], foreach=self._foreach
        )
        # The phase's one wait for the device. It follows the sums, so all processes agree.
        applied = bool((norm + self.world.sum_(objective)).isfinite())
        if applied:
            self._apply(group, norm)
            for numbers, count in logged:
                self.meter.add(phase.name, numbers, count)
            self.meter.add(phase.name, {"grad_norm": norm}, sum(map(len, self.slots.values())))
            self.streaks.pop(phase.name, None)
        else:
            copy_all(buffers, before)  # running statistics have seen the same bad numbers
            length, start = self.streaks.get(phase.name, (0, self.step))
            self.streaks[phase.name] = length + 1, start
            self.skipped += 1
        group.scaler.update()
        for parameter in group.parameters:
            parameter.grad = None
        with torch.no_grad():
            self.recipe.after_update(group.name, applied=applied)
        if applied:
            group.ema.update(group.updates)

    def _apply(self, group: Group, norm: Tensor) -> None:
        if (limit := group.settings.clip_norm) is not None:
            torch.nn.utils.clip_grads_with_norm_(group.parameters, limit, norm, self._foreach)
        group.optimizer.step()
        group.updates += 1

    def _activate(self, group: Group) -> Group:
        """Only this group gets gradients. They still pass through the others' networks."""
        if group is not self._active:
            if self._active is not None:
                self._active.require_grad(False)
            group.require_grad(True)
            self._active = group
        return group

    @property
    def _foreach(self) -> bool | None:
        return True if self.device.type == "cpu" else None

    def autocast(self) -> torch.autocast:
        mixed = self.precision != "fp32"
        return torch.autocast(self.device.type, DTYPES[self.precision] if mixed else None, mixed)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The averaged weights in the model for a while. Its buffers are put back too."""
        buffers = list(self.recipe.buffers())
        before = [buffer.clone() for buffer in buffers]
        with ExitStack() as stack:
            stack.callback(copy_all, buffers, before)
            for group in self.groups.values():
                stack.enter_context(group.ema.swapped_in())
            yield

    def state_dict(self) -> dict[str, Any]:
        """All that the next step depends on. Every process must call it."""
        return {
            "seed": self.seed,
            "planned_steps": self.planned_steps,
            "step": self.step,
            "samples_seen": self.samples_seen,
            "skipped": self.skipped,
            "streaks": self.streaks,
            "values": self.values,
            "meter": self.meter.totals(self.world),
            "recipe": dict(self.recipe.state_dict()),
            "groups": {name: group.state_dict() for name, group in self.groups.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["seed"] != self.seed:
            raise UserError(f"This run began with train.seed={state['seed']}. Keep that seed.")
        try:
            self.recipe.load_state_dict(state["recipe"])
            for name, group in self.groups.items():
                group.load_state_dict(state["groups"][name])
        except (RuntimeError, KeyError, ValueError) as error:
            raise UserError(
                f"The checkpoint does not fit this recipe: {' '.join(str(error).split())[:300]} "
                "Go back to the networks and optimizers that the run had, or use a new folder."
            ) from error
        self.plan(state["planned_steps"])
        self.step, self.samples_seen = state["step"], state["samples_seen"]
        self.skipped, self.streaks = state["skipped"], dict(state["streaks"])
        self.values = dict(state["values"])
        self.meter = Meter(state["meter"] if self.world.is_main else {})


def _backward(loss: Tensor, phase: Phase, step: int) -> None:
    try:
        loss.backward()
    except RuntimeError as error:
        if not (torch.is_anomaly_enabled() and "returned nan" in str(error)):
            raise
        raise Diverged(
            f"Anomaly in {phase.name!r} at step {step + 1}: {error} "
            "The traceback above shows the line that made that operation."
        ) from error


def _total(phase: Phase, terms: Mapping[str, Tensor]) -> Tensor:
    if not terms or any(term.ndim for term in terms.values()):
        raise UserError(
            f"The phase {phase.name!r} must return Loss({{name: scalar, ...}}) with at least one "
            "term. Take the mean of each term over the batch."
        )
    first, *rest = terms.values()
    return sum(rest, start=first.float() if first.element_size() < 4 else first)
