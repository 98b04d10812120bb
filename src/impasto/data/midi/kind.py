"""MIDI files as a run's data. Their notes are small, so the run folder keeps them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice, quoted
from impasto.core.settings import Tree, validate
from impasto.core.specs import DataSpec
from impasto.data.held_out import ALL, NOTHING_HELD_OUT, files_to_score, split_in_words
from impasto.data.kind import DataKind, DataRequest, Findings, StoredData, TrainingData, counted
from impasto.data.midi import scores
from impasto.data.midi.batches import PartRolls, Rolls
from impasto.data.midi.corpus import Corpus, gather, require_examples
from impasto.data.midi.metre import Metre
from impasto.data.midi.parts import described
from impasto.data.midi.seen import unseen_examples
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import is_song, list_songs
from impasto.data.midi.spec import MidiSpec, Part, RollSpec
from impasto.data.midi.track_names import folded
from impasto.data.pixels import files
from impasto.io.reading import decoding

CORPUS = "songs.safetensors"


def spec_of(settings: MidiSettings, condition: str, parts: tuple[Part, ...] = ()) -> MidiSpec:
    metre, *others = map(str, settings.metres)
    given: Any = () if condition in ("none", "auto") else tuple(condition.split("+"))
    roll = RollSpec(
        metre=metre,
        lowest=settings.keys.start,
        given=given,
        pedal=settings.pedal,
        melody=settings.melody,
        parts=parts,
        other_metres=tuple(others),
    )
    return MidiSpec(channels=2, height=settings.steps, width=len(settings.keys), roll=roll)


def _parts(spec: DataSpec | None) -> tuple[Part, ...]:
    return spec.roll.parts if isinstance(spec, MidiSpec) else ()


def _as_read_for(spec: MidiSpec, settings: MidiSettings) -> MidiSettings:
    """Settings with a model's own parts, however it came by them."""
    return settings.model_copy(update={"parts": "auto" if _parts(spec) else "none"})


def _names(parts: Sequence[str | Part]) -> set[str]:
    return {folded(part if isinstance(part, str) else part.name) for part in parts}


def _accompanies(spec: DataSpec) -> bool:
    return isinstance(spec, MidiSpec) and "melody" in spec.roll.given


