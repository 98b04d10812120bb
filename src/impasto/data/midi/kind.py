"""MIDI files as a run's data. Their notes are small, so the run folder keeps them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from impasto.core.batches import Indices
from impasto.core.errors import UserError, listed
from impasto.core.notices import notice, quoted
from impasto.core.settings import Tree, validate
from impasto.data.held_out import ALL, NOTHING_HELD_OUT, files_to_score, split_in_words
from impasto.data.kind import DataKind, DataRequest, Findings, StoredData, TrainingData, counted
from impasto.data.listing import Listing, Skipped
from impasto.data.midi import scores
from impasto.data.midi.batches import PartRolls, Rolls
from impasto.data.midi.corpus import Corpus
from impasto.data.midi.gathering import Tally, gather, require_examples
from impasto.data.midi.metre import Metre
from impasto.data.midi.parts import described
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import is_song, list_songs
from impasto.data.midi.spec import MidiSpec, Part, RollSpec, folded
from impasto.data.pixels import files
from impasto.io.reading import decoding
from impasto.migrations.songs import is_earlier_reading
from impasto.storage.atomic import read_tensors

_PASSAGES_SHOWN = 10  # a corpus has hundreds, which would push the summary off the screen
CORPUS = "songs.safetensors"


def spec_of(settings: MidiSettings, condition: str, parts: tuple[Part, ...] = ()) -> MidiSpec:
    metre, *others = map(str, settings.metres)
    conditions: Any = () if condition in ("none", "auto") else tuple(condition.split("+"))
    roll = RollSpec(
        metre=metre,
        lowest=settings.keys.start,
        given=conditions,
        pedal=settings.pedal,
        melody=settings.melody,
        parts=parts,
        other_metres=tuple(others),
    )
    return MidiSpec(channels=2, height=settings.steps, width=len(settings.keys), roll=roll)


def _read(listing: Listing, settings: MidiSettings, spec: MidiSpec) -> tuple[Corpus, Tally]:
    """Read songs as a model's own were read: with its parts, however it came by them."""
    settings = settings.model_copy(update={"parts": "auto" if spec.roll.parts else "none"})
    return gather(listing, settings, with_melody=spec.roll.accompanies, parts=spec.roll.parts)


def _all_notes(request: DataRequest, spec: MidiSpec) -> NDArray[np.int32]:
    """The notes of every song, whatever its split, and with its bars as they are written."""
    listing = list_songs(request.roots)
    listing.files = [replace(file, split="train") for file in listing.files]
    settings = request.settings.model_copy(update={"bar_lines": "written"})
    corpus, _ = _read(listing, settings, spec)
    return corpus.notes


def _inherited_parts(request: DataRequest) -> tuple[Part, ...]:
    """The parts of the model that a run starts from. There are none if `data.parts` adds some."""
    parts = request.init.roll.parts if isinstance(request.init, MidiSpec) else ()
    wanted = request.settings.parts
    if not parts or wanted == "auto":
        return parts
    names = [part.name for part in parts]
    if isinstance(wanted, str) or not set(map(folded, wanted)) >= set(map(folded, names)):
        raise UserError(
            f"A run takes the parts of its train.init: {', '.join(names)}. Leave data.parts out, "
            "or name those and any to add; or train a new model without train.init."
        )
    return parts if len(wanted) == len(parts) else ()


def _training_data(
    spec: MidiSpec, corpus: Corpus, settings: MidiSettings, split: str = ""
) -> TrainingData:
    def rolls(starts: Indices) -> Rolls:
        if spec.roll.parts:
            return PartRolls(corpus, starts, settings, spec.roll.parts)
        return Rolls(corpus, starts, settings, spec.roll.accompanies)

    return TrainingData(spec, rolls(corpus.train), rolls(corpus.held_out) or None, split)


