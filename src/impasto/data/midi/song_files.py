"""Finding and reading the songs of a dataset."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.notices import notice
from impasto.core.settings import validate
from impasto.data.layout.images import add_files
from impasto.data.layout.tables import apply_tables
from impasto.data.listing import File, Listing, Skipped, unlabelled
from impasto.data.midi import annotations, scores
from impasto.data.midi.bars import BarLines
from impasto.data.midi.grids import DoubtfulBars
from impasto.data.midi.pickles import load_pickle
from impasto.data.midi.prepared_songs import read_fgg, read_polyffusion
from impasto.data.midi.remarks import Remark, with_detail
from impasto.data.midi.scores import Unusable
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.songs import Song, read_song
from impasto.data.names import SPLITS
from impasto.data.sources import Folder, Source, open_source, read_at_most
from impasto.io.text_files import decode_text

_SLICES = re.compile(r"(train|test)_slices_(separate|combine)\w*\.pkl")
_ANNOTATIONS = {"beats": annotations.BEATS, "chords": annotations.CHORDS}
_SHEET_MUSIC = (".abc", ".krn", ".mei", ".mscz", ".musicxml", ".mxl")


def is_song(name: str) -> bool:
    last = posixpath.basename(name).lower()
    return last.endswith((*scores.SUFFIXES, ".npz")) or bool(_SLICES.fullmatch(last))


def list_songs(roots: Sequence[str | Path]) -> Listing:
    """The songs under these roots. A table beside them may give their splits."""
    listing = Listing([open_source(root) for root in roots])
    for index, source in enumerate(listing.sources):
        entries = sorted(source.entries())
        songs = []
        names = {entry.name for entry in entries}
        stems = {posixpath.splitext(name)[0] for name in names if is_song(name)}
        for entry in entries:
            # FGG's files are larger than any other may be.
            problem = None if entry.name.endswith(".pkl") and entry.stamp else entry.problem
            problem = problem or _repeats(entry.name, names)
            path = str(source.path / entry.name)
            stem, suffix = posixpath.splitext(entry.name)
            if suffix.lower() in _SHEET_MUSIC and stem not in stems:
                listing.skipped.append(Skipped(path, "it is sheet music; export it as MIDI"))
            elif entry.stamp and not is_song(entry.name):
                listing.others.append((index, entry.name))
            elif problem:
                listing.skipped.append(Skipped(path, problem))
            else:
                songs.append(entry)
        if not songs:
            raise UserError(f"{source.path} holds no MIDI files. Put files that end in .mid in it.")
        add_files(listing, index, songs, SPLITS)
    apply_tables(listing)
    held_out = _listed_as_held_out(listing)

    def split(file: File) -> str:
        last = posixpath.basename(file.name)
        if match := _SLICES.fullmatch(last):
            return match[1]
        return "val" if last in held_out else file.split

    listing.files = [replace(file, split=split(file)) for file in unlabelled(listing.files)]
    return listing


def _repeats(name: str, names: set[str]) -> str | None:
    """Why a file duplicates another, which could put one song on both sides of the split."""
    above, folder = posixpath.split(posixpath.dirname(name))
    if folder == "versions" and posixpath.join(above, annotations.BEATS) in names:
        return "an earlier version of the song above it"
    if "_slices_combine" in name and name.replace("_slices_combine", "_slices_separate") in names:
        return "its music is in the separate slices too"
    return None


def _listed_as_held_out(listing: Listing) -> set[str]:
    """The names that Polyffusion's split holds out. It is a pickled pair of lists."""
    for index, name in listing.others:
        if name.endswith(".pickle") and "split" in name:
            try:
                with listing.sources[index].open(name) as file:
                    _, held_out = load_pickle(file)
                return set(map(str, held_out))
            except Exception as error:  # a pickle can fail in any way
                path = str(listing.sources[index].path / name)
                listing.skipped.append(Skipped(path, f"not a pair of lists of names: {error}"))
    return set()


