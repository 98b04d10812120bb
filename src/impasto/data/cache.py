"""Images decoded once, into a memory-mapped file outside the user's data."""

import hashlib
import json
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from filelock import FileLock

from impasto.core.errors import UserError
from impasto.core.storage import Damaged, read_json, write_text, written_aside
from impasto.data import images
from impasto.data.layout import File, Listing, Skipped
from impasto.data.survey import read_each, require_training_images

# Part of every key, so that a change in decoding never meets pixels from before it.
VERSION = 1
_DAYS_KEPT_UNUSED = 30


@dataclass(frozen=True)
class Format:
    """All that decides an image's pixels, besides its file."""

    height: int
    width: int
    channels: int
    fit: Literal["crop", "stretch"]
    background: images.Background
    deep: bool
    half: str | None = None
    """left or right, where each file holds a pair."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u2" if self.deep else "u1")

    def decode(self, content: bytes) -> images.Pixels:
        image = images.load(
            content, at_least=max(self.height, self.width) * (2 if self.half else 1)
        )
        if self.half:
            width = image.width // 2 or 1
            left = 0 if self.half == "left" else image.width - width
            image = image.crop((left, 0, left + width, image.height))
        return images.to_pixels(
            image,
            channels=self.channels,
            size=(self.height, self.width),
            fit=self.fit,
            background=self.background,
            deep=self.deep,
        )


@dataclass
class Cache:
    """An index to the cached pixels: row i is `files[i]`."""

    key: str
    format: Format
    files: list[File]
    skipped: list[Skipped]
    modes: dict[str, int]

    @property
    def path(self) -> Path:
        return cache_folder() / f"{self.key}.pixels"

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.files), self.format.height, self.format.width, self.format.channels

    def is_whole(self) -> bool:
        expected = int(np.prod(self.shape)) * self.format.dtype.itemsize
        return self.path.is_file() and self.path.stat().st_size == expected

    def mark_used(self) -> None:
        with suppress(OSError):  # a cache that we may only read is none of ours to expire
            os.utime(self.path)

    def to_json(self) -> dict[str, Any]:
        files = [list(vars(file).values()) for file in self.files]
        return {**vars(self), "format": asdict(self.format), "files": files}

    @classmethod
    def from_json(cls, table: dict[str, Any]) -> Self:
        if not str(table["key"]).isalnum():
            raise ValueError("the cache's key is not a hash")
        files = [File(*row) for row in table["files"]]
        skipped = [Skipped(*row) for row in table["skipped"]]
        return cls(table["key"], Format(**table["format"]), files, skipped, table["modes"])


def cache_folder() -> Path:
    if chosen := os.environ.get("IMPASTO_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "impasto"


def cache_key(files: Sequence[File], *request: object) -> str:
    """It changes with any file, and with what is asked of them."""
    digest = hashlib.sha256(repr((VERSION, *request)).encode())
    for file in files:
        digest.update(repr((file.source, file.name, file.stamp, file.split)).encode())
    return digest.hexdigest()[:32]


def find_cache(key: str) -> Cache | None:
    try:
        cache = Cache.from_json(read_json(cache_folder() / f"{key}.json"))
    except (Damaged, KeyError, TypeError, ValueError):
        return None  # never built, or half deleted: either way the answer is to build it
    return cache if cache.is_whole() else None


def build_cache(
    key: str,
    listing: Listing,
    files: Sequence[File],
    form: Format,
    *,
    skipped: Sequence[Skipped] = (),
    modes: dict[str, int],
) -> Cache:
    """Decode `files`. Those that fail join `skipped`."""
    cache = Cache(key, form, [], list(skipped), modes)
    with lock_for(key):
        if built_meanwhile := find_cache(key):
            return built_meanwhile
        with written_aside(cache.path) as aside, aside.open("wb") as pixels:
            decoded = read_each(
                listing, files, lambda raw: (form.decode(raw), zlib.crc32(raw)), "Decoding"
            )
            for file, result in decoded:
                if isinstance(result, Skipped):
                    cache.skipped.append(result)
                else:
                    pixels.write(result[0].astype(form.dtype, copy=False).tobytes())
                    cache.files.append(replace(file, checksum=result[1]))
            require_training_images(listing, cache.files, cache.skipped)
        write_text(cache_folder() / f"{key}.json", json.dumps(cache.to_json()))
    return cache


def lock_for(key: str) -> AbstractContextManager[object]:
    """To hold while building. What has long been unused makes room first."""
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
    patterns = ("[0-9a-f]" * 32 + suffix for suffix in (".pixels", ".sentences", ".features"))
    for path in [path for pattern in patterns for path in cache_folder().glob(pattern)]:
        with suppress(OSError):  # another command may be doing the same
            if time.time() - path.stat().st_mtime > _DAYS_KEPT_UNUSED * 86_400:
                for part in cache_folder().glob(f"{path.stem}.*"):
                    part.unlink()