@dataclass
class Songs(DataKind):
    Settings = MidiSettings
    automatic = ("metre", "pitches")
    example = spec_of(MidiSettings(), "chords+rhythm")

    spec: MidiSpec
    corpus: Corpus
    is_saved: bool = False
    """Whether the corpus came from the run's folder."""

    @classmethod
    def prepare(cls, request: DataRequest) -> Self:
        settings = request.settings
        if not request.roots:
            raise UserError(
                "This recipe reads MIDI files, not a PyTorch dataset. Name their folder."
            )
        accompanies = spec_of(settings, request.condition).roll.accompanies
        if accompanies and settings.parts != "none":
            raise UserError(
                "condition=melody is for a model without parts; one with parts takes a melody "
                "anyway. Leave melody out of the condition, or set data.parts=none."
            )
        parts = _inherited_parts(request)
        listing = list_songs(request.roots)
        listing.files = [file for file in listing.files if file.split != "test"]
        corpus, tally = gather(listing, settings, with_melody=accompanies, parts=parts)
        require_examples(corpus, tally)
        notice(f"Songs: {tally.splits.total():,}, with {tally.bars:,} usable bars.")
        if tally.parts:
            notice(f"Parts: {', '.join(map(described, tally.parts))}.")
        spec = spec_of(tally.settings, request.condition, tally.parts)
        notes = list(tally.notes())
        return cls(spec, len(corpus.train), corpus, skipped=tally.skipped, notes=notes)

    def save(self, run: Path) -> None:
        if not self.is_saved:
            self.corpus.save(run / CORPUS)

    @classmethod
    def reopen(cls, request: DataRequest, stored: StoredData) -> Self:
        """Take the run's notes. Files are read only if those are gone, or if named anew."""
        if request.dataset is not None:
            raise UserError(f"This run reads {listed(stored.roots)}, not a dataset. Leave it out.")
        spec, path = stored.spec, stored.run / CORPUS
        assert isinstance(spec, MidiSpec)
        if not path.exists():
            fresh, _ = _read(list_songs(request.roots), request.settings, spec)
            if len(fresh.train) != stored.items:
                raise UserError(
                    f"{path} is gone, and {', '.join(request.roots)} no longer gives the same "
                    "examples. Put that file back; or choose a new --out, with train.init=RUN."
                )
            notice(f"{path} is gone, so the MIDI files are read again.")
            return cls(spec, stored.items, fresh)
        corpus = Corpus.load(path)
        if request.roots != stored.roots:
            fresh, _ = _read(list_songs(request.roots), request.settings, spec)
            read_all = partial(_all_notes, request, spec)
            if not (corpus.is_same(fresh) or is_earlier_reading(*read_tensors(path), read_all)):
                raise UserError(
                    f"This run was trained on other music than {', '.join(request.roots)}. Name "
                    "its own data, or none, as it holds its own notes: impasto resume "
                    f"{quoted(stored.run)}. Or choose a new --out, with train.init=RUN."
                )
        return cls(spec, stored.items, corpus, is_saved=True)

    def open(self, request: DataRequest) -> TrainingData:
        settings = request.settings
        notice(
            f"Data: {len(self.corpus.train):,} examples of {settings.bars} bars in "
            f"{settings.metre} to train on, {len(self.corpus.held_out):,} held out."
        )
        return _training_data(self.spec, self.corpus, settings)

    @classmethod
    def held_out(
        cls, request: DataRequest, spec: MidiSpec, stored: StoredData | None
    ) -> TrainingData:
        settings = request.settings
        listing = list_songs(request.roots)
        is_runs_data = stored is not None and stored.roots == request.roots
        split = split_in_words(listing.files, is_runs_data)
        trained = None
        if stored is not None and (stored.run / CORPUS).exists():
            trained = Corpus.load(stored.run / CORPUS)
        if trained is not None and is_runs_data and split not in ("test", "val"):
            if not len(trained.held_out):
                raise UserError(NOTHING_HELD_OUT)
            return _training_data(spec, trained, settings, split)
        marked = files_to_score(listing.files, 0, is_runs_data)
        listing.files = [file for file in marked if file.split == "val"]
        corpus, tally = _read(listing, settings, spec)
        files.announce(tally.skipped, list(tally.notes()))
        if trained is not None and not is_runs_data:
            unseen = corpus.unseen_by(trained, settings.steps)
            if len(unseen) < len(corpus.held_out):
                if not len(unseen):
                    raise UserError(NOTHING_HELD_OUT)
                corpus.held_out = unseen
                if split == ALL:
                    split = "what the run has not trained on"
        data = _training_data(spec, corpus, settings, split)
        return replace(data, train=_training_data(spec, trained or corpus, settings).train)

    @classmethod
    def claims(cls, names: Sequence[str]) -> bool:
        # Each piece that impasto writes has a picture beside it, and its folder one more.
        pictures = sum(n.endswith(decoding.SUFFIXES) and not n.endswith("grid.png") for n in names)
        has_midi = any(name.endswith(scores.SUFFIXES) for name in names)
        return sum(map(is_song, names)) >= max(1, pictures) and (has_midi or not pictures)

    @classmethod
    def check(cls, roots: tuple[str, ...], data: Tree, **options: Any) -> Findings:
        settings = validate(MidiSettings, data | options)
        listing = list_songs(roots)
        corpus, tally = gather(listing, settings, with_melody=False)
        splits, counts = tally.splits, tally.counts
        songs = {"train": splits["train"], "validation": splits["val"], "unused": splits["test"]}
        report = Findings(
            usable=splits.total(),
            splits=songs,
            metre=tally.settings.metre,
            parts=[part.model_dump() for part in tally.parts],
            pitches=list(tally.settings.pitches),
            bars=tally.bars,
            examples=len(corpus.train),
            other_metres=dict(tally.other_metres.most_common()),
            with_melody=counts["melodies"],
            with_written_chords=counts["written"],
            notes=list(tally.notes()),
            other_files=len(listing.others),
            passages=[entry._asdict() for entry in tally.passages],
            skipped=[entry._asdict() for entry in sorted(tally.skipped)],
        )
        report.table = {
            "usable": f"{splits.total():,} songs: {counted(songs) or 'none'}",
            "bars": "{bars:,} in {metre}, which give {examples:,} examples".format(**report),
            "parts": ", ".join(map(described, tally.parts)) or "none",
            "timing": f"{counts['lagging'] / max(1, counts['notes']):.1%} of the notes lie between "
            "sixteenths, as in triplets and swing",
            "melody": f"{counts['melodies']:,} songs have a track that is named so",
            "chords": f"written for {counts['written']:,} songs; else recognised",
            "others": f"{len(listing.others):,} files that are not MIDI",
            "skipped": f"{len(tally.skipped):,} files, {len(tally.passages):,} passages",
        }
        report.partly_skipped = _first_passages(tally.passages)
        return report

    @classmethod
    def settings_of(cls, spec: MidiSpec) -> Tree:
        roll = spec.roll
        data = roll.model_dump(include={"pedal", "melody"})
        if not roll.parts:
            data["parts"] = "none"
        data["metre"] = "+".join(roll.metres)
        data["bars"] = spec.height // int(Metre.parse(roll.metre).steps)
        data["pitches"] = [spec.pitches[0], spec.pitches[-1]]
        return {"data": data, "condition": "+".join(roll.given) or "none"}

    @classmethod
    def describe(cls, spec: MidiSpec) -> dict[str, str]:
        roll = spec.roll
        pitches = f"pitches {spec.pitches[0]} to {spec.pitches[-1]}"
        metres = " or ".join(roll.metres)
        lines = {"music": f"windows of {spec.height} sixteenths in {metres}, {pitches}"}
        if roll.parts:
            lines["parts"] = ", ".join(map(described, roll.parts))
        lines["follows"] = listed(roll.given) or "nothing"
        return lines


def _first_passages(passages: Sequence[Skipped]) -> list[str]:
    """The lines of `check` on the passages that are left out."""
    lines = [f"{path}: {reason}" for path, reason in passages[:_PASSAGES_SHOWN]]
    more = len(passages) - _PASSAGES_SHOWN
    if more > 0:
        lines.append(f"and {more:,} more of the passages, which --json lists")
    return lines
