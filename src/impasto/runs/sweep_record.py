"""sweep.json: the runs that a sweep is meant to have, and the settings that it was given."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from impasto.migrations.sweeps import upgraded_sweep
from impasto.storage.atomic import Damaged, check_version, read_json, write_json

VERSION = 2
FILE = "sweep.json"


class SweepRecord(NamedTuple):
    """What all the `sweep` commands into one folder have asked for."""

    varied: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    """The keys that were set for all the runs of a command."""
    runs: tuple[str, ...] = ()
    """The names of their folders."""

    def joined(self, other: "SweepRecord") -> "SweepRecord":
        pairs = zip(self, other, strict=True)
        return SweepRecord(*(_distinct([*ours, *theirs]) for ours, theirs in pairs))

    def write(self, root: Path) -> None:
        content = {"format_version": VERSION, **self._asdict()}
        write_json(root / FILE, content)


def read_sweep(root: Path) -> SweepRecord | None:
    """The record of the sweep in a folder; None if it is no sweep's."""
    path = root / FILE
    if not path.is_file():
        return None
    content = read_json(path)
    check_version(path, content.get("format_version"), VERSION)
    try:
        content = upgraded_sweep(content, root)
        return SweepRecord(*(_distinct(content[key]) for key in SweepRecord._fields))
    except (KeyError, TypeError) as error:
        raise Damaged.file(path) from error


def _distinct(names: Iterable[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, names)))
