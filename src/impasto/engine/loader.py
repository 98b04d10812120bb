"""Data loading: each step's micro-batches for one process, prefetched by workers."""

import itertools
import multiprocessing
import signal
import sys
import threading
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from impasto.core.batches import Batches
from impasto.core.errors import ImpastoError
from impasto.core.nested import to_device
from impasto.core.notices import warn_here
from impasto.core.recipe import Batch
from impasto.engine.internals import stop_workers
from impasto.engine.learner import Learner
from impasto.engine.signals import stop_signals

_DEATHS_AT_ONE_STEP = 3


class _StepBatches(Dataset[Any]):
    """The micro-batches of each step, indexed by the number of examples seen before it."""

    def __init__(self, data: Batches, seed: int, slots: Sequence[range]) -> None:
        self.data, self.seed, self.slots = data, seed, slots

    def __getitem__(self, seen: int) -> list[Batch] | ImpastoError:
        positions = (range(seen + rows.start, seen + rows.stop) for rows in self.slots)
        try:
            return [self.data.batch(*self.data.order(self.seed, p)) for p in positions]
        except ImpastoError as error:
            return error  # raised in a worker, its message would be buried in a traceback


class Loader:
    """An endless iterator over the micro-batches of the learner's coming steps, on its device.

    The data is a function of the position, so workers can be stopped and started at any time.
    """

    def __init__(self, data: Batches, learner: Learner, workers: int) -> None:
        self._data, self._learner, self._workers = data, learner, workers
        self._seen = learner.samples_seen
        self._batches: Any = None
        self._processes: set[BaseProcess] = set()

    def __next__(self) -> list[Batch]:
        """Every process calls it. If one cannot read its data, all raise that error."""
        batches, failure = [], None
        try:
            batches = self._read()
        except Exception as error:
            failure = error
        self._learner.world.share(failure)
        self._seen += self._learner.batch_size
        return to_device(batches, self._learner.device)

    def _read(self) -> list[Batch]:
        for deaths in range(1, _DEATHS_AT_ONE_STEP + 1):
            self._batches = self._start() if self._batches is None else self._batches
            try:
                outcome = next(self._batches)
            except Exception:
                # A death shows in many ways, such as a broken connection to its shared memory.
                if not self._has_lost_a_worker():
                    raise
                self.close()
                if deaths < _DEATHS_AT_ONE_STEP:
                    warn_here("a loader worker has died. New ones go on from the same place.")
                continue
            if isinstance(outcome, ImpastoError):
                raise outcome
            return outcome
        cause = "perhaps for lack of memory or of shared memory (/dev/shm)"
        if _runs_the_script_again():
            cause = f'{cause}, or as the script lacks an `if __name__ == "__main__":` guard'
        raise ImpastoError(
            f"Loader workers have died {_DEATHS_AT_ONE_STEP} times at one step, {cause}. "
            "Resume with fewer, or train.workers=0."
        )

    def _start(self) -> Any:
        learner = self._learner
        steps = _StepBatches(self._data, learner.seed, list(learner.slots.values()))
        starts = itertools.count(self._seen, learner.batch_size)
        if not self._workers and learner.device.type != "cuda":
            return map(steps.__getitem__, starts)
        loader = DataLoader(
            steps,
            batch_size=None,
            sampler=starts,
            num_workers=self._workers,
            collate_fn=_as_it_is,
            pin_memory=learner.device.type == "cuda",
            worker_init_fn=_leave_signals_to_the_trainer,
            generator=torch.Generator(),  # or its iterator would draw from the global one
        )
        others = set(multiprocessing.active_children())
        batches = iter(loader)
        self._processes = set(multiprocessing.active_children()) - others
        _ignore_deaths_between_batches()
        return batches

    def _has_lost_a_worker(self) -> bool:
        sentinels = [process.sentinel for process in self._processes]
        return bool(sentinels and wait(sentinels, timeout=0.5))

    def rewind(self) -> None:
        """Go on from the learner's step, in the micro-batches that it has now."""
        self.close()
        self._seen = self._learner.samples_seen

    def close(self) -> None:
        if self._processes:
            stop_workers(self._batches)
        self._batches = None
        # A traceback would keep them alive, and Python's exit would wait for them for ever.
        while self._processes:
            process = self._processes.pop()
            process.kill()
            process.join()


def automatic_workers(device: torch.device) -> int:
    return 4 if device.type == "cuda" and not _runs_the_script_again() else 0


def _runs_the_script_again() -> bool:
    """Whether a worker would import a main module that may train again, or that it cannot import.

    Workers are forked only on Linux before Python 3.14. Our own command is safe to import, and so
    is a script that has started this very process.
    """
    default = multiprocessing.get_all_start_methods()[0]
    is_forked = (multiprocessing.get_start_method(allow_none=True) or default) == "fork"
    package = getattr(sys.modules["__main__"], "__package__", None)
    is_ours = "impasto" in (package, Path(sys.argv[0]).stem)
    return not (is_forked or is_ours or multiprocessing.parent_process())


def _as_it_is(batches: Any) -> Any:
    return batches


def _ignore_deaths_between_batches() -> None:
    """PyTorch's handler raises wherever the program is, even halfway through an update."""
    if hasattr(signal, "SIGCHLD") and threading.current_thread() is threading.main_thread():
        handler = signal.getsignal(signal.SIGCHLD)
        if getattr(handler, "__module__", "").startswith("torch."):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _leave_signals_to_the_trainer(_worker: int) -> None:
    """A stop signal reaches every process of the job, and a dead worker would spoil the save."""
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
