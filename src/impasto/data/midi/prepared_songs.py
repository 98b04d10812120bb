"""The prepared data of Polyffusion (.npz) and of FGG (.pkl), as songs."""

import zipfile
from collections.abc import Iterable
from itertools import pairwise
from typing import IO

import numpy as np

from impasto.data.midi.bars import Bar
from impasto.data.midi.chord_recognition import nearest_chord
from impasto.data.midi.chords import NO_CHORD, from_flags
from impasto.data.midi.metre import STEPS_PER_QUARTER, Metre
from impasto.data.midi.pickles import load_array, load_pickle
from impasto.data.midi.remarks import Remark
from impasto.data.midi.rolls import LENGTH, ONSET, VELOCITY, Notes, in_full, to_notes
from impasto.data.midi.scores import Unusable
from impasto.data.midi.songs import MOST_STEPS, Song, Voice

MAX_SONG_BYTES = 2**26

_FGG_LOWEST = 33
_POP909 = [Voice((name,)) for name in ("Melody", "Bridge", "Piano")]


def read_polyffusion(file: IO[bytes]) -> Song:
    """Read an .npz song. Of POP909's three lists of notes, the first is the melody."""
    with zipfile.ZipFile(file) as archive:
        names = ["notes", "db_pos", "chord"]
        if missing := [name for name in names if f"{name}.npy" not in archive.namelist()]:
            raise Unusable(f"not a song of Polyffusion's: it has no {missing[0]}")
        if sum(member.file_size for member in archive.infolist()) > MAX_SONG_BYTES:
            raise Unusable(f"it unpacks to more than {MAX_SONG_BYTES >> 20} MiB")
        notes, downbeats, chords = (load_array(archive.open(f"{name}.npy")) for name in names)
    has_tracks = len(notes) == 3 and any(np.ndim(part) == 2 for part in notes)
    parts = notes if has_tracks else [notes]
    tables = [np.array(part, np.int64).reshape(-1, 5) for part in parts]
    rows = in_full(_numbered(table[:, :3] for table in tables))
    rows[:, VELOCITY] = np.vstack(tables)[:, 3].clip(1, 127)
    starts = np.array(downbeats, np.int64).tolist()
    if len(starts) < 2 or not 0 <= starts[0] < starts[-1] <= MOST_STEPS or min(np.diff(starts)) < 1:
        raise Unusable("its downbeats, db_pos, are too few or out of order")
    edges = [*starts, 2 * starts[-1] - starts[-2]]
    bars = [
        Bar(a, b - a, Metre(max(1, (b - a) // STEPS_PER_QUARTER), 4)) for a, b in pairwise(edges)
    ]

    chords = np.array(chords, np.int64)
    tones = from_flags(chords[:, 1:13] > 0)
    beats = np.c_[chords[:, 0] % 12, tones, chords[:, 13] % 12]
    beats[chords[:, 0] < 0] = NO_CHORD
    steps = np.vstack([beats.repeat(STEPS_PER_QUARTER, 0), np.tile(NO_CHORD, (edges[-1], 1))])
    kept = rows[(rows[:, ONSET] >= 0) & (rows[:, ONSET] < edges[-1]) & (rows[:, LENGTH] > 0)]
    song = Song(kept, bars, written_chords=steps[: edges[-1]])
    if has_tracks:
        song.melody = [0]
        song.voices = _POP909
    if lost := len(rows) - int((kept[:, ONSET] >= edges[0]).sum()):
        song.remarks[Remark.DROPPED_NOTES] = f"{lost:,} of {len(rows):,} notes"
    return song


def read_fgg(file: IO[bytes]) -> list[Song]:
    """Read each slice of four bars as a song. Its chords have no roots, so those are inferred."""
    slices = load_pickle(file)
    if not isinstance(slices, np.ndarray) or slices.shape[1:] not in ((6, 64, 64), (8, 64, 64)):
        raise Unusable("not slices of FGG's, which are an array (N, 6 or 8, 64, 64)")
    bars = [Bar(start, 16, Metre(4, 4)) for start in range(0, 64, 16)]
    classes = (_FGG_LOWEST + np.arange(64))[:, None] % 12 == np.arange(12)
    has_melody = slices.shape[1] == 8
    melody = [1] if has_melody else []
    songs = []
    for planes in slices:
        parts = [planes[:2], planes[6:]] if has_melody else [planes[:2]]
        rows = _numbered(to_notes(part > 0.5, _FGG_LOWEST) for part in parts)
        chords = nearest_chord((planes[4] < -1.5) @ classes)  # it holds -1 - chroma
        songs.append(Song(rows, bars, melody, chords, remarks={Remark.INFERRED_ROOTS: ""}))
    return songs


def _numbered(tracks: Iterable[Notes]) -> Notes:
    """The notes of all tracks, each with its track's number as a fourth column."""
    return np.vstack([np.c_[notes, np.full(len(notes), n)] for n, notes in enumerate(tracks)])
