"""A dataset's songs joined on one timeline, and batches of piano rolls from it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.batches import Batches, Indices, Seeds, uniforms
from impasto.core.errors import UserError, listed
from impasto.core.progress import with_progress
from impasto.data.layout import File, Listing, Skipped, with_validation
from impasto.data.midi.chords import to_vectors, transposed
from impasto.data.midi.metre import Metre
from impasto.data.midi.pickups import WAY_OUT, unmarked_pickup
from impasto.data.midi.remarks import Remark, with_detail
from impasto.data.midi.rolls import to_roll
from impasto.data.midi.scores import READER, Unusable
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import song_reader
from impasto.data.midi.songs import Song
from impasto.storage.atomic import check_version, read_tensors, write_tensors
from impasto.storage.text_files import guesses_noted

VERSION = 1
_LONGEST_NOTE = 512


@dataclass
class Corpus:
    """The notes and chords of all usable songs, end to end, and where the examples begin."""

    notes: NDArray[np.int32]
    """(onset, pitch, length, whether it is melody), by onset."""
    chords: NDArray[np.int16]
    """One for each step."""
    train: NDArray[np.int64]
    held_out: NDArray[np.int64]
    """The first steps of the examples."""
    reader: int = READER
    """The version of MIDI reading that gave these notes."""

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in vars(self).items() if name != "reader"}

    def save(self, path: Path) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in self._arrays().items()}
        write_tensors(path, tensors, {"format_version": VERSION, "reader": self.reader})

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors, header = read_tensors(path)
        check_version(path, header.get("format_version"), VERSION)
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return cls(**arrays, reader=header.get("reader", 1))

    def is_same(self, other: "Corpus") -> bool:
        """Whether both hold the same music. Gather the other with this one's `reader`."""
        return all(map(np.array_equal, self._arrays().values(), other._arrays().values()))


