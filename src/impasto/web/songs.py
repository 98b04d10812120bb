"""MIDI files in the playground: an uploaded song, and where a result first departs from it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import mido  # type: ignore[import-untyped]

from impasto.core.errors import UserError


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


def timing_of(song: Path, original: Path | None) -> Timing:
    try:
        length, notes = _notes_in(song)
        kept = _notes_in(original)[1] if original else set()
    except Exception:  # mido fails in many ways, on files that training reads all the same
        return Timing()
    # Times may be rounded another way, in a file that is written with finer ticks.
    new = [t for t, pitch in notes if not any((t + d, pitch) in kept for d in (-1, 0, 1))]
    return Timing(length, min(new, default=0) / 100 if original else 0.0)


def _notes_in(path: Path) -> tuple[float, set[tuple[int, int]]]:
    """A file's length in seconds, and each note's start in hundredths of one, with its pitch."""
    now, notes = 0.0, set()
    for message in mido.MidiFile(path, clip=True):
        now += message.time
        if message.type == "note_on" and message.velocity:
            notes.add((round(now * 100), message.note))
    return now, notes
