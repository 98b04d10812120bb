"""Writing results as their training data was stored: in its format, type and units."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError, suggestion
from impasto.core.specs import FileForm, Values, white_of
from impasto.core.values import shown, stretched
from impasto.data.pixels.headers import Header, Slices
from impasto.storage.pictures import RESULT, save_result, software_of
from impasto.storage.stacks import save_stack

FORMATS = ("png", "tiff", "npy", "preview")


@dataclass(frozen=True)
class Saver:
    """Writes pictures (N, C, H, W), as a model's methods give them."""

    values: Values | None
    format: str | None = None
    """One of `FORMATS`. None is that of the data."""

    @classmethod
    def of(cls, values: Values | None, format: str | None) -> Self:
        if format is not None and format not in FORMATS:
            raise UserError(
                f"There is no format {format!r}.{suggestion(format, FORMATS)} "
                f"Choose from {', '.join(FORMATS)}."
            )
        if format == "png" and values is not None:
            count, own = len(values.low), values.file
            if white_of(own.dtype) == 1 or not (count in (1, 3) or own.rgb):
                raise UserError(
                    f"A PNG cannot hold {count} x {own.dtype}. Use --format tiff; or preview, "
                    "which is stretched for looking at."
                )
        return cls(values, format)

    def suffix(self, *, is_stack: bool = False) -> str:
        kind = self._file(is_stack).format
        return {"png": ".png", "npy": ".npy"}.get(kind, ".tif")

    def save(
        self,
        images: Tensor,
        path: Path,
        mark: bytes = RESULT,
        *,
        source: Header | None = None,
        factor: float = 1,
    ) -> Path:
        """One picture; or a stack, with the slices and the pixel size of its `source`.

        Pixels are `factor` times smaller than the source's, or than the data's. Returns the path,
        which gets its format's suffix.
        """
        values, form = self.values, self._file(is_stack := len(images) > 1)
        path = path.with_suffix(self.suffix(is_stack=is_stack))
        if self.format == "preview":
            images, values = shown(stretched(images, values), values), None
            form = form.model_copy(update={"dtype": "uint8", "layout": "interleaved", "rgb": True})
        elif values is None and source is not None and source.deep:
            form = form.model_copy(update={"dtype": "uint16"})
        if form.format == "png":
            save_result(images[0].clamp(0, 1), path, mark, deep=form.dtype != "uint8")
            return path
        scale = (source.file or FileForm()) if source else form
        size = scale.pixel_size and tuple(side / factor for side in scale.pixel_size)
        calibration = {"pixel_size": size, "unit": scale.unit, "spacing": scale.spacing}
        axes, shape = source.slices if source and is_stack else Slices()
        array = _in_type(images, form.dtype).reshape(*shape, *images.shape[2:], images.shape[1])
        save_stack(array, axes, path, form.model_copy(update=calibration), software_of(mark))
        return path

    def _file(self, is_stack: bool) -> FileForm:
        own = self.values.file if self.values else FileForm(rgb=True)
        kind = {None: own.format, "preview": "png"}.get(self.format, self.format)
        if kind == "tiff" and own.format in ("imagej", "ome"):
            kind = own.format
        if is_stack and self.format == "png":
            raise UserError("A PNG cannot hold a stack. Leave --format out, or give tiff.")
        return own.model_copy(update={"format": "tiff" if is_stack and kind == "png" else kind})


def _in_type(images: Tensor, dtype: str) -> np.ndarray[tuple[int, ...], np.dtype[np.generic]]:
    """(N, H, W, C). Whole numbers are rounded, and kept within what their type can hold."""
    array = np.empty((len(images), *images.shape[2:], images.shape[1]), dtype)
    for target, image in zip(array, images, strict=True):
        own = (image.to(torch.float32) * white_of(dtype)).permute(1, 2, 0).numpy()
        if array.dtype.kind != "f":
            own = own.astype(np.float64 if array.itemsize > 2 else np.float32).round()
            own = own.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        target[:] = own
    return array
