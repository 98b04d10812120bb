"""Making room in a folder of numbered samples, so that no earlier one passes for a new one."""

import json
import re
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from pathlib import Path

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice
from impasto.inference.results.jobs import ResultJob
from impasto.io.writing.pictures import SAMPLE, has_mark
from impasto.storage.atomic import write_text

TABLE = "metadata.jsonl"
PROMPTS = "prompts.txt"
SHEET = "grid.png"
_NUMBERED = re.compile(r"(\d{4,})\.(png|tif|npy|mid|wav)")


def clear_samples(job: ResultJob, targets: Sequence[Path], first: int = 0) -> None:
    """Remove the earlier samples from number `first` on. Call it before writing the `targets`.

    The table and the list of prompts lose their lines first, so that they are true at any moment.
    Files that impasto did not write stay.
    """
    folder = job.folder
    new_files = set(targets)
    rows = lines_of(folder / TABLE)
    places = {folder, *(path.parent for path in targets)}
    candidates = {path for place in places for path in _numbered_in(place)}
    candidates.update(filter(None, (_file_of(row, folder) for row in rows)))
    done = set(map(_number, job.files()))
    earlier = {path for path in candidates if _number(path) >= first and _number(path) not in done}
    stale = set(filter(_is_sample, earlier))

    job.spare_inputs([*targets, *stale, folder / TABLE, folder / PROMPTS, folder / SHEET])
    _refuse_what_would_stay(job, earlier - stale - new_files, first)

    def is_true(row: str) -> bool:
        path = _file_of(row, folder)
        return path is None or (path.exists() and path not in stale and path not in new_files)

    _shorten(folder / TABLE, rows, list(filter(is_true, rows)))
    arrays = {path for path in earlier if path.suffix == ".npy"}  # each is about to be replaced
    if any(path.parent == folder and path.exists() for path in stale | arrays):
        prompts = lines_of(folder / PROMPTS)
        _shorten(folder / PROMPTS, prompts, prompts[:first])
        (folder / SHEET).unlink(missing_ok=True)
    for path in sorted(stale, key=lambda path: path.suffix == ".png"):  # pictures hold the marks
        path.unlink()
    for place in {path.parent for path in stale} - places:
        with suppress(OSError):  # it holds other files
            place.rmdir()
    gone = set(map(_number, stale)) - set(map(_number, targets))
    if gone:
        notice(f"Removed {len(gone):,} earlier samples from {folder}.")


def others_among(samples: Sequence[Path], first: int) -> list[str]:
    """The names of any other numbered files beside these samples, from number `first` on."""
    numbers = set(map(_number, samples))
    places = {path.parent for path in samples}
    files = (path for place in places for path in _numbered_in(place) if _number(path) >= first)
    return sorted(path.name for path in files if _number(path) not in numbers)


def _numbered_in(folder: Path) -> list[Path]:
    """The files that are named as samples are."""
    return [path for path in folder.glob("[0-9]*") if _number(path) >= 0 and path.is_file()]


def lines_of(path: Path) -> list[str]:
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    return text.removesuffix("\n").split("\n") if text else []


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_text(path, "".join(f"{line}\n" for line in lines))


def _shorten(path: Path, lines: Sequence[str], kept: Sequence[str]) -> None:
    if len(kept) == len(lines):
        return
    if kept:
        write_lines(path, kept)
    else:
        path.unlink()


def _refuse_what_would_stay(job: ResultJob, unknown: Set[Path], first: int) -> None:
    arrays = sorted(path.name for path in unknown if path.suffix == ".npy" and path.exists())
    if arrays:
        raise UserError(
            f"{job.folder} holds {listed(arrays, 3)}, which would pass for new samples. An array "
            "does not say who wrote it, so none is removed. Remove them, or choose a new --out."
        )
    if any(0 <= _number(path) < first for path in job.abandoned_files()):
        raise UserError(
            f"The samples in {job.folder} are unfinished, so --first cannot add to them. "
            "Repeat their command first, or choose a new --out."
        )


def _number(path: Path) -> int:
    """A sample's number, or -1 for a file with another name."""
    match = _NUMBERED.fullmatch(path.name)
    return int(match[1]) if match else -1


def _file_of(row: str, folder: Path) -> Path | None:
    """The sample that a row of the table describes. None for a row that the user has added."""
    try:
        name = Path(json.loads(row)["file_name"])
    except (ValueError, KeyError, TypeError):
        return None
    is_inside = not name.anchor and ".." not in name.parts
    return folder / name if is_inside and _number(name) >= 0 else None


def _is_sample(path: Path) -> bool:
    """Whether a file bears the mark of a sample. A song's is in the picture beside it."""
    picture = path.with_suffix(".png") if path.suffix in (".mid", ".wav") else path
    with suppress(OSError), picture.open("rb") as file:
        return has_mark(file, SAMPLE)
    return False
