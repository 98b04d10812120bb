"""RUN/code: the source of the user's own classes, as it was when the run began."""

import difflib
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from impasto.core import catalog
from impasto.core.errors import UserError, listed
from impasto.core.notices import warn
from impasto.core.own_code import MAIN_FILE, OwnCode, are_defined, class_paths, main_paths, meaning
from impasto.core.settings import Tree
from impasto.storage.atomic import (
    Damaged,
    check_version,
    read_json,
    write_json,
    write_text,
    written_aside,
)
from impasto.storage.model_paths import CODE, inside

VERSION = 1
_INDEX = "definitions.json"
_MOST_LINES = 20
Statements = dict[str, dict[str, str]]


def store(run: Path, settings: Tree, *, is_new: bool) -> None:
    """Write the code that `settings` name, unless the run has it already."""
    folder = run / CODE
    if not is_new and (folder / _INDEX).exists():
        return
    code = OwnCode.of(class_paths(settings))
    if code.unknown:
        warn(
            f"the run cannot store {listed(code.unknown)}, so it will not notice a change to that, "
            "and what needs it loads only where it is defined. Use classes, functions and plain "
            "values that are written in a file or in a notebook's cell."
        )
    if not code.statements:
        (folder / _INDEX).unlink(missing_ok=True)  # that of a start which came to nothing
        return
    taken = {MAIN_FILE}
    for file in code.files.values():
        name = file.name
        while name in taken:
            name = f"_{name}"
        taken.add(name)
        with written_aside(folder / name) as aside:
            aside.write_bytes(file.read_bytes())
    if main := code.main():
        write_text(folder / MAIN_FILE, main)
    content = {"format_version": VERSION, "modules": code.statements}
    write_json(folder / _INDEX, content)


def _stored(run: Path) -> Statements | None:
    if not (path := run / CODE / _INDEX).exists():
        return None
    content = read_json(path)
    check_version(path, content.get("format_version"), VERSION)
    try:
        _meanings(content["modules"])
    except (KeyError, AttributeError, TypeError, SyntaxError) as error:
        raise Damaged.file(path) from error
    return dict(content["modules"])


def _meanings(modules: Statements) -> dict[tuple[str, str], str]:
    return {
        (module, name): meaning(text)
        for module, statements in modules.items()
        for name, text in statements.items()
    }


def fingerprint(run: Path) -> str | None:
    """A few letters that differ between runs whose own code does. Nothing is run."""
    if (stored := _stored(run)) is None:
        return None
    return hashlib.sha256("\n".join(sorted(_meanings(stored).values())).encode()).hexdigest()[:8]


def require_unchanged(run: Path, settings: Tree) -> None:
    """Refuse to go on with other code than the run began with, and show what differs."""
    if (then := _stored(run)) is None:
        return
    now = OwnCode.of(class_paths(settings)).statements
    old, new = _meanings(then), _meanings(now)
    # What is only used now, or no longer, comes of a change to its user or to the settings.
    changed = [key for key in old if new.get(key, old[key]) != old[key]]
    if not changed:
        return
    lines = [
        line
        for module, name in changed
        for line in difflib.ndiff(then[module][name].split("\n"), now[module][name].split("\n"))
        if line[0] in "+-"
    ]
    shown = "".join(f"\n  {line}" for line in lines[:_MOST_LINES])
    raise UserError(
        f"The code of {listed([name for _, name in changed])} has changed since {run} began:"
        f"{shown}\nTo train with it, choose a new --out. To resume, undo the change; or, to go on "
        f"with the new code, first rename {run / CODE}, which holds the old."
    )


@contextmanager
def available(run: Path, settings: Tree, *, trust_code: bool) -> Iterator[None]:
    """Inside, a run's classes from a notebook or a script are found, even in another process."""
    paths, file = main_paths(settings), run / CODE / MAIN_FILE
    is_needed = not are_defined(paths) and file.is_file()
    if is_needed and not trust_code:
        raise UserError(
            f"This run has classes of a script or notebook ({listed(paths)}), and resuming it here "
            f"would run their stored code, {file}. If you trust that, pass --trust-code (in "
            "Python, trust_code=True)."
        )
    with catalog.standing_in_for_main(inside(run, f"{CODE}/{MAIN_FILE}") if is_needed else None):
        yield