@dataclass
class Songs(DataKind):
    Settings = MidiSettings
    automatic = ("metre", "pitches")
    example = spec_of(MidiSettings(), "chords+rhythm")

    corpus: Corpus

    @classmethod
    def prepare(cls, request: DataRequest) -> Self:
        settings, spec = request.settings, spec_of(request.settings, request.condition)
        if not request.roots:
            raise UserError(
                "This recipe reads MIDI files, not a PyTorch dataset. Name their folder."
            )
        if _accompanies(spec) and settings.parts != "none":
            raise UserError(
                "condition=melody is for a model without parts; one with parts takes a melody "
                "anyway. Leave melody out of the condition, or set data.parts=none."
            )
        listing, known = list_songs(request.roots), _parts(request.init)
        if known and settings.parts != "auto" and _names(settings.parts) != _names(known):
            raise UserError(
                f"A run takes the parts of its train.init: {', '.join(p.name for p in known)}. "
                "Leave data.parts out; or, for other parts, train a new model without train.init."
            )
        listing.files = [file for file in listing.files if file.split != "test"]
        corpus, found = gather(listing, settings, with_melody=_accompanies(spec), parts=known)
        require_examples(corpus, found)
        notice(f"Songs: {found.splits.total():,}, with {found.bars:,} usable bars.")
        if found.parts:
            notice(f"Parts: {', '.join(map(described, found.parts))}.")
        spec, notes = spec_of(found.settings, request.condition, found.parts), list(found.notes())
        return cls(spec, len(corpus.train), corpus, skipped=found.skipped, notes=notes)

    def save(self, run: Path) -> None:
        if self.corpus.is_repeatable:  # any other came from this file, and keeps its version
            self.corpus.save(run / CORPUS)

    @classmethod
    def reopen(cls, request: DataRequest, stored: StoredData) -> Self:
        """The files are read only if they are named anew, or if the run's own notes are gone."""
        if request.dataset is not None:
            raise UserError(f"This run reads {listed(stored.roots)}, not a dataset. Leave it out.")
        path = stored.run / CORPUS
        kept = Corpus.load(path) if path.exists() else None
        if kept is not None and request.roots == stored.roots:
            return cls(stored.spec, stored.items, kept)
        is_repeatable = kept is None or kept.is_repeatable
        listing, accompanies = (
            list_songs(request.roots, tables=is_repeatable),
            _accompanies(stored.spec),
        )
        settings, parts = request.settings, _parts(stored.spec)
        if not is_repeatable:
            # Its reader refused no bar lines, and kept the test songs too.
            settings = settings.model_copy(update={"bar_lines": "written"})
            listing.files = [replace(file, split="train") for file in listing.files]
        fresh, _ = gather(listing, settings, with_melody=accompanies, parts=parts)
        if kept is None:
            if len(fresh.train) != stored.items:
                raise UserError(
                    f"{path} is gone, and {', '.join(request.roots)} no longer gives the same "
                    "examples. Put that file back; or choose a new --out, with train.init=RUN."
                )
            notice(f"{path} is gone, so the MIDI files are read again.")
        elif not kept.is_same(fresh):
            raise UserError(
                f"This run was trained on other music than {', '.join(request.roots)}. Name its "
                f"own data, or none, as it holds its own notes: impasto resume "
                f"{quoted(stored.run)}. Or choose a new --out, with train.init=RUN."
            )
        return cls(stored.spec, stored.items, kept or fresh)

    def open(self, request: DataRequest) -> TrainingData:
        data, settings = self._rolls(request.settings), request.settings
        notice(
            f"Data: {len(data.train):,} examples of {settings.bars} bars in {settings.metre} to "
            f"train on, {len(data.validation or ()):,} held out."
        )
        return data

    def _rolls(self, settings: MidiSettings) -> TrainingData:
        train, held_out = (
            PartRolls(self.corpus, starts, settings, parts)
            if (parts := _parts(self.spec))
            else Rolls(self.corpus, starts, settings, _accompanies(self.spec))
            for starts in (self.corpus.train, self.corpus.held_out)
        )
        return TrainingData(self.spec, train, held_out or None)

    @classmethod
    def held_out(
        cls, request: DataRequest, spec: MidiSpec, stored: StoredData | None
    ) -> TrainingData:
        listing, settings = list_songs(request.roots), _as_read_for(spec, request.settings)
        is_own = stored is not None and stored.roots == request.roots
        split = split_in_words(listing.files, is_own)
        trained = None
        if stored is not None and (stored.run / CORPUS).exists():
            trained = Corpus.load(stored.run / CORPUS)
        if trained is not None and is_own and split not in ("test", "val"):
            if not len(trained.held_out):
                raise UserError(NOTHING_HELD_OUT)
            return replace(cls(spec, 0, trained)._rolls(settings), split=split)
        marked = files_to_score(listing.files, 0, is_own)
        listing.files = [file for file in marked if file.split == "val"]
        corpus, found = gather(
            listing, settings, with_melody=_accompanies(spec), parts=_parts(spec)
        )
        files.announce(found.skipped, list(found.notes()))
        if trained is not None and not is_own:
            unseen = unseen_examples(corpus, found.ends, trained, settings.steps)
            if len(unseen) < len(corpus.held_out):
                if not len(unseen):
                    raise UserError(NOTHING_HELD_OUT)
                corpus.held_out = unseen
                split = "what the run has not trained on" if split == ALL else split
        data = cls(spec, 0, corpus)._rolls(settings)
        data.split = split
        return data

    @classmethod
    def claims(cls, names: Sequence[str]) -> bool:
        """Each piece that impasto writes has a picture beside it, and its folder one more."""
        pictures = sum(n.endswith(decoding.SUFFIXES) and not n.endswith("grid.png") for n in names)
        has_midi = any(name.endswith(scores.SUFFIXES) for name in names)
        return sum(map(is_song, names)) >= max(1, pictures) and (has_midi or not pictures)

    @classmethod
    def check(cls, roots: tuple[str, ...], data: Tree, **options: Any) -> Findings:
        listing, settings = list_songs(roots), validate(MidiSettings, data | options)
        corpus, found = gather(listing, settings, with_melody=False)
        splits, counts = found.splits, found.counts
        songs = {"train": splits["train"], "validation": splits["val"], "unused": splits["test"]}
        report = Findings(
            usable=splits.total(),
            splits=songs,
            metre=found.settings.metre,
            parts=[part.model_dump() for part in found.parts],
            pitches=list(found.settings.pitches),
            bars=found.bars,
            examples=len(corpus.train),
            other_metres=dict(found.other_metres.most_common()),
            with_melody=counts["melodies"],
            with_written_chords=counts["written"],
            notes=list(found.notes()),
            other_files=len(listing.others),
            passages=[entry._asdict() for entry in found.passages],
            skipped=[entry._asdict() for entry in sorted(found.skipped)],
        )
        report.table = {
            "usable": f"{splits.total():,} songs: {counted(songs) or 'none'}",
            "bars": "{bars:,} in {metre}, which give {examples:,} examples".format(**report),
            "parts": ", ".join(map(described, found.parts)) or "none",
            "timing": f"{counts['lagging'] / max(1, counts['notes']):.1%} of the notes lie between "
            "sixteenths, as in triplets and swing",
            "melody": f"{counts['melodies']:,} songs have a track that is named so",
            "chords": f"written for {counts['written']:,} songs; else recognised",
            "others": f"{len(listing.others):,} files that are not MIDI",
            "skipped": f"{len(found.skipped):,} files, {len(found.passages):,} passages",
        }
        return report

    @classmethod
    def settings_of(cls, spec: MidiSpec) -> Tree:
        roll = spec.roll
        assert roll is not None
        data = roll.model_dump(include={"pedal", "melody"})
        data |= {} if roll.parts else {"parts": "none"}
        data["metre"] = "+".join([roll.metre, *roll.other_metres])
        data["bars"] = spec.height // int(Metre.parse(roll.metre).steps)
        data["pitches"] = [roll.lowest, roll.lowest + spec.width - 1]
        return {"data": data, "condition": "+".join(roll.given) or "none"}

    @classmethod
    def describe(cls, spec: MidiSpec) -> dict[str, str]:
        roll = spec.roll
        assert roll is not None
        pitches = f"pitches {roll.lowest} to {roll.lowest + spec.width - 1}"
        metres = " or ".join([roll.metre, *roll.other_metres])
        return {
            "music": f"windows of {spec.height} sixteenths in {metres}, {pitches}",
            **({"parts": ", ".join(map(described, roll.parts))} if roll.parts else {}),
            "follows": listed(roll.given) or "nothing",
        }
