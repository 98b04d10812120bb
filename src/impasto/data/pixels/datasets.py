"""Adapting a user's PyTorch dataset of images to the batches that recipes take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from impasto.core.batches import Batches, DatasetBatches, Indices, Seeds, collate
from impasto.core.errors import UserError
from impasto.core.measurements import Values
from impasto.core.seeds import derive_seed
from impasto.core.specs import DataSpec
from impasto.core.values import Levels
from impasto.data.kind import TrainingData
from impasto.data.listing import FEWEST_TO_HOLD_OUT
from impasto.data.pixels import dataset_values, findings
from impasto.data.pixels.batches import augmented
from impasto.data.pixels.settings import DataSettings
from impasto.data.pixels.survey import choose_size
from impasto.data.pixels.tensors import resized_to, with_channels
from impasto.data.text.captions import Captions, texts_in
from impasto.io.reading import decoding, metadata
from impasto.io.reading.headers import Unreadable

Names = tuple[str, ...]

_LOOKED_AT = 64
_NO_CLASS = "the label is a float or an array, so it is ignored. For classes, give int(label)."


def _fields(item: Any) -> dict[str, Any]:
    """An item is an image, (image, label), or a dictionary with "image" and whatever else."""
    if isinstance(item, Mapping):
        if "image" not in item:
            raise UserError(f'The dataset\'s items have the keys {[*item]}. One must be "image".')
        return dict(item)
    if isinstance(item, tuple | list):
        return dict(zip(("image", "label"), item, strict=False))
    return {"image": item}


def _planes(image: Any) -> Tensor:
    """(C, H, W) from a tensor in that order, or from a NumPy array in (H, W, C); (H, W) is grey."""
    if isinstance(image, Tensor | np.ndarray) and image.ndim in (2, 3):
        tensor = image.detach().cpu() if isinstance(image, Tensor) else torch.tensor(image.copy())
        if tensor.ndim == 2:
            tensor = tensor[None]
        elif tensor.shape[2] <= 4 and (isinstance(image, np.ndarray) or len(tensor) > 4):
            tensor = tensor.permute(2, 0, 1)
        if len(tensor) in (1, 3, 4) and (tensor.is_floating_point() or tensor.dtype == torch.uint8):
            return tensor.float() / (1 if tensor.is_floating_point() else 255)
    kind = f"{type(image).__name__} {getattr(image, 'shape', '')} {getattr(image, 'dtype', '')}"
    raise UserError(
        f"The dataset gave {kind.strip()} as an image. Give a Pillow image, or a uint8 or float "
        "tensor (C, H, W) with 1, 3 or 4 channels. For other data, use impasto.Trainer."
    )


def _as_file(image: Image.Image) -> Image.Image:
    """Make a Pillow image upright and sRGB, as it would be if it were read from its file."""
    try:
        with decoding.quietly():
            image.load()  # a PNG may have its EXIF after its pixels
            return decoding.in_range(metadata.upright_srgb(image))
    except Unreadable as error:
        raise UserError(f"The dataset gave an image that cannot be used: {error}.") from error


def _plain(label: Any) -> Any:
    return label.item() if isinstance(label, Tensor | np.ndarray | np.generic) else label


@dataclass
class DatasetImages(Batches):
    """Batches from some rows of a dataset. Nothing is cached, as transforms may be random."""

    source: DatasetBatches
    rows: Indices
    spec: DataSpec
    settings: DataSettings
    signed: bool
    """Its floats are in [-1, 1], not in [0, 1]."""
    class_of: Mapping[str, int]
    native: bool = False
    """Its pictures keep their own sizes, for `arrays`."""
    shapes = None

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        items = [_fields(item) for item in self.source.items(self.rows[indices], seeds)]
        for item in items:
            item["image"] = self._convert(item["image"])
            label = item.pop("label", None)
            if self.spec.classes:
                if str(_plain(label)) not in self.class_of:
                    raise UserError(
                        f"The dataset gave the label {label!r}, which is not among its "
                        f"{len(self.spec.classes)} classes. Mend it, or set condition=none."
                    )
                item["label"] = self.class_of[str(_plain(label))]
        batch: dict[str, Any] = collate(items)
        images = augmented(batch["image"].permute(0, 2, 3, 1).numpy(), self.settings, seeds)
        return batch | {"image": torch.from_numpy(images)}

    def arrays(self, indices: Indices, seeds: Seeds | None) -> list[Any]:
        """Whole pictures (H, W, C)."""
        items = map(_fields, self.source.items(self.rows[indices], seeds))
        return [self._convert(item["image"]).permute(1, 2, 0).numpy() for item in items]

    def levels(self, planes: Any) -> Levels:
        return Levels.of(planes, white=None, values=None)

    def _convert(self, image: Any) -> Tensor:
        """An item's image as (C, H, W), in about [-1, 1]."""
        settings, spec = self.settings, self.spec
        size = spec.height + settings.margin, spec.width + settings.margin
        if self.native:
            size = size_of(image, spec.values)
        if spec.values is not None:
            return dataset_values.converted(image, spec.values, size, settings)
        if isinstance(image, Image.Image):
            pixels = decoding.to_pixels(
                _as_file(image),
                channels=spec.channels,
                size=size,
                fit=settings.fit,
                background=settings.background,
                deep=True,
            )
            return torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1) / 32_767.5 - 1
        planes = _planes(image)
        if self.signed:
            planes = (planes + 1) / 2
        _check_range(planes, self.signed)
        planes = with_channels(planes[None], spec.channels, settings.background)
        return resized_to(planes, size, settings.fit)[0].clamp(0, 1) * 2 - 1


