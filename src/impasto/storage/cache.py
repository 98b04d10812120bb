"""The cache folder, outside the user's data: its place, its locks, and expiry."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from impasto.core.errors import ImpastoError, UserError
from impasto.storage.atomic import write_text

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


def recall(*subject: object) -> str | None:
    """The text that `remember` has kept about a subject, if the cache still has it."""
    path = _note_path(subject)
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, ValueError):
        return None
    mark_used(path)
    return text


def remember(text: str, *subject: object) -> None:
    """Keep a short text that only saves time or typing. A cache that is read-only keeps none."""
    with suppress(ImpastoError, ValueError):
        write_text(_note_path(subject), text)


def _note_path(subject: object) -> Path:
    return cache_folder() / f"{hashlib.sha256(ascii(subject).encode()).hexdigest()[:32]}.note"


def file_hash(path: Path) -> bytes:
    """A file's SHA-256. It is computed once, and again only when the file has been touched."""
    status = path.stat()
    return _stamped_hash(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache
def _stamped_hash(path: Path, *stamp: int) -> bytes:
    known = recall("sha256", str(path), stamp) or ""
    if re.fullmatch("[0-9a-f]{64}", known):
        return bytes.fromhex(known)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    remember(digest.hex(), "sha256", str(path), stamp)
    return digest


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
    kinds = (".pixels", ".json", ".scan", ".sentences", ".features", ".note")
    for path in [path for kind in kinds for path in cache_folder().glob("[0-9a-f]" * 32 + kind)]:
        if path.suffix == ".json" and path.with_suffix(".pixels").exists():
            continue
        with suppress(OSError):  # another command may be doing the same
            if time.time() - path.stat().st_mtime > _DAYS_KEPT_UNUSED * 86_400:
                for part in cache_folder().glob(f"*{path.stem}.*"):
                    part.unlink()
