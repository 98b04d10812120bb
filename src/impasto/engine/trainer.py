"""The training loop."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from impasto.core.batches import Batches, DatasetBatches
from impasto.core.devices import choose_device, place
from impasto.core.errors import Diverged, Interrupted, UserError
from impasto.core.notices import best_effort_output, notice, quoted, warn
from impasto.core.recipe import Batch, Recipe
from impasto.core.seeds import CPU, forked
from impasto.core.settings import nest, validate
from impasto.engine import cpu, failures, tuning
from impasto.engine.callbacks import Callbacks, Due, Evaluation
from impasto.engine.checkpointer import Checkpointer, Progress
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.clock import Deadline, Stopwatch, calibrate, plan_for, step_reached, try_bf16
from impasto.engine.learner import Learner, MicroBatchTooLarge
from impasto.engine.loader import Loader, automatic_workers
from impasto.engine.loggers import Logger, loggers_for
from impasto.engine.parallel import has_lost_contact, join, naming_lost_contact
from impasto.engine.settings import Interval, TrainerSettings, in_steps
from impasto.engine.signals import StopRequest
from impasto.engine.starting import show_data
from impasto.engine.validator import Validator
from impasto.engine.writers import ProgressDisplay, duration

_SECONDS_BETWEEN_CHECKPOINTS = 600
_SECONDS_BETWEEN_LOOKS = 15  # validating and previewing more often would take much of a brief run
# A run must not end as a success on weights that no longer train, however short the streak is.
_STREAK_AT_THE_END = 3
_SECONDS_THAT_REPAY_A_TRIAL = 180


class Trainer:
    """Trains a recipe into the folder `out`, or resumes what that folder holds.

    `dataset` and `validation` are indexable PyTorch datasets, whose items may be nested in any
    way. `settings` has the sections train, optimizers, ema, log, validation, preview and
    checkpoint, as tables or with dotted keys. `evaluation` and `trackers` are for `train`.
    """

    def __init__(
        self,
        recipe: Recipe,
        dataset: Any,
        settings: TrainerSettings | Mapping[str, Any],
        *,
        out: str | Path,
        validation: Any = None,
        evaluation: Evaluation | None = None,
        trackers: Sequence[Logger] = (),
    ) -> None:
        if not isinstance(settings, TrainerSettings):
            settings = validate(TrainerSettings, nest(settings))
            if settings.train.init is not None:
                raise UserError("Trainer takes no train.init. Load the weights into the recipe.")
        self._settings, self._out = settings, Path(out)
        if settings.train.deterministic:
            tuning.make_cublas_deterministic()
        device = choose_device(settings.train.device)
        self._world = join(device)
        self._data = _as_batches(dataset)
        # A model that needs sharding may not fit on the device as it is.
        home = CPU if settings.train.shard and self._world.size > 1 else device
        # Not by a checkpoint of step 0, which a caller may yet discard to start afresh.
        show = partial(show_data, is_new=max(Checkpoints(self._out).steps(), default=0) == 0)
        self._world.each(lambda: show(place(recipe, home), self._data, settings.train.seed, home))
        self._learner = Learner(recipe, settings, device, self._world)
        held_out = None if validation is None else _as_batches(validation)
        self._validator = Validator(
            self._learner, self._data, held_out, settings.validation.max_items
        )
        self._checkpointer = Checkpointer(
            self._out, self._learner, self._validator, settings.checkpoint.keep
        )
        self._evaluation = evaluation
        loggers = *trackers, *loggers_for(settings.log, self._out, settings.model_dump(mode="json"))
        self._callbacks = Callbacks(
            self._out,
            self._validator,
            self._checkpointer,
            evaluation,
            loggers,
            settings.preview.keep,
        )
        self._total: int | None = None
        self._seconds = 0.0
        self._saved: Progress | None = None
        self._deadline: Deadline | None = None
        self._planned = False

    def plan(self, *, spent: float = 0.0, head_start: float = 0.0) -> int | None:
        """Load the newest checkpoint, and give the length of the run in steps; None has no end.

        `fit` calls this itself. `spent` is how many seconds the caller took to get here, and
        `head_start` how many of a new run's own have gone to an earlier stage.
        """
        if self._planned:
            return self._total
        began, train, learner = time.monotonic(), self._settings.train, self._learner
        self._saved = saved = self._checkpointer.restore()
        self._seconds = saved.seconds if saved else head_start
        self._total = train.steps
        if train.epochs is not None:
            left = train.epochs * len(self._data) - learner.samples_seen
            self._total = learner.step + math.ceil(round(left / train.batch_size, 6))
        if saved is None and self._total is not None:
            learner.plan(self._total)
        self._compile()
        if train.minutes is not None:
            is_stored = saved is not None and saved.minutes == train.minutes
            # A short start-up counts towards the minutes; decoding a large dataset does not.
            self._total = saved.steps if saved and is_stored else self._time(began - min(spent, 10))
        self._planned = True
        return self._total

    def fit(self) -> None:
        """Train to the end. Raises `Interrupted` on a signal, and `Diverged` on lasting NaN."""
        total, learner = self.plan(), self._learner
        with self._training(), StopRequest() as request:
            if total is not None and learner.step >= total:
                self._checkpointer.export()
                self._checkpointer.prune(always=True)  # a kill may have come just before the end
                past = f" (past the {total} asked for)" if learner.step > total else ""
                notice(
                    f"This run is already finished, at step {learner.step}{past}. To extend it, "
                    f"give more: impasto resume {quoted(self._out)} train.steps={2 * learner.step}"
                )
                return
            self._begin()
            display = ProgressDisplay(shown=self._world.is_main)
            with closing(self._loader()) as loader, closing(self._callbacks), display:
                self._callbacks.open_loggers()
                self._loop(loader, request, display)
            with learner.layout.gathered(on_device=False):
                pass  # the caller's recipe is left with the trained weights
        skipped = f", with {learner.skipped} updates skipped" if learner.skipped else ""
        notice(f"Finished at step {learner.step}, after {duration(self._seconds)}{skipped}.")
        self._checkpointer.recommend_best()

    def _loop(self, loader: Loader, request: StopRequest, display: ProgressDisplay) -> None:
        learner, stopwatch = self._learner, Stopwatch()
        first = logged_step = learner.step
        seconds_before, logged_at, saved_at, skipped = self._seconds, 0.0, 0.0, learner.skipped
        while self._total is None or learner.step < self._total:
            began, batches, fetched = time.monotonic(), self._fetch(loader), time.monotonic()
            try:
                scheduled = learner.advance(batches, self._total)
            except MicroBatchTooLarge:
                self._lower_micro_batch(loader)
                continue
            if learner.step > first + 1:  # the first has started the workers
                self._callbacks.timed(fetched - began, time.monotonic() - began)
            if learner.skipped > skipped:
                skipped = learner.skipped
                self._check_streaks()
            self._checkpointer.prune()

            # Whatever depends on a clock or a signal is agreed on, so all processes act alike.
            now, done = stopwatch.lap(), learner.step - first
            signal_number, overdue, excess = self._world.largest(
                request.signal_number,
                now - saved_at > _SECONDS_BETWEEN_CHECKPOINTS,
                self._excess_steps(now, done),
            )
            self._seconds = seconds_before + now
            self._keep_to_time(excess)
            due = self._due(overdue=bool(overdue), must_save=bool(signal_number or excess))

            row = {}
            if due.log or due.validation or due.evaluation:
                row = self._row(scheduled, learner.step - logged_step, now - logged_at)
                logged_step, logged_at = learner.step, now
            self._callbacks.record(due, row, self._progress())
            saved_at = now if due.checkpoint else saved_at
            display.update(learner.step, self._total, now / done, row or None)
            if signal_number or learner.step == self._total:
                self._checkpointer.prune()
            if signal_number:
                raise Interrupted(signal_number, learner.step)

    def _fetch(self, loader: Loader) -> list[Batch]:
        """The next micro-batches. If the data cannot be read, save before stopping."""
        try:
            return next(loader)
        except Exception as error:
            if self._learner.is_between_steps and not has_lost_contact(error):
                self._checkpointer.checkpoint(self._progress())
                notice(f"Saved at step {self._learner.step}. The same command resumes.")
            raise

    def _lower_micro_batch(self, loader: Loader) -> None:
        learner = self._learner
        if (smaller := learner.smaller_micro_batch()) is None:
            raise failures.out_of_memory(learner, recomputes=self._settings.train.recompute)
        learner.divide(smaller)
        loader.rewind()
        self._say_lowered()

    def _say_lowered(self) -> None:
        learner = self._learner
        notice(
            f"{learner.device} ran out of memory, so the run goes on in micro-batches of "
            f"{learner.micro_batch_size}. The batch stays {learner.batch_size}."
        )

    def _due(self, *, overdue: bool, must_save: bool) -> Due:
        settings, step, total = self._settings, self._learner.step, self._total or 10**9
        steps_per_epoch = len(self._data) / settings.train.batch_size

        def due(interval: Interval, auto: int) -> bool:
            every = in_steps(interval, auto=auto, steps_per_epoch=steps_per_epoch)
            return every is not None and (step % every == 0 or step == total)

        def times(count: int) -> int:
            return min(5000, max(20, math.ceil(total / count)))

        def looks(count: int) -> int:
            affordable = 60 * (settings.train.minutes or math.inf) / _SECONDS_BETWEEN_LOOKS
            return times(max(1, int(min(count, affordable))))

        must_save |= step == total or (overdue and settings.checkpoint.every == "auto")
        return Due(
            log=step == total or due(settings.log.every, 10 if total <= 20_000 else 100),
            validation=self._validator.validates and due(settings.validation.every, looks(5)),
            evaluation=self._evaluation is not None and due(self._evaluation.every, looks(5)),
            preview=self._validator.previews and due(settings.preview.every, looks(4)),
            checkpoint=must_save or due(settings.checkpoint.every, times(10)),
        )

    def _row(self, scheduled: Mapping[str, float], steps: int, seconds: float) -> dict[str, float]:
        learner = self._learner
        return {
            "step": learner.step,
            "epoch": round(learner.samples_seen / len(self._data), 4),
            **learner.meter.take_means(self._world),
            **scheduled,
            "skipped": learner.skipped,
            "images_per_second": round(steps * learner.batch_size / max(seconds, 1e-9), 2),
        }

    def _progress(self) -> Progress:
        return Progress(self._total, self._settings.train.minutes, round(self._seconds, 3))

    def _begin(self) -> None:
        learner, world = self._learner, self._world
        self._callbacks.open()
        size = sum(p.numel() for p in learner.recipe.model.parameters()) / 1e6
        processes = f" x {world.size} processes" if world.size > 1 else ""
        notice(
            f"{f'Resuming from step {learner.step}' if self._saved else 'Starting'}: "
            f"{f'{self._total} steps in all' if self._total else 'until stopped'}, batch "
            f"{learner.batch_size}, {size:.2f} M parameters, {learner.device.type}{processes}, "
            f"{learner.precision}."
        )
        if self._saved and learner.is_lowered:
            self._say_lowered()
        is_measured = learner.may_measure_precision and learner.precision == "bf16"
        if is_measured and not cpu.has_bf16():
            warn("this run began in bf16, which is slow on this CPU. Give train.precision=fp32.")
        if self._settings.validation.every not in ("auto", None) and not self._validator.validates:
            warn("validation.every does nothing: there is no held-out data, or no `validate`.")
        for phase in learner.phases:
            if self._total is not None and phase.start >= self._total:
                warn(f"{phase.name!r} starts at step {phase.start}, which this run does not reach.")
        if self._saved == self._progress():
            self._checkpointer.export()  # a kill may have come between the checkpoint and the model
        else:
            # The length is stored before a step depends on it.
            self._checkpointer.save(self._progress())

    def _check_streaks(self) -> None:
        learner, limit = self._learner, self._settings.train.max_skipped
        phase, (length, start) = max(learner.streaks.items(), key=lambda item: item[1])
        is_unusual = learner.precision != "fp16"  # fp16 finds its loss scale by overflowing
        if is_unusual and learner.step == self._total:
            limit = min(limit, _STREAK_AT_THE_END)
        if length < limit:
            if is_unusual and length == 1:
                warn(f"step {learner.step} ({phase}) was skipped: its numbers were not finite.")
            return
        group = next(p.updates for p in learner.phases if p.name == phase)
        lower = f"optimizers.{group}.lr={learner.groups[group].settings.lr / 4:g}"
        self._checkpointer.roll_back()
        verdict = "is good" if learner.step < max(1, start) else "is the oldest that is left"
        raise Diverged(
            f"The loss or gradient of {phase!r} was not finite (NaN or infinity) {length} times in "
            f"a row, from step {start + 1}. The checkpoint of step {learner.step} {verdict}. Go on "
            f"from it with a lower rate: impasto resume {quoted(self._out)} {lower}\n"
            "If that does not help, try train.precision=fp32, look for NaN in the data, or find "
            "the operation with train.detect_anomaly=true."
        )

    def _time(self, began: float) -> int:
        """The length in steps of a run of `train.minutes`."""
        assert self._settings.train.minutes is not None
        seconds = 60 * self._settings.train.minutes - self._seconds
        if seconds <= 0:
            return self._learner.step
        paces, trial = None, min(max(2.0, seconds / 200), seconds / 25, 20)
        with self._training(), closing(self._loader()) as loader:
            while paces is None:
                try:
                    paces = calibrate(self._learner, loader, trial)
                except MicroBatchTooLarge:
                    self._lower_micro_batch(loader)
            if self._tries_bf16(seconds):
                paces = try_bf16(self._learner, loader, trial, paces)
        seconds -= min(self._world.gather(time.monotonic() - began)[0], seconds / 5)
        self._deadline = Deadline(seconds)
        seconds /= 1.03  # the rest goes on validation, previews and checkpoints
        if self._saved is None:
            return plan_for(self._learner, paces, seconds)
        return step_reached(paces, seconds)

    def _tries_bf16(self, seconds: float) -> bool:
        """Several processes do not, since one whose trial failed would leave the others waiting."""
        is_new_and_alone = self._saved is None and self._world.size == 1
        is_open = self._learner.may_measure_precision and seconds >= _SECONDS_THAT_REPAY_A_TRIAL
        return is_new_and_alone and is_open and cpu.has_bf16()

    def _excess_steps(self, elapsed: float, done: int) -> int:
        if self._deadline is None or self._total is None:
            return 0
        left = self._total - self._learner.step
        return left - self._deadline.steps_that_fit(elapsed, done, left)

    def _keep_to_time(self, excess: int) -> None:
        if excess and self._total is not None:
            self._total -= excess
            speed = "Slower" if excess > 0 else "Faster"
            notice(f"{speed} than calibrated: to keep to its time, the run ends at {self._total}.")

    def _compile(self) -> None:
        train, device = self._settings.train, self._learner.device
        choice = train.compile
        if choice == "auto":
            choice = tuning.repays_compiling(device, self._total, train.minutes)
        if not choice:
            return
        networks = nn.ModuleList(n for g in self._learner.groups.values() for n in g.networks)
        mode = "inductor" if choice is True else choice
        if mode == "cuda_graphs" and self._learner.in_lockstep:
            # A process that fails in a pass cannot fall back while the others wait inside theirs.
            notice("With sharding, or batch norm over several processes, there are no CUDA graphs.")
            mode = "inductor"
        try:
            self._learner.compiler = tuning.compile_in_place(networks, mode, device)
        except UserError as error:
            if self._saved is None:
                raise
            # The choice may have been automatic, and made on another machine.
            warn(f"the run goes on without compiling, more slowly. {error}")
        else:
            notice("Compiling the networks. The first steps can take minutes.")

    @contextmanager
    def _training(self) -> Iterator[None]:
        train, device = self._settings.train, self._learner.device
        with (
            best_effort_output(),
            naming_lost_contact(),
            forked(device),
            tuning.tuned(device, deterministic=train.deterministic),
            torch.autograd.set_detect_anomaly(train.detect_anomaly),
            self._learner.training(),
            failures.explained(self._learner, recomputes=train.recompute),
        ):
            yield

    def _loader(self) -> Loader:
        workers = self._settings.train.workers
        if workers == "auto":
            workers = automatic_workers(self._learner.device)
        return Loader(self._data, self._learner, workers)


def _as_batches(dataset: Any) -> Batches:
    return dataset if isinstance(dataset, Batches) else DatasetBatches(dataset)
