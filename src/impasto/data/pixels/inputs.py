"""The pictures that a command reads one by one, and where it writes its results."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import notice, warn
from impasto.core.specs import Values
from impasto.data.bounded import read_at_most
from impasto.data.pixels import decoding, findings, stacks
from impasto.data.pixels.files import list_roots
from impasto.data.pixels.formats import fitted
from impasto.data.pixels.metadata import DEEP_MODES
from impasto.data.sources import MAX_FILE_BYTES, Folder, Source
from impasto.storage.outputs import PathLike


class Picture(NamedTuple):
    """A decoded image, with its file."""

    image: Image.Image
    header: decoding.Header
    content: bytes

    @classmethod
    def read(cls, source: Source, name: str) -> "Picture":
        """Read and decode a file, or raise `Unreadable`."""
        content = _content(source, name)
        with decoding.quietly():
            return cls(decoding.load(content), decoding.read_header(content), content)

    @property
    def size(self) -> tuple[int, int]:
        """(height, width)."""
        return self.image.height, self.image.width

    def pixels(self, **form: Any) -> decoding.Pixels:
        """Convert it to (H, W, C), with the options of `decoding.to_pixels`."""
        with decoding.quietly():
            return decoding.to_pixels(self.image, content=self.content, **form)

    def tensor(self, **form: Any) -> Tensor:
        """(1, C, H, W) in [0, 1], with all the levels of its file."""
        pixels = self.pixels(deep=self.header.deep, **form)
        planes = torch.from_numpy(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))
        return planes.div_(np.iinfo(pixels.dtype).max)[None]

    def peak(self) -> float:
        """The highest value of a 16-bit picture, as a share of white. No float copy is made."""
        if self.image.mode in DEEP_MODES:
            return float(np.asarray(self.image).max()) / (1 if self.image.mode == "F" else 65_535)
        upper_byte = int(np.asarray(self.image)[:, :, :3].max())
        return upper_byte / 255 or self.pixels(channels=3, deep=True).max() / 65_535


class Scan(NamedTuple):
    """A file for a model of measured values: all its slices, as shares of that model's white."""

    frames: NDArray[np.float32]
    """(N, H, W, C), with the model's channels."""
    header: decoding.Header

    @property
    def size(self) -> tuple[int, int]:
        return self.frames.shape[1], self.frames.shape[2]

    def tensor(
        self,
        *,
        size: tuple[int, int] | None = None,
        fit: str = "crop",
        half: str | None = None,
        **_: Any,
    ) -> Tensor:
        """(N, C, H, W)."""
        return torch.from_numpy(fitted(self.frames, size, fit, half)).permute(0, 3, 1, 2)


