"""Putting a new set of files into a folder, in place of an earlier set, so that neither is lost.

The files are drafted in a visible folder beside the target. Only whole drafts move in, by a few
renames. What a kill interrupts, the next command finishes or undoes.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_SUFFIX = ".impasto-unfinished"
_DRAFT, _READY, _EARLIER = "draft", "ready", "earlier"


@contextmanager
def swapped_in(
    target: Path, outgoing: Callable[[Path], list[Path]] | None = None
) -> Iterator[Path]:
    """Yield an empty folder, whose entries move into `target` if all goes well.

    `outgoing(target)` lists the entries of `target` to delete then, in order. It may refuse.
    """
    target = target.resolve()
    recover(target)
    work = _work_folder(target)
    try:
        (work / _DRAFT).mkdir(parents=True)
        yield work / _DRAFT
        _use_the_umask(work / _DRAFT)
        entries = outgoing(target) if outgoing else []
        (work / _EARLIER).mkdir()
        for entry in entries:
            entry.rename(work / _EARLIER / entry.name)
        (work / _DRAFT).rename(work / _READY)
    finally:
        recover(target)


def recover(target: Path) -> None:
    """Finish a swap whose draft was ready, undo any other, and delete what is left of it."""
    target = target.resolve()
    work = _work_folder(target)
    if (work / _READY).is_dir():
        _move_entries(work / _READY, target)
        if (work / _EARLIER).is_dir():
            shutil.rmtree(work / _EARLIER)
    elif (work / _EARLIER).is_dir():
        _move_entries(work / _EARLIER, target)
    if work.is_dir():
        shutil.rmtree(work)


def is_unfinished(entry: Path) -> bool:
    return entry.name.endswith(_SUFFIX)


def _work_folder(target: Path) -> Path:
    """Beside the target; or inside it, where nothing could be renamed into it from beside."""
    name = target.name + _SUFFIX
    if target.is_dir() and (os.path.ismount(target) or not os.access(target.parent, os.W_OK)):
        return target / name
    return target.with_name(name)


def _move_entries(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for entry in sorted(source.iterdir()):
        shutil.move(entry, target / entry.name)


def _use_the_umask(draft: Path) -> None:
    """Make the files as readable as the user's others: safetensors keeps its own private."""
    mode = draft.stat().st_mode & 0o666
    for path in draft.rglob("*"):
        if path.is_file():
            path.chmod(mode)
