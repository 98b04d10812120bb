"""The pictures that a command reads one by one, and where it writes its results."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from PIL import Image

from impasto.core.errors import UserError
from impasto.core.notices import warn
from impasto.data import images
from impasto.data.files import list_roots
from impasto.data.sources import Folder, Source
from impasto.runs.folder import require_free, require_writable

PathLike = str | os.PathLike[str]


class Inputs:
    """An image, or those in a folder or a zip file. An unreadable one is named and skipped."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self._source: Source
        if self.path.is_file() and self.path.suffix.lower() != ".zip":
            self._source, self.names = Folder(self.path.parent), [self.path.name]
            return
        listing = list_roots([self.path], splits=False)
        for skipped in listing.skipped:
            warn(f"skipping {skipped.path}: {skipped.reason}")
        self._source, self.names = listing.sources[0], [file.name for file in listing.files]

    def __iter__(self) -> Iterator[tuple[str, Image.Image]]:
        return self.each(iter)

    def content(self, name: str) -> bytes:
        return self._source.read(name)

    def each(
        self, track: Callable[[list[str]], Iterable[str]]
    ) -> Iterator[tuple[str, Image.Image]]:
        is_any_readable = False
        for name in track(self.names):
            try:
                with images.quietly():
                    picture = images.load(self._source.read(name))
            except (images.Unreadable, OSError) as error:
                warn(f"skipping {self._source.path / name}: {error}")
                continue
            is_any_readable = True
            yield name, picture
        if not is_any_readable:
            raise UserError(f"No image in {self.path} can be read. Name one that can.")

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
    counts = Counter(stem.lower() for stem in stems)
    wanted = [name if counts[s.lower()] > 1 else s for name, s in zip(names, stems, strict=True)]
    taken: set[str] = set()
    for index, stem in enumerate(wanted):
        while stem.lower() in taken:  # a.jpg, a.png and a.jpg.png; or names that differ in case
            stem += "_"
        taken.add(stem.lower())
        wanted[index] = f"{stem}.png"
    return wanted


def output_folder(out: PathLike, overwrite: bool) -> Path:
    folder = Path(out).expanduser()
    if overwrite:
        require_writable(folder)
    else:
        require_free(folder, "Choose a new --out, or pass --overwrite to replace files in it.")
    return folder
