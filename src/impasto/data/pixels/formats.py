"""The form that files are decoded into: their size, their channels and their type."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError
from impasto.core.specs import DataSpec, FileForm, Values, white_of
from impasto.data.pixels import decoding, stacks
from impasto.data.pixels.headers import Header
from impasto.data.pixels.ragged import bucket_of
from impasto.data.pixels.settings import DataSettings
from impasto.data.pixels.survey import Survey


@dataclass(frozen=True)
class Format:
    """The options that files are decoded with. Those without `repr` are stored only if set."""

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
    native: bool = field(default=False, repr=False)
    """Each picture keeps its own size. `height` and `width` are then those of its patches."""
    measured: str = field(default="", repr=False)
    """The type of the values, if they are to be normalised. Stacks are read only then."""
    floats: bool = field(default=False, repr=False)
    """The values are kept as floats, in shares of that type's white."""
    axes: str | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls,
        found: Survey,
        size: Sequence[int],
        channels: int | str,
        settings: DataSettings,
        like: Values | None = None,
    ) -> Self:
        """The format for training at `size`, which the margin is added to.

        `like` are the values of a model, in whose type the files are to be understood.
        """
        height, width = (side + settings.margin for side in size)
        count = found.channels if channels == "auto" else int(channels)
        if count not in decoding.CHANNEL_NAMES and not found.has_arrays:
            raise UserError(
                f"{count} channels are not possible: these are pictures, which have 1, 3 or 4. "
                "Give one of those, or TIFF or .npy files."
            )
        types = {dtype_of(header) for header in found.headers.values()}
        is_measured = settings.normalize != "none" and (found.deep or found.has_arrays)
        measured = like.file.dtype if like else _common_type(types) if is_measured else ""
        floats = bool(measured) and not {measured, *types} <= {"uint8", "uint16"}
        options = {"measured": measured, "floats": floats, "axes": settings.axes}
        return cls(height, width, count, settings.fit, settings.background, found.deep, **options)  # type: ignore[arg-type]

    def to_json(self) -> dict[str, Any]:
        unused = {own.name for own in fields(self) if not (own.repr or getattr(self, own.name))}
        return {name: value for name, value in asdict(self).items() if name not in unused}

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<f4" if self.floats else "<u2" if self.deep else "u1")

    @property
    def white(self) -> int:
        """Of the decoded pixels."""
        return 1 if self.floats else int(np.iinfo(self.dtype).max)

    @property
    def is_ragged(self) -> bool:
        return bool(self.step) or self.native

    def spec(self, settings: DataSettings, **more: Any) -> DataSpec:
        """The form of the batches, which have the margin cropped off."""
        height, width = self.height - settings.margin, self.width - settings.margin
        return DataSpec(channels=self.channels, height=height, width=width, **more)

    def size_of(self, header: Header) -> tuple[int, int]:
        """What each of a file's pictures comes to, but for any `step`."""
        width = header.width // 2 or 1 if self.half else header.width
        return (header.height, width) if self.native else (self.height, self.width)

    def bytes_for(self, count: int, size: tuple[int, int] | None = None) -> int:
        height, width = size or (self.height, self.width)
        return count * height * width * self.channels * self.dtype.itemsize

    def decode(self, content: bytes) -> NDArray[Any]:
        """(H, W, C). The slices of a stack lie one below the other."""
        size = None if self.native else (self.height, self.width)
        if self.measured and (stack := stacks.open_stack(content, self.axes)):
            shares = stacks.as_shares(stack.read(), white_of(self.measured))
            frames = fitted(stacks.with_channels(shares, self.channels), size, self.fit, self.half)
            frames = frames.reshape(-1, *frames.shape[2:])
            return frames if self.floats else (frames * self.white).round().astype(self.dtype)
        if self.channels not in decoding.CHANNEL_NAMES:
            raise decoding.Unreadable(f"it is a picture, where {self.channels} channels are needed")
        side = size and max(size) * (2 if self.half else 1)
        image = decoding.load(content, at_least=side, version=self.version)
        if self.step:
            size = bucket_of((image.height, image.width), self.height * self.width, self.step)
        pixels = decoding.to_pixels(
            image,
            channels=self.channels,
            size=size,
            fit=self.fit,
            background=self.background,
            deep=self.deep,
            content=content,
            half=self.half,
        )
        if not self.floats:
            return pixels
        is_widened = self.deep and not decoding.read_header(content).deep
        own = (pixels // 257).astype(np.uint8) if is_widened else pixels
        return stacks.as_shares(own, white_of(self.measured))


def fitted(
    frames: NDArray[np.float32], size: tuple[int, int] | None, fit: str, half: str | None = None
) -> NDArray[np.float32]:
    """Slices (N, H, W, C), or their left or right `half`, at `size`."""
    if half:
        width = frames.shape[2] // 2 or 1
        frames = frames[:, :, :width] if half == "left" else frames[:, :, -width:]
    if size in (None, frames.shape[1:3]):
        return frames
    return np.stack([decoding.resize_values(frame, size, fit) for frame in frames])


def dtype_of(header: Header) -> str:
    if header.channels and header.file:
        return header.file.dtype
    return "uint16" if header.deep else "uint8"


def usual_file(headers: Iterable[Header], form: Format) -> FileForm:
    """How most of the files are stored, which is how results will be."""
    forms = Counter(_as_resized(header, form) for header in headers)
    kinds = Counter(own.format for own in forms.elements())
    usual = max(forms, key=lambda own: (kinds[own.format], forms[own]))
    is_rgb = usual.rgb and form.channels in (3, 4)
    return usual.model_copy(update={"dtype": form.measured, "rgb": is_rgb})


def _as_resized(header: Header, form: Format) -> FileForm:
    """A file's form, with the size that its pixels have in training."""
    own = header.file or FileForm(rgb=True)
    if form.native or own.pixel_size is None:
        return own
    scales = header.height / form.height, header.width / (2 if form.half else 1) / form.width
    down, across = (min(scales),) * 2 if form.fit == "crop" else scales
    size = own.pixel_size[0] * down, own.pixel_size[1] * across
    return own.model_copy(update={"pixel_size": size})


def _common_type(types: set[str]) -> str:
    """Beside unsigned pictures, other files are taken in their terms: as counts, or as shares."""
    if len(types) == 1:
        return next(iter(types))
    return "uint16" if types & {"uint8", "uint16"} else "float32"
