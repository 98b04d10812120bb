"""The folders that the page was opened on. It reaches nothing outside them, not even by a link."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from impasto.core.errors import UserError
from impasto.core.notices import printable, quoted
from impasto.data.sources import SHARD_SUFFIXES
from impasto.data.text.authorship import RECORD
from impasto.io.reading.decoding import SUFFIXES
from impasto.runs.folder import is_claimed
from impasto.storage.model_folder import WEIGHTS
from impasto.storage.outputs import PathLike, is_litter

_PACKED = (".zip", *SHARD_SUFFIXES)
_MOST_LOOKED_AT = 40
_LARGEST_COVER = 2**24


class Place(NamedTuple):
    """A folder or a file inside the page's folders."""

    path: Path
    address: str
    """How a request names it: the number of its folder, and its path from there."""

    @property
    def name(self) -> str:
        return printable(self.path.name or str(self.path))


class Places:
    def __init__(self, folders: Sequence[PathLike]) -> None:
        self.roots = [Path(folder).expanduser().resolve() for folder in folders]
        for folder, root in zip(folders, self.roots, strict=True):
            if not root.is_dir():
                raise UserError(f"{folder} is no folder. Name one that holds your runs or data.")
        self.root = self.roots[0]
        self.new_runs = self.root if self.root.name == "runs" else self.root / "runs"
        self.uploads = self.root / "uploads"

    def holds(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(root) for root in self.roots)

    def place(self, path: Path) -> Place:
        number, root = next((n, r) for n, r in enumerate(self.roots) if path.is_relative_to(r))
        address = "/".join([str(number), *path.relative_to(root).parts])
        return Place(path, quote(address, errors="surrogateescape"))

    def at(self, address: str) -> Place:
        """The place that a request names."""
        number, *parts = unquote(address, errors="surrogateescape").split("/")
        roots = {str(index): root for index, root in enumerate(self.roots)}
        if number in roots and all(parts) and not any(map(is_litter, parts)):
            path = roots[number].joinpath(*parts)
            if os.path.exists(path) and self.holds(path):
                return self.place(path)
        raise UserError("There is no such folder here. It may have been moved: choose it again.")

    def above(self, place: Place) -> list[Place]:
        """The folders from its root down to a place, without that."""
        parents = [path for path in place.path.parents if self.holds(path)]
        return [self.place(path) for path in reversed(parents)]

    def inside(self, place: Place) -> list[Place]:
        """The folders and archives in a folder that could be data, by name."""
        found = []
        try:
            with os.scandir(place.path) as entries:
                for entry in entries:
                    is_data = entry.is_dir() or entry.name.lower().endswith(_PACKED)
                    if is_data and not is_litter(entry.name):
                        found.append(Path(entry.path))
        except OSError as error:
            raise UserError(f"Cannot open {place.name}: {error.strerror}.") from error
        data = [path for path in found if self.holds(path) and not self._is_ours(path)]
        return [self.place(path) for path in sorted(data, key=lambda path: path.name.lower())]

    def _is_ours(self, path: Path) -> bool:
        if not os.access(path, os.X_OK):
            return False
        return path == self.new_runs or is_claimed(path) or (path / WEIGHTS).is_file()

    def cover(self, place: Place) -> Path | None:
        """A picture that stands for a folder, if a short search finds one."""
        folders = [place.path]
        for folder in folders:
            try:
                with os.scandir(folder) as entries:
                    for _, entry in zip(range(_MOST_LOOKED_AT), entries, strict=False):
                        if is_litter(entry.name) or not self.holds(Path(entry.path)):
                            continue
                        if entry.is_dir():
                            if len(folders) < _MOST_LOOKED_AT:
                                folders.append(Path(entry.path))
                        elif entry.is_file() and _is_small_picture(entry):
                            return Path(entry.path)
            except OSError:
                continue
        return None

    def require_no_link_out(self, place: Place) -> None:
        """Refuse data with a link that leads out of the page's folders: commands follow links."""
        folders, seen = [place.path], {place.path.resolve()}
        for folder in folders:
            try:
                with os.scandir(folder) as entries:
                    children = [entry for entry in entries if entry.is_symlink() or entry.is_dir()]
            except OSError:  # `check` names it
                continue
            for entry in children:
                real = Path(os.path.realpath(entry.path))
                is_unread = is_litter(entry.name) or not os.path.exists(real)
                if real in seen or (is_unread and entry.name != RECORD):
                    continue
                if not self.holds(real):
                    wanted = real if real.is_dir() else real.parent
                    raise UserError(
                        f"{entry.path} is a link that leads out of this page's folders. To use "
                        f"it, start the page with: impasto ui --data {quoted(wanted)}"
                    )
                if real.is_dir():
                    seen.add(real)
                    folders.append(real)

    def require_own(self, path: Path) -> None:
        """Refuse to write to a path that a link takes out of the page's folders."""
        if not self.holds(path):
            raise UserError(
                f"{path} leads out of this page's folders. Start the page on the folder that the "
                "link leads to, or remove the link."
            )


def _is_small_picture(entry: os.DirEntry[str]) -> bool:
    return entry.name.lower().endswith(SUFFIXES) and entry.stat().st_size < _LARGEST_COVER
