"""The MIDI files that a user hands to a model of music, read as its own were."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice, warn
from impasto.data.midi import scores
from impasto.data.midi.pickups import WAY_OUT, unmarked_pickup
from impasto.data.midi.rolls import Notes, to_roll
from impasto.data.midi.song_files import read_one
from impasto.data.midi.songs import Passage, Song
from impasto.models.music.model import Music
from impasto.storage.outputs import PathLike


@dataclass
class Reader:
    """Reads a user's MIDI files as the model's training data was read."""

    model: Music
    melody_track: str | None = None
    tempo: float = 120.0
    """That of the latest melody."""

    def __post_init__(self) -> None:
        self.accompanies = "melody" in self.model.conditioner.given
        if self.melody_track is not None and not self.accompanies:
            raise UserError("--melody-track is for a model with condition=melody. Leave it out.")

    def read(self, path: PathLike) -> tuple[scores.Score, Song, list[Passage]]:
        """Read a MIDI file, and find its passages that are in the model's metre."""
        settings, metre = self.model.spec.roll, self.model.metre
        assert settings is not None
        track = settings.melody if self.melody_track is None else str(self.melody_track)
        score, song = read_one(Path(path).expanduser(), pedal=settings.pedal, melody=track)
        if song.has_written_bars:
            notice(f"The bars of {path} are counted by the beat_midi.txt beside it.")
        if pickup := unmarked_pickup(song):
            warn(
                f"{path} seems to begin with a pickup of {pickup} sixteenths, which displaces its "
                f"bar lines. If so, {WAY_OUT}."
            )
        passages = song.passages(metre)
        others = listed([f"{own} in {own.other}" for own in passages if own.other], 5)
        if all(passage.other for passage in passages):
            raise UserError(
                f"This model knows only {metre}, but {path} has {others}. Use a file in {metre}, "
                "or train a model with that data.metre."
            )
        if others:
            warn(f"this model knows only {metre}, so it passes over {others} of {path}.")
        return score, song, [passage for passage in passages if not passage.other]

    def require_melody(self, score: scores.Score, song: Song, path: PathLike) -> None:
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

    def drawn_part(self, song: Song) -> Notes:
        """What the model would have been trained to draw."""
        return song.part(melody=False) if self.accompanies else song.notes

    def with_files_read(
        self, options: Mapping[str, Any], chords_from: PathLike | None, *, by_bar: bool
    ) -> dict[str, Any]:
        """`chords_from`, and a `texture` or `melody` that is a path, in the model's own forms.

        `by_bar` keeps every step in its place. Otherwise they begin with the file's first note.
        """
        options, pitches = dict(options), self.model.pitches
        if chords_from is not None:
            if options.get("chords") is not None:
                raise UserError("Give only one of --chords and --chords-from.")
            _, song, passages = self.read(chords_from)
            options["chords"] = song.chords()[self._steps(song, passages, by_bar)]
        for name in ("texture", "melody"):
            if isinstance(path := options.get(name), str | os.PathLike):
                score, song, passages = self.read(path)
                notes = self.drawn_part(song)
                if name == "melody" and self.accompanies:
                    notes = self._melody(score, song, path)
                if outside := int((~np.isin(notes[:, 1], pitches)).sum()):
                    warn(f"{outside:,} notes of {path} lie outside this model's pitches.")
                roll = to_roll(notes, 0, song.steps, pitches)
                options[name] = torch.from_numpy(roll[:, self._steps(song, passages, by_bar)])
        return options

    def _melody(self, score: scores.Score, song: Song, path: PathLike) -> Notes:
        self.require_melody(score, song, path)
        self.tempo = min(500, max(10, score.tempos[0].qpm)) if len(score.tempos) else self.tempo
        notice("The melody is rounded to sixteenths. `inpaint --mode accompany` keeps it as it is.")
        return song.part(melody=True)

    def _steps(self, song: Song, passages: list[Passage], by_bar: bool) -> Any:
        if by_bar:
            return slice(None)
        bars = np.concatenate([passage.steps for passage in passages]).reshape(-1, self.model.bar)
        first = min(len(bars) - 1, int(np.searchsorted(bars[:, -1], song.notes[0, 0])))
        return bars[first:].ravel()
