"""The stream of micro-batches for one process."""

import itertools
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from impasto.core.batches import Batches, data_order
from impasto.core.nested import to_device
from impasto.core.recipe import Batch
from impasto.engine.learner import Learner


class _StepBatches(Dataset[list[Batch]]):
    """Indexed by the number of examples seen before a step."""

    def __init__(self, data: Batches, seed: int, slots: Sequence[range]) -> None:
        self.data, self.seed, self.slots = data, seed, slots

    def __getitem__(self, seen: int) -> list[Batch]:
        positions = (range(seen + rows.start, seen + rows.stop) for rows in self.slots)
        return [self.data.batch(*data_order(self.seed, len(self.data), p)) for p in positions]


@contextmanager
def micro_batches(data: Batches, learner: Learner, workers: int) -> Iterator[Iterator[list[Batch]]]:
    """For each step from the learner's next one, without end: its micro-batches, on its device."""
    steps = _StepBatches(data, learner.seed, list(learner.slots.values()))
    starts = itertools.count(learner.samples_seen, learner.batch_size)

    batches: Any = map(steps.__getitem__, starts)
    if workers or learner.device.type == "cuda":
        loader = DataLoader(
            steps,
            batch_size=None,
            sampler=starts,
            num_workers=workers,
            collate_fn=_as_it_is,
            pin_memory=learner.device.type == "cuda",
            worker_init_fn=_leave_signals_to_the_trainer,
            generator=torch.Generator(),  # or its iterator would draw from the global one
        )
        batches = iter(loader)
    try:
        yield (to_device(batch, learner.device) for batch in batches)
    finally:
        if workers:
            # A traceback would keep them alive, and Python's exit would wait for them for ever.
            batches._shutdown_workers()


def _as_it_is(batches: Any) -> Any:
    return batches


def _leave_signals_to_the_trainer(_worker: int) -> None:
    """Ctrl-C and a scheduler's SIGTERM reach every process; a dead worker would spoil the save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
