"""The runs and models under the page's folder. No link is followed."""

import os
import time
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from impasto.commands.load import load
from impasto.core.errors import ImpastoError, UserError
from impasto.core.model import Model
from impasto.core.notices import printable
from impasto.core.settings import lookup
from impasto.engine.finished import finished_models
from impasto.storage.model_folder import (
    CONFIG,
    STAGES,
    WEIGHTS,
    read_description,
    read_provenance,
)
from impasto.storage.outputs import is_litter
from impasto.web.places import Places

_DEPTH, _MOST_FOLDERS = 4, 5000
_SIGNS_OF_A_RUN = {"config.yaml", "data.json"}, {"config.yaml", "checkpoints"}, {STAGES}
_SECONDS_TO_SETTLE = 2
"""A folder's time may be this coarse, so that a further change would not show in it."""


class _Folder(NamedTuple):
    changed: float
    kind: Literal["run", "model"] | None
    below: list[Path]


class Library:
    def __init__(self, places: Places, *, device: str, trust_code: bool) -> None:
        self.places, self.root = places, places.root
        self.device, self.trust_code = device, trust_code
        self._load = lru_cache(2)(lambda path, _: load(path, device=device, trust_code=trust_code))
        self._listed: dict[Path, _Folder] = {}

    def _found(self) -> list[tuple[Path, _Folder]]:
        """Runs, and model folders outside of runs; the newest first."""
        found = []
        to_visit = [(self.root, 0)]
        for path, depth in to_visit:
            folder = self._list(path)
            if folder.kind:
                found.append((path, folder))
            elif depth < _DEPTH and len(to_visit) < _MOST_FOLDERS:
                to_visit += [(below, depth + 1) for below in folder.below]
        return sorted(found, key=lambda entry: (-entry[1].changed, entry[0]))

    def _list(self, path: Path) -> _Folder:
        """List a folder, unless it is unchanged. An open page asks often, and data is large."""
        try:
            changed = os.stat(path).st_mtime
            known = self._listed.get(path)
            if known and known.changed == changed:
                return known
            with os.scandir(path) as entries:
                is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        except OSError:
            return _Folder(0, None, [])
        below = [path / name for name in is_folder if is_folder[name] and not is_litter(name)]
        folder = _Folder(changed, None, [other for other in below if other != self.places.uploads])
        if any(signs <= is_folder.keys() for signs in _SIGNS_OF_A_RUN):
            folder = _Folder(changed, "run", [])
        elif {CONFIG, WEIGHTS} <= is_folder.keys():
            folder = _Folder(changed, "model", [])
        if abs(time.time() - changed) > _SECONDS_TO_SETTLE:
            self._listed[path] = folder
        return folder

    def name(self, path: Path) -> str:
        return printable(path.name if path == self.root else path.relative_to(self.root).as_posix())

    def title(self, name: str) -> str:
        """A name without the folder that all new runs are in."""
        return name.removeprefix("runs/") if self.places.new_runs != self.root else name

    def runs(self) -> dict[str, Path]:
        return {self.name(path): path for path, folder in self._found() if folder.kind == "run"}

    def run(self, name: str) -> Path:
        path = self.runs().get(name)
        if path is None:
            raise UserError("There is no such run here. It may have been moved.")
        return path

    def models(self) -> dict[str, Path]:
        places = []
        for path, _ in self._found():
            name = self.name(path)
            places += [(name, path), (name, path / "model"), (f"{name}/best", path / "best")]
            places += [(f"{name}/{kept.name}", kept) for kept in finished_models(path)]
        return {name: path for name, path in places if self.is_model(path)}

    def is_model(self, path: Path) -> bool:
        files = path / CONFIG, path / WEIGHTS
        return all(os.path.isfile(file) and self.places.holds(file) for file in files)

    def upscalers(self) -> list[str]:
        """The models whose results are larger than their inputs."""
        names = []
        for name, path in self.models().items():
            try:
                if lookup(read_description(path), "data.domains.factor", 1) > 1:
                    names.append(name)
            except (ImpastoError, OSError):
                continue
        return names

    def model_folder(self, name: str | None) -> Path:
        path = self.models().get(name or "")
        if path is None:
            raise UserError("There is no such model here. Choose one from the list.")
        return path

    def model(self, name: str | None) -> Model:
        """Load a model as it was last saved. Its run may still be training."""
        path = self.model_folder(name)
        return self._load(path, (path / WEIGHTS).stat().st_mtime_ns)

    def step(self, name: str) -> int | None:
        """The step at which a model was saved. None for an imported one that does not know it."""
        path = self.model_folder(name)
        step = (read_provenance(path) or {}).get("step")
        if step == 0 and not (path.parent / "data.json").exists():
            return None
        return step
