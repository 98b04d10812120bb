"""Lines that tell the user what decoding has dropped, shrunk or reinterpreted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import TypeVar

import numpy as np

from impasto.core.errors import listed
from impasto.data.file_table import FileTable
from impasto.data.pixels.fitness import FOURTEEN_BITS, TWELVE_BITS
from impasto.data.pixels.formats import Format
from impasto.data.pixels.settings import DataSettings
from impasto.io.reading.decoding import CHANNEL_NAMES

T = TypeVar("T")

NEARLY_BLACK = (
    "the values use little of the 16-bit range, as those of a 12-bit or 14-bit sensor do, so the "
    "pictures are nearly black. Scale them to 0..65535; or train a new model on them with "
    "data.normalize=bounded."
)
_LARGER = "A larger data.size keeps more detail, and trains more slowly."


def grouped(notes: Iterable[tuple[str, str]]) -> list[str]:
    """One line for each distinct note among (name, note), with the names that it is about."""
    names = defaultdict(list)
    for name, note in notes:
        names[note].append(name)
    return [f"{listed(files, 3)}: {note}" for note, files in names.items()]


def nearly_black(peaks: Mapping[T, float]) -> list[T]:
    """The dark ones among 16-bit images, from the highest value of each as a share of white."""
    # One picture that reaches a quarter of white is just dim. If none goes further, it is a sensor.
    limit = FOURTEEN_BITS if max(peaks.values(), default=0) < FOURTEEN_BITS else TWELVE_BITS
    return [image for image, peak in peaks.items() if 0 < peak < limit]


def resizing(
    sizes: Sequence[tuple[int, int]], size: tuple[int, int], settings: DataSettings
) -> list[str]:
    """A line on any images that are shrunk to an automatic `size`, and one on any cropped."""
    scales = [(h / (size[0] + settings.margin), w / (size[1] + settings.margin)) for h, w in sizes]
    scale_of = min if settings.fit == "crop" else max
    shrunk = [sides for sides, scale in zip(sizes, scales, strict=True) if scale_of(scale) > 1]
    losses = [1 - min(scale) / max(scale) for scale in scales if min(scale) < 0.9 * max(scale)]
    sentences = []
    if shrunk and settings.size == "auto":
        height, width = max(shrunk, key=lambda sides: sides[0] * sides[1])
        origin = f"up to {height}x{width}" if len(set(shrunk)) > 1 else f"{height}x{width}"
        sentences.append(
            f"{len(shrunk):,} of {len(sizes):,} images are shrunk, from {origin} to "
            f"{size[0]}x{size[1]}. {_LARGER}"
        )
    if losses and settings.fit == "crop":
        sentences.append(
            f"{len(losses):,} of {len(sizes):,} have another shape, and are cropped around the "
            f"centre: the median one loses {median(losses):.0%}. "
            "data.fit=stretch keeps their edges."
        )
    return sentences


def is_about_shrinking(note: str) -> bool:
    """Whether a note is the one by which `resizing` names an automatic size."""
    return _LARGER in note


def conversions(modes: Mapping[str, int], form: Format) -> Iterator[str]:
    """A note on the colour modes that are converted, if any are."""
    if form.measured and len(modes) == 1 and not modes.keys() & {"P", "PA", "LA", "RGB", "RGBA"}:
        return
    if form.floats or form.channels not in CHANNEL_NAMES:
        kinds = ", ".join(f"{count:,} {mode}" for mode, count in modes.items())
        yield f"All are read as {form.channels} x {form.measured}: {kinds}."
        return
    name = CHANNEL_NAMES[form.channels]
    native = {1: "L", 3: "RGB", 4: "RGBA"}[form.channels]
    if others := [f"{count:,} {mode}" for mode, count in modes.items() if mode != native]:
        may_hide = form.channels < 4 and any(mode in ("P", "PA", "LA", "RGBA") for mode in modes)
        behind = f" Transparent pixels become {form.background}." if may_hide else ""
        depth = "16-bit " if form.deep else ""
        yield f"Converted to {depth}{name}: {', '.join(others)}.{behind}"


def class_notes(table: FileTable) -> Iterator[str]:
    """Notes on folders that are not taken as classes."""
    labels = table.column("label")
    if table.classes:
        is_odd = table.numbers_among(table.classes) < 0
        note = "Left out of validation, as no training image has their class"
    elif labels.max() > 0:
        is_odd = (labels < 0) & (table.splits == "train")
        note = "Folders are not taken as classes, as some images are in none"
    else:
        return
    if is_odd.any():
        keys = [table[row].key for row in np.flatnonzero(is_odd).tolist()]
        yield f"{note}: {listed(keys, 3)}."
