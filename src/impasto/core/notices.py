"""Messages to the user. They go to standard error, which leaves standard output to results."""

import io
import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import ContextVar
from typing import Any

# Controls, invisible formatting (direction overrides among it), stray bytes and line separators.
_ESCAPED = {"Cc", "Cf", "Cs", "Zl", "Zp"}
# The joiners and direction marks belong to ordinary spelling in Persian, Hindi, Hebrew and emoji.
_KEPT = "\n\u200c\u200d\u200e\u200f"
_HEARD: ContextVar[list[str] | None] = ContextVar("notices", default=None)
_REWORD: ContextVar[Callable[[str], str]] = ContextVar("rewording", default=str)
_IS_MUTED = ContextVar("muted", default=False)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        c if c in _KEPT or unicodedata.category(c) not in _ESCAPED else ascii(c)[1:-1] for c in text
    )


def quoted(path: str | os.PathLike[str]) -> str:
    """`path` as one word of a command that the user can paste into this system's shell."""
    text = os.fspath(path)
    if text.startswith("-"):  # it would be read as an option
        text = f"./{text}"
    if sys.platform != "win32":
        return shlex.quote(text)
    return text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"'  # cmd has no single quotes


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def notice(text: str) -> None:
    """Say something once, however many processes are training. It never raises."""
    if is_main_process():
        notice_here(text)


def warn(text: str) -> None:
    notice(f"Warning: {text}")


def notice_here(text: str) -> None:
    """Say something that only this process can know."""
    if _IS_MUTED.get():
        return
    text = as_worded(text)
    if (heard := _HEARD.get()) is not None:
        heard.append(text)
    print(printable(text), file=BestEffort(sys.stderr), flush=True)


def warn_here(text: str) -> None:
    notice_here(f"Warning: {text}")


@contextmanager
def overheard() -> Iterator[list[str]]:
    """Gives a list that gains all that this thread says, for a page to show too."""
    token = _HEARD.set(heard := list[str]())
    try:
        yield heard
    finally:
        _HEARD.reset(token)


@contextmanager
def muted() -> Iterator[None]:
    """Inside, notices and warnings are dropped. It is for work that will be done again aloud."""
    token = _IS_MUTED.set(True)
    try:
        yield
    finally:
        _IS_MUTED.reset(token)


@contextmanager
def reworded(reword: Callable[[str], str]) -> Iterator[None]:
    """Inside, every notice and warning goes through `reword` before it is shown."""
    token = _REWORD.set(reword)
    try:
        yield
    finally:
        _REWORD.reset(token)


def as_worded(text: str) -> str:
    """`text` as a notice would show it here: see `reworded`."""
    return _REWORD.get()(text)


class BestEffort:
    """A text stream that drops what it cannot write, as to a closed pipe or a full disk."""

    def __init__(self, stream: Any) -> None:
        self._stream: Any = io.TextIOBase() if stream is None else stream

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):
            try:
                self._stream.write(text)
            except UnicodeEncodeError:
                encoding = self._stream.encoding
                self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            self._stream.flush()

    def isatty(self) -> bool:
        with suppress(ValueError):  # it is closed
            return bool(self._stream.isatty())
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def best_effort_output() -> Iterator[None]:
    """Inside, no failure to print raises, whether in our code, a library's or the user's."""
    stdout: Any = BestEffort(sys.stdout)
    stderr: Any = BestEffort(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield
