"""The MIDI files that a user hands to a model of music, read as its own were."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice
from impasto.data.midi import scores
from impasto.data.midi.bars import BarLines
from impasto.data.midi.metre import STEPS_PER_QUARTER, Metre
from impasto.data.midi.parts import NO_PART, parts_of_tracks
from impasto.data.midi.rolls import ONSET, PART, PITCH, Notes, to_planes
from impasto.data.midi.song_files import read_one
from impasto.data.midi.songs import Passage, Song
from impasto.models.music.commands.ranges import moved_within
from impasto.models.music.model import Music
from impasto.storage.outputs import PathLike

_MOST_ODD_BARS = 2
"""The bars in a row that may stray from the metre. More are a passage in a metre of its own."""


@dataclass(frozen=True)
class Source:
    """A file that has been read."""

    path: Path
    score: scores.Score
    song: Song
    passages: list[Passage]
    """The passages in a metre that the model knows, and the odd bars between them."""
    parts: NDArray[np.int64]
    """Each track's part; `NO_PART` for one that the model would not draw."""
    accompanied: Notes
    """The melody, as part 0, if the model takes it as a condition. Otherwise it is empty."""

    def by_part(self, notes: Notes) -> Notes:
        """Some of the song's notes, with parts in place of tracks, but for those that have none."""
        notes = notes[self.parts[notes[:, PART]] != NO_PART]
        notes[:, PART] = self.parts[notes[:, PART]]
        return notes


