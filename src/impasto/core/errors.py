"""Exceptions that end a command with a message instead of a traceback, and helpers for those."""

import difflib
import errno
import signal
from collections.abc import Iterable, Sequence

# What PyTorch, its libraries, the dynamic loader and Python say when an allocation fails.
_OUT_OF_MEMORY = (
    *("out of memory", "not enough memory", "can't allocate memory", "cannot allocate memory"),
    *("_alloc_failed", "bad_alloc", "storage size calculation overflowed"),
    *("failed to map segment", "can't start new thread"),
)
NO_ROOM_FOR_KERNELS = "could not create a primitive"  # from oneDNN, which generates CPU kernels


class ImpastoError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 1


class UserError(ImpastoError):
    """Bad input. The message names the cause and a way out."""

    exit_status = 2


class OfAnotherMethod(UserError):
    """A setting belongs to a recipe's other method. The message names the switch to that one."""


class NotFinite(UserError):
    """A model's output holds NaN or infinity."""

    def __init__(self, message: str | None = None) -> None:
        super().__init__(
            message
            or "The model gave values that are not finite (NaN), so its weights are unusable. "
            "Use an earlier model, such as RUN/best, or train with a lower learning rate."
        )


class Diverged(ImpastoError):
    """Training met numbers that are not finite for too many steps in a row."""


class LostContact(ImpastoError):
    """This process is well, but another one of the run has failed."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint.

    It is a `KeyboardInterrupt` so that a script's `except Exception` cannot swallow the request.
    """

    def __init__(self, signal_number: int, step: int) -> None:
        super().__init__(signal_number, step)
        self.signal_number = signal_number
        self.step = step
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        name = signal.Signals(self.signal_number).name
        return f"Stopped by {name} and saved at step {self.step}. The same command resumes."


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation has failed. Only Python and CUDA's allocator have a class for that."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    if isinstance(error, OSError) and error.errno is not None:
        return error.errno == errno.ENOMEM
    if str(error) == NO_ROOM_FOR_KERNELS:
        return True
    may_be = isinstance(error, RuntimeError | ImportError | OSError)
    return may_be and any(sign in str(error).lower() for sign in _OUT_OF_MEMORY)


def suggestion(word: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' for the closest known word, or nothing if none is close."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]}?" if close else ""


def listed(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def first_line(error: BaseException) -> str:
    """The first line of another package's error, to stand inside a sentence of ours."""
    return " ".join(str(error).split("\n")[0].split())[:300].rstrip(".") or type(error).__name__