@dataclass
class Findings:
    """What reading a dataset used, and what it left out."""

    skipped: list[Skipped]
    passages: list[Skipped] = field(default_factory=list)
    """The parts of usable files that are left out."""
    splits: Counter[str] = field(default_factory=Counter)
    bars: int = 0
    other_metres: Counter[str] = field(default_factory=Counter)
    """Bars in each."""
    counts: Counter[str] = field(default_factory=Counter)
    remarks: dict[Remark, list[str]] = field(default_factory=lambda: defaultdict(list))
    files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Those with `other metres`, with notes `outside`, with a `pickup`, and with `no melody`."""
    encodings: list[str] = field(default_factory=list)
    """What there is to say of annotations that are not Unicode."""

    def notes(self, settings: MidiSettings) -> Iterator[str]:
        """All that reading dropped or guessed in the files that it did not skip."""
        counts = self.counts
        files = {kind: listed(list(dict.fromkeys(own)), 3) for kind, own in self.files.items()}
        if self.other_metres:
            found = [f"{count:,} in {name}" for name, count in self.other_metres.most_common()]
            yield (
                f"Bars that are not in {settings.metre} are left out: {listed(found, 6)}. They are "
                f"in {files['other metres']}. data.metre chooses the time signature (for `check`, "
                "--metre)."
            )
        if counts["paired"]:
            yield f"{counts['paired']:,} bars of 2/4 are taken in pairs, as {settings.metre}."
        if counts["outside"]:
            yield (
                f"{counts['outside']:,} of {counts['notes']:,} notes lie outside "
                f"data.pitches={list(settings.pitches)}, and are left out: in {files['outside']}."
            )
        if "no melody" in files:
            yield (
                f"data.melody={settings.melody} matches no track of {files['no melody']}. Give one "
                "of those names or numbers, or highest."
            )
        yield from (kind.about(self.remarks[kind]) for kind in Remark if kind in self.remarks)
        yield from self.encodings
        if "pickup" in files:
            yield (
                f"{len(self.files['pickup']):,} files seem to begin with a pickup that displaces "
                f"their bar lines: {files['pickup']}. If so, {WAY_OUT}."
            )


def gather(
    listing: Listing, settings: MidiSettings, *, with_melody: bool, reader: int = READER
) -> tuple[Corpus, Findings]:
    """Read all songs. `with_melody` is for a model that accompanies, and needs one in each."""
    found = Findings(list(listing.skipped))
    notes, chords, end = [np.zeros((0, 4), np.int32)], [np.zeros((0, 3), np.int16)], 0
    starts: dict[str, list[int]] = {"train": [], "val": [], "test": []}
    for file, songs, problems in _read_all(listing, settings, reader, found):
        path, before = listing.path(file), end
        for song in songs:
            if with_melody and not (len(song.part(melody=True)) and len(song.part(melody=False))):
                problem = f"data.melody={settings.melody} finds no melody beside other tracks"
                problems.append(problem + _tracks(song))
            elif own := _examples(song, path, settings, with_melody, found, problems):
                notes.append(_placed(song, end))
                chords.append(song.chords().astype(np.int16))
                starts[file.split] += [end + start for start in own]
                end += song.steps
                _count(song, path, settings, found)
        if end > before:
            found.splits[file.split] += 1
            found.passages += [Skipped(path, problem) for problem in dict.fromkeys(problems)]
        else:
            found.skipped.append(Skipped(path, listed(list(dict.fromkeys(problems)), 3)))
    train, held_out = (np.array(starts[split], np.int64) for split in ("train", "val"))
    return Corpus(np.vstack(notes), np.vstack(chords), train, held_out, reader), found


def _read_all(
    listing: Listing, settings: MidiSettings, reader: int, found: Findings
) -> Iterator[tuple[File, list[Song], list[str]]]:
    """Each file with its songs, or with the reason that it has none."""
    read = song_reader(listing, settings, reader)
    with guesses_noted(found.encodings):
        for file in with_progress(with_validation(listing.files, settings.holdout), "Reading"):
            try:
                songs, problems = read(file), []
            except Unusable as error:
                songs, problems = [], [str(error)]
            for remark, detail in {r: d for s in songs for r, d in s.remarks.items()}.items():
                found.remarks[remark].append(with_detail(listing.path(file), detail))
            yield file, songs, problems


def _tracks(song: Song) -> str:
    """A song's tracks by number and name, to follow its file's name in a message."""
    names = [f"{number} {name}".strip() for number, name in enumerate(song.track_names, 1)]
    return f" (tracks: {listed(names, 8)})" if names else ""


def require_examples(corpus: Corpus, found: Findings, settings: MidiSettings) -> None:
    if not len(corpus.train):
        examples = "".join(f"\n  {path}: {reason}" for path, reason in found.skipped[:10])
        raise UserError(
            f"No song to train on has {settings.bars} usable bars in a row:{examples}\n"
            "Perhaps data.metre, data.bars, data.pitches or data.melody must change."
        )


def _examples(
    song: Song,
    path: str,
    settings: MidiSettings,
    with_melody: bool,
    found: Findings,
    problems: list[str],
) -> list[int]:
    """The steps at which examples begin: each bar line, if half of the bars have onsets."""
    metre, starts = Metre.parse(settings.metre), []
    bar, (low, high) = int(metre.steps), settings.pitches
    drawn = song.part(melody=False) if with_melody else song.notes
    onsets = drawn[(drawn[:, 1] >= low) & (drawn[:, 1] <= high), 0]
    for passage in song.passages(metre):
        lines = np.arange(passage.steps.start, passage.steps.stop + 1, bar)
        if passage.other:
            found.other_metres[passage.other] += len(passage.bars)
            found.files["other metres"].append(path)
            problems.append(f"{passage} in {passage.other}, not {metre}")
        elif len(lines) <= settings.bars:
            problems.append(f"{passage} too short for an example of {settings.bars} bars")
        else:
            whole = np.ones(settings.bars, int)
            is_played = np.diff(np.searchsorted(onsets, lines)) > 0
            is_example = np.convolve(is_played, whole, "valid") >= settings.bars / 2
            starts += lines[: len(is_example)][is_example].tolist()
            found.bars += (used := int((np.convolve(is_example, whole) > 0).sum()))
            found.counts["paired"] += sum(own.steps < bar for own in passage.bars)
            if unused := len(is_played) - used:
                problems.append(f"too few notes within data.pitches in {unused} of {passage}")
    return starts


def _placed(song: Song, start: int) -> NDArray[np.int32]:
    onset, pitch, length, track = song.notes.T
    length = np.minimum(length, np.minimum(_LONGEST_NOTE, song.steps - onset))
    return np.stack([onset + start, pitch, length, np.isin(track, song.melody)], 1).astype(np.int32)


def _count(song: Song, path: str, settings: MidiSettings, found: Findings) -> None:
    pitches, (low, high) = song.notes[:, 1], settings.pitches
    outside = int(((pitches < low) | (pitches > high)).sum())
    has_chords = song.written_chords is not None
    found.counts.update(
        notes=len(pitches), outside=outside, melodies=bool(song.melody), written=has_chords
    )
    if outside:
        found.files["outside"].append(path)
    if unmarked_pickup(song):
        found.files["pickup"].append(path)
    if settings.melody != "auto" and song.track_names and not song.melody:
        found.files["no melody"].append(path + _tracks(song))
    # A note that only the pedal holds for so long has died away.
    if not settings.pedal and song.notes[:, 2].max() > _LONGEST_NOTE:
        found.remarks[Remark.LONG_NOTES].append(path)


class Rolls(Batches):
    """Batches of `roll` and `chords`. `with_melody` moves the melody out of `roll`, to `melody`."""

    def __init__(
        self, corpus: Corpus, starts: Indices, settings: MidiSettings, with_melody: bool
    ) -> None:
        self.corpus, self.starts, self.with_melody = corpus, starts, with_melody
        self.steps = settings.bars * int(Metre.parse(settings.metre).steps)
        self.pitches = range(settings.pitches[0], settings.pitches[1] + 1)
        self.transpose = settings.transpose
        self._onsets = corpus.notes[:, 0].astype(np.int64)

    def __len__(self) -> int:
        return len(self.starts)

    def batch(self, indices: Indices, seeds: Seeds | None = None) -> dict[str, Any]:
        draws = [None] * len(indices) if seeds is None else uniforms(seeds, "transpose", 1)[:, 0]
        items = [self._item(int(self.starts[i]), u) for i, u in zip(indices, draws, strict=True)]
        stacked = {key: np.stack([item[key] for item in items]) for key in items[0]}
        return {key: torch.from_numpy(array.astype(np.float32)) for key, array in stacked.items()}

    def _item(self, start: int, uniform: float | None) -> dict[str, NDArray[Any]]:
        near = np.searchsorted(self._onsets, [start - _LONGEST_NOTE, start + self.steps])
        notes, pitches = self.corpus.notes[near[0] : near[1]].astype(np.int64), self.pitches
        is_inside = (notes[:, 1] >= pitches.start) & (notes[:, 1] < pitches.stop)
        notes = notes[is_inside & (notes[:, 0] + notes[:, 2] > start)]
        shift = 0
        if uniform is not None:
            down = min(self.transpose, notes[:, 1].min() - pitches[0])
            up = min(self.transpose, pitches[-1] - notes[:, 1].max())
            shift = int(uniform * (down + up + 1)) - int(down)
        notes[:, 1] += shift
        is_melody = (notes[:, 3] == 1) & self.with_melody
        parts = {"roll": notes[~is_melody]}
        if self.with_melody:
            parts["melody"] = notes[is_melody]
        chords = self.corpus.chords[start : start + self.steps].astype(np.int64)
        rolls = {key: to_roll(part, start, self.steps, pitches) for key, part in parts.items()}
        return {**rolls, "chords": to_vectors(transposed(chords, shift))}
