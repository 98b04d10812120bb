"""Writing results as their training data was stored: in its format, type and units."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError, suggestion
from impasto.core.measurements import Channel, FileForm, Values, white_of
from impasto.core.values import shown, stretched
from impasto.io.reading.headers import Header, Slices
from impasto.io.writing.pictures import RESULT, save_result, software_of
from impasto.io.writing.stacks import save_stack

FORMATS = ("png", "tiff", "npy", "preview")
# The fields of a `FileForm` that say where its pixels lie, and how its channels are shown.
_GEOMETRY = (
    *("pixel_size", "spacing", "unit", "y_unit", "z_unit", "origin"),
    *("time_step", "time_unit", "image_names"),
)
_LOOKS = ("channels", "inverted", "display_mode", "plane_labels")


@dataclass(frozen=True)
class Saver:
    """Writes pictures (N, C, H, W), as a model's methods give them."""

    values: Values | None
    format: str | None = None
    """One of `FORMATS`. None is that of a scientific input, or else of the data."""
    source_values: Values | None = None
    """The values of the model's inputs, if they differ from those of its results."""

    @classmethod
    def of(
        cls, values: Values | None, format: str | None, *, source_values: Values | None = None
    ) -> Self:
        if format is not None and format not in FORMATS:
            raise UserError(
                f"There is no format {format!r}.{suggestion(format, FORMATS)} "
                f"Choose from {', '.join(FORMATS)}."
            )
        if format == "png" and values is not None:
            count = len(values.low)
            file = values.file
            if white_of(file.dtype) == 1 or not (count in (1, 3) or file.rgb):
                raise UserError(
                    f"A PNG cannot hold {count} x {file.dtype}. Use --format tiff; or preview, "
                    "which is stretched for looking at."
                )
        return cls(values, format, source_values)

    def suffix(self, *, source: Header | None = None) -> str:
        """The suffix of the result of a `source`, or of a new picture."""
        return {"png": ".png", "npy": ".npy"}.get(self._kind(source), ".tif")

    def save(
        self,
        images: Tensor,
        path: Path,
        mark: bytes = RESULT,
        *,
        source: Header | None = None,
        factor: float = 1,
    ) -> Path:
        """Write one new picture; or the result of a `source`, with its slices and calibration.

        Pixels are `factor` times smaller than the source's, or than the data's. Returns the path,
        which gets its format's suffix.
        """
        path = path.with_suffix(self.suffix(source=source))
        form = self.values.file if self.values else FileForm(rgb=True)
        if self.values is None and source is not None and source.deep:
            form = form.model_copy(update={"dtype": "uint16"})
        if self.format == "preview":
            images = shown(stretched(images, self.values), self.values)
            form = FileForm(rgb=True)
        if source is not None:
            origin = source.file or FileForm(rgb=True)
            form = form.model_copy(update={name: getattr(origin, name) for name in _GEOMETRY})
            if self.format != "preview":
                form = self._with_channels_of(source, form, images.shape[1])
        if path.suffix == ".png":
            save_result(images[0].clamp(0, 1), path, mark, deep=form.dtype != "uint8")
            return path
        changes: dict[str, Any] = {"format": self._kind(source)}
        if form.pixel_size:
            changes["pixel_size"] = tuple(side / factor for side in form.pixel_size)
            changes["origin"] = form.origin[0], form.origin[1] * factor, form.origin[2] * factor
        axes, shape = source.slices if source else Slices()
        array = _in_type(images, form.dtype).reshape(*shape, *images.shape[2:], images.shape[1])
        save_stack(array, axes, path, form.model_copy(update=changes), software_of(mark))
        return path

    def _kind(self, source: Header | None) -> str:
        """The format of a result, as `FileForm` names it."""
        kind: str = self.values.file.format if self.values else "png"
        if source is not None and source.file is not None and source.is_measurement:
            has_metadata = source.file.format in ("imagej", "ome")
            if has_metadata or kind in ("png", "npy"):
                kind = source.file.format
        is_stack = source is not None and source.frames > 1
        if is_stack and self.format == "png":
            raise UserError("A PNG cannot hold a stack. Leave --format out, or give tiff.")
        if self.format in ("png", "npy"):
            return self.format
        if self.format == "preview" and not is_stack:
            return "png"
        if self.format is not None or (is_stack and kind == "png"):
            return kind if kind in ("imagej", "ome") else "tiff"
        return kind

    def _with_channels_of(self, source: Header, form: FileForm, count: int) -> FileForm:
        """The form with all that the source says of its channels, as far as a result shares it."""
        origin = source.file
        if origin is None or count != source.channel_count:
            return form
        changes: dict[str, Any] = {"axis_order": origin.axis_order}
        if count > 1 and origin.format != "npy":
            changes |= {"layout": origin.layout, "rgb": origin.rgb}
        before = self.source_values or self.values
        if before and _names(form) and _names(form) != _names(origin) == _names(before.file):
            return form.model_copy(update=changes)  # the model turns one stain into another
        changes |= {name: getattr(origin, name) for name in _LOOKS}
        if self._has_scale_of(origin, form):
            changes["value_calibration"] = origin.value_calibration
        else:
            changes["channels"] = tuple(
                channel.model_copy(update={"display_range": self._moved(channel, number)})
                for number, channel in enumerate(origin.channels)
            )
        return form.model_copy(update=changes)

    def _has_scale_of(self, origin: FileForm, form: FileForm) -> bool:
        """Whether a count of the result means what one of the input did."""
        before, after = self.source_values, self.values
        if origin.dtype != form.dtype and white_of(origin.dtype) > 1:
            return False
        if before is None or after is None or len(before.low) != len(after.low):
            return after is not None or origin.dtype == form.dtype
        ends = np.array([[before.low, before.high], [after.low, after.high]])
        span = (ends[:, 1] - ends[:, 0]).max(0)
        return bool((abs(ends[0] - ends[1]) <= span / 2).all())

    def _moved(self, channel: Channel, number: int) -> tuple[float, float] | None:
        """A display range of the inputs, on the scale of the results."""
        before, after = self.source_values, self.values
        if not (channel.display_range and before and after) or len(before.low) != len(after.low):
            return None
        shares = (np.array(channel.display_range) - before.low[number]) / (
            before.high[number] - before.low[number]
        )
        low, high = after.low[number] + shares * (after.high[number] - after.low[number])
        return float(low), float(high)


def _names(form: FileForm) -> list[str]:
    return [channel.name for channel in form.channels if channel.name]


def _in_type(images: Tensor, dtype: str) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]]:
    """Convert results to counts (N, H, W, C). Whole numbers are kept within their type's range."""
    array = np.empty((len(images), *images.shape[2:], images.shape[1]), dtype)
    for target, image in zip(array, images, strict=True):
        counts = (image.to(torch.float32) * white_of(dtype)).permute(1, 2, 0).numpy()
        if array.dtype.kind != "f":
            counts = counts.astype(np.float64 if array.itemsize > 2 else np.float32).round()
            counts = counts.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        target[:] = counts
    return array
