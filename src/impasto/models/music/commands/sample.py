"""`sample` for a model of music, and the files that music is written to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError, listed
from impasto.core.model import require_count
from impasto.core.notices import warn
from impasto.core.progress import progress_bars
from impasto.core.recipe import Sheet
from impasto.data.midi import scores
from impasto.data.midi.rolls import to_notes, to_roll
from impasto.models.music.commands import audio
from impasto.models.music.commands.inputs import Reader
from impasto.models.music.model import Music
from impasto.models.music.roll_pictures import draw_roll
from impasto.storage.atomic import written_aside
from impasto.storage.outputs import PathLike
from impasto.storage.pictures import SAMPLE, save_png, save_result
from impasto.storage.sheets import contact_sheet

_MOST_ON_A_SHEET, _BARS_ON_A_SHEET = 16, 24


@dataclass
class Writer:
    """Writes a MIDI file, a picture of it and, if asked for, its sound."""

    instrument: str | int
    wav: bool
    soundfont: PathLike | None

    def __post_init__(self) -> None:
        scores.symusic()
        self.program = scores.program_of(self.instrument)
        self._soundfont = None if self.soundfont is None else Path(self.soundfont).expanduser()
        if self._soundfont is not None:
            audio.require_soundfont(self._soundfont)

    def write(self, content: bytes, picture: Tensor, path: Path) -> None:
        with written_aside(path) as aside:
            aside.write_bytes(content)
        save_result(picture, path.with_suffix(".png"), SAMPLE)
        if self.wav or self._soundfont:
            audio.render(path, path.with_suffix(".wav"), self._soundfont)


def sample(
    model: Music,
    folder: Path,
    *,
    n: int = 4,
    chords_from: PathLike | None = None,
    melody_track: str | None = None,
    tempo: float | None = None,
    instrument: str | int = "piano",
    wav: bool = False,
    soundfont: PathLike | None = None,
    **options: Any,
) -> list[Path]:
    writer = Writer(instrument, wav, soundfont)
    if tempo is not None and not 10 <= tempo <= 500:
        raise UserError(f"A tempo of {tempo} is not possible. Give 10 to 500 quarters a minute.")
    reader = Reader(model, melody_track)
    if reader.melody_track is not None and options.get("melody") is None:
        raise UserError("--melody-track is a track of the --melody file. Give that too.")
    options = reader.with_files_read(options, chords_from, by_bar=False)
    tempo = tempo or reader.tempo
    require_count(n)
    lowest, melody = model.pitches.start, options.get("melody")
    paths: list[Path] = []
    pictures: list[Tensor] = []
    silent: list[str] = []

    def write(rolls: Tensor) -> None:
        steps, given, shown = rolls.shape[2], {}, None
        if melody is not None:
            given["Melody"] = to_notes(np.asarray(melody)[:, :steps] > 0, lowest)
            shown = to_roll(given["Melody"], 0, steps, model.pitches)
            if not (len(given["Melody"]) or paths):
                warn("the melody has not begun by the last of these bars. Ask for more --bars.")
        for roll, index in zip(rolls.numpy() > 0.5, indices, strict=False):
            paths.append(folder / f"{index:04d}.mid")
            tracks = given | {"Accompaniment" if given else "Music": to_notes(roll, lowest)}
            picture = draw_roll(roll, lowest, model.bar, shown)
            score = scores.new_score(tracks, model.metre, tempo, writer.program)
            writer.write(score.dumps_midi(), picture, paths[-1])
            silent.extend([] if roll[0].any() else [paths[-1].name])
            if len(pictures) < _MOST_ON_A_SHEET:
                width = picture.shape[2] // steps * model.bar * _BARS_ON_A_SHEET
                pictures.append(picture[:, :, :width].clone())

    with progress_bars() as track:
        indices = track(range(n), "Sampling")
        model.sample(n, on_batch=write, **options)
    names = [path.stem for path in paths[: len(pictures)]]
    save_png(contact_sheet(Sheet(torch.stack(pictures), 1, names)), folder / "grid.png")
    if silent:
        warn(f"there are no notes in {listed(silent, 5)}. The model may need more training.")
    return paths
