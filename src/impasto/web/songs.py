"""MIDI files in the playground: an uploaded song, and where a result first departs from it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from impasto.core.errors import UserError
from impasto.core.guide import Guide


def song_among(files: Sequence[Path], label: str) -> Path:
    """The one song of a field's uploads. Annotations count only in a folder of the song's name."""
    songs = [file for file in files if file.suffix != ".txt"]
    if len(songs) != 1:
        raise UserError(
            f"“{label}” takes one MIDI file, with any .txt files of its beats or chords."
        )
    (song,) = songs
    if len(files) == 1:
        return song
    folder = song.parent / "annotated" / song.stem
    folder.mkdir(parents=True)
    for file in files:
        file.rename(folder / file.name)
    return folder / song.name


class Timing(NamedTuple):
    seconds: float = 0.0
    """The song's length. 0 if it is not known."""
    first_change: float = 0.0
    """The time of its first new note, in seconds."""


def timing_of(song: Path, original: Path | None, guide: Guide) -> Timing:
    result = guide.notes_in(song)
    if result is None:
        return Timing()
    length, notes = result
    before = guide.notes_in(original) if original else None
    if before is None:
        return Timing(length)
    kept = _in_hundredths(before[1])
    # Times may be rounded another way, in a file that is written with finer ticks.
    new = [
        t for t, key in _in_hundredths(notes) if not any((t + d, key) in kept for d in (-1, 0, 1))
    ]
    return Timing(length, min(new, default=0) / 100)


def _in_hundredths(notes: Sequence[tuple[float, int]]) -> set[tuple[int, int]]:
    return {(round(start * 100), key) for start, key in notes}