class Inputs:
    """The images to read: one file, a folder or a zip file. It warns of those it skips.

    For a model with measured `values`, each is a `Scan`. So is a stack, for one that has none but
    names the `channels_of_stacks`.
    """

    def __init__(
        self, path: PathLike, values: Values | None = None, *, channels_of_stacks: int = 0
    ) -> None:
        self._values, self._channels = values, len(values.low) if values else channels_of_stacks
        self.path = Path(path).expanduser()
        self.source: Source
        if self.path.is_file() and self.path.suffix.lower() != ".zip":
            self.source, self.names = Folder(self.path.parent), [self.path.name]
            return
        listing = list_roots([self.path], splits=False)
        for skipped in listing.skipped:
            warn(f"skipping {skipped.path}: {skipped.reason}")
        for note in listing.notes:
            notice(note)
        self.source, self.names = listing.sources[0], [file.name for file in listing.files]

    def __iter__(self) -> Iterator[tuple[str, Image.Image]]:
        return (
            (name, picture.image) for name, picture in self.each() if isinstance(picture, Picture)
        )

    def each(
        self, track: Callable[[list[str]], Iterable[str]] = iter
    ) -> Iterator[tuple[str, Picture | Scan]]:
        """Decode them in turn. What was dropped or reinterpreted is said once for each cause."""
        noted, unreadable = list[tuple[str, str]](), 0
        peaks = {}
        for name in track(self.names):
            try:
                picture = self.read(name)
            except decoding.Unreadable as error:
                warn(f"skipping {self.source.path / name}: {error}")
                unreadable += 1
                continue
            noted += [(name, note) for note in picture.header.notes]
            if isinstance(picture, Scan):
                noted += [(name, note) for note in _on_range(picture.frames, self._values)]
            elif picture.header.deep:
                peaks[name] = picture.peak()
            yield name, picture
            del picture  # before the next is decoded
        if unreadable == len(self.names):
            raise UserError(f"No image in {self.path} can be read. Name one that can.")
        noted += [(name, findings.NEARLY_BLACK) for name in findings.nearly_black(peaks)]
        for line in findings.grouped(noted):
            warn(line)

    def read(self, name: str) -> Picture | Scan:
        if not self._channels:
            return Picture.read(self.source, name)
        content, values = _content(self.source, name), self._values
        axes, white = (values.axes, values.white) if values else (None, 255)
        with decoding.quietly():
            header = stacks.read_header(content, axes)
            if values is None and header.frames == 1 and not name.lower().endswith(".npy"):
                plain = decoding.read_header(content)._replace(file=header.file)
                return Picture(decoding.load(content), plain, content)
            if stack := stacks.open_stack(content, axes):
                own = stack.read()
            elif self._channels in decoding.CHANNEL_NAMES:
                picture = Picture(decoding.load(content), header, content)
                own = picture.pixels(channels=self._channels, deep=header.deep)[None]
            else:
                raise decoding.Unreadable(
                    f"it is a picture, where {self._channels} channels are needed"
                )
        frames = stacks.with_channels(stacks.as_shares(own, white), self._channels)
        if values is None and not 0 <= frames.min() <= frames.max() <= 1:
            raise decoding.Unreadable(
                "its values go beyond black or white, and this model's do not"
            )
        return Scan(frames, header)

    def targets(self, folder: Path, endings: Sequence[str] = ("",)) -> dict[str, list[Path]]:
        """Where the results of each go, one for each ending. None may replace an input.

        They end in .png, which a `Saver` changes to suit its format.
        """
        targets = {
            name: [folder / f"{png.removesuffix('.png')}{ending}.png" for ending in endings]
            for name, png in zip(self.names, png_names(self.names), strict=True)
        }
        originals = {(self.source.path / name).resolve() for name in self.names}
        for target in (path for paths in targets.values() for path in paths):
            for own in map(
                target.with_suffix, (".png", ".tif", ".npy")[: 3 if self._channels else 1]
            ):
                if own.resolve() in originals:
                    raise UserError(
                        f"A result would replace the input {own}. Choose another --out."
                    )
        return targets


def _content(source: Source, name: str) -> bytes:
    try:
        return read_at_most(source, name, MAX_FILE_BYTES)
    except Exception as error:  # zipfile and its decompressors raise errors of every kind
        raise decoding.Unreadable(str(getattr(error, "strerror", None) or error)) from error


def _on_range(frames: NDArray[np.float32], values: Values | None) -> list[str]:
    """A note if the values are far from all that the model has seen, as in other units."""
    if values is None:
        return []
    middle, brightest = values.white * np.median(frames[:, ::4, ::4]), values.white * frames.max()
    least, most, span = min(values.least), max(values.most), max(values.high) - min(values.low)
    if least - span <= middle <= most + span and brightest > min(values.low) + span / 100:
        return []
    return [
        f"the values are far from those of training, {least:.5g} to {most:.5g}, so the result may "
        "be wrong. Give files in the same units."
    ]


def png_names(names: Sequence[str]) -> list[str]:
    """STEM.png in the same subfolder; where two stems clash, both keep their suffix."""
    stems = [name.removesuffix(PurePosixPath(name).suffix) for name in names]
    counts = Counter(map(_folded, stems))
    wanted = [name if counts[_folded(s)] > 1 else s for name, s in zip(names, stems, strict=True)]
    taken: set[str] = set()
    for index, stem in enumerate(wanted):
        while _folded(stem) in taken:  # a.jpg, a.png and a.jpg.png; or names that differ in case
            stem += "_"
        taken.add(_folded(stem))
        wanted[index] = f"{stem}.png"
    return wanted


def _folded(name: str) -> str:
    """Names that are one file on macOS or Windows become one."""
    return unicodedata.normalize("NFC", name).lower()
