"""The pictures that a command reads one by one, and where it writes its results."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import notice, warn
from impasto.data.bounded import read_at_most
from impasto.data.pixels import decoding, findings
from impasto.data.pixels.files import list_roots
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
        try:
            content = read_at_most(source, name, MAX_FILE_BYTES)
        except Exception as error:  # zipfile and its decompressors raise errors of every kind
            raise decoding.Unreadable(str(getattr(error, "strerror", None) or error)) from error
        with decoding.quietly():
            return cls(decoding.load(content), decoding.read_header(content), content)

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


class Inputs:
    """The images to read: one file, a folder or a zip file. It warns of those it skips."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self._source: Source
        if self.path.is_file() and self.path.suffix.lower() != ".zip":
            self._source, self.names = Folder(self.path.parent), [self.path.name]
            return
        listing = list_roots([self.path], splits=False)
        for skipped in listing.skipped:
            warn(f"skipping {skipped.path}: {skipped.reason}")
        for note in listing.notes:
            notice(note)
        self._source, self.names = listing.sources[0], [file.name for file in listing.files]

    def __iter__(self) -> Iterator[tuple[str, Image.Image]]:
        return ((name, picture.image) for name, picture in self.each())

    def each(
        self, track: Callable[[list[str]], Iterable[str]] = iter
    ) -> Iterator[tuple[str, Picture]]:
        """Decode them in turn. What was dropped or reinterpreted is said once for each cause."""
        noted, is_any_readable = list[tuple[str, str]](), False
        peaks = {}
        for name in track(self.names):
            try:
                picture = Picture.read(self._source, name)
            except decoding.Unreadable as error:
                warn(f"skipping {self._source.path / name}: {error}")
                continue
            is_any_readable = True
            noted += [(name, note) for note in picture.header.notes]
            if picture.header.deep:
                peaks[name] = picture.peak()
            yield name, picture
            del picture  # before the next is decoded
        if not is_any_readable:
            raise UserError(f"No image in {self.path} can be read. Name one that can.")
        noted += [(name, findings.NEARLY_BLACK) for name in findings.nearly_black(peaks)]
        for line in findings.grouped(noted):
            warn(line)

    def targets(self, folder: Path, endings: Sequence[str] = ("",)) -> dict[str, list[Path]]:
        """Where the results of each go, one for each ending. None may replace an input."""
        targets = {
            name: [folder / f"{png.removesuffix('.png')}{ending}.png" for ending in endings]
            for name, png in zip(self.names, png_names(self.names), strict=True)
        }
        originals = {(self._source.path / name).resolve() for name in self.names}
        for target in (path for paths in targets.values() for path in paths):
            if target.resolve() in originals:
                raise UserError(f"A result would replace the input {target}. Choose another --out.")
        return targets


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
