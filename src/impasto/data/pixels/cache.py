"""The pixel cache: images decoded once, into a memory-mapped file outside the user's data."""

import hashlib
import json
import math
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from impasto.core.errors import ImpastoError, UserError
from impasto.core.specs import DataSpec
from impasto.data.file_table import FileTable
from impasto.data.layout import File, Listing, Skipped
from impasto.data.pixels import decoding, findings
from impasto.data.pixels.ragged import Ragged, bucket_of, table_of
from impasto.data.pixels.settings import DataSettings
from impasto.data.pixels.survey import Survey, read_each, require_training_images
from impasto.data.shards import parquet
from impasto.data.sources import size_in
from impasto.storage.atomic import read_json, write_text, written_aside
from impasto.storage.cache import build_once, cache_folder, has_size, lock_for

# Part of every key. A change in decoding alone raises `decoding.VERSION` instead.
VERSION = 2
_SHARE_OF_FREE_SPACE = 0.5

Write = Callable[[decoding.Pixels], object]
Wish = Literal["auto"] | bool
"""Whether to keep the pixels: the setting data.cache."""


@dataclass(frozen=True)
class Format:
    """The size, channels and other options that files are decoded with."""

    height: int
    width: int
    channels: int
    fit: Literal["crop", "stretch"]
    background: decoding.Background
    deep: bool
    half: str | None = None
    """left or right, where each file holds a pair."""
    version: int = decoding.VERSION
    step: int = field(default=0, repr=False)
    """If given, each picture keeps its shape, at this area, with sides in multiples of it."""

    @classmethod
    def of(
        cls, found: Survey, size: Sequence[int], channels: int | str, settings: DataSettings
    ) -> Self:
        """The format for training at `size`, which the margin is added to."""
        height, width = (side + settings.margin for side in size)
        count = found.channels if channels == "auto" else int(channels)
        return cls(height, width, count, settings.fit, settings.background, found.deep)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u2" if self.deep else "u1")

    def spec(self, settings: DataSettings, **more: Any) -> DataSpec:
        """The form of the batches, which have the margin cropped off."""
        height, width = self.height - settings.margin, self.width - settings.margin
        return DataSpec(channels=self.channels, height=height, width=width, **more)

    def bytes_for(self, count: int) -> int:
        return count * self.height * self.width * self.channels * self.dtype.itemsize

    def decode(self, content: bytes) -> decoding.Pixels:
        size, area = (self.height, self.width), self.height * self.width
        side = max(size) * (2 if self.half else 1)
        image = decoding.load(content, at_least=side, version=self.version)
        return decoding.to_pixels(
            image,
            channels=self.channels,
            size=bucket_of((image.height, image.width), area, self.step) if self.step else size,
            fit=self.fit,
            background=self.background,
            deep=self.deep,
            content=content,
            half=self.half,
        )


class Plan(NamedTuple):
    """The surveyed files, the format that was chosen for them, and the notes on that choice."""

    found: Survey
    form: Format
    notes: Sequence[str]


@dataclass
class Cache:
    """An index to the cached pixels: row i is `files[i]`."""

    key: str
    format: Format
    files: FileTable
    skipped: list[Skipped]
    modes: dict[str, int]
    fingerprint: str = ""
    """The roots' fingerprint, when they were last seen to hold these files and no others."""
    window: int = 0
    """How many of the files' blocks are shuffled together; 0 if they have none."""
    roots: tuple[str, ...] = ()
    """Only if the pixels are not kept: where the files are, to be read at each step."""
    notes: list[str] = field(default_factory=list)
    """Lines to show at every start: what decoding has dropped, shrunk or reinterpreted."""
    sizes: tuple[tuple[int, int], ...] = ()
    """The smallest and the largest (height, width) among the files. The release stored none."""

    @property
    def path(self) -> Path:
        return cache_folder() / f"{self.key}.pixels"

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return len(self.files), self.format.height, self.format.width, self.format.channels

    def is_whole(self) -> bool:
        if not self.format.step:
            return has_size(self.path, self.format.bytes_for(len(self.files)))
        with suppress(UserError, ValueError):
            return bool(Ragged(self.path, len(self.files), self.format.channels, self.format.dtype))
        return False

    def to_json(self) -> dict[str, Any]:
        plain = {name: value for name, value in vars(self).items() if name != "roots"}
        form = {k: v for k, v in asdict(self.format).items() if (k, v) != ("step", 0)}
        return plain | {"format": form, "files": self.files.to_json()}

    @classmethod
    def from_json(cls, table: dict[str, Any]) -> Self:
        if not str(table["key"]).isalnum():
            raise ValueError("the cache's key is not a hash")
        form = Format(**({"version": 1} | table["format"]))
        if form.version > decoding.VERSION:
            raise UserError("A newer impasto has decoded this run's images. Upgrade impasto.")
        return cls(
            table["key"],
            form,
            FileTable.from_json(table["files"]),
            [Skipped(*row) for row in table["skipped"]],
            table["modes"],
            str(table.get("fingerprint", "")),
            int(table.get("window", 0)),
            notes=list(table.get("notes", ())),
            sizes=tuple((height, width) for height, width in table.get("sizes", ())),
        )


def cache_key(files: Sequence[File], *request: object) -> str:
    """A hash of the files' names and stamps, and of the options in `request`."""
    text = repr((VERSION, *request, FileTable.of(files).digest))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _stored(key: str) -> Cache | None:
    """The stored index of `key`, if any. Its pixels may be missing, which `settled` mends."""
    with suppress(UserError, KeyError, TypeError, ValueError):  # never built, or half deleted
        return Cache.from_json(read_json(cache_folder() / f"{key}.json"))
    return None


