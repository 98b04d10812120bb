"""Folders and zip files, as lists of files that can be opened."""

import os
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from impasto.core.errors import UserError, suggestion

MAX_FILE_BYTES = 2**30

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir"}


def is_litter(name: str) -> bool:
    """Hidden files, and what file managers leave behind."""
    return name.startswith(".") or name.lower() in _LITTER


class Entry(NamedTuple):
    name: str
    """The path inside its source, with forward slashes."""
    stamp: str
    """Changes whenever the content may have, and costs no reading."""
    problem: str | None = None


class Source(ABC):
    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def entries(self) -> Iterator[Entry]: ...

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()


class Folder(Source):
    def entries(self) -> Iterator[Entry]:
        return self._walk(self.path, "", frozenset())

    def _walk(self, folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[Entry]:
        """Symbolic links are followed, except in a circle."""
        real = folder.resolve()
        if real in above:
            return
        try:
            with os.scandir(folder) as listing:
                children = [child for child in listing if not is_litter(child.name)]
        except OSError as error:
            yield Entry(prefix, "", f"cannot be opened: {error.strerror}")
            return
        if above and _is_our_output({child.name for child in children}):
            yield Entry(prefix, "", "a folder that impasto wrote; name it directly to train on it")
            return
        for child in children:
            name = prefix + child.name
            try:
                status = child.stat()
            except OSError as error:
                problem = "a broken link" if child.is_symlink() else str(error.strerror)
                yield Entry(name, "", problem)
                continue
            if child.is_dir():
                yield from self._walk(Path(child.path), name + "/", above | {real})
            elif child.is_file():
                stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
                yield Entry(name, stamp, _too_large(status.st_size))

    def open(self, name: str) -> IO[bytes]:
        return (self.path / name).open("rb")


def _is_our_output(names: set[str]) -> bool:
    """A run folder inside the data must not feed its previews back into it."""
    return {"config.yaml", "checkpoints"} <= names or {"grid.png", "0000.png"} <= names


class Archive(Source):
    """Members are read into memory, never extracted, so their names cannot reach any folder."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            with zipfile.ZipFile(path) as archive:
                members = [member for member in archive.infolist() if not member.is_dir()]
        except (zipfile.BadZipFile, OSError) as error:
            raise UserError(f"Cannot open {path}: {error}. Copy or download it again.") from error
        self._members = {_relative(member.filename): member for member in members}
        self._archive = zipfile.ZipFile(path)

    def entries(self) -> Iterator[Entry]:
        for name, member in self._members.items():
            if not any(map(is_litter, name.split("/"))):
                locked = "encrypted" if member.flag_bits & 1 else None
                stamp = f"{member.file_size}:{member.CRC}"
                yield Entry(name, stamp, locked or _too_large(member.file_size))

    def open(self, name: str) -> IO[bytes]:
        return self._archive.open(self._members[name])

    def __del__(self) -> None:
        if hasattr(self, "_archive"):
            self._archive.close()


def _relative(name: str) -> str:
    """A member's name with no root and no drive. One with `..` in it counts as hidden."""
    parts = name.replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".") and not part.endswith(":"))


def _too_large(size: int) -> str | None:
    return f"larger than {MAX_FILE_BYTES >> 20} MiB" if size > MAX_FILE_BYTES else None


def open_source(path: str | Path) -> Source:
    path = Path(path).expanduser()
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        nearby = (str(other) for other in path.parent.glob("*"))
        raise UserError(
            f"{path} does not exist.{suggestion(str(path), nearby)} "
            "Name a folder of images, or a zip file of them."
        )
    if path.suffix.lower() == ".zip":
        return Archive(path)
    raise UserError(f"{path} is a single file. Name the folder that holds it, or a zip file.")
