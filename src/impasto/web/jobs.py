"""Commands that the page starts: processes that outlive the server, and wait for their turn.

Each has a folder in this user's private state folder, and all that is known of it is in there, so
any server sees the same queue. Its process holds that folder's lock while it lives, and is asked
to stop by a file: no process number is stored, which the system could have given to another.

Nothing here imports PyTorch, so that a job costs little memory while it waits.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock

from impasto.core.errors import ImpastoError
from impasto.runs.locks import LOCK, is_held

VERSION = 1
PYTHON = sys.executable, "-P"
"""Without -P, a file in the current folder could stand in for a package."""

State = Literal["waiting", "running", "stopping", "done", "stopped", "failed", "killed"]

_RECORD, _LOG, _STATUS = "job.json", "log.txt", "status"
_BEGUN, _STOP, _PULSE = "begun", "stop", "pulse"
_SECONDS_BETWEEN_LOOKS = 1
_DAYS_KEPT = 30
_BYTES_OF_A_TAIL = 8000


@dataclass(frozen=True)
class Job:
    folder: Path
    arguments: list[str]
    """The words after `impasto`."""
    subject: Path
    """The folder that it writes to: a run's, or that of the pictures to caption."""
    device: str
    after: list[Path]
    """It begins when no process holds any of these folders."""

    @classmethod
    def read(cls, folder: Path) -> "Job | None":
        """The job in a folder. None if that is damaged, or from a later release."""
        try:
            record = json.loads((folder / _RECORD).read_bytes())
            if record["format_version"] != VERSION:
                return None
            after = [Path(path) for path in record["after"]]
            return cls(
                folder, record["arguments"], Path(record["subject"]), record["device"], after
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None

    @property
    def is_alive(self) -> bool:
        return not (self.folder / _STATUS).exists() and is_held(self.folder)

    @property
    def state(self) -> State:
        is_asked_to_stop = (self.folder / _STOP).exists()
        if self.is_alive:
            if is_asked_to_stop:
                return "stopping"
            return "running" if (self.folder / _BEGUN).exists() else "waiting"
        try:
            status = int((self.folder / _STATUS).read_text())
        except (OSError, ValueError):
            return "stopped" if is_asked_to_stop else "killed"
        if status == 0:
            return "done"
        return "stopped" if status > 128 else "failed"

    def began(self) -> float:
        """When its turn came, in seconds since the epoch."""
        return self._status_of(_BEGUN).st_mtime

    def last_alive(self) -> float:
        """The latest time at which its process can have lived."""
        if (self.folder / _STATUS).exists():
            return self._status_of(_STATUS).st_mtime
        return self._status_of(_PULSE).st_mtime + 2 * _SECONDS_BETWEEN_LOOKS

    def log_size(self) -> int:
        return self._status_of(_LOG).st_size

    def _status_of(self, name: str) -> os.stat_result:
        try:
            return (self.folder / name).stat()
        except OSError:
            return os.stat_result([0] * 10)

    def tail(self) -> str:
        """The end of what it has printed."""
        try:
            with (self.folder / _LOG).open("rb") as log:
                log.seek(max(0, os.fstat(log.fileno()).st_size - _BYTES_OF_A_TAIL))
                return log.read().decode(errors="replace").strip()
        except OSError:
            return ""

    def stop(self) -> None:
        """Ask it to save and to end, as Ctrl-C does."""
        (self.folder / _STOP).touch()

    def forget(self) -> None:
        if not self.is_alive:
            shutil.rmtree(self.folder, ignore_errors=True)


def error_in(output: str) -> str:
    """The message with which a command has failed, or the last line of its traceback."""
    _, found, message = f"\n{output}".rpartition("\nError: ")
    if found:
        return message.strip()
    return output.strip().rpartition("\n")[2] or "The command ended without a word. Try again."


class Queue:
    """This user's jobs on this machine."""

    def __init__(self) -> None:
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        self._folder = Path(state).absolute() / "impasto" / "jobs" / socket.gethostname()

    def jobs(self) -> list[Job]:
        """All that are remembered, the oldest first."""
        return list(filter(None, map(Job.read, sorted(self._folder.glob("[0-9]*")))))

    def under_way(self) -> set[Path]:
        """The subjects of the jobs that wait or run."""
        return {job.subject for job in self.jobs() if job.is_alive}

    def latest(self, *commands: str) -> dict[Path, Job]:
        """For each subject, the last job of these commands."""
        return {job.subject: job for job in self.jobs() if job.arguments[0] in commands}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other requests and servers from adding jobs, between a check and an `add`."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._folder / LOCK):
            yield

    def add(
        self, arguments: Sequence[str], subject: Path, device: str, busy: Sequence[Path] = ()
    ) -> None:
        """Start a job, which waits for the device's earlier ones and for the `busy` runs."""
        after = list(busy)
        earlier = self.jobs()
        for job in earlier:
            if job.is_alive:
                if job.device == device:
                    after.append(job.folder)
            elif job.subject == subject or time.time() - job.last_alive() > _DAYS_KEPT * 86_400:
                job.forget()
        folder = self._folder / f"{time.time_ns():020d}"
        folder.mkdir()
        record = {
            "format_version": VERSION,
            "arguments": list(arguments),
            "subject": str(subject),
            "device": device,
            "after": [str(path) for path in after],
        }
        _launch(folder, json.dumps(record))


def _launch(folder: Path, record: str) -> None:
    """Start a job's process, apart from our terminal. It lists the job once it holds its lock."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
    (folder / f"{_RECORD}.new").write_text(record, encoding="utf-8")
    with (folder / _LOG).open("ab") as log:
        process = subprocess.Popen(
            [*PYTHON, "-m", "impasto.cli.queued", str(folder)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
            creationflags=flags,
        )
    assert process.stdout is not None
    with process.stdout as answer:
        answer.read()
    threading.Thread(target=process.wait, daemon=True).start()  # or it would stay as a zombie
    if not (folder / _RECORD).exists():
        said = (folder / _LOG).read_text("utf-8", "replace")
        shutil.rmtree(folder, ignore_errors=True)
        raise ImpastoError(f"The command could not be started. {error_in(said)}")


def carry_out(folder: Path, command: Callable[[list[str]], object]) -> None:
    """Be the process of a job: wait for its turn, call `command`, and record the exit status."""
    with FileLock(folder / LOCK):
        os.replace(folder / f"{_RECORD}.new", folder / _RECORD)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # which ends the server's wait
        job = Job.read(folder)
        assert job is not None
        threading.Thread(target=_stop_on_request, args=[folder], daemon=True).start()
        for other in job.after:
            while is_held(other):
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        if (folder / _STOP).exists():
            return
        (folder / _BEGUN).touch()
        status = 1
        try:
            command(job.arguments)
        except SystemExit as end:
            status = end.code if isinstance(end.code, int) else int(end.code is not None)
            raise
        finally:
            with suppress(OSError):  # on a full disk, the log still says how it ended
                (folder / f"{_STATUS}.new").write_text(str(status))
                os.replace(folder / f"{_STATUS}.new", folder / _STATUS)


def _stop_on_request(folder: Path) -> None:
    while not (folder / _STOP).exists():
        with suppress(OSError):
            (folder / _PULSE).touch()
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    if sys.platform == "win32":  # where `kill` would give no time to save
        signal.raise_signal(signal.SIGTERM)
    else:
        os.kill(os.getpid(), signal.SIGTERM)
