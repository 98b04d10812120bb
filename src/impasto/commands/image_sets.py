"""Sets of images that `eval` compares: folders and tensors."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.core.batches import data_order
from impasto.core.errors import UserError
from impasto.core.settings import validate
from impasto.data.layout.images import list_images
from impasto.data.layout.settings import LayoutSettings
from impasto.data.pixels import files
from impasto.data.pixels.batches import CachedImages
from impasto.data.pixels.settings import DataSettings
from impasto.data.shards.source import open_roots
from impasto.evaluation.evaluator import batches_of, unit
from impasto.evaluation.features import to_bytes
from impasto.storage.outputs import PathLike


def roots_of(data: PathLike | Sequence[PathLike]) -> list[str]:
    """The full paths of one or more folders or zip files."""
    many = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(many, list | tuple) or not many:
        raise UserError("Name the data as one or more folders or zip files.")
    return [str(Path(root).expanduser().resolve()) for root in many]


def batches_in(
    source: Any, size: tuple[int, int] | None, most: int | None, largest_side: int
) -> Iterator[Tensor]:
    """Read a set of images as uint8 RGB, at `size` or else at their own usual one."""
    if isinstance(source, Tensor):
        yield _from_tensor(source, size, most)
        return
    listing = list_images(open_roots(roots_of(source)), layout=LayoutSettings(splits=False))
    listing.files = [file for file in listing.files if file.name != "grid.png"]
    settings = validate(DataSettings, {"size": size or "auto", "channels": 3, "normalize": "none"})
    cache = files.decode(listing, settings, largest_side)
    files.announce(cache.skipped, [*listing.notes, *cache.notes])
    images = CachedImages(cache, range(len(cache.files)), None, settings)
    yield from (to_bytes(unit(batch["image"])) for batch in batches_of(images, most))


def _from_tensor(images: Tensor, size: tuple[int, int] | None, most: int | None) -> Tensor:
    is_batch = images.ndim == 4 and images.shape[1] in (1, 3, 4) and images.numel()
    is_unit = is_batch and images.is_floating_point() and 0 <= images.min() <= images.max() <= 1
    if not (is_unit or (is_batch and images.dtype == torch.uint8)):
        raise UserError("Give images (N, C, H, W) as uint8, or as floats in [0, 1]. These are not.")
    if size not in (None, images.shape[2:]):
        raise UserError(f"The two sets differ in size. Resize the first to {size}.")
    rows, _ = data_order(0, len(images), range(len(images))[:most])
    return to_bytes(images[rows] if is_unit else images[rows] / 255)
