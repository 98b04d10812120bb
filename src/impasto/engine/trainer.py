"""The training loop."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from impasto.core.batches import as_batches
from impasto.core.devices import choose_device, place
from impasto.core.errors import Interrupted, UserError
from impasto.core.notices import best_effort_output, notice, warn
from impasto.core.phases import Batch
from impasto.core.recipe import Recipe
from impasto.core.seeds import CPU, forked
from impasto.core.settings import nest, validate
from impasto.engine import announcements, cpu, failures, tuning
from impasto.engine.callbacks import Callbacks, Evaluation, Intervals
from impasto.engine.checkpointer import Checkpointer, Progress
from impasto.engine.checkpoints import Checkpoints
from impasto.engine.clock import Deadline, calibrate, plan_for, step_reached, try_bf16
from impasto.engine.distributed.parallel import has_lost_contact, join, naming_lost_contact
from impasto.engine.failure_file import clear_failure, record_failure
from impasto.engine.learner import Learner, MicroBatchTooLarge
from impasto.engine.loader import Loader, automatic_workers
from impasto.engine.loggers import Logger, loggers_for
from impasto.engine.progress_display import ProgressDisplay
from impasto.engine.settings import TrainerSettings
from impasto.engine.signals import StoppedWaiting, StopRequest
from impasto.engine.starting import compile_networks, show_data
from impasto.engine.stopwatch import Stopwatch
from impasto.engine.validator import Validator

_SECONDS_BETWEEN_CHECKPOINTS = 600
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
        self._settings = settings
        self._out = Path(out)
        if settings.train.deterministic:
            tuning.make_cublas_deterministic()
        device = choose_device(settings.train.device)
        self._world = join(device)
        self._data = as_batches(dataset)
        # A model that needs sharding may not fit on the device as it is.
        home = CPU if settings.train.shard and self._world.size > 1 else device
        # Not by a checkpoint of step 0, which a caller may yet discard to start afresh.
        show = partial(show_data, is_new=Checkpoints(self._out).newest_step() == 0)
        self._world.each(lambda: show(place(recipe, home), self._data, settings.train.seed, home))
        self._learner = Learner(recipe, settings, device, self._world)
        held_out = None if validation is None else as_batches(validation)
        self._validator = Validator(
            self._learner, self._data, held_out, settings.validation.max_items
        )
        self._checkpointer = Checkpointer(
            self._out, self._learner, self._validator, settings.checkpoint.keep
        )
        self._intervals = Intervals(
            settings,
            steps_per_epoch=len(self._data) / settings.train.batch_size,
            validation=settings.validation.every if self._validator.validates else None,
            evaluation=None if evaluation is None else evaluation.every,
            preview=settings.preview.every if self._validator.previews else None,
        )
        workers = settings.train.workers
        self._workers = automatic_workers(device) if workers == "auto" else workers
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
        self._is_prepared = False
        self._was_cut = False

    def prepare(self, *, spent: float = 0.0, head_start: float = 0.0) -> None:
        """Load the newest checkpoint, and settle the length of the run.

        `fit` calls this itself. `spent` is how many seconds the caller took to get here, and
        `head_start` how many of a new run's own have gone to an earlier stage.
        """
        if not self._is_prepared:
            with Stopwatch() as stopwatch:
                self._prepare(stopwatch, spent, head_start)
            self._is_prepared = True

    @property
    def total_steps(self) -> int | None:
        """The length of the run, or None if it has no end. It calls `prepare`."""
        self.prepare()
        return self._total

    @property
    def is_finished(self) -> bool:
        """Whether the run has no step left to train. It calls `prepare`."""
        total = self.total_steps
        return total is not None and self._learner.step >= total

    def _prepare(self, stopwatch: Stopwatch, spent: float, head_start: float) -> None:
        train = self._settings.train
        learner = self._learner
        self._saved = saved = self._checkpointer.restore()
        self._seconds = saved.seconds if saved else head_start
        self._total = train.steps
        if train.epochs is not None:
            left = train.epochs * len(self._data) - learner.samples_seen
            self._total = learner.step + math.ceil(round(left / train.batch_size, 6))
        if saved is None and self._total is not None:
            learner.plan(self._total)
        if train.minutes is not None and saved is not None and saved.minutes == train.minutes:
            self._total = saved.steps
        if self._total is None or learner.step < self._total:
            compile_networks(learner, train, self._total, is_resumed=saved is not None)
        if train.minutes is not None and self._total is None:
            # A short start-up counts towards the minutes; decoding a large dataset does not.
            self._total = self._time(stopwatch, min(spent, 10))

    def fit(self, *, stage: str | None = None) -> None:
        """Train to the end. Raises `Interrupted` on a signal, and `Diverged` on lasting NaN.

        `stage` names what is trained, if the caller goes on to train something else. No message
        then calls the run finished.
        """
        is_finished = self.is_finished
        learner = self._learner
        with self._training(), StopRequest() as request:
            if is_finished:
                self._bring_files_up_to_date()
                self._checkpointer.forget_later_rows()
                self._checkpointer.prune(always=True)  # a kill may have come just before the end
                self._world.on_main(partial(clear_failure, self._out))
                if stage is None:
                    announcements.already_finished(self._out, learner.step, self._total)
                return
            # The loggers close last, so that the report has the failure.
            with closing(self._callbacks), self._recording_failure():
                self._begin()
                display = ProgressDisplay(shown=self._world.is_main)
                with self._loading(request) as loader, display, Stopwatch() as stopwatch:
                    self._loop(loader, request, display, stopwatch)
            with learner.layout.gathered(on_device=False):
                pass  # the caller's recipe is left with the trained weights
        announcements.end(learner, self._seconds, stage)
        if stage is None:
            self._checkpointer.recommend_best()

    def _loop(
        self, loader: Loader, request: StopRequest, display: ProgressDisplay, stopwatch: Stopwatch
    ) -> None:
        learner = self._learner
        first = logged_step = learner.step
        logged_at = saved_at = 0.0
        seconds_before = self._seconds
        skipped = learner.skipped
        saves_by_clock = self._settings.checkpoint.every == "auto"
        while self._total is None or learner.step < self._total:
            began = stopwatch.seconds()
            batches = self._fetch(loader)
            fetched = stopwatch.seconds()
            try:
                scheduled = learner.advance(batches, self._total)
            except MicroBatchTooLarge:
                self._lower_micro_batch(loader)
                continue
            now = stopwatch.seconds()
            done = learner.step - first
            if done > 1:  # the first has started the workers
                self._callbacks.timed(fetched - began, now - began)
            if learner.skipped > skipped:
                self._check_streaks(is_first=not skipped)
                skipped = learner.skipped
            self._checkpointer.prune()

            # Whatever depends on a clock or a signal is agreed on, so all processes act alike.
            # The longest run wins: a process cannot tell that another one was paused.
            signal_number, is_overdue, change = self._world.largest(
                request.signal_number,
                saves_by_clock and now - saved_at > _SECONDS_BETWEEN_CHECKPOINTS,
                self._change_of_length(now, done),
            )
            self._seconds = seconds_before + now
            self._keep_to_time(change)
            must_save = bool(signal_number or is_overdue or change)
            due = self._intervals.due(learner.step, self._total, must_save=must_save)

            row = {}
            if due.log or due.validation or due.evaluation:
                row = self._row(scheduled, learner.step - logged_step, now - logged_at)
                logged_step, logged_at = learner.step, now
            self._callbacks.record(due, row, self._progress())
            if due.checkpoint:
                saved_at = now
            display.update(learner.step, self._total, now / done, row or None)
            if signal_number or learner.step == self._total:
                self._checkpointer.prune()
            if signal_number:
                raise Interrupted(signal_number, learner.step)

    def _fetch(self, loader: Loader) -> list[Batch]:
        """The next micro-batches. If an error or a signal comes first, save before stopping."""
        try:
            return next(loader)
        except Exception as error:
            if not self._learner.is_between_steps or has_lost_contact(error):
                raise
            if isinstance(error, StoppedWaiting):
                self._checkpointer.save(self._progress())
                raise Interrupted(error.signal_number, self._learner.step) from None
            self._checkpointer.checkpoint(self._progress())
            notice(f"Saved at step {self._learner.step}. The same command resumes.")
            raise

    def _lower_micro_batch(self, loader: Loader) -> None:
        learner = self._learner
        smaller = learner.smaller_micro_batch()
        if smaller is None:
            raise failures.out_of_memory(learner, recomputes=self._settings.train.recompute)
        learner.divide(smaller)
        loader.rewind()
        announcements.lowered_micro_batch(learner)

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
        saved = self._saved
        if saved is not None and saved.steps is not None:
            # First of all: the save below makes the run unfinished, and replaces model/.
            self._checkpointer.keep_finished(saved.steps)
        self._callbacks.open()
        is_resumed = saved is not None
        is_timed = self._deadline is not None
        announcements.start(self._learner, self._total, is_resumed=is_resumed, is_timed=is_timed)
        if self._settings.validation.every not in ("auto", None) and not self._validator.validates:
            warn("validation.every does nothing: there is no held-out data, or no `validate`.")
        # The length is stored before a step depends on it.
        if saved is None:
            self._checkpointer.save(self._progress())
        else:
            self._bring_files_up_to_date()
        self._world.on_main(partial(clear_failure, self._out))
        self._callbacks.open_loggers()

    def _bring_files_up_to_date(self) -> None:
        """Store a new length unless it is past, and mend what a kill may have left of model/."""
        is_past = self.is_finished and self._settings.train.steps != self._learner.step
        if self._saved is not None and self._saved.steps != self._total and not is_past:
            self._checkpointer.store_length(self._progress())
        self._checkpointer.repair_model()

    def _check_streaks(self, *, is_first: bool) -> None:
        """Stop if too many updates in a row were skipped. Only the first skip gets a warning."""
        learner = self._learner
        limit = self._settings.train.max_skipped
        phase, (length, start) = max(learner.streaks.items(), key=lambda item: item[1])
        is_unusual = learner.precision != "fp16"  # fp16 finds its loss scale by overflowing
        if is_unusual and learner.step == self._total:
            limit = min(limit, _STREAK_AT_THE_END, learner.step)
        if length >= limit:
            self._checkpointer.roll_back()
            is_new_length = self._saved is not None and self._saved.steps != self._total
            resume = failures.command_to_resume(self._out, self._settings.train, is_new_length)
            raise failures.diverged(learner, resume, phase, length, start)
        if is_unusual and is_first:
            warn(f"step {learner.step} ({phase}) was skipped: its numbers were not finite.")

    def _time(self, stopwatch: Stopwatch, spent: float) -> int:
        """The length in steps of a run of `train.minutes`, of which start-up has `spent` some."""
        assert self._settings.train.minutes is not None
        seconds = 60 * self._settings.train.minutes - self._seconds
        if seconds <= 0:
            return self._learner.step
        paces = None
        trial = min(max(2.0, seconds / 200), seconds / 25, 20)
        with self._training(), self._loading() as loader:
            while paces is None:
                try:
                    paces = calibrate(self._learner, loader, trial)
                except MicroBatchTooLarge:
                    self._lower_micro_batch(loader)
            if self._tries_bf16(seconds):
                paces = try_bf16(self._learner, loader, trial, paces)
        seconds -= min(self._world.gather(spent + stopwatch.seconds())[0], seconds / 5)
        self._deadline = Deadline(seconds)
        seconds /= 1.03  # the rest goes on validation, previews and checkpoints
        if self._saved is None:
            return plan_for(self._learner, paces, seconds)
        return step_reached(paces, seconds)

    def _tries_bf16(self, seconds: float) -> bool:
        """Whether to time bf16 too. Of several processes, one that failed would stall the rest."""
        is_new_and_alone = self._saved is None and self._world.size == 1
        is_open = self._learner.may_measure_precision and seconds >= _SECONDS_THAT_REPAY_A_TRIAL
        return is_new_and_alone and is_open and cpu.has_bf16()

    def _change_of_length(self, elapsed: float, done: int) -> int:
        if self._deadline is None or self._total is None:
            return 0
        left = self._total - self._learner.step
        return self._deadline.steps_that_fit(elapsed, done, left) - left

    def _keep_to_time(self, change: int) -> None:
        if self._total is not None:
            self._total += change
        if change < 0 and not self._was_cut:
            self._was_cut = True
            notice("Slower than calibrated: to keep to its time, the run takes fewer steps.")

    @contextmanager
    def _training(self) -> Iterator[None]:
        train = self._settings.train
        device = self._learner.device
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

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            recomputes = self._settings.train.recompute
            with naming_lost_contact(), failures.explained(self._learner, recomputes=recomputes):
                yield
        except BaseException as error:
            if self._world.is_main:
                self._checkpointer.undo_unused_length()
                if isinstance(error, Exception):
                    record_failure(self._out, error)
            raise

    @contextmanager
    def _loading(self, request: StopRequest | None = None) -> Iterator[Loader]:
        with closing(Loader(self._data, self._learner, self._workers, request)) as loader:
            yield loader
            self._workers = loader.workers
