"""`sample` for a model of music."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.core.errors import UserError, listed
from impasto.core.model import require_count
from impasto.core.notices import warn
from impasto.core.progress import progress_bars
from impasto.core.recipe import Sheet
from impasto.data.midi.pieces import Piece
from impasto.data.midi.roll_pictures import draw_piece
from impasto.data.midi.rolls import PART
from impasto.models.music.commands.inputs import Reader
from impasto.models.music.commands.writing import Writer
from impasto.models.music.model import Music
from impasto.storage.outputs import PathLike
from impasto.storage.pictures import save_png
from impasto.storage.sheets import contact_sheet

_MOST_ON_A_SHEET, _BARS_ON_A_SHEET = 16, 32


def sample(
    model: Music,
    folder: Path,
    *,
    n: int = 4,
    metre: str | None = None,
    chords_from: PathLike | None = None,
    melody_track: str | None = None,
    tempo: float | None = None,
    instrument: str | int | None = None,
    wav: bool = False,
    soundfont: PathLike | None = None,
    **options: Any,
) -> list[Path]:
    writer = Writer(model.ensemble, instrument, wav, soundfont)
    if tempo is not None and not 10 <= tempo <= 500:
        raise UserError(f"A tempo of {tempo} is not possible. Give 10 to 500 quarters a minute.")
    reader = Reader(
        model, melody_track, metre=None if metre is None else model.ensemble.metre(metre)
    )
    if reader.melody_track is not None and options.get("melody") is None:
        raise UserError("--melody-track is a track of the --melody file. Give that too.")
    options = reader.with_files_read(options, chords_from, by_bar=False)
    require_count(n)
    pieces = model.pieces(n, metre=None if reader.metre is None else str(reader.metre), **options)
    paths: list[Path] = []
    pictures: list[Tensor] = []
    silent: list[str] = []
    with progress_bars() as track:
        for index, piece in zip(track(range(n), "Sampling"), pieces, strict=True):
            if not index:
                _warn_of_unused(piece, options)
            paths.append(folder / f"{index:04d}.mid")
            picture = draw_piece(piece)
            content = _played_by(piece, model, writer).midi(tempo or reader.tempo)
            writer.write(content, picture, paths[-1])
            is_given = piece.notes[:, PART] == (
                -1 if options.get("melody") is None else model.ensemble.lead
            )
            is_alone = len(piece.parts) == 1 and len(piece.notes)
            silent += [paths[-1].name] * bool(is_given.all() and not is_alone)
            if len(pictures) < _MOST_ON_A_SHEET:
                width = picture.shape[2] // piece.bars * _BARS_ON_A_SHEET
                pictures.append(picture[:, :, :width].clone())
    names = [path.stem for path in paths[: len(pictures)]]
    save_png(contact_sheet(Sheet(torch.stack(pictures), 1, names)), folder / "grid.png")
    if silent:
        warn(f"there are no notes in {listed(silent, 5)}. The model may need more training.")
    return paths


def _played_by(piece: Piece, model: Music, writer: Writer) -> Piece:
    """With the user's instruments. Without parts, a melody has that of its accompaniment."""
    numbers = range(len(piece.parts)) if model.ensemble.has_parts else [0] * len(piece.parts)
    parts = [
        part.model_copy(update={"program": writer.programs.get(number, part.program)})
        for number, part in zip(numbers, piece.parts, strict=True)
    ]
    return replace(piece, parts=parts)


def _warn_of_unused(piece: Piece, options: dict[str, Any]) -> None:
    bar = int(piece.metre.steps)
    if (melody := options.get("melody")) is not None and not melody[0, : piece.bars * bar].any():
        warn("the melody has not begun by the last of these bars. Ask for more --bars.")
