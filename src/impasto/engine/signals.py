"""Turning Ctrl-C and SIGTERM into a request that the loop answers between two steps."""

import os
import signal
import threading
import time
from types import FrameType
from typing import Any, Self


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self._asked_at = 0.0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._before[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        if not self.signal_number:
            self.signal_number, self._asked_at = number, time.monotonic()
            if os.environ.get("RANK", "0") == "0":
                # Not `print`, which may be the very call that the signal has interrupted.
                os.write(2, b"\nStopping after this step, to save. Ctrl-C again stops at once.\n")
        # Launchers pass on a Ctrl-C that the terminal has delivered already: that is no second one.
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > 2:
            raise KeyboardInterrupt
