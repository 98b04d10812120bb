"""All that is written between two steps: scores, previews, the log, warnings and checkpoints."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from impasto.core.notices import warn
from impasto.engine.checkpointer import Checkpointer, Criterion, Progress
from impasto.engine.health_checks import HealthChecks
from impasto.engine.loggers import Logger, Loggers, Record
from impasto.engine.settings import Interval
from impasto.engine.validator import Validator
from impasto.engine.writers import MetricsFile


class Due(NamedTuple):
    log: bool
    validation: bool
    evaluation: bool
    preview: bool
    checkpoint: bool


class Evaluation(NamedTuple):
    """Scores that come from outside the recipe."""

    every: Interval
    measure: Callable[[int], Mapping[str, float]]
    """The main process calls it with the step, and with the averaged model in place."""
    best: Criterion | None
    """It takes the place of the recipe's own."""


class Callbacks:
    """Every process calls each method; only the main one writes."""

    def __init__(
        self,
        folder: Path,
        observer: Validator,
        store: Checkpointer,
        evaluation: Evaluation | None,
        trackers: Sequence[Logger],
        previews_kept: int | None,
    ) -> None:
        self._previews_kept = previews_kept
        self._folder, self._observer, self._store = folder, observer, store
        self._learner, self._evaluation = observer.learner, evaluation
        self._trackers = Loggers(trackers if self._learner.world.is_main else ())
        self._watch: HealthChecks | None = None

    def open(self) -> None:
        """Get ready to go on from the learner's step."""
        learner, score = self._learner, self._learner.recipe.score
        own = None if score is None else Criterion(f"validation/{score}")
        self._store.open((self._evaluation and self._evaluation.best) or own)

        def watch() -> None:
            rows = list(MetricsFile(self._folder).rows())
            self._watch = HealthChecks(self._folder, learner.recipe, rows, learner.step)

        learner.world.on_main(watch)

    def start_trackers(self) -> None:
        self._trackers.open(self._learner.step)

    def close(self) -> None:
        self._trackers.close()

    def timed(self, waited: float, elapsed: float) -> None:
        if self._watch is not None:
            self._watch.timed(waited, elapsed)

    def record(self, due: Due, row: dict[str, float], progress: Progress) -> None:
        """`row` is empty if none is due, and gains the scores.

        The checkpoint comes last: if it exists, all else that belongs to its step does too.
        """
        observer, on_main, step = self._observer, self._learner.world.on_main, self._learner.step
        previews: dict[str, Path] = {}
        if any(due):
            on_main(self._store.require_in_place)
        if due.validation or due.evaluation or due.preview:
            with observer.exported():
                if due.validation:
                    row |= {f"validation/{k}": v for k, v in observer.validate().items()}
                if due.evaluation:
                    row |= {f"evaluation/{k}": v for k, v in on_main(self._evaluate).items()}
                self._store.offer_best(row)
                if due.preview:
                    previews |= on_main(lambda: observer.preview(self._folder / "previews"))
        if due.preview:
            previews |= observer.preview_live(self._folder / "previews")
            if (keep := self._previews_kept) is not None:
                on_main(lambda: thin_previews(self._folder / "previews", step, keep))
        if row:
            self._store.log(row, durable=due.checkpoint)
            on_main(lambda: self._watch.logged(row) if self._watch else None)
        if any(due):
            histograms = observer.histograms if due.validation else {}
            self._trackers.write(Record(step, row, previews, histograms, due.checkpoint))
        if due.checkpoint:
            self._store.save(progress)

    def _evaluate(self) -> Mapping[str, float]:
        assert self._evaluation is not None
        try:
            return self._evaluation.measure(self._learner.step)
        except Exception as error:  # a score is not worth a run
            warn(f"no evaluation at step {self._learner.step}: {error}")
            return {}


def thin_previews(folder: Path, step: int, keep: int) -> None:
    """Of the steps up to `step`, keep the first, the last, and others as evenly as can be."""
    files = defaultdict(list)
    for path in folder.glob("*.png"):
        if (match := re.fullmatch(r".+-(\d{8,})", path.stem)) and int(match[1]) <= step:
            files[int(match[1])].append(path)
    steps = sorted(files)
    while len(steps) > keep:
        crowded = min(range(1, len(steps) - 1), key=lambda i: steps[i + 1] - steps[i - 1])
        for path in files[steps.pop(crowded)]:
            path.unlink(missing_ok=True)
