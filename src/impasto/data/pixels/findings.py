"""Lines that tell the user what decoding has dropped, shrunk or reinterpreted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from impasto.core.errors import listed
from impasto.data.pixels.settings import DataSettings

T = TypeVar("T")

NEARLY_BLACK = (
    "the values use little of the 16-bit range, as those of a 12-bit or 14-bit sensor do, so the "
    "pictures are nearly black. Scale them to 0..65535, or train with data.normalize=bounded."
)
# Shares of white: a little over the highest 12-bit and 14-bit values, as resampling overshoots.
_TWELVE_BITS, _FOURTEEN_BITS = 0.08, 0.27


def grouped(notes: Iterable[tuple[str, str]]) -> list[str]:
    """One line for each distinct note among (name, note), with the names that it is about."""
    names = defaultdict(list)
    for name, note in notes:
        names[note].append(name)
    return [f"{listed(own, 3)}: {note}" for note, own in names.items()]


def nearly_black(peaks: Mapping[T, float]) -> list[T]:
    """The dark ones among 16-bit images, from the highest value of each as a share of white."""
    # One picture that reaches a quarter of white is just dim. If none goes further, it is a sensor.
    limit = _FOURTEEN_BITS if max(peaks.values(), default=0) < _FOURTEEN_BITS else _TWELVE_BITS
    return [image for image, peak in peaks.items() if 0 < peak < limit]


def resizing(
    sizes: Sequence[tuple[int, int]],
    size: tuple[int, int],
    settings: DataSettings,
    named: Iterable[tuple[int, int]] = (),
) -> list[str]:
    """A line on the images that lose pixels at an automatic `size`; none if none does.

    `named` are the sizes of the images whose cropping another note tells of.
    """
    if settings.size != "auto":
        return []
    scales = [(h / (size[0] + settings.margin), w / (size[1] + settings.margin)) for h, w in sizes]
    scale_of = min if settings.fit == "crop" else max
    shrunk = [own for own, scale in zip(sizes, scales, strict=True) if scale_of(scale) > 1]
    reshaped = [own for own, s in zip(sizes, scales, strict=True) if min(s) < 0.9 * max(s)]
    sentences = []
    if shrunk:
        height, width = max(shrunk, key=lambda own: own[0] * own[1])
        origin = f"{'up to ' * (len(set(shrunk)) > 1)}{height}x{width}"
        sentences.append(
            f"{len(shrunk):,} of {len(sizes):,} images are shrunk, from {origin} to "
            f"{size[0]}x{size[1]}. A larger data.size keeps more detail, and trains more slowly."
        )
    if Counter(reshaped) - Counter(named) and settings.fit == "crop":
        sentences.append(
            f"{len(reshaped):,} of {len(sizes):,} have another shape, and are cropped around the "
            "centre. data.fit=stretch keeps their edges."
        )
    return [" ".join(sentences)] if sentences else []
