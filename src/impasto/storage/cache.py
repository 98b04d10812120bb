"""The cache folder, outside the user's data: its place, its locks, and expiry."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from impasto.core.errors import UserError

_DAYS_KEPT_UNUSED = 30


def cache_folder() -> Path:
    if chosen := os.environ.get("IMPASTO_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "impasto"


def mapped(path: Path, dtype: Any, shape: tuple[int, ...] | None = None) -> NDArray[Any]:
    """Memory-map a file of the cache. After that, deleting it does this process no harm."""
    try:
        return np.asarray(np.memmap(path, dtype, "r", shape=shape))
    except (OSError, ValueError) as error:
        raise UserError(
            f"The cache file {path} was deleted or cut off while in use. Run the same command "
            "again: it builds the cache anew, and goes on exactly."
        ) from error


def has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def mark_used(*paths: Path) -> None:
    """Keep files from expiring. A cache that we may only read is none of ours to expire."""
    for path in paths:
        with suppress(OSError):
            os.utime(path)


def build_once(key: str, is_whole: Callable[[], object], build: Callable[[], object]) -> None:
    """Build the entry `key`, unless it is whole or another process makes it so meanwhile."""
    if not is_whole():
        with lock_for(key):
            if not is_whole():
                build()


def lock_for(key: str) -> AbstractContextManager[object]:
    """Acquire the lock for building the entry `key`, after deleting expired entries."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        _delete_unused()
        return FileLock(cache_folder() / f"{key}.lock").acquire()
    except OSError as error:
        raise UserError(
            f"Cannot write to the cache folder {cache_folder()}: {error.strerror}. "
            "Point the environment variable IMPASTO_CACHE at a folder with room."
        ) from error


def _delete_unused() -> None:
    """Delete all files of each key that has not been used for `_DAYS_KEPT_UNUSED` days."""
    kinds = (".pixels", ".json", ".scan", ".sentences", ".features")
    for path in [path for kind in kinds for path in cache_folder().glob("[0-9a-f]" * 32 + kind)]:
        if path.suffix == ".json" and path.with_suffix(".pixels").exists():
            continue
        with suppress(OSError):  # another command may be doing the same
            if time.time() - path.stat().st_mtime > _DAYS_KEPT_UNUSED * 86_400:
                for part in cache_folder().glob(f"*{path.stem}.*"):
                    part.unlink()
