"""The data of a run on MIDI files. Its notes are small, so the run folder keeps them all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from impasto.core.errors import UserError
from impasto.core.notices import notice, warn
from impasto.core.specs import DataSpec, RollSpec
from impasto.data.midi.corpus import Corpus, Rolls, gather, require_examples
from impasto.data.midi.metre import Metre
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import list_songs
from impasto.data.pixels import files
from impasto.data.pixels.batches import TrainingData

CORPUS = "songs.safetensors"


def spec_of(settings: MidiSettings, condition: str) -> DataSpec:
    (low, high), steps = settings.pitches, int(Metre.parse(settings.metre).steps)
    given: Any = () if condition in ("none", "auto") else tuple(condition.split("+"))
    roll = RollSpec(
        metre=settings.metre, lowest=low, given=given, pedal=settings.pedal, melody=settings.melody
    )
    return DataSpec(channels=2, height=settings.bars * steps, width=high - low + 1, roll=roll)


def prepare(roots: Sequence[str], settings: MidiSettings, spec: DataSpec) -> Corpus:
    if not roots:
        raise UserError("This recipe reads MIDI files, not a PyTorch dataset. Name their folder.")
    corpus, found = gather(list_songs(roots), settings, with_melody=_accompanies(spec))
    require_examples(corpus, found, settings)
    files.name_skipped(found.skipped)
    for note in found.notes(settings):
        notice(note)
    if settings.melody != "auto" and not found.counts["melodies"]:
        warn(f"data.melody={settings.melody} matches no track.")
    notice(f"Songs: {found.splits.total():,}, with {found.bars:,} usable bars.")
    return corpus


def reopen(
    run: Path, roots: Sequence[str], settings: MidiSettings, spec: DataSpec, *, moved: bool
) -> Corpus:
    """The notes that the run began with. The files are read only if they are named anew."""
    stored = Corpus.load(run / CORPUS) if (run / CORPUS).exists() else None
    if stored is not None and not moved:
        return stored
    corpus, _ = gather(list_songs(roots), settings, with_melody=_accompanies(spec))
    if stored is None:
        warn(f"{run / CORPUS} is gone, so the MIDI files are read again, as they are now.")
    elif not stored.is_same(corpus):
        raise UserError(
            f"This run was trained on other music than {', '.join(roots)}. Name its own data, or "
            f"none, as it holds its own notes: impasto resume {run}. Or choose a new --out, with "
            "train.init=RUN to fine-tune."
        )
    return corpus


def open_data(corpus: Corpus, settings: MidiSettings, spec: DataSpec) -> TrainingData:
    train, held_out = (
        Rolls(corpus, starts, settings, _accompanies(spec))
        for starts in (corpus.train, corpus.held_out)
    )
    notice(
        f"Data: {len(train):,} examples of {settings.bars} bars in {settings.metre} to train on, "
        f"{len(held_out):,} held out."
    )
    return TrainingData(spec, train, held_out or None)


def check(roots: Sequence[str], settings: MidiSettings) -> dict[str, Any]:
    listing = list_songs(roots)
    corpus, found = gather(listing, settings, with_melody=False)
    splits, usable = found.splits, found.splits.total()
    return {
        "usable": usable,
        "splits": {"train": splits["train"], "validation": splits["val"], "unused": splits["test"]},
        "metre": settings.metre,
        "bars": found.bars,
        "examples": len(corpus.train),
        "other_metres": dict(found.other_metres.most_common()),
        "with_melody": found.counts["melodies"],
        "with_written_chords": found.counts["written"],
        "notes": list(found.notes(settings)),
        "other_files": len(listing.others),
        "passages": [entry._asdict() for entry in found.passages],
        "skipped": [entry._asdict() for entry in sorted(found.skipped)],
    }


def _accompanies(spec: DataSpec) -> bool:
    return spec.roll is not None and "melody" in spec.roll.given
