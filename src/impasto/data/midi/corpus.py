"""A dataset's songs, joined on one timeline."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.errors import UserError, listed
from impasto.core.notices import quoted
from impasto.core.progress import with_progress
from impasto.data.listing import File, Listing, Skipped, with_validation
from impasto.data.midi.choices import decided
from impasto.data.midi.parts import find_parts, notes_by_part
from impasto.data.midi.remarks import Remark, with_detail
from impasto.data.midi.rolls import LAG, LENGTH, ONSET, PART, PITCH, Notes
from impasto.data.midi.scores import Unusable
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import song_reader
from impasto.data.midi.songs import Song
from impasto.data.midi.spec import MOST_PARTS, Part
from impasto.io.text_files import guesses_noted
from impasto.migrations.songs import are_same_songs, was_read_otherwise
from impasto.storage.atomic import check_version, read_tensors, write_tensors

VERSION = 3
"""Raise it also when the same MIDI files come to give other notes."""
_LONGEST_UNDER_PEDAL = 512
"""In steps. A note that the pedal holds for so long has died away."""


@dataclass
class Corpus:
    """The notes and chords of all usable songs, end to end, and where the examples begin."""

    notes: NDArray[np.int32]
    """By onset. Without parts, they are (onset, pitch, length, whether it is melody)."""
    chords: NDArray[np.int16]
    """One for each step."""
    train: NDArray[np.int64]
    held_out: NDArray[np.int64]
    """The first steps of the examples."""
    passages: NDArray[np.int64] | None = None
    """With parts: the first step of each run of bars in one metre, and that metre's number."""
    is_repeatable: bool = True
    """Whether reading its files again gives exactly these notes."""

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def save(self, path: Path) -> None:
        tensors = {name: torch.from_numpy(array) for name, array in self._arrays().items()}
        write_tensors(path, tensors, {"format_version": VERSION})

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors, header = read_tensors(path)
        check_version(path, header.get("format_version"), VERSION)
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return cls(**arrays, is_repeatable=not was_read_otherwise(header["format_version"]))

    def is_same(self, other: "Corpus") -> bool:
        """Whether both hold the same music, however it is split. The other is freshly read."""
        if not self.is_repeatable:
            return are_same_songs(self.notes, other.notes)
        return np.array_equal(self.notes, other.notes) and np.array_equal(self.chords, other.chords)


