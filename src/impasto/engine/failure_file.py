"""RUN/failure.json: the error that ended a run, kept until the run goes on."""

import json
from contextlib import suppress
from pathlib import Path

from impasto.core.errors import ImpastoError
from impasto.core.notices import as_worded, quoted
from impasto.engine.checkpoints import Checkpoints
from impasto.storage.atomic import check_version, read_json, write_text

VERSION = 1
FILE = "failure.json"
_RESUME = "impasto resume RUN"
_LONGEST = 2000


def record_failure(run: Path, error: BaseException) -> None:
    """Store why a run has died, and the way out. It never raises, as that would hide `error`."""
    if not Checkpoints(run).folder.is_dir():
        return  # the run has not begun, or was moved
    text = str(error)[:_LONGEST].strip()
    resume = f"impasto resume {quoted(run)}"
    if not isinstance(error, ImpastoError):
        text = (
            f"{type(error).__name__}: {text}\n"
            f"The checkpoints are intact. Mend the cause, then go on with: {resume}"
        )
    text = as_worded(text).replace(resume, _RESUME)
    with suppress(ImpastoError):
        write_text(run / FILE, json.dumps({"format_version": VERSION, "text": text}) + "\n")


def clear_failure(run: Path) -> None:
    with suppress(OSError):  # a folder that cannot be written is reported by the next save
        (run / FILE).unlink(missing_ok=True)


def read_failure(run: Path, *, named: bool = False) -> str | None:
    """Why a run has died, and the way out; None if it has not.

    With `named`, a command in the text has the run's present path in place of RUN.
    """
    if not (run / FILE).exists():
        return None
    content = read_json(run / FILE)
    check_version(run / FILE, content.get("format_version"), VERSION)
    text = str(content.get("text"))
    return text.replace(_RESUME, f"impasto resume {quoted(run)}") if named else text
