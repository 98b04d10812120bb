"""Reading a dataset's songs into a corpus, with a tally of what was used and left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from impasto.core.errors import UserError, listed
from impasto.core.notices import quoted
from impasto.core.progress import with_progress
from impasto.data.listing import File, Listing, Skipped, with_validation
from impasto.data.midi.choices import decided
from impasto.data.midi.corpus import Corpus
from impasto.data.midi.parts import find_parts, notes_by_part
from impasto.data.midi.remarks import Remark, with_detail
from impasto.data.midi.rolls import LAG, LENGTH, ONSET, PART, PITCH, Notes
from impasto.data.midi.scores import Unusable
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import song_reader
from impasto.data.midi.songs import Song
from impasto.data.midi.spec import MOST_PARTS, Part
from impasto.io.text_files import guesses_noted

_LONGEST_UNDER_PEDAL = 512
"""In steps. A note that the pedal holds for so long has died away."""


@dataclass
class Tally:
    """What reading a dataset used, and what it left out."""

    skipped: list[Skipped]
    settings: MidiSettings
    """The settings, with their metres and pitches decided."""
    parts: tuple[Part, ...] = ()
    are_parts_inherited: bool = False
    """Whether they are those of a trained model, so that no setting can change them."""
    passages: list[Skipped] = field(default_factory=list)
    """The stretches of usable files that are left out."""
    splits: Counter[str] = field(default_factory=Counter)
    """The files in each split."""
    bars: int = 0
    other_metres: Counter[str] = field(default_factory=Counter)
    """The bars in each metre that is not wanted."""
    counts: Counter[str] = field(default_factory=Counter)
    """All `notes`, and those `outside` or `lagging`; `paired` bars; and songs with `melodies`, or
    with `written` chords."""
    remarks: dict[Remark, list[str]] = field(default_factory=lambda: defaultdict(list))
    files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The files with `other metres`, with notes `outside`, with `no melody`, and with `no part`."""
    encodings: list[str] = field(default_factory=list)
    """What there is to say of annotations that are not Unicode."""

    def notes(self) -> Iterator[str]:
        """All that reading left out or reinterpreted in the files that it did not skip."""
        counts, settings = self.counts, self.settings
        files = {kind: listed(list(dict.fromkeys(paths)), 3) for kind, paths in self.files.items()}
        if self.other_metres:
            metres = [f"{count:,} in {name}" for name, count in self.other_metres.most_common()]
            yield (
                f"Bars that are not in {settings.metre} are left out: {listed(metres, 6)}. They "
                f"are in {files['other metres']}. data.metre chooses the time signatures (for "
                "`check`, --metre)."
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
        # Pitched tracks always find a part if there is a pitched one, and so do drums.
        if any(part.role == "drums" for part in self.parts):
            lost, wanted = "Pitched notes", "data.parts=auto"
        else:
            names = ",".join(part.name for part in self.parts[: MOST_PARTS - 1])
            lost, wanted = "Drums", quoted(f"data.parts={names},Drums")
        if self.are_parts_inherited and (lost != "Drums" or len(self.parts) == MOST_PARTS):
            return (
                f"{lost} are left out of {files}, as the trained model has no part for them. To "
                "learn them, name its parts and one more in data.parts, or train a new model."
            )
        return f"{lost} are left out of {files}, as they have no part. {wanted} learns them."


def gather(
    listing: Listing, settings: MidiSettings, *, with_melody: bool, parts: Sequence[Part] = ()
) -> tuple[Corpus, Tally]:
    """Read all songs. `with_melody` is for a model that accompanies, and needs one in each.

    Without the `parts` of a model, they are found as the settings say. Songs of the test split are
    only counted.
    """
    tally = Tally(list(listing.skipped), settings, are_parts_inherited=bool(parts))
    by_file = list(_read_all(listing, settings, tally))
    all_songs = [song for file, songs, _ in by_file if file.split != "test" for song in songs]
    if settings.parts != "none" and all_songs:
        tally.parts = tuple(parts) or find_parts(all_songs, settings.parts)
    tally.settings = decided(settings, all_songs, tally.parts)
    timeline = _Timeline(tally, with_melody)
    for file, songs, problems in by_file:
        if file.split == "test" and songs:
            tally.splits["test"] += 1
            continue
        path = listing.path(file)
        for song in songs:
            problems += timeline.add(song, file, path)
        distinct = list(dict.fromkeys(problems))
        if file in timeline.starts:
            tally.passages += [Skipped(path, problem) for problem in distinct]
        else:
            tally.skipped.append(Skipped(path, listed(distinct, 3)))
    return timeline.corpus(), tally


def require_examples(corpus: Corpus, tally: Tally) -> None:
    if not len(corpus.train):
        examples = "".join(f"\n  {path}: {reason}" for path, reason in tally.skipped[:10])
        raise UserError(
            f"No song to train on has {tally.settings.bars} usable bars in a row:{examples}\n"
            "Perhaps data.metre, data.bars, data.pitches or data.melody must change."
        )
    if tally.files.get("no melody") and not tally.counts["melodies"]:
        raise UserError(
            f"data.melody={tally.settings.melody} matches no track of any song, such as "
            f"{tally.files['no melody'][0]}. Give one of those names or numbers, or highest."
        )


def _read_all(
    listing: Listing, settings: MidiSettings, tally: Tally
) -> Iterator[tuple[File, list[Song], list[str]]]:
    """Each file with its songs, or with the reason that it has none."""
    read = song_reader(listing, settings)
    with guesses_noted(tally.encodings):
        for file in with_progress(listing.files, "Reading"):
            try:
                songs = read(file)
            except Unusable as error:
                yield file, [], [str(error)]
                continue
            remarks = {remark: detail for song in songs for remark, detail in song.remarks.items()}
            for remark, detail in remarks.items():
                tally.remarks[remark].append(with_detail(listing.path(file), detail))
            yield file, songs, []


class _Timeline:
    """Puts usable songs end to end, and counts them in a `Tally`."""

    def __init__(self, tally: Tally, with_melody: bool) -> None:
        self.tally = tally
        self.settings = tally.settings
        self.with_melody = with_melody
        self.notes = [np.zeros((0, 6 if tally.parts else 4), np.int32)]
        self.chords = [np.zeros((0, 3), np.int16)]
        self.passages: list[tuple[int, int]] = []
        self.starts: dict[File, list[int]] = {}
        """The first steps of each usable file's examples."""
        self.end = 0
        self.ends: list[int] = []

    def add(self, song: Song, file: File, path: str) -> list[str]:
        """Append a song, if it has examples. Returns the reasons for all that is left out of it."""
        notes = self._notes(song)
        drawn = song.part(melody=False) if self.with_melody else notes
        if self.with_melody and not (len(song.part(melody=True)) and len(drawn)):
            problem = f"data.melody={self.settings.melody} finds no melody beside other tracks"
            return [problem + _track_list(song)]
        starts, problems = self._examples(song, drawn, path)
        if not starts:
            return problems
        self._count(song, notes, path)
        notes[:, ONSET] += self.end
        self.notes.append(notes.astype(np.int32))
        self.chords.append(song.chords().astype(np.int16))
        self.starts.setdefault(file, []).extend(self.end + start for start in starts)
        metres = self.settings.metres
        for passage in song.passages(*metres):
            if not passage.other:
                self.passages.append((self.end + passage.steps.start, metres.index(passage.metre)))
        self.end += song.steps
        self.ends.append(self.end)
        return problems

    def corpus(self) -> Corpus:
        """All that was added. Songs are held out only now, so that none of those is skipped."""
        by_split: dict[str, list[int]] = {"train": [], "val": []}
        files = with_validation(list(self.starts), self.settings.holdout) if self.starts else []
        for file, starts in zip(files, self.starts.values(), strict=True):
            by_split[file.split] += starts
            self.tally.splits[file.split] += 1
        return Corpus(
            notes=np.vstack(self.notes),
            chords=np.vstack(self.chords),
            train=np.array(by_split["train"], np.int64),
            held_out=np.array(by_split["val"], np.int64),
            passages=np.array(self.passages, np.int64) if self.tally.parts else None,
            ends=np.array(self.ends, np.int64),
        )

    def _notes(self, song: Song) -> Notes:
        """A song's notes as the corpus keeps them."""
        if self.tally.parts:
            notes = notes_by_part(song, self.tally.parts)
        else:
            notes = np.c_[song.notes[:, :PART], np.isin(song.notes[:, PART], song.melody)]
        if self.settings.pedal:
            notes[:, LENGTH] = notes[:, LENGTH].clip(None, _LONGEST_UNDER_PEDAL)
        notes[:, LENGTH] = np.minimum(notes[:, LENGTH], song.steps - notes[:, ONSET])
        return notes

    def _examples(self, song: Song, drawn: Notes, path: str) -> tuple[list[int], list[str]]:
        """The steps at which a song's examples begin, and why some bars are in none.

        One begins at each bar line, if half of its bars have onsets among the `drawn` notes.
        """
        settings, tally = self.settings, self.tally
        starts, problems = [], []
        onsets = drawn[np.isin(drawn[:, PITCH], settings.keys), ONSET]
        for passage in song.passages(*settings.metres):
            if passage.other:
                tally.other_metres[passage.other] += len(passage.bars)
                tally.files["other metres"].append(path)
                problems.append(f"{passage} in {passage.other}, not {settings.metre}")
                continue
            bar_steps = int(passage.metre.steps)
            window_bars = settings.steps // bar_steps
            bar_lines = np.arange(passage.steps.start, passage.steps.stop + 1, bar_steps)
            if len(bar_lines) <= window_bars:
                problems.append(f"{passage} too short for an example of {window_bars} bars")
                continue
            window = np.ones(window_bars, int)
            is_played = np.diff(np.searchsorted(onsets, bar_lines)) > 0
            is_example = np.convolve(is_played, window, "valid") >= window_bars / 2
            starts += bar_lines[: len(is_example)][is_example].tolist()
            used = int(np.count_nonzero(np.convolve(is_example, window)))
            tally.bars += used
            tally.counts["paired"] += sum(bar.steps < bar_steps for bar in passage.bars)
            if unused := len(is_played) - used:
                problems.append(f"too few notes within data.pitches in {unused} of {passage}")
        return starts, problems

    def _count(self, song: Song, notes: Notes, path: str) -> None:
        tally = self.tally
        outside = int(np.count_nonzero(~np.isin(notes[:, PITCH], self.settings.keys)))
        tally.counts.update(
            notes=len(notes),
            outside=outside,
            lagging=int(np.count_nonzero(notes[:, LAG:])),
            melodies=int(bool(song.melody)),
            written=int(song.written_chords is not None),
        )
        if len(notes) < len(song.notes):
            tally.files["no part"].append(path)
        if outside:
            tally.files["outside"].append(path)
        if self.settings.melody != "auto" and song.track_names and not song.melody:
            tally.files["no melody"].append(path + _track_list(song))


def _track_list(song: Song) -> str:
    """A song's tracks by number and name, to follow its file's name in a message."""
    names = song.numbered_tracks()
    return f" (tracks: {listed(names, 8)})" if names else ""