def settled(cache: Cache, listing: Listing, wish: Wish) -> Cache:
    """Make a cache usable: rebuild its pixels if need be, or give it the roots to read from."""
    is_cached = wish is not False and cache.is_whole()
    if not (is_cached or _keeps(cache.format.bytes_for(len(cache.files)), wish)):
        return replace(cache, roots=tuple(str(s.path.absolute()) for s in listing.sources))
    build_once(cache.key, cache.is_whole, lambda: _decode_again(cache, listing))
    return replace(cache, roots=())


def _decode_again(cache: Cache, listing: Listing) -> None:
    with _writing(cache.path, cache.format) as write:
        for file, result in _decoded(listing, cache.files, cache.format):
            if isinstance(result, Skipped) or result[1] != file.checksum:
                why = f" ({result.reason})" if isinstance(result, Skipped) else ""
                raise UserError(
                    f"{listing.path(file)} cannot be read as it was before{why}. Restore it, or "
                    "remove it; then run the command again."
                )
            write(result[0])


def cache_for(key: str, listing: Listing, make_plan: Callable[[], Plan], wish: Wish) -> Cache:
    """Find the cache of `key`, or build it: its index, and its pixels if `wish` allows."""
    if (cache := _stored(key)) is None:
        plan, path = make_plan(), cache_folder() / f"{key}.pixels"
        with lock_for(key):
            if (cache := _stored(key)) is None:  # or another command has built it meanwhile
                keeps = _keeps(plan.form.bytes_for(len(plan.found.headers)), wish)
                with _writing(path, plan.form) if keeps else nullcontext(len) as write:
                    cache = replace(decode_all(listing, plan, write), key=key)
                write_text(path.with_suffix(".json"), json.dumps(cache.to_json()))
    return replace(settled(cache, listing, wish), fingerprint=listing.fingerprint)


def decode_all(listing: Listing, plan: Plan, write: Write = len) -> Cache:
    """Pass the pixels of each surveyed file to `write`, and return their index, without a key.

    Files that fail join `skipped`, and what is found about the others joins `notes`.
    """
    found, form, notes = plan
    usable, skipped = [], [*listing.skipped, *found.skipped]
    headers, peaks = {}, {}
    for file, result in _decoded(listing, list(found.headers), form):
        if isinstance(result, Skipped):
            skipped.append(result)
            continue
        pixels, checksum = result
        write(pixels)
        usable.append(replace(file, checksum=checksum))
        headers[file] = found.headers[file]
        if headers[file].deep:
            peaks[file] = pixels[:, :, :3].max() / 65_535
    require_training_images(listing, usable, skipped)
    noted = [(file, note) for file, header in headers.items() for note in header.notes]
    noted += [(file, findings.NEARLY_BLACK) for file in findings.nearly_black(peaks)]
    sizes = sorted({header[:2] for header in headers.values()}, key=math.prod)
    modes = dict(Counter(header.mode for header in headers.values()).most_common())
    cache = Cache("", form, FileTable.of(usable), skipped, modes, window=_window(usable))
    notes = [*notes, *findings.grouped((listing.name(file), note) for file, note in noted)]
    return replace(cache, notes=notes, sizes=(sizes[0], sizes[-1]))


def _decoded(
    listing: Listing, files: Sequence[File], form: Format
) -> Iterator[tuple[File, tuple[decoding.Pixels, int] | Skipped]]:
    """The pixels of each file, and the checksum of its content."""

    def decode(content: bytes) -> tuple[decoding.Pixels, int]:
        return form.decode(content).astype(form.dtype, copy=False), zlib.crc32(content)

    return read_each(listing, files, decode, "Decoding")


@contextmanager
def _writing(path: Path, form: Format) -> Iterator[Write]:
    sizes: list[tuple[int, ...]] = []

    def write(pixels: decoding.Pixels) -> None:
        file.write(pixels.tobytes())
        if form.step:
            sizes.append(pixels.shape[:2])

    try:
        with written_aside(path) as aside, aside.open("wb") as file:
            yield write
            file.write(table_of(sizes))
    except ImpastoError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        raise _no_room(f"Cannot write {path}: {error.__cause__.strerror}.") from error


def _window(files: Sequence[File]) -> int:
    """How many Parquet row groups to shuffle together: the same with and without cached pixels."""
    sizes: Counter[int] = Counter()
    for file in files:
        if file.block:
            sizes[file.block] += size_in(file.stamp)
    if sizes.total() <= parquet.WINDOW_BYTES:
        return 0
    return max(2, math.floor(parquet.WINDOW_BYTES / max(sizes.values())))


def how_read(caches: Sequence[Cache], wish: Wish) -> str:
    """Say where the decoded images are kept, or why they are not."""
    size = in_words(sum(cache.format.bytes_for(len(cache.files)) for cache in caches))
    if not any(cache.roots for cache in caches):
        return f"The decoded images take {size} in {cache_folder()}."
    why = "data.cache=false" if wish is False else f"{size} is over half of the free disk space"
    return (
        f"The images are not cached, as {why}. Each step decodes its own, so leave the files in "
        "place; more train.workers may help."
    )


def _keeps(size: int, wish: Wish) -> bool:
    folder = cache_folder().absolute()
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if wish is True and size > free:
        raise _no_room(f"The cache needs {in_words(size)}, and {folder} has {in_words(free)} free.")
    return size <= _SHARE_OF_FREE_SPACE * free if wish == "auto" else wish


def _no_room(problem: str) -> UserError:
    return UserError(
        f"{problem} Nothing is lost. Make room; or point the environment variable IMPASTO_CACHE "
        "at a folder with room; or set data.cache=false, to read the files at each step."
    )


def in_words(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
