"""All that one server holds."""

from collections.abc import Sequence
from pathlib import Path

from impasto.core.devices import choose_device
from impasto.storage.outputs import PathLike
from impasto.web.board import Board
from impasto.web.datasets import Datasets
from impasto.web.jobs import Queue
from impasto.web.launcher import Launcher
from impasto.web.library import Library
from impasto.web.places import Places
from impasto.web.scratch import Scratch
from impasto.web.uploads import Uploads


class Site:
    def __init__(
        self, folders: Sequence[PathLike], scratch: Path, *, device: str, trust_code: bool
    ) -> None:
        """The first of `folders` is that of the runs. `scratch` is temporary and private."""
        self.places = Places(folders)
        choose_device(device)
        self.library = Library(self.places, device=device, trust_code=trust_code)
        self.queue = Queue()
        self.launcher = Launcher(self.library, self.queue)
        self.board = Board(self.library, self.queue)
        self.datasets = Datasets(self.places)
        self.uploads = Uploads(self.places)
        self.scratch = Scratch(scratch)