def song_reader(listing: Listing, settings: MidiSettings) -> Callable[[File], list[Song]]:
    """A function that reads the songs of one of the listing's files, or raises `Unusable`."""
    others = set(listing.others if settings.annotations else ())
    neighbours = Counter(map(_folder_of, listing.files))
    annotated = {_folder_of(file) for file in listing.files if _is_named_after_folder(file.name)}

    def read(file: File) -> list[Song]:
        source = listing.sources[file.source]
        folder, last = posixpath.split(file.name)
        if last.lower().endswith(scores.SUFFIXES):
            names = {key: posixpath.join(folder, name) for key, name in _ANNOTATIONS.items()}
            beside = {key: name for key, name in names.items() if (file.source, name) in others}
            is_main = neighbours[_folder_of(file)] == 1 or _is_named_after_folder(file.name)
            _, song = _read_midi(source, file.name, beside if is_main else {}, settings)
            if beside and not is_main and _folder_of(file) not in annotated:
                song.remarks[Remark.UNUSED_ANNOTATIONS] = ""
            return [song]
        if settings.pedal or settings.melody != "auto":
            raise Unusable("it is prepared data, which takes neither data.pedal nor data.melody")
        try:
            with source.open(file.name) as stream:
                return read_fgg(stream) if last.endswith(".pkl") else [read_polyffusion(stream)]
        except Unusable:
            raise
        except Exception as error:  # archives and pickles fail in every way
            raise Unusable(f"damaged, or not prepared data: {error}") from error

    return read


def _folder_of(file: File) -> tuple[int, str]:
    return file.source, posixpath.dirname(file.name)


def _is_named_after_folder(name: str) -> bool:
    folder, last = posixpath.split(name)
    return posixpath.splitext(last)[0] == posixpath.basename(folder)


def _read_midi(
    source: Source, name: str, beside: dict[str, str], settings: MidiSettings
) -> tuple[scores.Score, Song]:
    """Read one song. `beside` has the names of its annotations, by their keys in `read_song`."""
    try:
        content = read_at_most(source, name, scores.MAX_BYTES)
        texts = {}
        for key, text_name in beside.items():
            encoded = read_at_most(source, text_name, scores.MAX_BYTES)
            texts[key] = decode_text(encoded, source.path / text_name)
    except Exception as error:  # zipfile and its decompressors raise errors of every kind
        raise Unusable(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error
    score = scores.parse(content)
    if settings.parts == "none":
        score = score.without_drums()
    return score, read_song(
        score, pedal=settings.pedal, melody=settings.melody, bar_lines=settings.bar_lines, **texts
    )


def read_one(
    path: Path, *, pedal: bool, melody: str, drums: bool = False, bar_lines: BarLines = "auto"
) -> tuple[scores.Score, Song]:
    """Read a MIDI file that a user names, and say what was reinterpreted in it.

    Its annotations are used if it is named after their folder.
    """
    folder = path.absolute().parent
    names = _ANNOTATIONS if path.stem == folder.name else {}
    beside = {key: name for key, name in names.items() if (folder / name).is_file()}
    parts = "auto" if drums else "none"
    settings = validate(
        MidiSettings, {"pedal": pedal, "melody": melody, "parts": parts, "bar_lines": bar_lines}
    )
    try:
        score, song = _read_midi(Folder(folder), path.name, beside, settings)
    except DoubtfulBars as error:
        raise UserError(f"Cannot use {path}: {error.explained('--bar-lines ')}.") from error
    except Unusable as error:
        raise UserError(f"Cannot use {path}: {error}. Name another MIDI file.") from error
    for remark, detail in song.remarks.items():
        if remark not in (Remark.DRUMS, Remark.EFFECTS):  # an edit keeps them as they are
            notice(remark.about([with_detail(path, detail)]))
    return score, song
