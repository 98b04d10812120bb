"""The runs and models under a folder. Nothing outside it is reached, not even by a link."""

from functools import lru_cache
from pathlib import Path

from impasto.commands.load import load
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import printable
from impasto.engine.finished import finished_models
from impasto.reports.overviews import overview
from impasto.reports.pages.overview import Overview
from impasto.runs.folder import found_under
from impasto.storage.model_folder import CONFIG, WEIGHTS, read_provenance


class Library:
    def __init__(self, root: Path, *, device: str, trust_code: bool) -> None:
        if not root.is_dir():
            raise UserError(f"{root} is no folder. Name the one that holds your runs.")
        self.root = root.resolve()
        self._load = lru_cache(2)(lambda path, _: load(path, device=device, trust_code=trust_code))

    def _folders(self) -> dict[str, Path]:
        return {self._name(path): path for path in found_under(self.root)}

    def _name(self, path: Path) -> str:
        return printable(path.name if path == self.root else path.relative_to(self.root).as_posix())

    def runs(self) -> dict[str, Path]:
        return {
            name: path for name, path in self._folders().items() if (path / "data.json").exists()
        }

    def models(self) -> dict[str, Path]:
        places = []
        for name, path in self._folders().items():
            places += [(name, path), (name, path / "model"), (f"{name}/best", path / "best")]
            places += [(f"{name}/{kept.name}", kept) for kept in finished_models(path)]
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

    def _path(self, name: str | None) -> Path:
        path = self.models().get(name or "")
        if path is None:
            raise UserError("There is no such model here. Choose one from the list.")
        return path

    def model(self, name: str | None) -> Model:
        """Load a model as it was last saved. Its run may still be training."""
        path = self._path(name)
        return self._load(path, (path / WEIGHTS).stat().st_mtime_ns)

    def step(self, name: str) -> int | None:
        """The step at which a model was saved. None for an imported one that does not know it."""
        path = self._path(name)
        step = (read_provenance(path) or {}).get("step")
        if step == 0 and not (path.parent / "data.json").exists():
            return None
        return step
