"""Messages to the user. They go to standard error, which leaves standard output to results."""

import os
import re
import shlex
import sys


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a file name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def quoted(path: str | os.PathLike[str]) -> str:
    """`path` as one word of a command that the user can paste into this system's shell."""
    text = os.fspath(path)
    if text.startswith("-"):  # it would be read as an option
        text = f"./{text}"
    if sys.platform != "win32":
        return shlex.quote(text)
    return text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"'  # cmd has no single quotes


def notice(text: str) -> None:
    """Say something once, however many processes are training."""
    if os.environ.get("RANK", "0") == "0":
        print(printable(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    notice(f"Warning: {text}")


def warn_here(text: str) -> None:
    """Of something that only this process can know."""
    print(printable(f"Warning: {text}"), file=sys.stderr, flush=True)