def _check_range(unit: Tensor, signed: bool) -> None:
    """With some slack, for the overshoot of resampling. NaN is left to the engine's guard."""
    low, high = float(unit.min()), float(unit.max())
    if low < -0.25 or high > 1.25:
        low, high = (2 * low - 1, 2 * high - 1) if signed else (low, high)
        raise UserError(
            f"The dataset gave an image with values from {low:.3g} to {high:.3g}. Give uint8, or "
            "floats that are all in [0, 1] or all in [-1, 1], without mean and std normalisation."
        )


def _classes(source: DatasetBatches, known: Names | None) -> tuple[Names, dict[str, int]]:
    """The class names, and the class of each label. Reading every item is the last resort."""
    if listed := getattr(source.dataset, "classes", None):
        names = tuple(map(str, listed))
        by_name = {name: index for index, name in enumerate(names)}
        is_named = isinstance(_fields(source.items(np.zeros(1, np.int64))[0])["label"], str)
        return names, by_name if is_named else {str(index): index for index in range(len(names))}
    if known is None:
        labels = getattr(source.dataset, "targets", None)
        if labels is None:
            rows = np.arange(len(source))[:, None]
            labels = (_fields(source.items(row)[0]).get("label") for row in rows)
        distinct = sorted({_plain(label) for label in labels}, key=lambda v: (str(type(v)), v))
        known = tuple(map(str, distinct))
    return known, {name: index for index, name in enumerate(known)}


def _is_class(label: Any) -> bool:
    single = not isinstance(label, Tensor | np.ndarray) or label.ndim == 0
    return single and isinstance(_plain(label), int | str)


def _is_near_class(label: Any) -> bool:
    """Whether a label is one number, but in a form that `_is_class` does not take."""
    is_single = isinstance(label, Tensor | np.ndarray) and math.prod(label.shape) == 1
    return (is_single or isinstance(label, float | np.floating)) and not _is_class(label)


def captions_of(dataset: Any, column: str | None, *, required: bool) -> Captions | None:
    """Read the captions of every item: its "text" or "caption", or the second of a pair.

    A pair's single string is a class, unless captions are `required`.
    """
    source = DatasetBatches(dataset)
    captions = Captions(found_in=["the dataset"])
    for row in range(len(source)):
        (item,) = source.items(np.array([row]))
        fields = _fields(item)
        if not isinstance(item, Mapping) and (required or not _is_class(fields.get("label"))):
            fields["text"] = fields.get("label")
        value = fields.get(column) if column else fields.get("text", fields.get("caption"))
        is_array = isinstance(value, Tensor | np.ndarray) and value.ndim in (1, 2)
        if is_array and (required or isinstance(item, Mapping)):
            vectors = np.atleast_2d(torch.as_tensor(value).detach().float().cpu().numpy())
            captions.add_vectors(str(row), vectors, texts_in(fields.get("caption")))
        elif texts := texts_in(value):
            captions.add(str(row), texts)
        elif row or required:
            raise UserError(
                f"Item {row} of the dataset has no caption. Give each item a {column or 'text'!r}: "
                "a string, several, or sentence vectors. Or set condition=none."
            )
        else:
            return None
    return captions


