"""The classes of a script or a notebook that a model names, as code/main.py in its folder."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from impasto.core import catalog
from impasto.core.own_code import MAIN_FILE, OwnCode, are_defined, main_paths, meaning
from impasto.storage.atomic import write_text
from impasto.storage.model_paths import CODE, inside

FILE = f"{CODE}/{MAIN_FILE}"


def store(description: Mapping[str, Any], folder: Path) -> None:
    """Write the classes of `__main__` that a model names, if all that they use can be had."""
    code = OwnCode.of(main_paths(description))
    main = code.main()
    if main and not code.unknown:
        write_text(folder / FILE, main)


def available(description: Mapping[str, Any], folder: Path) -> AbstractContextManager[None]:
    """Inside, `__main__` has a model's classes as stored: the caller's own, if those are the same.

    Nothing is run until one is looked up, which takes the caller's trust.
    """
    paths = main_paths(description)
    file = inside(folder, FILE) if paths else None
    if file is None or not file.is_file():
        return catalog.standing_in_for_main(None)
    live = are_defined(paths) and OwnCode.of(paths).main()
    try:
        is_same = live and meaning(live) == meaning(file.read_text(encoding="utf-8"))
    except (SyntaxError, ValueError):  # importing it will say what is wrong
        is_same = False
    return catalog.standing_in_for_main(None if is_same else file)
