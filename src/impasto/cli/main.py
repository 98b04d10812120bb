"""The entry point: it runs a command, and turns the way it ends into a message and a status."""

import errno
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stderr
from types import FrameType
from typing import Any, NoReturn

from impasto.core.errors import ImpastoError, UserError, is_out_of_memory
from impasto.core.notices import BestEffort, notice_here
from impasto.engine.signals import discard_output, handling_stops

_WAYS_OUT = {
    errno.ENOSPC: "Make room, or choose a folder on another disk",
    errno.EDQUOT: "Make room within your quota, or choose a folder on another disk",
    errno.EROFS: "Choose a folder on a disk that can be written to",
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command, and exit with its status."""
    with handling_stops(_stop):  # training installs a handler of its own
        _prepare_streams()
        stderr: Any = BestEffort(sys.stderr)
        with redirect_stderr(stderr):
            status = _run(arguments)
        unwritten = _flush(sys.stdout)
        # A reader that has left, as `head` does, has had all that it wanted.
        if unwritten and not status and unwritten.errno not in (errno.EPIPE, errno.EIO):
            notice_here(f"Error: Cannot write to standard output: {unwritten.strerror}.")
            status = ImpastoError.exit_status
        _flush(sys.stderr)
    sys.exit(status)


def _run(arguments: Sequence[str] | None) -> int | str | None:
    try:
        from impasto.cli.app import app  # slow, so a Ctrl-C may well fall into it

        app(args=arguments, prog_name="impasto")
    except SystemExit as end:
        return end.code
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # they may hold the memory that has run out
        explained = _explained(error)
        if explained is None:
            raise
        notice_here(f"Error: {explained}")
        return explained.exit_status
    return 0


def _explained(error: Exception) -> ImpastoError | None:
    """`error` as a message with a way out. None if it is a bug, which needs its traceback."""
    if isinstance(error, ImpastoError):
        return error
    if is_out_of_memory(error):
        cause = str(error).strip().rpartition("\n")[2][:300]
        text = (
            "There is not enough memory. Ask for less (a smaller network, size, batch or count), "
            "close other programs, or use a machine with more. What was saved before is intact."
        )
        return ImpastoError(f"{text}\nThe system said: {cause}" if cause else text)
    if isinstance(error, OSError) and error.errno in _WAYS_OUT:
        place = f" {error.filename}" if error.filename else ""
        return ImpastoError(
            f"Cannot write{place}: {os.strerror(error.errno)}. What was saved before is intact. "
            f"{_WAYS_OUT[error.errno]} (IMPASTO_CACHE moves the cache), then run the command again."
        )
    if getattr(error, "errno", None) in (errno.ENAMETOOLONG, errno.EACCES, errno.ELOOP):
        return UserError(f"{error}. Choose another path.")
    if isinstance(error, RuntimeError) and "determine home directory" in str(error):
        return UserError("A path begins with ~NAME, but there is no such user. Try ~/NAME.")
    return None


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    if any(file.startswith("<frozen importlib") for file in files):
        # Half-imported libraries swallow an exception, turn it into another, or abort on it.
        os._exit(128 + number)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _prepare_streams() -> None:
    # After `2>&-` the next file to be opened would get that descriptor, and every message with it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error has it


def _flush(stream: Any) -> OSError | None:
    """Flush a stream, or drop what it holds: Python would try again, and exit with status 120."""
    try:
        if stream is not None:
            stream.flush()
    except OSError as error:
        discard_output(stream.fileno())
        return error
    return None
