"""Runs whose length is given in minutes."""

import copy
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator

from torch import Tensor

from impasto.core.recipe import Batch
from impasto.engine.learner import Learner


def calibrate(learner: Learner, stream: Iterator[list[Batch]], seconds: float) -> float:
    """Seconds per step, from about `seconds` of real updates, which are then undone.

    Phases are timed one by one and weighted by their cadence, so a rare one counts as well.
    """
    before = copy.deepcopy(learner.state_dict())
    learner.schedule(None)
    times: dict[str, list[float]] = defaultdict(list)
    rounds, deadline = 0, 0.0
    while learner.world.largest(rounds < 3 or time.monotonic() < deadline)[0]:
        start = time.perf_counter()
        batches = next(stream)
        times[""].append(time.perf_counter() - start)
        kept: list[dict[str, Tensor]] = [{} for _ in batches]
        for phase in learner.phases:
            start = time.perf_counter()
            learner.update(phase, batches, kept)
            times[phase.name].append((time.perf_counter() - start) / phase.every)
        rounds += 1
        if rounds == 1:  # that one compiled, allocated and started the workers
            times.clear()
            deadline = time.monotonic() + seconds
    learner.load_state_dict(before)
    return max(learner.world.gather(sum(map(statistics.median, times.values()))))


class Deadline:
    """Keeps a timed run to its time when the machine turns out slower than it was calibrated."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._slack = max(4.0, 0.005 * seconds)

    def steps_that_fit(self, elapsed: float, done: int, left: int) -> int:
        """`left`, or fewer. It waits for half of the time, so that a brief stall cuts nothing."""
        pace = elapsed / done
        if elapsed < self.seconds / 2 or elapsed + left * pace <= self.seconds + self._slack:
            return left
        return min(left, max(1, int((self.seconds - elapsed) / pace)))
