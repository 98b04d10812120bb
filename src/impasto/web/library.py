"""The runs and models under a folder. Nothing outside it is reached, not even by a link."""

import os
from functools import lru_cache
from pathlib import Path

from impasto.commands.load import load
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import printable
from impasto.runs.pages.overview import Overview
from impasto.runs.report import overview
from impasto.storage.model_folder import CONFIG, WEIGHTS
from impasto.storage.outputs import is_litter

_DEPTH, _MOST_FOLDERS = 4, 5000


class Library:
    def __init__(self, root: Path, *, device: str, trust_code: bool) -> None:
        if not root.is_dir():
            raise UserError(f"{root} is no folder. Name the one that holds your runs.")
        self.root = root.resolve()
        self._load = lru_cache(2)(lambda path, _: load(path, device=device, trust_code=trust_code))

    def _found(self) -> dict[str, Path]:
        """Runs, and model folders outside of runs; the newest first."""
        found = []
        for visited, (folder, below, files) in enumerate(os.walk(self.root)):
            path = Path(folder)
            is_ours = {"config.yaml", "data.json"} <= set(files) or {CONFIG, WEIGHTS} <= set(files)
            found += [path] * is_ours
            goes_on = len(path.relative_to(self.root).parts) < _DEPTH and visited < _MOST_FOLDERS
            below[:] = [name for name in below if goes_on and not (is_ours or is_litter(name))]
        found.sort(key=lambda path: -path.stat().st_mtime)
        return {self._name(path): path for path in found}

    def _name(self, path: Path) -> str:
        return printable(path.name if path == self.root else path.relative_to(self.root).as_posix())

    def runs(self) -> dict[str, Path]:
        return {name: path for name, path in self._found().items() if (path / "data.json").exists()}

    def models(self) -> dict[str, Path]:
        places = (
            (name + ending, path / inside)
            for name, path in self._found().items()
            for ending, inside in (("", ""), ("", "model"), ("/best", "best"))
        )
        return {
            name: path
            for name, path in places
            if all(self._holds(path / file) for file in (CONFIG, WEIGHTS))
        }

    def _holds(self, file: Path) -> bool:
        return file.is_file() and file.resolve().is_relative_to(self.root)

    def overviews(self, names: list[str]) -> list[Overview]:
        runs = self.runs()
        return [overview(runs[name], name) for name in names if name in runs]

    def model(self, name: str | None) -> Model:
        """Load a model as it was last saved. Its run may still be training."""
        if (path := self.models().get(name or "")) is None:
            raise UserError("There is no such model here. Choose one from the list.")
        return self._load(path, (path / WEIGHTS).stat().st_mtime_ns)
