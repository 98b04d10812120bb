"""Timed runs: measuring the speed, turning minutes into steps, and keeping to the deadline."""

import copy
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping

from impasto.core.notices import notice, warn
from impasto.engine.compiler import reason_of
from impasto.engine.learner import Learner, MicroBatchTooLarge
from impasto.engine.loader import Loader
from impasto.engine.stopwatch import Stopwatch

_GAIN_THAT_REPAYS_BF16 = 1.2  # less may be noise, and is not worth the coarser rounding


def calibrate(learner: Learner, loader: Loader, seconds: float) -> dict[int, float]:
    """Seconds per step from now on, and from each later step at which a phase starts or stops.

    They come from about `seconds` of real updates, which are then undone.
    """
    before = copy.deepcopy(learner.state_dict())
    steps = _edges(learner)
    paces = {}
    try:
        with Stopwatch() as stopwatch:
            for step in steps:
                learner.step = step
                paces[step] = _pace(learner, loader, stopwatch, seconds / len(steps))
    finally:
        learner.load_state_dict(before)
    return paces


def try_bf16(
    learner: Learner, loader: Loader, seconds: float, paces: dict[int, float]
) -> dict[int, float]:
    """Calibrate in bf16 too, and keep that if it clearly beats `paces`. Gives the winner's."""
    learner.measured_precision = "bf16"
    try:
        in_bf16 = calibrate(learner, loader, seconds)
    except (RuntimeError, TypeError, MicroBatchTooLarge) as error:
        learner.end_phase(applied=False)
        warn(f"a trial in bf16 has failed ({reason_of(error) or 'out of memory'}). Using fp32.")
        in_bf16 = {0: math.inf}
    gain = sum(paces.values()) / sum(in_bf16.values())
    if 0 < gain < _GAIN_THAT_REPAYS_BF16:  # another program may have started between the two
        learner.measured_precision = "fp32"
        gain = sum(calibrate(learner, loader, seconds).values()) / sum(in_bf16.values())
    learner.measured_precision = "bf16" if gain >= _GAIN_THAT_REPAYS_BF16 else "fp32"
    if learner.measured_precision == "fp32":
        return paces
    notice(f"bf16 is {gain:.1f} times as fast on this CPU. train.precision=fp32 declines it.")
    return in_bf16


def _edges(learner: Learner) -> list[int]:
    """The learner's step, and each later one at which a phase starts or stops."""
    edges = (edge for phase in learner.phases for edge in (phase.start, phase.stop or 0))
    return sorted({learner.step, *(edge for edge in edges if edge > learner.step)})


def plan_for(learner: Learner, paces: Mapping[int, float], seconds: float) -> int:
    """The length of a new run, whose phases may start at a share of that very length."""
    for _ in range(4):
        steps = step_reached(paces, seconds)
        learner.plan(steps)
        paces = dict(zip(_edges(learner), paces.values(), strict=False))
    return steps


def _pace(learner: Learner, loader: Loader, stopwatch: Stopwatch, seconds: float) -> float:
    """Seconds per step. Each phase is timed on its own, so that a rare one counts as well."""
    learner.schedule(None)
    times: dict[str, list[float]] = defaultdict(list)
    rounds = 0
    deadline = 0.0
    (warm_up,) = learner.world.largest(learner.warm_up_steps)
    while learner.world.largest(rounds < warm_up + 2 or stopwatch.seconds() < deadline)[0]:
        start = stopwatch.seconds()
        batches = next(loader)
        times[""].append(stopwatch.seconds() - start)
        kept = learner.begin_step(batches)
        for phase in learner.phases:
            if phase.running(learner.step):
                start = stopwatch.seconds()
                learner.update(phase, batches, kept)
                times[phase.name].append((stopwatch.seconds() - start) / phase.every)
        rounds += 1
        if rounds == warm_up:
            times.clear()
            deadline = stopwatch.seconds() + seconds
    return max(learner.world.gather(sum(map(statistics.median, times.values()))))


def step_reached(paces: Mapping[int, float], seconds: float) -> int:
    """Where a run at the paces of `calibrate` stands after `seconds`: at least one step on."""
    for (start, pace), stop in zip(paces.items(), [*list(paces)[1:], math.inf], strict=True):
        if (stop - start) * pace > seconds:
            break
        seconds -= (stop - start) * pace
    return max(min(paces) + 1, start + round(seconds / pace))


class Deadline:
    """Keeps a timed run to its time when the machine's speed turns out other than calibrated."""

    SLACK_SECONDS = 4

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._chances_to_grow = [0.2, 0.33]
        """Shares of the time. Each change of the length costs a checkpoint, so there are few."""

    def steps_that_fit(self, elapsed: float, done: int, left: int) -> int:
        """How many of the `left` steps, or how many more, to take after `done` in `elapsed` s.

        A run grows early, before its rate has begun to fall. It shrinks only in its second half,
        so that a brief stall cuts nothing.
        """
        if elapsed <= 0:
            return left
        pace = elapsed / done
        spare = self.seconds - elapsed
        share = elapsed / self.seconds
        unused = spare - left * pace
        fitting = max(1, int(0.99 * spare / pace))  # the margin keeps cuts rare
        if share >= 0.5:
            return min(left, fitting) if unused < -self.SLACK_SECONDS else left
        if self._chances_to_grow and share >= self._chances_to_grow[0]:
            del self._chances_to_grow[0]
            if unused > max(self.SLACK_SECONDS, 0.05 * self.seconds):
                return max(left, fitting)
        return left
