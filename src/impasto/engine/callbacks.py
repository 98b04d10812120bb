"""What runs between two steps: validation, previews, logging, health checks and checkpoints."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from impasto.core.batch_limits import NoRoom
from impasto.engine.checkpointer import Checkpointer, Criterion, Progress
from impasto.engine.health_checks import HealthChecks
from impasto.engine.loggers import Logger, Loggers, Record
from impasto.engine.metrics_file import MetricsFile
from impasto.engine.settings import Interval, TrainerSettings, in_steps
from impasto.engine.validator import Validator, no_room

_SECONDS_BETWEEN_LOOKS = 15  # validating and previewing more often would take much of a brief run
_WITHOUT_AN_END = 10**9


class Due(NamedTuple):
    """Which callbacks run at a step."""

    log: bool
    validation: bool
    evaluation: bool
    preview: bool
    checkpoint: bool


class Intervals(NamedTuple):
    """The intervals of a run. One that is None is never due."""

    settings: TrainerSettings
    steps_per_epoch: float
    validation: Interval
    evaluation: Interval
    preview: Interval

    def due(self, step: int, total: int | None, *, must_save: bool) -> Due:
        """What is due after `step`. The last step is always logged and saved."""
        settings = self.settings
        total = total or _WITHOUT_AN_END
        affordable = 60 * (settings.train.minutes or math.inf) / _SECONDS_BETWEEN_LOOKS

        def is_due(interval: Interval, auto: int) -> bool:
            every = in_steps(interval, auto=auto, steps_per_epoch=self.steps_per_epoch)
            return every is not None and (step % every == 0 or step == total)

        def times(count: int) -> int:
            return min(5000, max(20, math.ceil(total / count)))

        def looks(count: int) -> int:
            return times(max(1, int(min(count, affordable))))

        is_last = step == total
        return Due(
            log=is_last or is_due(settings.log.every, 10 if total <= 20_000 else 100),
            validation=is_due(self.validation, looks(5)),
            evaluation=is_due(self.evaluation, looks(5)),
            preview=is_due(self.preview, looks(4)),
            checkpoint=must_save or is_last or is_due(settings.checkpoint.every, times(10)),
        )


class Evaluation(NamedTuple):
    """Scores that come from outside the recipe."""

    every: Interval
    measure: Callable[[int], Mapping[str, float]]
    """The main process calls it with the step, and with the averaged model in place."""
    best: Criterion | None
    """It takes the place of the recipe's own."""


class Callbacks:
    """Runs what is due after a step. Every process calls each method; only the main one writes."""

    def __init__(
        self,
        folder: Path,
        validator: Validator,
        checkpointer: Checkpointer,
        evaluation: Evaluation | None,
        loggers: Sequence[Logger],
        previews_kept: int | None,
    ) -> None:
        self._previews_kept = previews_kept
        self._folder = folder
        self._validator = validator
        self._checkpointer = checkpointer
        self._learner = validator.learner
        self._evaluation = evaluation
        self._loggers = Loggers(loggers if self._learner.world.is_main else ())
        self._health: HealthChecks | None = None

    def open(self) -> None:
        """Get ready to go on from the learner's step."""
        learner = self._learner
        criterion = None
        if self._evaluation is not None and self._evaluation.best is not None:
            criterion = self._evaluation.best
        elif learner.recipe.score is not None:
            criterion = Criterion(f"validation/{learner.recipe.score}")
        self._checkpointer.open(criterion)

        def start_checks() -> None:
            rows = list(MetricsFile(self._folder).rows())
            self._health = HealthChecks(self._folder, learner.recipe, rows, learner.step)

        learner.world.on_main(start_checks)

    def open_loggers(self) -> None:
        self._loggers.open(self._learner.step)

    def close(self) -> None:
        self._loggers.close()

    def timed(self, waited: float, elapsed: float) -> None:
        if self._health is not None:
            self._health.timed(waited, elapsed)

    def record(self, due: Due, row: dict[str, float], progress: Progress) -> None:
        """Do what is due. `row` is the log's row, or empty if none is due; it gains the scores.

        The checkpoint comes last: if it exists, all else that belongs to its step does too.
        """
        validator = self._validator
        on_main = self._learner.world.on_main
        step = self._learner.step
        previews: dict[str, Path] = {}
        if any(due):
            on_main(self._checkpointer.require_in_place)
        if due.validation or due.evaluation or due.preview:
            with validator.exported():
                if due.validation:
                    row |= {f"validation/{k}": v for k, v in validator.validate().items()}
                if due.evaluation:
                    row |= {f"evaluation/{k}": v for k, v in on_main(self._evaluate).items()}
                self._checkpointer.offer_best(row)
                if due.preview:
                    previews |= on_main(lambda: validator.preview(self._folder / "previews"))
        if due.preview:
            previews |= validator.preview_live(self._folder / "previews")
            keep = self._previews_kept
            if keep is not None:
                on_main(lambda: thin_previews(self._folder / "previews", step, keep))
        if row:
            self._checkpointer.log(row, durable=due.checkpoint)
            on_main(partial(self._check_health, row))
        if any(due):
            histograms = validator.histograms if due.validation else {}
            self._loggers.write(Record(step, row, previews, histograms, due.checkpoint))
        if due.checkpoint:
            self._checkpointer.save(progress)

    def _check_health(self, row: Mapping[str, float]) -> None:
        assert self._health is not None
        self._health.logged(row, self._validator.omitted)

    def _evaluate(self) -> Mapping[str, float]:
        assert self._evaluation is not None
        validator = self._validator
        measure = partial(self._evaluation.measure, self._learner.step)
        try:
            scores = validator.in_memory("evaluation", measure)
        except NoRoom:
            validator.omitted["evaluation"] = no_room("evaluation")
            return {}
        except Exception as error:  # a score is not worth a run
            validator.omitted["evaluation"] = f"there is no evaluation: {error}"
            return {}
        validator.omitted.pop("evaluation", None)
        return scores


def thin_previews(folder: Path, step: int, keep: int) -> None:
    """Delete previews up to `step` until those of `keep` steps are left, evenly spread."""
    files = defaultdict(list)
    for path in folder.glob("*.png"):
        match = re.fullmatch(r".+-(\d{8,})", path.stem)
        if match and int(match[1]) <= step:
            files[int(match[1])].append(path)
    steps = sorted(files)
    while len(steps) > keep:
        crowded = min(range(1, len(steps) - 1), key=lambda i: steps[i + 1] - steps[i - 1])
        for path in files[steps.pop(crowded)]:
            with suppress(PermissionError):  # on Windows, while a viewer has it open
                path.unlink(missing_ok=True)
