"""A clock that stands still while the process does."""

import threading
import time
from typing import Self

import torch

_TICK_SECONDS = 0.05
# A container's CPU quota holds a process for up to 0.1 s at a time. That is a slow machine.
_SHORTEST_PAUSE_SECONDS = 0.25


class Stopwatch:
    """Counts the seconds for which the process has run since it was entered.

    A thread reads the clock twenty times a second, however long a step or a save takes. A gap
    between two readings is therefore a pause: Ctrl-Z, a closed lid, or a scheduler's doing.
    """

    def __enter__(self) -> Self:
        self._elapsed = 0.0
        self._wall, self._cpu = time.perf_counter(), time.process_time()
        self._cores = torch.get_num_threads()
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._tick, name="stopwatch", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def seconds(self) -> float:
        with self._lock:
            wall, cpu = time.perf_counter(), time.process_time()
            gap = wall - self._wall
            if gap > _SHORTEST_PAUSE_SECONDS:
                # A call that holds the interpreter's lock leaves a gap too, but it uses the CPU.
                gap = min(gap, (cpu - self._cpu) / self._cores)
            self._elapsed += gap
            self._wall, self._cpu = wall, cpu
            return self._elapsed

    def _tick(self) -> None:
        while not self._done.wait(_TICK_SECONDS):
            self.seconds()
