"""Files that are dropped on the page to train on. Each drop is a new folder under uploads/."""

import itertools
import re
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.notices import printable
from impasto.storage.atomic import PARTIAL, cannot_write
from impasto.storage.outputs import is_litter
from impasto.web.places import Place, Places

_LONGEST_NAME = 200
_DEEPEST = 12
_BYTES_TO_SPARE = 2**28
_CODE = ".py", ".pyc", ".pyw", ".pyd", ".pth", ".so", ".dll"
# Windows takes these for a drive, a folder or a device.
_NOT_IN_A_NAME = re.compile(r"[\\/:\x00-\x1f]|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)


def file_name(given: str) -> str:
    """One part of a path, from a name that a browser has sent."""
    name = _NOT_IN_A_NAME.sub(lambda match: f"_{match[2] or ''}", given).strip(". ") or "file"
    suffix = Path(name).suffix[:12]
    while len(name.encode(errors="replace")) > _LONGEST_NAME:
        name = name.removesuffix(suffix)[:-1] + suffix
    return name


def require_room(folder: Path, size: int) -> None:
    if size > shutil.disk_usage(folder).free - _BYTES_TO_SPARE:
        raise UserError(
            f"The disk has no room for {size / 1e6:,.0f} MB more. Make some, and try again."
        )


class Uploads:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._open: set[Path] = set()

    def begin(self, name: str) -> Place:
        """Make the folder of a drop. It is hidden until `finish`, so no half of one is used."""
        self._places.require_own(self._places.uploads)
        stem = file_name(name[:60])
        for number in itertools.count(1):
            folder = self._places.uploads / (stem if number == 1 else f"{stem}-{number}")
            if not (folder.exists() or _aside(folder).exists()):
                break
        try:
            _aside(folder).mkdir(parents=True)
        except OSError as error:
            raise cannot_write(folder, error) from error
        self._open.add(folder)
        return self._places.place(folder)

    async def receive(self, drop: str, name: str, size: int, chunks: AsyncIterator[bytes]) -> None:
        """Write one file of a drop. Hidden files and programs are no data, and are left out."""
        folder = _aside(self._folder(drop))
        parts = name.split("/")
        if ".." in parts or not all(parts) or len(parts) > _DEEPEST:
            raise UserError(f"{printable(name)} is no name for a file. Rename it.")
        path = folder.joinpath(*map(file_name, parts))
        if any(map(is_litter, parts)) or path.suffix.lower() in _CODE:
            return
        require_room(folder, size)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                async for chunk in chunks:
                    file.write(chunk)
        except FileExistsError:
            raise UserError(f"Two files are called {printable(name)}. Rename one.") from None
        except OSError as error:
            raise cannot_write(path, error) from error

    def finish(self, drop: str) -> Place:
        """Show a whole drop. Gives its folder, or the archive that is all that it holds."""
        folder = self._folder(drop)
        self._open.remove(folder)
        _aside(folder).rename(folder)
        place = self._places.place(folder)
        held = list(itertools.islice(folder.iterdir(), 2))
        if len(held) == 1 and held[0].suffix.lower() == ".zip":
            return self._places.place(held[0])
        return place

    def abandon(self, drop: str) -> None:
        folder = self._folder(drop)
        self._open.remove(folder)
        shutil.rmtree(_aside(folder), ignore_errors=True)

    def _folder(self, drop: str) -> Path:
        for folder in tuple(self._open):
            if self._places.place(folder).address == drop:
                return folder
        raise UserError("This upload has ended. Drop the files again.")


def _aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}{PARTIAL}")
