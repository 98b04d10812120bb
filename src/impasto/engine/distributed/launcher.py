"""Starts and watches the processes of `--devices N`, as torchrun would on one machine.

PyTorch's `elastic_launch` would kill a save that takes over 30 seconds after a stop signal, open a
port on every interface, and leave its signal handlers in the caller's process.
"""

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch

from impasto.core.errors import ImpastoError, LostContact, UserError, is_out_of_memory
from impasto.core.notices import best_effort_output, warn
from impasto.engine.distributed.parallel import leave, naming_lost_contact
from impasto.engine.signals import handling_stops, stop_signals

_SECONDS_OF_GRACE = 10


class Died(ImpastoError):
    """A process has ended without a word."""


def launch(function: Callable[[Any], None], argument: object, count: int) -> None:
    """Call `function(argument)` in `count` processes, and end as they do."""
    try:
        call = pickle.dumps((function, argument))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UserError(
            f"The dataset cannot be handed to other processes: {error}. Define it at the top level "
            "of a file, or start the script with torchrun."
        ) from error
    context = multiprocessing.get_context("spawn")
    threads = max(1, torch.get_num_threads() // count)
    processes: list[BaseProcess] = []
    pipes, their_ends = zip(*(context.Pipe() for _ in range(count)), strict=True)
    received: list[int] = []

    def forward(number: int, _frame: object) -> None:
        """Pass a signal on by pipe, since on Windows `os.kill` always ends a process."""
        received.append(number)
        for pipe in pipes:
            with suppress(OSError):
                pipe.send(number)

    with (
        tempfile.TemporaryDirectory(prefix="impasto-") as scratch,
        handling_stops(forward),
        best_effort_output(),
    ):
        rendezvous = f"file://{Path(scratch, 'rendezvous').as_posix()}"
        try:
            for rank, pipe in enumerate(their_ends):
                arguments = call, rank, count, threads, rendezvous, pipe
                processes.append(context.Process(target=_work, args=arguments))
                _start_with_ctrl_c_blocked(processes[-1])
                pipe.close()
            failures = _outcomes(processes, pipes)
        finally:
            for process in processes:
                if process.pid is not None:
                    process.kill()
                    process.join()
    if not failures:
        return
    # When one process fails, the others report a broken connection. That is not the cause.
    causes = [f for f in failures if not isinstance(f, LostContact)]
    explained = [f for f in causes if isinstance(f, ImpastoError | KeyboardInterrupt | SystemExit)]
    failure = (explained or causes or failures)[0]
    if received and isinstance(failure, Died | LostContact):  # the caller would start them again
        warn(str(failure))
        raise _stopped_by(received[0])
    raise failure


def _start_with_ctrl_c_blocked(process: BaseProcess) -> None:
    """Start a process with Ctrl-C blocked, which during its imports would print a traceback."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # `start` would do it, and so lift the block
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        process.start()


def _outcomes(processes: Sequence[BaseProcess], pipes: Sequence[Any]) -> list[BaseException]:
    """The failures, in the order in which they came. After one, the rest get a little time."""
    failures: list[BaseException] = []
    waiting = list(pipes)
    deadline = None
    while waiting:
        ready = wait(waiting, None if deadline is None else max(0, deadline - time.monotonic()))
        if not ready:
            break
        for pipe in [pipe for pipe in waiting if pipe in ready]:
            waiting.remove(pipe)
            process = processes[pipes.index(pipe)]
            try:
                outcome = pipe.recv()
            except (EOFError, ConnectionError):
                process.join()
                outcome = _death(pipes.index(pipe), process.exitcode)
            if outcome is not None:
                failures.append(outcome)
                deadline = deadline or time.monotonic() + _SECONDS_OF_GRACE
    for process in processes:
        process.join(0 if waiting else _SECONDS_OF_GRACE)
    return failures


def _stopped_by(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def _death(rank: int, status: int | None) -> BaseException:
    if status and -status in stop_signals():  # before training had begun
        return _stopped_by(-status)
    return Died(
        f"Process {rank} died with status {status}, perhaps for lack of memory. "
        "The same command resumes from the last checkpoint."
    )


def _work(
    call: bytes, rank: int, count: int, threads: int, rendezvous: str, pipe: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until training begins, there is nothing to save
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), IMPASTO_RENDEZVOUS=rendezvous
    )
    for _, interface in socket.if_nameindex():
        if interface in ("lo", "lo0"):  # all are on this machine: open no port to the network
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    torch.set_num_threads(threads)
    threading.Thread(target=_relay_signals, args=[pipe], daemon=True).start()
    outcome: BaseException | None = None
    try:
        function, argument = pickle.loads(call)
        with best_effort_output(), naming_lost_contact():
            function(argument)
    except (ImpastoError, KeyboardInterrupt) as error:
        outcome = error
    except Exception as error:
        outcome = RuntimeError(f"Process {rank} failed:\n{traceback.format_exc()}")
        if is_out_of_memory(error):
            outcome = MemoryError(str(error))
    with suppress(ConnectionError):  # the parent may be gone
        pipe.send(outcome)
    leave()


def _relay_signals(pipe: Connection) -> None:
    """Raise the launcher's signals here. If it is killed, save and stop, to let go of the run."""
    relay = signal.raise_signal if sys.platform == "win32" else partial(os.kill, os.getpid())
    with suppress(EOFError, OSError):
        while True:
            relay(pipe.recv())
    relay(signal.SIGTERM)