@dataclass
class Reader:
    """Reads a user's MIDI files as the model's training data was read."""

    model: Music
    melody_track: str | None = None
    bar_lines: BarLines = "auto"
    tempo: float = 120.0
    """The tempo of the latest melody."""
    metre: Metre | None = None
    """The metre in which files are followed. The first file decides it, if nothing else has."""

    def __post_init__(self) -> None:
        if self.melody_track is not None and not self.model.ensemble.takes_melody:
            raise UserError("--melody-track is for a model that takes a melody. Leave it out.")

    def read(self, path: PathLike, *, needs_melody: bool = False) -> Source:
        roll, ensemble = self.model.spec.roll, self.model.ensemble
        path = Path(path)
        score, song = read_one(
            path.expanduser(),
            pedal=roll.pedal,
            melody=roll.melody if self.melody_track is None else str(self.melody_track),
            drums=bool(roll.parts),
            bar_lines=self.bar_lines,
        )
        if song.grid.is_annotated:
            notice(f"The bars of {path} are counted by the beat_midi.txt beside it.")
        passages = song.passages(*ensemble.metres)
        if all(passage.other for passage in passages):
            others = listed([f"{passage} in {passage.other}" for passage in passages], 5)
            raise UserError(
                f"This model knows only {ensemble.metres_in_words}, but {path} has {others}. Use "
                "a file in such a metre, or train a model with that data.metre."
            )
        if needs_melody or self.melody_track is not None:
            self._require_melody(song, path)
        parts = parts_of_tracks(song, ensemble.parts)
        accompanied = song.notes[:0]
        if ensemble.accompanies:
            parts[list(song.melody)] = NO_PART
            accompanied = song.part(melody=True)
            accompanied[:, PART] = 0
        elif self.melody_track is not None:
            parts[list(song.melody)] = ensemble.lead
        return Source(path, score, song, list(_with_odd_bars(passages)), parts, accompanied)

    def _require_melody(self, song: Song, path: Path) -> None:
        """A single track is the melody; among several, there is no guessing."""
        if len(song.track_names) == 1 and self.melody_track is None:
            song.melody = [0]
        if not song.melody:
            raise UserError(
                f"It is unclear which track of {path} is the melody: "
                f"{listed(song.numbered_tracks())}. Give --melody-track a number, a name, or "
                "highest."
            )

    def with_files_read(
        self, options: Mapping[str, Any], chords_from: PathLike | None, *, by_bar: bool
    ) -> dict[str, Any]:
        """The options, with the files of `chords_from`, `texture` and `melody` read into arrays.

        `by_bar` keeps every step in its place. Otherwise they begin with the file's first note.
        """
        ensemble = self.model.ensemble
        options = dict(options)
        others = Reader(self.model, bar_lines=self.bar_lines)  # --melody-track is not for these
        if isinstance(options.get("melody"), str | os.PathLike):
            source = self.read(options["melody"], needs_melody=ensemble.takes_melody)
            tune = source.song.part(melody=True)
            self._require_whole(source, tune)
            planes = self._planes(source, tune, by_bar)
            options["melody"] = planes[:2] if ensemble.accompanies else planes
            self.tempo = _opening_tempo(source)
        if isinstance(options.get("texture"), str | os.PathLike):
            source = others.read(options["texture"])
            song = source.song
            notes = song.part(melody=False) if ensemble.accompanies else song.pitched()
            notes[:, PITCH] = moved_within(notes[:, PITCH], self.model.pitches)
            options["texture"] = self._planes(source, notes, by_bar)[:2]
        if chords_from is not None:
            if options.get("chords") is not None:
                raise UserError("Give only one of --chords and --chords-from.")
            source = others.read(chords_from)
            options["chords"] = source.song.chords()[self._steps(source, by_bar)]
        return options

    def _require_whole(self, source: Source, tune: Notes) -> None:
        """A melody is written out with the new music, so none of it may be lost or bent."""
        pitches = self.model.pitches
        way_out = "`inpaint --mode accompany` takes it as it is."
        if outside := int((~np.isin(tune[:, PITCH], pitches)).sum()):
            raise UserError(
                f"{outside:,} notes of the melody in {source.path} lie outside this model's "
                f"pitches, {pitches[0]} to {pitches[-1]}. Transpose it; or {way_out}"
            )
        for passage in source.passages:
            if passage.is_odd and np.isin(tune[:, ONSET], passage.steps).any():
                is_last = passage.steps.stop > tune[:, ONSET].max()
                if not is_last or len(passage.steps) > passage.metre.steps:
                    raise UserError(
                        f"The melody in {source.path} has {passage} in another metre than "
                        f"{passage.metre}, and a new piece has but one. {way_out}"
                    )

    def _planes(self, source: Source, notes: Notes, by_bar: bool) -> torch.Tensor:
        """The planes of some notes of a file, as one part."""
        notes[:, PART] = 0
        planes = to_planes(notes, 0, source.song.steps, self.model.pitches, 1)
        steps = self._steps(source, by_bar)
        is_repeated = np.diff(steps, prepend=-1) == 0  # they fill an odd bar up
        return torch.from_numpy(planes[:, steps] * ~is_repeated[:, None])

    def _steps(self, source: Source, by_bar: bool) -> NDArray[np.int64]:
        """The file's step for each step of the new music. An odd bar is cut or held to fit."""
        song = source.song
        if by_bar:
            return np.arange(song.steps)
        self.metre = self.metre or max(source.passages, key=lambda p: len(p.steps)).metre
        metre, size = self.metre, int(self.metre.steps)
        passages = list(_with_odd_bars(song.passages(metre)))
        taken = {passage.first for passage in passages}
        others = [
            passage
            for passage in song.passages(metre)
            if passage.first not in taken and np.isin(song.notes[:, ONSET], passage.steps).any()
        ]
        if others:
            raise UserError(
                f"The music is to be in {metre}, but {source.path} has "
                f"{listed([f'{p} in {p.other}' for p in others], 5)}. Cut those bars out, or "
                "choose another --metre."
            )
        runs = [
            p.steps.start + np.arange(size).clip(max=len(p.steps) - 1) if p.is_odd else p.steps
            for p in passages
        ]
        bars = np.concatenate(runs).reshape(-1, size)
        first = min(len(bars) - 1, int(np.searchsorted(bars[:, -1], song.notes[0, ONSET])))
        return bars[first:].ravel()


def _opening_tempo(source: Source) -> float:
    """Quarters a minute, at the song's first note."""
    to_seconds, _ = scores.tempo_map(source.score)
    steps = source.song.notes[0, ONSET] + np.array([0, STEPS_PER_QUARTER])
    ticks = source.song.grid.to_ticks(steps)
    return float(np.clip(60 / np.diff(to_seconds(ticks))[0], 10, 500))


def _with_odd_bars(passages: Sequence[Passage]) -> Iterator[Passage]:
    """The passages in a known metre; and each stray bar of another, in the metre before it."""
    metre = next((passage.metre for passage in passages if not passage.other), None)
    for passage in passages:
        if not passage.other:
            metre = passage.metre
            yield passage
        elif metre and len(passage.bars) <= _MOST_ODD_BARS:
            for number, bar in enumerate(passage.bars, passage.first):
                yield Passage(number, [bar], None, metre)
