"""`sample` for a model of music."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError, listed
from impasto.core.model import require_count
from impasto.core.notices import warn
from impasto.core.progress import progress_bars
from impasto.core.recipe_monitoring import Sheet
from impasto.data.midi.bars import BarLines
from impasto.data.midi.metre import STEPS_PER_QUARTER
from impasto.data.midi.pieces import Piece
from impasto.data.midi.rolls import ONSET, PART, PITCH
from impasto.inference.results.jobs import ResultJob, resumable
from impasto.inference.results.numbering import SHEET, clear_samples
from impasto.io.writing.pictures import save_png
from impasto.io.writing.sheets import contact_sheet
from impasto.models.music.commands.inputs import Reader
from impasto.models.music.commands.ranges import pitches_to_draw, playable
from impasto.models.music.commands.writing import Writer
from impasto.models.music.model import Music
from impasto.storage.outputs import PathLike

_MOST_ON_A_SHEET = 16
_BARS_ON_A_SHEET = 32


@resumable
def sample(
    model: Music,
    job: ResultJob,
    *,
    n: int = 4,
    metre: str | None = None,
    chords_from: PathLike | None = None,
    melody_track: str | None = None,
    bar_lines: BarLines = "auto",
    tempo: float | None = None,
    instrument: str | int | None = None,
    wav: bool = False,
    soundfont: PathLike | None = None,
    **options: Any,
) -> list[Path]:
    """Write `n` new pieces, each as MIDI and as a picture, and a sheet of the first."""
    writer = Writer(model.ensemble, instrument, wav, soundfont)
    if tempo is not None and not 10 <= tempo <= 500:
        raise UserError(f"A tempo of {tempo} is not possible. Give 10 to 500 quarters a minute.")
    reader = Reader(model, melody_track, bar_lines)
    if metre is not None:
        reader.metre = model.ensemble.metre(metre)
    if reader.melody_track is not None and options.get("melody") is None:
        raise UserError("--melody-track is a track of the --melody file. Give that too.")
    options = reader.with_files_read(options, chords_from, by_bar=False)
    require_count(n)
    paths = [job.folder / f"{index:04d}.mid" for index in range(n)]
    missing = {index for index in range(n) if not job.has(index)}
    # A job goes on with the batches of an unbroken one, to give the same bits.
    batch = model.takes_at_once
    first = min(missing) // batch * batch if missing else n
    metre = None if reader.metre is None else str(reader.metre)
    pieces = model.pieces(n, metre=metre, first=first, **options)
    melody = options.get("melody")
    tempo = tempo or reader.tempo
    silent = []
    with progress_bars() as track:
        for index, drawn in zip(track(range(first, n), "Sampling"), pieces, strict=True):
            if index == first:  # only now has the model accepted its options
                _require_melody_within(drawn, melody)
                clear_samples(job, paths)
            if index not in missing:
                continue
            piece = _played_by(drawn, model, writer, melody)
            picture = piece.picture()
            seconds = piece.steps / STEPS_PER_QUARTER * 60 / tempo
            with job.part(index):
                if index < _MOST_ON_A_SHEET:
                    width = picture.shape[2] // piece.bars * _BARS_ON_A_SHEET
                    job.keep(index, picture[:, :, :width])
                writer.write(
                    piece.midi(tempo), picture, paths[index], job, seconds if piece.loops else None
                )
            writer.announce(paths[index], piece)
            melody_notes = 0 if melody is None else int(melody[0, : drawn.steps].sum())
            if len(drawn.notes) <= melody_notes:
                silent.append(paths[index].name)
    pictures = [job.kept(index) for index in range(min(n, _MOST_ON_A_SHEET))]
    names = [path.stem for path in paths[: len(pictures)]]
    save_png(contact_sheet(Sheet(torch.stack(pictures), 1, names)), job.folder / SHEET)
    if silent:
        warn(f"there are no new notes in {listed(silent, 5)}. The model may need more training.")
    return paths


def _played_by(piece: Piece, model: Music, writer: Writer, melody: Tensor | None) -> Piece:
    """A piece on the user's instruments. Their melody keeps its own, unless it is singled out."""
    ensemble = model.ensemble
    programs = dict(writer.programs)
    if melody is not None and programs:
        if ensemble.accompanies:  # the piece has the melody, and then the rest
            programs = {1: programs[0]}
        elif ensemble.lead == ensemble.main:
            piece = _with_melody_apart(piece, ensemble.lead, melody)
        elif ensemble.lead not in writer.singled_out:
            programs.pop(ensemble.lead, None)
    parts = [
        part.model_copy(update={"program": programs.get(number, part.program)})
        for number, part in enumerate(piece.parts)
    ]
    notes = playable(piece.notes, parts, programs)
    return replace(
        piece, notes=notes, parts=parts, pitches=pitches_to_draw(piece.pitches, programs)
    )


def _with_melody_apart(piece: Piece, part: int, melody: Tensor) -> Piece:
    """Give a part of its own to a melody that shares one with its accompaniment."""
    notes = piece.notes.copy()
    onsets, keys = melody[0].numpy().nonzero()
    cells = 128 * onsets + keys + piece.pitches.start
    is_melody = np.isin(128 * notes[:, ONSET] + notes[:, PITCH], cells) & (notes[:, PART] == part)
    notes[is_melody, PART] = len(piece.parts)
    tune = piece.parts[part].model_copy(update={"name": "Melody", "role": "melody"})
    return replace(piece, notes=notes, parts=[*piece.parts, tune])


def _require_melody_within(piece: Piece, melody: Tensor | None) -> None:
    if melody is not None and not melody[0, : piece.steps].any():
        raise UserError("The melody has not begun by the last of these bars. Ask for more --bars.")
