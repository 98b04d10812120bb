"""Measuring the range of each channel, by which its values are normalised."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.batches import Batches, fixed_choice
from impasto.core.errors import listed
from impasto.core.measurements import FileForm, Values, white_of
from impasto.core.specs import DataSpec
from impasto.data.pixels.batches import CachedImages
from impasto.data.pixels.cache import Cache
from impasto.data.pixels.settings import DataSettings

_PERCENTILES = 0.1, 99.9
_MOST_PICTURES = 2048
_MOST_PIXELS = 2**20
_MOST_SPRITES = 512


def values_of(cache: Cache, rows: Any, settings: DataSettings) -> Values | None:
    """Measure the files at these `rows` of a cache. None for ordinary pictures."""
    if not (cache.format.measured and cache.file):
        return None
    images = CachedImages(cache, rows, None, settings)
    form = FileForm(**cache.file)
    chosen = np.unique(np.linspace(0, len(images) - 1, _MOST_PICTURES).astype(np.int64))
    pictures = (images.arrays(index[None], np.zeros(1, np.uint64))[0] for index in chosen)
    return measure(pictures, len(chosen), form, settings, white_of(form.dtype) / cache.format.white)


def measure(
    pictures: Iterable[NDArray[Any]],
    count: int,
    form: FileForm,
    settings: DataSettings,
    gain: float = 1,
) -> Values:
    """Measure `count` pictures (H, W, C), which `gain` brings to the units of their files."""
    samples, extremes = [], []
    random = np.random.default_rng(0)
    for picture in pictures:
        height, width, _ = picture.shape
        places = random.integers(height * width, size=min(height * width, _MOST_PIXELS // count))
        samples.append(picture[places // width, places % width])
        extremes += [picture.min((0, 1)), picture.max((0, 1))]
    least = gain * np.min(extremes, 0).astype(float)
    most = gain * np.max(extremes, 0).astype(float)
    low, high = gain * np.percentile(np.concatenate(samples).astype(float), _PERCENTILES, axis=0)
    # A channel that is nearly always empty has its range only in the rest, or has none.
    is_flat = high <= low
    low, high = np.where(is_flat, least, low), np.where(is_flat, most, high)
    high = np.where(high > low, high, low + np.maximum(1, abs(low)))
    if form.rgb and len(low) == 4:
        low[3], high[3] = 0, white_of(form.dtype)
    return Values(
        low=_rounded(low),
        high=_rounded(high),
        least=_rounded(np.minimum(least, low)),
        most=_rounded(np.maximum(most, high)),
        bounded=settings.normalize == "bounded",
        file=form,
        axes=settings.axes,
    )


def with_soft_alpha(spec: DataSpec, images: Batches) -> DataSpec:
    """Record how much of the softest sprite is partly transparent. Glass or smoke is no sprite."""
    if spec.channels != 4 or spec.values is not None or not len(images):
        return spec
    alphas = (images.batch(row[None])["image"][0, 3] for row in fixed_choice(images, _MOST_SPRITES))
    share = max(float((alpha.abs() < 1 - 1 / 255).float().mean()) for alpha in alphas)
    return spec.model_copy(update={"soft_alpha": round(share, 4)}) if share <= 0.5 else spec


def _rounded(numbers: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(f"{number:.8g}") for number in numbers)


def notes_on(values: Values | None, name: str = "") -> Iterator[str]:
    """A line on the range that was measured. `name` is that of the domain, if there are two."""
    if values is None:
        return
    ranges = [f"{low:.5g} to {high:.5g}" for low, high in zip(values.low, values.high, strict=True)]
    line = (
        f"The {values.file.dtype} values are normalised by their usual range, {listed(ranges, 4)}."
    )
    yield f"{name}: {line}" if name else line
