"""`sample` for a model of music, and the files that music is written to."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError, listed
from impasto.core.notices import warn
from impasto.core.pictures import contact_sheet, save_png, to_picture
from impasto.core.recipe import Sheet
from impasto.core.storage import written_aside
from impasto.data.song_files import read_one
from impasto.models.music.model import Music
from impasto.music import audio, midi
from impasto.music.drawing import draw_roll
from impasto.music.rolls import Notes, to_notes, to_roll
from impasto.music.songs import Passage, Song
from impasto.runs.inference import method_of
from impasto.runs.pictures import PathLike

_DEFAULT_COUNT, _MOST_ON_A_SHEET, _BARS_ON_A_SHEET = 4, 16, 24


@dataclass
class Writer:
    """Beside each MIDI file goes a picture; and, if asked for, its sound."""

    instrument: str | int = "piano"
    wav: bool = False
    soundfont: PathLike | None = None

    def __post_init__(self) -> None:
        midi.symusic()
        self.program = midi.program_of(self.instrument)
        self._soundfont = None if self.soundfont is None else Path(self.soundfont).expanduser()
        if self._soundfont is not None:
            audio.require_soundfont(self._soundfont)

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "Writer":
        return cls(**{key: options.pop(key) for key in cls.__dataclass_fields__ if key in options})

    def write(self, score: midi.Score, picture: Tensor, path: Path) -> None:
        with written_aside(path) as aside:
            aside.write_bytes(score.dumps_midi())
        save_png(to_picture(picture), path.with_suffix(".png"))
        if self.wav or self._soundfont:
            audio.render(path, path.with_suffix(".wav"), self._soundfont)


def sample(model: Music, folder: Path, n: int | None, options: Mapping[str, Any]) -> list[Path]:
    options = dict(options)
    writer, tempo = Writer.take_from(options), options.pop("tempo", 120.0)
    if not 10 <= tempo <= 500:
        raise UserError(f"A tempo of {tempo} is not possible. Give 10 to 500 quarters a minute.")
    options = with_files_read(model, options)
    rolls = method_of(model, "sample", options)(_DEFAULT_COUNT if n is None else n, **options)

    lowest, steps, given, pictures = model.pitches.start, rolls.shape[2], {}, []
    if (melody := options.get("melody")) is not None:
        given["Melody"] = to_notes(np.asarray(melody)[:, :steps] > 0, lowest)
    shown = to_roll(given["Melody"], 0, steps, model.pitches) if given else None
    paths = [folder / f"{index:04d}.mid" for index in range(len(rolls))]
    for roll, path in zip(rolls.numpy() > 0.5, paths, strict=True):
        tracks = given | {"Accompaniment" if given else "Music": to_notes(roll, lowest)}
        picture = draw_roll(roll, lowest, model.bar, shown)
        writer.write(midi.new_score(tracks, model.metre, tempo, writer.program), picture, path)
        if len(pictures) < _MOST_ON_A_SHEET:
            pictures.append(
                picture[:, :, : picture.shape[2] // steps * model.bar * _BARS_ON_A_SHEET]
            )
    names = [path.stem for path in paths[: len(pictures)]]
    save_png(contact_sheet(Sheet(torch.stack(pictures), 1, names)), folder / "grid.png")
    if silent := [path.name for path, roll in zip(paths, rolls, strict=True) if not roll[0].any()]:
        warn(f"there are no notes in {listed(silent, 5)}. The model may need more training.")
    return paths


def with_files_read(model: Music, options: Mapping[str, Any]) -> dict[str, Any]:
    """`chords_from`, and a `texture` or `melody` that is a path, in the model's own forms."""
    options = dict(options)
    if (path := options.pop("chords_from", None)) is not None:
        if options.get("chords") is not None:
            raise UserError("Give only one of --chords and --chords-from.")
        song, steps = _excerpt(model, path)
        options["chords"] = song.chords()[steps]
    for name in ("texture", "melody"):
        if isinstance(path := options.get(name), str | os.PathLike):
            song, steps = _excerpt(model, path)
            notes = melody_of(song) if name == "melody" else drawn_part(model, song)
            outside = int(
                ((notes[:, 1] < model.pitches[0]) | (notes[:, 1] > model.pitches[-1])).sum()
            )
            if outside:
                warn(f"{outside:,} notes of {path} are outside this model's pitches, and left out.")
            options[name] = torch.from_numpy(to_roll(notes, 0, song.steps, model.pitches)[:, steps])
    return options


def read_for(model: Music, path: PathLike) -> tuple[midi.Score, Song, list[Passage]]:
    """A file as the model's own were read, and its passages in the model's metre."""
    assert model.spec.roll is not None
    settings = model.spec.roll
    score, song = read_one(Path(path).expanduser(), pedal=settings.pedal, melody=settings.melody)
    passages = song.passages(model.metre)
    others = listed([f"{passage} in {passage.other}" for passage in passages if passage.other], 5)
    if all(passage.other for passage in passages):
        raise UserError(
            f"This model knows only {model.metre}, but {path} has {others}. Use a file in "
            f"{model.metre}, or train a model with that data.metre."
        )
    if others:
        warn(f"this model knows only {model.metre}, so it passes over {others} of {path}.")
    return score, song, [passage for passage in passages if not passage.other]


def melody_of(song: Song) -> Notes:
    """Its own track if it has one, and otherwise all there is."""
    return song.part(melody=True) if song.melody else song.notes


def drawn_part(model: Music, song: Song) -> Notes:
    """What the model would have been trained to draw."""
    return song.part(melody=False) if "melody" in model.conditioner.given else song.notes


def _excerpt(model: Music, path: PathLike) -> tuple[Song, Any]:
    """The song, and the steps of its usable bars, from the first that has a note."""
    _, song, passages = read_for(model, path)
    bars = np.concatenate([passage.steps for passage in passages]).reshape(-1, model.bar)
    first = min(len(bars) - 1, int(np.searchsorted(bars[:, -1], song.notes[0, 0])))
    return song, bars[first:].ravel()
