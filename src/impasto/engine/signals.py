"""Turns Ctrl-C, SIGTERM and SIGHUP into a request that the loop answers between two steps."""

import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import TypeVar

from impasto.core.errors import ImpastoError
from impasto.core.notices import is_main_process

T = TypeVar("T")

_STDERR = 2


def stop_signals() -> list[signal.Signals]:
    """The signals that ask for a stop. SIGHUP is none of them on Windows, or under nohup."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


@contextmanager
def handling_stops(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Give the stop signals to `handler` for a while. Only the main thread can."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals():
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


class StoppedWaiting(ImpastoError):
    """A stop signal has ended a wait, with no step under way."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


class _Wake(BaseException):
    """Raised by the signal handler. No `except Exception` in a user's dataset can swallow it."""


class StopRequest(ExitStack):
    """While it is entered, it notes the first stop signal. A later Ctrl-C raises at once."""

    def __enter__(self) -> "StopRequest":
        self.signal_number = 0
        self._asked_at = 0.0
        self._is_waiting = False
        self.enter_context(handling_stops(self._receive))
        return self

    def wait_for(self, work: Callable[[], T]) -> T:
        """Call `work`, which may never return. A stop signal ends it with `StoppedWaiting`."""
        try:
            try:
                self._is_waiting = True
                if self.signal_number:
                    raise _Wake
                return work()
            finally:
                self._is_waiting = False
        except _Wake:
            raise StoppedWaiting(self.signal_number) from None

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        if not self.signal_number:
            self.signal_number = number
            self._asked_at = time.monotonic()
            if is_main_process():
                with suppress(OSError):  # the same Ctrl-C has ended `tee`, or the terminal is gone
                    self._acknowledge()
            if self._is_waiting:
                raise _Wake
        # Launchers pass on a Ctrl-C that the terminal has delivered already: that is no second one.
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > 2:
            raise KeyboardInterrupt

    def _acknowledge(self) -> None:
        if os.name == "posix" and not select.select([], [_STDERR], [], 0.5)[1]:
            # Nobody is reading, as under a pager. The save must not wait behind a message.
            stalled = os.dup(_STDERR)
            self.callback(os.close, stalled)
            self.callback(os.dup2, stalled, _STDERR)
            discard_output(_STDERR)
        # Not `print`, which may be the very call that the signal has interrupted.
        os.write(_STDERR, b"\nStopping after this step, to save. Ctrl-C again stops at once.\n")


def discard_output(descriptor: int) -> None:
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
