"""Finding every run under a folder: whole, damaged, or named by a sweep and not there."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from impasto.core.errors import ImpastoError
from impasto.engine.checkpoints import Checkpoints
from impasto.runs.sweep_record import FILE, SweepRecord, read_sweep
from impasto.storage.model_folder import STAGES
from impasto.storage.outputs import is_litter

_DEPTH = 4
_MOST_FOLDERS = 5000
# Another tool's folder may have one of these, but hardly two.
_FILES_OF_A_RUN = ("config.yaml", "data.json", "metrics.jsonl", "report.html", ".lock")


@dataclass
class Census:
    """The runs under a folder, by their paths from it."""

    runs: dict[str, Path] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    sweep: SweepRecord | None = None
    """The record of the folder itself, if it is a sweep's."""
    problems: list[str] = field(default_factory=list)
    """Why there may be further runs."""


def take_census(root: Path, *, follows_links: bool) -> Census:
    """Find the runs under a folder. With `follows_links`, a link to a further run counts too."""
    census = Census()
    planned: list[Path] = []
    links: list[Path] = []

    def name_of(path: Path) -> str:
        return root.absolute().name if path == root else path.relative_to(root).as_posix()

    def unreadable(error: OSError) -> None:
        census.problems.append(f"Cannot open {error.filename}: {error.strerror}.")

    for visited, (folder, below, files) in enumerate(os.walk(root, onerror=unreadable)):
        path = Path(folder)
        if visited == _MOST_FOLDERS:
            census.problems.append(
                f"Only {_MOST_FOLDERS:,} folders were searched for runs. Name one with fewer."
            )
            break
        if FILE in files:
            try:
                record = read_sweep(path)
            except ImpastoError as error:
                census.problems.append(f"{error} Until then, missing runs go unnoticed.")
            else:
                if record:
                    planned += [path / name for name in record.runs]
                if path == root:
                    census.sweep = record
        elif _has_marks_of_a_run(path):
            census.runs[name_of(path)] = path
            below.clear()
        below[:] = sorted(name for name in below if not is_litter(name))
        if follows_links:
            links += [path / name for name in below if (path / name).is_symlink()]
        if len(path.relative_to(root).parts) >= _DEPTH:
            below.clear()
    seen = {path.resolve() for path in census.runs.values()}
    for link in links:
        if link.resolve() not in seen and _has_marks_of_a_run(link):
            seen.add(link.resolve())
            census.runs[name_of(link)] = link
    census.missing = [name_of(path) for path in planned if name_of(path) not in census.runs]
    return census


def _has_marks_of_a_run(folder: Path) -> bool:
    if (folder / STAGES).is_file() or Checkpoints(folder).steps():
        return True
    return sum((folder / name).is_file() for name in _FILES_OF_A_RUN) >= 2
