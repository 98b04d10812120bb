"""One training step, and the state that it changes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_

from impasto.core.batch_norm import batch_norms
from impasto.core.errors import NO_ROOM_FOR_KERNELS, Diverged, UserError, is_out_of_memory
from impasto.core.nested import cloned, copy_all
from impasto.core.notices import notice
from impasto.core.phases import Batch, Phase, Step
from impasto.core.recipe import Recipe, trained_networks
from impasto.core.seeds import Noise, reseed
from impasto.engine import internals
from impasto.engine.compiler import Compiler
from impasto.engine.distributed.layout import Layout
from impasto.engine.distributed.parallel import World
from impasto.engine.distributed.sync_norm import synchronize
from impasto.engine.group import Group, build_groups
from impasto.engine.memory import recompute_blocks
from impasto.engine.meter import Meter
from impasto.engine.muon import Muon
from impasto.engine.replay import STEPS_BEFORE_REPLAY, Numbers, Replay
from impasto.engine.settings import TrainerSettings, TrainSettings
from impasto.engine.tuning import DTYPES, choose_precision

_STEPS_UNTIL_KNOWN = 30_000  # and in a run without an end

_Logged = list[tuple[Tensor, dict[str, Tensor], int]]
"""For each micro-batch: its loss, its other numbers, and its size."""


class MicroBatchTooLarge(Exception):
    """A micro-batch did not fit in some process. Its phase has changed nothing, in any."""


class Learner:
    """Takes training steps. It holds the recipe, optimizers and counters, and no file or clock."""

    def __init__(
        self, recipe: Recipe, settings: TrainerSettings, device: torch.device, world: World
    ) -> None:
        train = settings.train
        self.recipe = recipe
        self.device = device
        self.world = world
        self.seed = train.seed
        self.batch_size = train.batch_size
        self._precision = choose_precision(train.precision, device)
        self.may_measure_precision = train.precision == "auto" and device.type == "cpu"
        self.measured_precision = "fp32"
        """What `auto` means on a CPU. Only the calibration of a new timed run changes it."""
        self.is_sharded = train.shard and world.size > 1
        self._has_norms = self._prepare_batch_norms()
        self._asked_for = train.micro_batch_size or train.batch_size
        self.divide(self._asked_for)
        self.layout = self._lay_out(train)
        self.plan(_STEPS_UNTIL_KNOWN)
        if not self.phases or len({phase.name for phase in self.phases}) < len(self.phases):
            raise UserError("A recipe needs at least one phase, and each needs a name of its own.")
        self.groups = build_groups(self.layout, settings, scale_loss=self.precision == "fp16")
        self.meter = Meter()
        self.values: dict[str, float] = {}
        self.step = 0
        self.samples_seen = 0
        self.skipped = 0
        # For each phase whose latest updates were skipped: how many, and the step of the first.
        self.streaks: dict[str, tuple[int, int]] = {}
        self.compiler = Compiler()
        self._replay: Replay | None = None
        self._active: Group | None = None
        self._buffers: list[tuple[torch.nn.Module, str]] = []
        self._finished: set[str] = set()  # the phases of a step that has to begin again

    def _prepare_batch_norms(self) -> bool:
        networks = trained_networks(self.recipe)
        norms = [norm for network in networks for norm in batch_norms(network)]
        if self.world.size > 1:
            for norm in norms:
                synchronize(norm)
        return bool(norms)

    def _lay_out(self, train: TrainSettings) -> Layout:
        if not self.is_sharded:
            if train.shard:
                notice("There is one process, so train.shard leaves the weights whole.")
            layout = Layout(self.recipe, self.device, self.world)
        elif self.precision == "fp16":
            raise UserError(
                "train.shard cannot use fp16: each process would find a loss scale of its own. "
                "Set train.precision=bf16 or fp32."
            )
        else:
            from impasto.engine.distributed.sharding import ShardedLayout  # slow to import

            layout = ShardedLayout(self.recipe, self.device, self.world)
        if train.recompute:
            recompute_blocks(layout.live)
        return layout

    @property
    def precision(self) -> str:
        return self.measured_precision if self.may_measure_precision else self._precision

    @property
    def in_lockstep(self) -> bool:
        """Whether a forward pass makes collective calls."""
        return self.is_sharded or (self._has_norms and self.world.size > 1)

    @property
    def rows_per_norm(self) -> int:
        """How many examples batch norm sees at once: a micro-batch from each process."""
        if not self._has_norms:
            return self.batch_size
        return min(self.batch_size, self.micro_batch_size * self.world.size)

    @property
    def is_lowered(self) -> bool:
        return self.micro_batch_size != self._asked_for

    @property
    def is_between_steps(self) -> bool:
        return not self._finished

    @property
    def warm_up_steps(self) -> int:
        """How many steps are slower than the rest, as they compile, allocate or capture graphs."""
        if self._replay is not None:
            return STEPS_BEFORE_REPLAY
        return 2 if self.compiler.uses_graphs else 1

    def replay_from_graphs(self) -> None:
        """From now on, capture each phase that has one micro-batch, and Muon's iterations."""
        self._replay = Replay(self.device)
        for group in self.groups.values():
            if isinstance(group.optimizer, Muon):
                group.optimizer.graphs = self._replay.graphs

    def gives_up_graphs(self, error: Exception) -> bool:
        """Free the memory that CUDA graphs hold, after `error`. Gives whether there were any."""
        if self._replay is not None:
            return self._replay.graphs.falls_back(error)
        return self.compiler.uses_graphs and self.compiler.falls_back(error)

    def divide(self, micro_batch_size: int) -> None:
        """Cut the batch into micro-batches of at most this size."""
        processes = self.world.size
        slots = max(self.batch_size // micro_batch_size, processes)
        if self.in_lockstep and slots % processes:
            raise UserError(
                f"{'train.shard' if self.is_sharded else 'Batch norm'} needs the same number of "
                f"micro-batches in each process, but there are {slots} for {processes}. Change "
                "train.micro_batch_size or train.batch_size."
            )
        self.micro_batch_size = micro_batch_size
        self.slots = self.world.micro_batches(self.batch_size, micro_batch_size)

    def smaller_micro_batch(self) -> int | None:
        """The largest size that divides the batch, and is at most half of the present one."""
        held = min(self.micro_batch_size, math.ceil(self.batch_size / self.world.size))
        return next((n for n in range(held // 2, 0, -1) if self.batch_size % n == 0), None)

    def plan(self, steps: int) -> None:
        self.planned_steps = steps
        for recipe in {self.recipe, self.layout.live}:
            recipe.planned(steps)
        self.phases = list(self.layout.live.phases())

    @contextmanager
    def training(self) -> Iterator[None]:
        """Put the groups in training mode, and all else in eval mode and without gradients."""
        recipes = {self.recipe, self.layout.live}
        flags = [(p, p.requires_grad) for recipe in recipes for p in recipe.parameters()]
        for recipe in recipes:
            recipe.eval().requires_grad_(False)
            for network in trained_networks(recipe):
                network.train()
        self._active = None
        modules = (
            module
            for module in self.layout.live.modules()
            if module.training and not getattr(module, "has_constant_buffers", False)
        )
        self._buffers = [(m, key) for m in modules for key, _ in m.named_buffers(recurse=False)]
        try:
            with torch.enable_grad():
                yield
        finally:
            for parameter, flag in flags:
                parameter.requires_grad = flag
            if self._replay is not None:
                # Left to the garbage collector, a graph could be freed inside a later capture.
                self._replay.graphs.reset()

    def advance(self, batches: Sequence[Batch], total: int | None) -> dict[str, float]:
        """Take one step on this process's micro-batches. Gives its scheduled values.

        After `MicroBatchTooLarge`, call it again with smaller ones. No phase is applied twice.
        """
        scheduled = self.schedule(total)
        kept = self.begin_step(batches)
        for phase in self.phases:
            if phase.due(self.step):
                self.update(phase, batches, kept)
                self._finished.add(phase.name)
        self._finished.clear()
        self.step += 1
        self.samples_seen += self.batch_size
        return scheduled

    def begin_step(self, batches: Sequence[Batch]) -> list[dict[str, Tensor]]:
        """Let go of the last step's results. Gives the empty `kept` for this step's updates."""
        self.compiler.begin_step()
        return [{} for _ in batches]

    def schedule(self, total: int | None) -> dict[str, float]:
        """Set the learning rates and the recipe's values for the coming step."""
        self.values = dict(self.layout.live.scheduled(self.step, total))
        rates = {f"lr/{name}": g.set_rate(self.step, total) for name, g in self.groups.items()}
        return rates | self.values

    def update(
        self, phase: Phase, batches: Sequence[Batch], kept: Sequence[dict[str, Tensor]]
    ) -> None:
        """Run one phase. `kept` carries `Step.keep` from phase to phase, per micro-batch."""
        group = self._activate(self.groups[phase.updates])
        self.layout.live.before_phase(phase.name)
        buffers = self._changing_buffers()
        before = cloned(buffers)
        logged, too_large = self._attempt(lambda: self._accumulate(phase, group, batches, kept))
        # A phase that is finished has run again only for what it keeps.
        applied = False
        if logged is not None and phase.name not in self._finished:
            applied = self._apply(phase, group, logged)
        if not applied:
            copy_all(buffers, before)  # running statistics have seen the same numbers
        self.end_phase(applied=applied)
        if applied:
            group.ema.update(group.updates)
        if too_large:
            raise MicroBatchTooLarge
        if logged is None:  # compiled code or graphs have been given up
            self.update(phase, batches, kept)

    def end_phase(self, *, applied: bool) -> None:
        """Drop the latest phase's gradients, and tell the recipe how that phase went."""
        assert self._active is not None
        for parameter in self._active.parameters:
            parameter.grad = None
        with torch.no_grad():
            self.layout.live.after_update(self._active.name, applied=applied)

    def _accumulate(
        self,
        phase: Phase,
        group: Group,
        batches: Sequence[Batch],
        kept: Sequence[dict[str, Tensor]],
    ) -> _Logged:
        logged = []
        for (slot, rows), batch, shared in zip(self.slots.items(), batches, kept, strict=True):
            key = self.seed, "train", self.step, phase.name
            reseed(self.device, *key, slot)
            noise = Noise(*key, rows=rows, total=self.batch_size, device=self.device)
            step = Step(self.step, noise, self.values, shared)
            learn = partial(self._learn, phase, group, len(rows) / self.batch_size)
            if self._replay is not None and self._replay.graphs.is_on and len(batches) == 1:
                weights, buffers = group.weights, self._changing_buffers()
                run = partial(self._replay.run, weights=weights, buffers=buffers)
                learn = partial(run, phase.name, learn)
            logged.append((*learn(batch, step), len(rows)))
        return logged

    def _learn(self, phase: Phase, group: Group, share: float, batch: Batch, step: Step) -> Numbers:
        """Add the gradient of a micro-batch, which has this share of the batch."""
        with self.autocast():
            loss = self.layout.run(partial(phase.loss, batch, step))
        total = _total(phase, loss.terms)
        _backward(group.scaler.scale(total * share if share < 1 else total), phase, self.step)
        return total, {**loss.terms, **loss.metrics}

    def _changing_buffers(self) -> list[Tensor]:
        return [getattr(module, key) for module, key in self._buffers]

    def _attempt(self, work: Callable[[], _Logged]) -> tuple[_Logged | None, bool]:
        """The result of `work`, or None if any process has failed; and whether memory ran out."""
        logged = None
        is_too_large = False
        try:
            logged = work()
        except (RuntimeError, MemoryError) as error:
            # In lockstep the others are waiting inside their pass, where no word can reach them.
            # And oneDNN may crash if it is used again after it has failed.
            if self.in_lockstep or str(error) == NO_ROOM_FOR_KERNELS:
                raise
            if not self.compiler.falls_back(error):
                if not is_out_of_memory(error):
                    raise
                is_too_large = not self.gives_up_graphs(error)
        any_failed, any_too_large = self.world.largest(logged is None, is_too_large)
        return None if any_failed else logged, bool(any_too_large)

    def _apply(self, phase: Phase, group: Group, logged: _Logged) -> bool:
        """Step the optimizer, unless the numbers are not finite."""
        self.layout.sum_gradients(group.weights)
        group.scaler.unscale_(group.optimizer)
        norm = self.layout.norm(group.parameters)
        objective = sum((total.detach() for total, _, _ in logged), norm)
        # The phase's one wait for the device. It follows the sums, so all processes agree.
        is_finite = math.isfinite(self.world.sum_(objective).item())
        if is_finite:
            limit = group.settings.clip_norm
            if limit is not None:
                clip_grads_with_norm_(group.parameters, limit, norm, self.layout.foreach)
            if isinstance(group.optimizer, Muon):
                group.optimizer.is_run_in_bf16 = self.precision == "bf16"
            group.optimizer.step()
            group.updates += 1
            for total, numbers, count in logged:
                self.meter.add(phase.name, self.compiler.lasting({"loss": total, **numbers}), count)
            self.meter.add(phase.name, {"grad_norm": norm}, sum(map(len, self.slots.values())))
            self.streaks.pop(phase.name, None)
        else:
            length, start = self.streaks.get(phase.name, (0, self.step))
            self.streaks[phase.name] = length + 1, start
            self.skipped += 1
        group.scaler.update()
        return is_finite

    def _activate(self, group: Group) -> Group:
        """Give only this group gradients. They still pass through the others' networks."""
        if group is not self._active:
            if self._active is not None:
                self._active.require_grad(False)
            group.require_grad(True)
            self._active = group
        return group

    def autocast(self) -> torch.autocast:
        mixed = self.precision != "fp32"
        dtype = DTYPES[self.precision] if mixed else None
        # Some versions cache a weight's cast made under no_grad, which then gets no gradient.
        return torch.autocast(self.device.type, dtype, mixed, cache_enabled=internals.ARE_TESTED)

    @contextmanager
    def averaged(self, *, on_device: bool = True) -> Iterator[None]:
        """The averaged weights in the model for a while. Its buffers are put back too."""
        buffers = list(self.layout.live.buffers())
        before = cloned(buffers)
        with ExitStack() as stack:
            stack.callback(copy_all, buffers, before)
            for group in self.groups.values():
                stack.enter_context(group.ema.swapped_in())
            stack.enter_context(self.layout.gathered(on_device=on_device))
            yield

    def state_dict(self) -> dict[str, Any]:
        """All that the next step depends on. Every process must call it."""
        return {
            "seed": self.seed,
            "planned_steps": self.planned_steps,
            "micro_batch": [self.batch_size, self._asked_for, self.micro_batch_size],
            "measured_precision": self.measured_precision,
            "step": self.step,
            "samples_seen": self.samples_seen,
            "skipped": self.skipped,
            "streaks": self.streaks,
            "values": self.values,
            "meter": self.meter.totals(self.world),
            "recipe": self.layout.state_dict(),
            "groups": {name: group.state_dict() for name, group in self.groups.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["seed"] != self.seed:
            raise UserError(f"This run began with train.seed={state['seed']}. Keep that seed.")
        try:
            self.layout.load_state_dict(state["recipe"])
            for name, group in self.groups.items():
                group.load_state_dict(state["groups"][name])
        except (RuntimeError, KeyError, ValueError) as error:
            raise UserError(
                f"The checkpoint does not fit this recipe: {' '.join(str(error).split())[:300]} "
                "Go back to the networks and optimizers that the run had, or use a new folder."
            ) from error
        self.plan(state["planned_steps"])
        batch_size, asked_for, lowered = state["micro_batch"]
        if (batch_size, asked_for) == (self.batch_size, self._asked_for):  # else it is chosen anew
            self.divide(lowered)
        self.measured_precision = state["measured_precision"]
        self._finished.clear()
        if self._replay is not None:
            self._replay.graphs.reset()  # the optimizers' moments are new tensors
        self.step, self.samples_seen = state["step"], state["samples_seen"]
        self.skipped = state["skipped"]
        self.streaks = dict(state["streaks"])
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