@dataclass
class Findings:
    """What reading a dataset used, and what it left out."""

    skipped: list[Skipped]
    settings: MidiSettings
    """With their metres and pitches decided."""
    parts: tuple[Part, ...] = ()
    are_parts_inherited: bool = False
    """Whether they are those of a trained model, so that no setting can change them."""
    passages: list[Skipped] = field(default_factory=list)
    """The parts of usable files that are left out."""
    splits: Counter[str] = field(default_factory=Counter)
    bars: int = 0
    ends: list[int] = field(default_factory=list)
    """The step at which each song of the corpus ends."""
    other_metres: Counter[str] = field(default_factory=Counter)
    """Bars in each."""
    counts: Counter[str] = field(default_factory=Counter)
    remarks: dict[Remark, list[str]] = field(default_factory=lambda: defaultdict(list))
    files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Those with `other metres`, with notes `outside`, with `no melody`, and with `no part`."""
    encodings: list[str] = field(default_factory=list)
    """What there is to say of annotations that are not Unicode."""

    def notes(self) -> Iterator[str]:
        """All that reading left out or reinterpreted in the files that it did not skip."""
        counts, settings = self.counts, self.settings
        files = {kind: listed(list(dict.fromkeys(own)), 3) for kind, own in self.files.items()}
        if self.other_metres:
            found = [f"{count:,} in {name}" for name, count in self.other_metres.most_common()]
            yield (
                f"Bars that are not in {settings.metre} are left out: {listed(found, 6)}. They are "
                f"in {files['other metres']}. data.metre chooses the time signatures (for `check`, "
                "--metre)."
            )
        if counts["paired"]:
            yield f"{counts['paired']:,} bars of 2/4 are taken in pairs, as 4/4."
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
        if "no part" in files:
            yield self._about_missing_part(files["no part"])

    def _about_missing_part(self, files: str) -> str:
        """Pitched tracks always find a part if there is a pitched one, and so do drums."""
        if any(part.role == "drums" for part in self.parts):
            lost, wanted = "Pitched notes", "data.parts=auto"
        else:
            names = ",".join(part.name for part in self.parts[: MOST_PARTS - 1])
            lost, wanted = "Drums", quoted(f"data.parts={names},Drums")
        if self.are_parts_inherited:
            return (
                f"{lost} are left out of {files}, as the trained model has no part for them and "
                "cannot gain one. To learn them, train a new model, without train.init."
            )
        return f"{lost} are left out of {files}, as they have no part. {wanted} learns them."


def gather(
    listing: Listing,
    settings: MidiSettings,
    *,
    with_melody: bool,
    parts: Sequence[Part] = (),
) -> tuple[Corpus, Findings]:
    """Read all songs. `with_melody` is for a model that accompanies, and needs one in each.

    Without the `parts` of a model, they are found as the settings say. Songs of the test split are
    only counted.
    """
    found = Findings(list(listing.skipped), settings, are_parts_inherited=bool(parts))
    read = list(_read_all(listing, settings, found))
    everything = [song for file, songs, _ in read if file.split != "test" for song in songs]
    if settings.parts != "none" and everything:
        found.parts = tuple(parts) or find_parts(everything, settings.parts)
    found.settings = settings = decided(settings, everything, found.parts)
    notes = [np.zeros((0, 6 if found.parts else 4), np.int32)]
    chords, passages, end = [np.zeros((0, 3), np.int16)], [], 0
    starts: dict[File, list[int]] = defaultdict(list)
    for file, songs, problems in read:
        path, before = listing.path(file), end
        if file.split == "test" and songs:
            found.splits["test"] += 1
            continue
        for song in songs:
            rows = _notes(song, found.parts, settings.pedal)
            drawn = song.part(melody=False) if with_melody else rows
            if with_melody and not (len(song.part(melody=True)) and len(drawn)):
                problem = f"data.melody={settings.melody} finds no melody beside other tracks"
                problems.append(problem + _tracks(song))
            elif own := _examples(song, drawn, path, found, problems):
                notes.append((rows + np.eye(rows.shape[1], dtype=int)[0] * end).astype(np.int32))
                chords.append(song.chords().astype(np.int16))
                starts[file] += [end + start for start in own]
                usable = (p for p in song.passages(*settings.metres) if not p.other)
                passages += [(end + p.steps.start, settings.metres.index(p.metre)) for p in usable]
                end += song.steps
                found.ends.append(end)
                _count(song, rows, path, found)
        if end > before:
            found.passages += [Skipped(path, problem) for problem in dict.fromkeys(problems)]
        else:
            found.skipped.append(Skipped(path, listed(list(dict.fromkeys(problems)), 3)))
    # Only now, so that no song is held out that is then skipped.
    by_split: dict[str, list[int]] = {"train": [], "val": []}
    marked = with_validation(list(starts), settings.holdout) if starts else []
    for file, examples in zip(marked, starts.values(), strict=True):
        by_split[file.split] += examples
        found.splits[file.split] += 1
    train, held_out = (np.array(examples, np.int64) for examples in by_split.values())
    metres = np.array(passages, np.int64) if found.parts else None
    return Corpus(np.vstack(notes), np.vstack(chords), train, held_out, metres), found


def _read_all(
    listing: Listing, settings: MidiSettings, found: Findings
) -> Iterator[tuple[File, list[Song], list[str]]]:
    """Each file with its songs, or with the reason that it has none."""
    read = song_reader(listing, settings)
    with guesses_noted(found.encodings):
        for file in with_progress(listing.files, "Reading"):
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


def require_examples(corpus: Corpus, found: Findings) -> None:
    if not len(corpus.train):
        examples = "".join(f"\n  {path}: {reason}" for path, reason in found.skipped[:10])
        raise UserError(
            f"No song to train on has {found.settings.bars} usable bars in a row:{examples}\n"
            "Perhaps data.metre, data.bars, data.pitches or data.melody must change."
        )
    if found.files.get("no melody") and not found.counts["melodies"]:
        raise UserError(
            f"data.melody={found.settings.melody} matches no track of any song, such as "
            f"{found.files['no melody'][0]}. Give one of those names or numbers, or highest."
        )


def _examples(
    song: Song, drawn: Notes, path: str, found: Findings, problems: list[str]
) -> list[int]:
    """The steps at which examples begin: each bar line, if half of the bars have onsets."""
    settings, starts = found.settings, []
    onsets = drawn[np.isin(drawn[:, PITCH], settings.keys), ONSET]
    for passage in song.passages(*settings.metres):
        bar = int(passage.metre.steps)
        lines = np.arange(passage.steps.start, passage.steps.stop + 1, bar)
        if passage.other:
            found.other_metres[passage.other] += len(passage.bars)
            found.files["other metres"].append(path)
            problems.append(f"{passage} in {passage.other}, not {settings.metre}")
        elif len(lines) <= (size := settings.steps // bar):
            problems.append(f"{passage} too short for an example of {size} bars")
        else:
            whole = np.ones(size, int)
            is_played = np.diff(np.searchsorted(onsets, lines)) > 0
            is_example = np.convolve(is_played, whole, "valid") >= size / 2
            starts += lines[: len(is_example)][is_example].tolist()
            found.bars += (used := int((np.convolve(is_example, whole) > 0).sum()))
            found.counts["paired"] += sum(own.steps < bar for own in passage.bars)
            if unused := len(is_played) - used:
                problems.append(f"too few notes within data.pitches in {unused} of {passage}")
    return starts


def _notes(song: Song, parts: Sequence[Part], pedal: bool) -> Notes:
    """A song's notes as the corpus keeps them."""
    if parts:
        notes = notes_by_part(song, parts)
    else:
        notes = np.c_[song.notes[:, :PART], np.isin(song.notes[:, PART], song.melody)]
    if pedal:
        notes[:, LENGTH] = notes[:, LENGTH].clip(None, _LONGEST_UNDER_PEDAL)
    notes[:, LENGTH] = np.minimum(notes[:, LENGTH], song.steps - notes[:, ONSET])
    return notes


def _count(song: Song, notes: Notes, path: str, found: Findings) -> None:
    settings, has_chords = found.settings, song.written_chords is not None
    outside = int((~np.isin(notes[:, PITCH], settings.keys)).sum())
    found.counts.update(
        notes=len(notes), outside=outside, melodies=bool(song.melody), written=has_chords
    )
    if found.parts:
        found.counts["lagging"] += int(np.count_nonzero(notes[:, LAG]))
    if len(notes) < len(song.notes):
        found.files["no part"].append(path)
    if outside:
        found.files["outside"].append(path)
    if settings.melody != "auto" and song.track_names and not song.melody:
        found.files["no melody"].append(path + _tracks(song))
