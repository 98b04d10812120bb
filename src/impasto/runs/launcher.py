"""Starts and watches the processes of `--devices N`, as torchrun would on one machine."""

import multiprocessing
import os
import pickle
import signal
import socket
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch

from impasto.core.errors import ImpastoError, LostContact, UserError
from impasto.engine.parallel import leave, naming_lost_contact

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
    pipes = []

    def forward(number: int, _frame: object) -> None:
        for process in processes:
            if process.pid is not None and process.exitcode is None:
                os.kill(process.pid, number)

    handled = (signal.SIGINT, signal.SIGTERM)
    is_main = threading.current_thread() is threading.main_thread()
    with tempfile.TemporaryDirectory(prefix="impasto-") as scratch:
        rendezvous = f"file://{Path(scratch, 'rendezvous').as_posix()}"
        before = {number: signal.signal(number, forward) for number in handled if is_main}
        try:
            for rank in range(count):
                reader, writer = context.Pipe(duplex=False)
                arguments = call, rank, count, threads, rendezvous, writer
                processes.append(context.Process(target=_work, args=arguments))
                processes[-1].start()
                writer.close()
                pipes.append(reader)
            failures = _outcomes(processes, pipes)
        finally:
            for process in processes:
                if process.pid is not None:
                    process.kill()
                    process.join()
            for number, handler in before.items():
                signal.signal(number, handler)
    # When one process fails, the others report a broken connection. That is not the cause.
    causes = [f for f in failures if not isinstance(f, LostContact)]
    explained = [f for f in causes if isinstance(f, ImpastoError | KeyboardInterrupt | SystemExit)]
    if failures:
        raise (explained or causes or failures)[0]


def _outcomes(processes: Sequence[BaseProcess], pipes: Sequence[Any]) -> list[BaseException]:
    """The failures, in the order in which they came. After one, the rest get a little time."""
    failures: list[BaseException] = []
    waiting, deadline = list(pipes), None
    while waiting and (ready := wait(waiting, deadline and max(0, deadline - time.monotonic()))):
        for pipe in [pipe for pipe in waiting if pipe in ready]:
            waiting.remove(pipe)
            process = processes[pipes.index(pipe)]
            try:
                outcome = pipe.recv()
            except EOFError:
                process.join()
                outcome = _death(pipes.index(pipe), process.exitcode)
            if outcome is not None:
                failures.append(outcome)
                deadline = deadline or time.monotonic() + _SECONDS_OF_GRACE
    for process in processes:
        process.join(0 if waiting else _SECONDS_OF_GRACE)
    return failures


def _death(rank: int, status: int | None) -> BaseException:
    if status in (-signal.SIGINT, -signal.SIGTERM):  # before training had begun
        return KeyboardInterrupt() if status == -signal.SIGINT else SystemExit(143)
    return Died(
        f"Process {rank} died with status {status}, perhaps for lack of memory. "
        "The same command resumes from the last checkpoint."
    )


def _work(
    call: bytes, rank: int, count: int, threads: int, rendezvous: str, pipe: Connection
) -> None:
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count), IMPASTO_RENDEZVOUS=rendezvous
    )
    for _, interface in socket.if_nameindex():
        if interface in ("lo", "lo0"):  # all are on this machine: open no port to the network
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    torch.set_num_threads(threads)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    outcome: BaseException | None = None
    try:
        function, argument = pickle.loads(call)
        with naming_lost_contact():
            function(argument)
    except (ImpastoError, KeyboardInterrupt) as error:
        outcome = error
    except Exception:
        outcome = RuntimeError(f"Process {rank} failed:\n{traceback.format_exc()}")
    with suppress(BrokenPipeError):  # the parent may be gone
        pipe.send(outcome)
    leave()


def _stop_with_parent() -> None:
    """If the command is killed, its processes save and stop, so that they do not hold the run."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
