"""The temporary folders of the playground's and the exports' results."""

import secrets
import shutil
import threading
from pathlib import Path

_FOLDERS_KEPT = 20


class Scratch:
    """Only a file that has been `offered` can be fetched, and only by the key that it was given."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.one_at_a_time = threading.Lock()
        """Held while a model works: two at once would only share the device's memory."""
        self._folders: list[Path] = []
        self._files: dict[str, Path] = {}

    def new_folder(self) -> Path:
        """Make a folder, and delete the oldest. The caller holds `one_at_a_time`."""
        if len(self._folders) == _FOLDERS_KEPT:
            oldest = self._folders.pop(0)
            self._files = {k: file for k, file in self._files.items() if oldest not in file.parents}
            shutil.rmtree(oldest, ignore_errors=True)
        folder = self.folder / secrets.token_hex(8)
        folder.mkdir()
        self._folders.append(folder)
        return folder

    def offered(self, file: Path) -> str:
        """The address of a file, relative to the page."""
        key = secrets.token_hex(8)
        self._files[key] = file
        return f"result?key={key}"

    def file(self, key: str) -> Path | None:
        return self._files.get(key)
