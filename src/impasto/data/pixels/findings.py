"""Lines that tell the user what decoding has dropped, shrunk or reinterpreted."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import TypeVar

from impasto.core.errors import listed
from impasto.data.pixels.fitness import FOURTEEN_BITS, TWELVE_BITS
from impasto.data.pixels.settings import DataSettings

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
