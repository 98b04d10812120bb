"""Which of logging, validation, evaluation, previews and checkpoints are due at a step."""

import math
from typing import NamedTuple

from impasto.engine.settings import Interval, TrainerSettings, in_steps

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
        settings, total = self.settings, total or _WITHOUT_AN_END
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
