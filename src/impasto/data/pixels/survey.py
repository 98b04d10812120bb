"""Reading the headers of all images, to choose the size and channels that they are decoded at."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import TypeVar

from impasto.core.errors import UserError
from impasto.core.progress import with_progress
from impasto.data.layout import File, Listing, Skipped
from impasto.data.pixels import decoding, stacks
from impasto.data.pixels.decoding import Header, Unreadable
from impasto.data.pixels.settings import DataSettings
from impasto.data.sources import size_in

T = TypeVar("T")


def read_each(
    listing: Listing,
    files: Sequence[File],
    function: Callable[[bytes], T],
    doing: str,
    at_once: int = 64,
) -> Iterator[tuple[File, T | Skipped]]:
    """Map `function` over the files' contents, in order. A file that fails gives a `Skipped`."""

    def attempt(file: File) -> T | Skipped:
        try:
            content = listing.sources[file.source].read(file.name, file.stamp)
        except Exception as error:  # zipfile and its decompressors raise errors of every kind
            return Skipped(listing.path(file), f"cannot be read: {error}")
        try:
            return function(content)
        except Unreadable as error:
            return Skipped(listing.path(file), str(error))

    # Threads help while decoders work without the interpreter's lock; small files hardly do.
    some = files[:: 1 + len(files) // 1000]
    large = sum(size_in(file.stamp) for file in some) > 20_000 * len(some)
    with decoding.quietly(), ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        for start in with_progress(range(0, len(files), at_once), doing):
            chunk = files[start : start + at_once]
            yield from zip(chunk, (pool.map if large else map)(attempt, chunk), strict=True)


@dataclass
class Survey:
    """The headers of the files that have one, and the files that have none."""

    headers: dict[File, Header]
    skipped: list[Skipped]
    channels: int
    """The fewest that they need: 4 only if most have pixels that are really transparent."""

    @property
    def deep(self) -> bool:
        return any(header.deep for header in self.headers.values())

    @property
    def has_arrays(self) -> bool:
        return any(header.channels for header in self.headers.values())

    @property
    def sizes(self) -> list[tuple[int, int]]:
        return [header[:2] for header in self.headers.values()]


def survey(listing: Listing, settings: DataSettings) -> Survey:
    headers, skipped = {}, []
    distinct: dict[Header, Header] = {}
    read: Callable[[bytes], Header] = partial(stacks.read_header, axes=settings.axes)
    read = decoding.read_header if settings.normalize == "none" else read
    for file, result in read_each(listing, listing.files, read, "Looking at the files"):
        if isinstance(result, Skipped):
            skipped.append(result)
        else:
            headers[file] = distinct.setdefault(result, result)
    require_training_images(listing, list(headers), skipped)

    # Screenshots and exports often carry an alpha channel that hides nothing.
    channels = 3 if any(header.colour for header in headers.values()) else 1
    counts = Counter(header.channels for header in headers.values() if header.channels)
    if counts and (usual := counts.most_common(1)[0][0]) not in (1, 3):
        channels = usual
    elif counts:  # files with other channels will be skipped, and must not decide
        fitting = (header for header in headers.values() if header.channels in (0, 1, 3))
        channels = 3 if any(header.colour for header in fitting) else 1
    elif sum(header.alpha for header in headers.values()) > len(headers) / 2:
        sample = list(headers)[:: math.ceil(len(headers) / 32)]
        looked = read_each(listing, sample, _is_transparent, "Alpha")
        if sum(result is True for _, result in looked) > len(sample) / 2:
            channels = 4
    return Survey(headers, skipped, channels)


def _is_transparent(content: bytes) -> bool:
    return decoding.is_transparent(decoding.load(content))


def require_training_images(
    listing: Listing, usable: Sequence[File], skipped: Sequence[Skipped]
) -> None:
    if not any(file.split == "train" for file in usable):
        roots = ", ".join(str(source.path) for source in listing.sources)
        examples = "".join(f"\n  {path}: {reason}" for path, reason in skipped[:10])
        raise UserError(f"No training image in {roots} can be read. Replace these:{examples}")


def choose_size(sizes: Sequence[tuple[int, int]], largest_side: int) -> tuple[int, int]:
    """Choose (height, width): the images' common size, else a shape that most of them fill.

    It never enlarges the typical image, and has no more pixels than a square of `largest_side`.
    """
    (height, width), count = Counter(sizes).most_common(1)[0]
    if count > len(sizes) / 2 and height * width <= largest_side**2:
        return max(4, height), max(4, width)
    aspect = median(w / h for h, w in sizes)
    if sum(abs(math.log(w / h / aspect)) < 0.1 for h, w in sizes) < 0.8 * len(sizes):
        # Of mixed shapes, take the one nearest to a square that most are at least as wide, or tall.
        ratios = sorted(w / h for h, w in sizes)
        aspect = min(max(1.0, ratios[len(ratios) // 5]), ratios[-1 - len(ratios) // 5])
    rows = min(largest_side / math.sqrt(aspect), median(min(h, w / aspect) for h, w in sizes))
    height, width = (max(8, int(side + 0.5) // 8 * 8) for side in (rows, rows * aspect))
    return height, width