def looked_at(dataset: Any) -> dict[int, dict[str, Any]]:
    """The items that stand for a dataset when its format is chosen, by row."""
    source = DatasetBatches(dataset)
    rows = np.linspace(0, len(source) - 1, min(len(source), _LOOKED_AT)).astype(np.int64)
    return dict(zip(rows.tolist(), map(_fields, source.items(rows)), strict=True))


def size_of(image: Any, values: Values | None = None) -> tuple[int, int]:
    """The upright (height, width) of a dataset's image."""
    if isinstance(image, Image.Image):
        return decoding.header_of(image).size
    if values:
        height, width, _ = dataset_values.array_of(image, values.axes).shape
        return height, width
    _, height, width = _planes(image).shape
    return height, width


def notes_on(
    dataset: Any, settings: DataSettings, spec: DataSpec, *, is_resized: bool = True
) -> list[str]:
    """Notes on what is dropped, shrunk or reinterpreted in the items that are looked at."""
    items = {f"item {row}": item for row, item in looked_at(dataset).items()}
    images = {name: item["image"] for name, item in items.items()}
    noted = []
    peaks = {}
    for name, image in images.items():
        if isinstance(image, Image.Image):
            noted += [(name, note) for note in metadata.notes_on(image)]
            if image.mode.startswith("I") and not spec.values:
                peaks[name] = np.asarray(image).max() / 65_535
    noted += [(name, findings.NEARLY_BLACK) for name in findings.nearly_black(peaks)]
    noted += [(name, _NO_CLASS) for name in items if _is_near_class(items[name].get("label"))]
    sizes = [size_of(image, spec.values) for image in images.values()]
    resized = []
    if is_resized:
        resized = findings.resizing(sizes, (spec.height, spec.width), settings)
    return [f"Of the items looked at, {line}" for line in resized] + findings.grouped(noted)


def from_dataset(
    dataset: Any,
    settings: DataSettings,
    largest_side: int,
    *,
    classes: Names | None = None,
    like: Values | None = None,
    native: bool = False,
) -> TrainingData:
    """Choose the size, channels and classes of a dataset, and split off its held-out items.

    `classes` are those that are known already; () does without, and None finds them.
    `like` are the measured values that a run began with.
    With `native`, the pictures are not resized, and only `arrays` reads them.
    """
    if settings.cache is True:
        raise UserError("A PyTorch dataset is never cached. Leave data.cache out.")
    source = DatasetBatches(dataset)
    count = len(source)
    sample = looked_at(dataset)
    held = 0
    if settings.holdout and count >= FEWEST_TO_HOLD_OUT:
        held = max(1, round(settings.holdout * count))
    order = np.argsort([derive_seed("holdout", row) for row in range(count)])
    items = list(sample.values())
    trained_on = set(order[held:].tolist())
    images = [item["image"] for row, item in sample.items() if row in trained_on]
    values = like or dataset_values.measured(images or [items[0]["image"]], settings)
    shapes = []
    signed = False
    for image in (item["image"] for item in items):
        if values is not None:
            shapes.append((len(values.low), *size_of(image, values)))
        elif isinstance(image, Image.Image):
            picture = _as_file(image)
            header = decoding.header_of(picture)
            channels = 4 if decoding.is_transparent(picture) else header.channel_count
            shapes.append((channels, *header.size))
        else:
            planes = _planes(image)
            shapes.append((planes.shape[0], planes.shape[1], planes.shape[2]))
            signed |= bool(planes.min() < -0.25)

    size = settings.size
    height, width = choose_size([s[1:] for s in shapes], largest_side) if size == "auto" else size
    channels = max(s[0] for s in shapes) if settings.channels == "auto" else settings.channels
    labelled = classes != () and all(_is_class(item.get("label")) for item in items)
    names, class_of = _classes(source, classes) if labelled else ((), {})
    names = names if len(names) > 1 else ()
    spec = DataSpec(channels=channels, height=height, width=width, classes=names, values=values)
    train, validation = (
        DatasetImages(source, np.sort(rows), spec, settings, signed, class_of, native)
        for rows in (order[held:], order[:held])
    )
    # A wrong range is refused now, not at step one.
    read = train.arrays if native else train.batch
    read(np.arange(min(len(train), 8)), None)
    return TrainingData(spec, train, validation or None)
