"""Data loading: each step's micro-batches for one process, prefetched by workers."""

import errno
import itertools
import multiprocessing
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from impasto.core.batches import Batches, unpacked
from impasto.core.errors import ImpastoError, UserError
from impasto.core.nested import to_device
from impasto.core.notices import warn_here
from impasto.core.phases import Batch
from impasto.engine.internals import stop_workers
from impasto.engine.learner import Learner
from impasto.engine.signals import StoppedWaiting, StopRequest, stop_signals

_DEATHS_AT_ONE_STEP = 3
# What PyTorch says when it cannot make or fill a file of shared memory.
_SIGNS_OF_SHARED_MEMORY = ("shared memory", "</torch_", "torch_shm_manager")


class _StepBatches(Dataset[Any]):
    """The micro-batches of each step, indexed by the number of examples seen before it."""

    def __init__(self, data: Batches, seed: int, slots: Sequence[range]) -> None:
        self.data = data
        self.seed = seed
        self.slots = slots

    def __getitem__(self, seen: int) -> list[Batch] | ImpastoError:
        positions = (range(seen + rows.start, seen + rows.stop) for rows in self.slots)
        try:
            return [self.data.packed(*self.data.order(self.seed, p)) for p in positions]
        except ImpastoError as error:
            return error  # raised in a worker, its message would be buried in a traceback


class _Packed:
    """Batches that a worker has pickled itself. Unpickling it gives those batches.

    Left to the worker's queue, the pickling happens in a thread that drops what it cannot pickle
    or fit into shared memory, and the trainer would wait for that batch for ever.
    """

    def __init__(self, batches: Any) -> None:
        try:
            self._content = bytes(ForkingPickler.dumps(batches))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            refusal = UserError(
                f"A loader worker cannot hand over a batch: {error}. Set train.workers=0, or let "
                "the dataset give tensors, numbers and strings."
            )
            self._content = pickle.dumps(refusal)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._content,)


class Loader:
    """An endless iterator over the micro-batches of the learner's coming steps, on its device.

    The data is a function of the position, so workers can be stopped and started at any time.
    """

    def __init__(
        self, data: Batches, learner: Learner, workers: int, request: StopRequest | None = None
    ) -> None:
        """With a `request`, a stop signal ends a wait for data, by raising `StoppedWaiting`."""
        self._data = data
        self._learner = learner
        self._request = request
        self.workers = workers
        """How many there are. It falls if their batches do not fit into shared memory."""
        self._has_warned = False
        self._seen = learner.samples_seen
        self._batches: Any = None
        self._processes: set[BaseProcess] = set()

    def __next__(self) -> list[Batch]:
        """Every process calls it. If one cannot read its data, all raise that error."""
        batches = []
        failure = None
        try:
            batches = self._read()
        except Exception as error:
            failure = error
        self._learner.world.share(failure)
        self._seen += self._learner.batch_size
        return list(unpacked(to_device(batches, self._learner.device)))

    def _read(self) -> list[Batch]:
        deaths = 0
        while deaths < _DEATHS_AT_ONE_STEP:
            try:
                outcome = self._receive()
            except StoppedWaiting:
                raise
            except Exception as error:
                if self.workers and _lacks_shared_memory(error):
                    self._halve_workers()
                    continue
                # A death shows in many ways, such as a broken connection to its shared memory.
                if not self._has_lost_a_worker():
                    raise
                statuses = self._end_workers()
                if sys.platform != "win32" and -signal.SIGBUS in statuses:
                    self._halve_workers()  # it has touched shared memory that was not there
                    continue
                deaths += 1
                if deaths < _DEATHS_AT_ONE_STEP:
                    warn_here("a loader worker has died. New ones go on from the same place.")
                continue
            if isinstance(outcome, ImpastoError):
                raise outcome
            return outcome
        cause = "perhaps for lack of memory"
        if _runs_the_script_again():
            cause = f'{cause}, or as the script lacks an `if __name__ == "__main__":` guard'
        raise ImpastoError(
            f"Loader workers have died {_DEATHS_AT_ONE_STEP} times at one step, {cause}. "
            "Resume with fewer, or train.workers=0."
        )

    def _receive(self) -> list[Batch] | ImpastoError:
        if self._batches is None:
            self._batches = self._start()
        receive = partial(next, self._batches)
        if self._request is not None and self._learner.is_between_steps:
            return self._request.wait_for(receive)
        return receive()

    def _halve_workers(self) -> None:
        self.close()
        if not self._has_warned:
            warn_here(
                f"shared memory has no room for the batches of {self.workers} loader workers, so "
                "the run goes on with fewer. In Docker, --shm-size=8g makes room."
            )
        self.workers = self.workers // 2
        self._has_warned = True

    def _start(self) -> Any:
        learner = self._learner
        steps = _StepBatches(self._data, learner.seed, list(learner.slots.values()))
        starts = itertools.count(self._seen, learner.batch_size)
        if not self.workers and learner.device.type != "cuda":
            return map(steps.__getitem__, starts)
        others = set(multiprocessing.active_children())
        try:
            with warnings.catch_warnings():
                # More workers than cores do no harm, as they mostly wait.
                warnings.filterwarnings("ignore", "This DataLoader will create")
                loader = DataLoader(
                    steps,
                    batch_size=None,
                    sampler=starts,
                    num_workers=self.workers,
                    collate_fn=_Packed if self.workers else _as_it_is,
                    pin_memory=learner.device.type == "cuda",
                    worker_init_fn=_leave_signals_to_the_trainer,
                    generator=torch.Generator(),  # or its iterator would draw from the global one
                )
                batches = iter(loader)
        finally:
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
        self._end_workers()

    def _end_workers(self) -> list[int | None]:
        """Stop the workers, and give their exit statuses."""
        if self._processes and self._batches is not None:
            stop_workers(self._batches)
        self._batches = None
        statuses = []
        # A traceback would keep them alive, and Python's exit would wait for them for ever.
        while self._processes:
            process = self._processes.pop()
            process.kill()
            process.join()
            statuses.append(process.exitcode)
        return statuses


def _lacks_shared_memory(error: Exception) -> bool:
    """Whether a batch, or the lock of a worker's queue, has found no room in shared memory."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.ENOSYS, errno.EROFS) and not error.filename
    return isinstance(error, RuntimeError) and any(
        sign in str(error) for sign in _SIGNS_OF_SHARED_MEMORY
    )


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
    """Remove PyTorch's handler of dead workers, which raises even halfway through an update."""
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        handler = signal.getsignal(signal.SIGCHLD)
        if getattr(handler, "__module__", "").startswith("torch."):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _leave_signals_to_the_trainer(_worker: int) -> None:
    """Ignore stop signals in a worker. They reach the whole job, and would spoil the save."""
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
