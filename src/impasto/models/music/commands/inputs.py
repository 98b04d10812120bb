"""The MIDI files that a user hands to a model of music, read as its own were."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice, warn
from impasto.data.midi import scores
from impasto.data.midi.metre import Metre
from impasto.data.midi.parts import NO_PART, parts_of_tracks
from impasto.data.midi.pickups import WAY_OUT, unmarked_pickup
from impasto.data.midi.rolls import PART, PITCH, Notes, to_planes
from impasto.data.midi.song_files import read_one
from impasto.data.midi.songs import Passage, Song
from impasto.models.music.model import Music
from impasto.storage.outputs import PathLike


@dataclass(frozen=True)
class Source:
    """A file that has been read."""

    path: Path
    score: scores.Score
    song: Song
    passages: list[Passage]
    """Those in a metre that the model knows."""
    parts: NDArray[np.int64]
    """That of each track; `NO_PART` for one that the model would not draw."""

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
    tempo: float = 120.0
    """That of the latest melody."""
    metre: Metre | None = None
    """That in which files are to be followed. The first one decides, if nothing else has."""

    def __post_init__(self) -> None:
        self.accompanies = "melody" in self.model.conditioner.given
        self.takes_melody = self.accompanies or self.model.ensemble.has_parts
        if self.melody_track is not None and not self.takes_melody:
            raise UserError("--melody-track is for a model that takes a melody. Leave it out.")

    def read(self, path: PathLike, *, needs_melody: bool = False) -> Source:
        settings, ensemble, path = self.model.spec.roll, self.model.ensemble, Path(path)
        assert settings is not None
        track = settings.melody if self.melody_track is None else str(self.melody_track)
        score, song = read_one(
            path.expanduser(), pedal=settings.pedal, melody=track, drums=ensemble.has_parts
        )
        if song.has_written_bars:
            notice(f"The bars of {path} are counted by the beat_midi.txt beside it.")
        if pickup := unmarked_pickup(song):
            warn(
                f"{path} seems to begin with a pickup of {pickup} sixteenths, which displaces its "
                f"bar lines. If so, {WAY_OUT}."
            )
        passages, metres = song.passages(*ensemble.metres), ensemble.metres_in_words
        others = listed([f"{own} in {own.other}" for own in passages if own.other], 5)
        if all(passage.other for passage in passages):
            raise UserError(
                f"This model knows only {metres}, but {path} has {others}. Use a file in such a "
                "metre, or train a model with that data.metre."
            )
        if others:
            warn(f"this model knows only {metres}, so it passes over {others} of {path}.")
        if needs_melody or self.melody_track is not None:
            self._require_melody(score, song, path)
        parts = parts_of_tracks(song, ensemble.parts)
        if self.accompanies:
            parts[list(song.melody)] = NO_PART
        elif self.melody_track is not None:
            parts[list(song.melody)] = ensemble.lead
        return Source(path, score, song, [own for own in passages if not own.other], parts)

    def _require_melody(self, score: scores.Score, song: Song, path: PathLike) -> None:
        """A single track is the melody; among several, there is no guessing."""
        tracks = scores.pitched(score)
        if len(tracks) == 1 and self.melody_track is None:
            song.melody = [0]
        if not song.melody:
            names = [f"{number} {track.name}".strip() for number, track in enumerate(tracks, 1)]
            raise UserError(
                f"It is unclear which track of {path} is the melody: {listed(names)}. Give "
                "--melody-track a number, a name, or highest."
            )

    def with_files_read(
        self, options: Mapping[str, Any], chords_from: PathLike | None, *, by_bar: bool
    ) -> dict[str, Any]:
        """`chords_from`, and a `texture` or `melody` that is a path, in the model's own forms.

        `by_bar` keeps every step in its place. Otherwise they begin with the file's first note.
        """
        options, others = dict(options), Reader(self.model)
        if isinstance(path := options.get("melody"), str | os.PathLike):
            source = self.read(path, needs_melody=self.takes_melody)
            planes = self._planes(source, source.song.part(melody=True), by_bar)
            options["melody"] = planes if self.model.ensemble.has_parts else planes[:2]
            tempos = source.score.tempos
            self.tempo = min(500, max(10, tempos[0].qpm)) if len(tempos) else self.tempo
            notice("The melody is rounded to a grid. `inpaint --mode accompany` keeps it as it is.")
        if isinstance(path := options.get("texture"), str | os.PathLike):
            song = (source := others.read(path)).song
            notes = song.part(melody=False) if self.accompanies else song.pitched()
            options["texture"] = self._planes(source, notes, by_bar)[:2]
        if chords_from is not None:
            if options.get("chords") is not None:
                raise UserError("Give only one of --chords and --chords-from.")
            source = others.read(chords_from)
            options["chords"] = source.song.chords()[self._steps(source, by_bar)]
        return options

    def _planes(self, source: Source, notes: Notes, by_bar: bool) -> torch.Tensor:
        """Some notes of a file, as one part."""
        pitches, notes[:, PART] = self.model.pitches, 0
        if outside := int((~np.isin(notes[:, PITCH], pitches)).sum()):
            warn(f"{outside:,} notes of {source.path} lie outside this model's pitches.")
        planes = to_planes(notes, 0, source.song.steps, pitches, 1)
        return torch.from_numpy(planes[:, self._steps(source, by_bar)])

    def _steps(self, source: Source, by_bar: bool) -> Any:
        if by_bar:
            return slice(None)
        metre = self.metre = self.metre or max(source.passages, key=lambda p: len(p.steps)).metre
        fitting = [own for own in source.passages if own.metre.sounds_like(metre)]
        others = listed(
            [f"{own} in {own.metre}" for own in source.passages if own not in fitting], 5
        )
        if not fitting:
            raise UserError(f"The music is to be in {metre}, but {source.path} has {others}.")
        if others:
            warn(f"the music is to be in {metre}, so it passes over {others} of {source.path}.")
        bars = np.concatenate([own.steps for own in fitting]).reshape(-1, int(metre.steps))
        first = min(len(bars) - 1, int(np.searchsorted(bars[:, -1], source.song.notes[0, 0])))
        return bars[first:].ravel()
