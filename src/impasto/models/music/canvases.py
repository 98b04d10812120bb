"""The canvases of `sample` and `inpaint` in Python, and the pieces that come of them."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.data.midi.pieces import Piece
from impasto.data.midi.rolls import PART, beyond, from_planes, in_full, to_notes
from impasto.data.midi.spec import Part
from impasto.models.music.ensemble import Ensemble, Names, names_in
from impasto.models.music.filling import Canvas
from impasto.models.music.form import laid_out, parse_form
from impasto.models.music.request import Request, checked_roll

MOST_BARS = 2000
_ACCOMPANIED = Part(name="Melody", role="melody"), Part(name="Accompaniment")


def blank_canvas(
    ensemble: Ensemble,
    request: Request,
    bars: int | None,
    form: str | None,
    track: Names,
    guidance: float | None,
) -> tuple[Canvas, Request]:
    """A new piece, with nothing in it but any melody; and the request, fitted to its form."""
    bar, lines = int(request.metre.steps), request.lines()
    melody = _melody(ensemble, request)
    if guidance not in (None, 1) and not lines:
        raise UserError("There is nothing to guide towards. Give chords, or leave guidance out.")
    if form is not None and request.melody is not None:
        raise UserError("A melody has a form of its own. Give only one of --form and --melody.")
    sections = [] if form is None else parse_form(form, bars, bar)
    is_counted = bars is not None
    if sections:
        bars = sections[-1].steps.stop // bar
    elif bars is None:
        lengths = [*map(len, lines.values()), 0 if melody is None else melody.shape[1]]
        bars = max(ensemble.steps // bar, math.ceil(max(lengths) / bar))
    require_bars(bars)
    typed = len(lines["chords"]) // bar if isinstance(request.chords, str) else 0
    if typed > bars and not is_counted:
        raise UserError(
            f"The chords are for {typed} bars, but the form has {bars}. Give --bars {typed}, or "
            "fewer chords."
        )
    if sections:
        request = replace(request, laid_out=laid_out(lines, sections))

    named = [ensemble.number(name) for name in names_in(track)]
    parts = named or list(range(len(ensemble.parts)))
    planes = torch.zeros(4, bars * bar, ensemble.width, dtype=torch.int8)
    redo = ensemble.columns(parts).repeat(bars * bar, 1)
    if melody is not None:
        _put_melody(ensemble, planes, redo, melody)
        if not redo.any():
            raise UserError("--track names only the melody, which is given. Name another part.")
    # A part that mostly rests is free to, once it has come in.
    plays = torch.zeros(bars * bar, len(ensemble.parts))
    for number in parts if melody is None else set(parts) - {ensemble.lead}:
        is_steady = number in named or ensemble.parts[number].share >= 0.6
        plays[: None if is_steady else bar, number] = 1
    return Canvas(planes, redo, plays, sections), request


def require_bars(bars: int) -> None:
    if not 1 <= bars <= MOST_BARS:
        raise UserError(f"Cannot make {bars} bars. Ask for 1 to {MOST_BARS:,}.")


def canvas_of_roll(ensemble: Ensemble, request: Request, roll: Tensor, redo: Tensor) -> Canvas:
    """A single roll does not tell its parts, so it is all taken for the main one."""
    planes = torch.zeros(4, len(redo), ensemble.width, dtype=torch.int8)
    wide = torch.zeros(planes.shape[1:], dtype=torch.bool)
    planes[:2, :, ensemble.place(ensemble.main)] = roll * ~redo if ensemble.has_parts else roll
    wide[:, ensemble.place(ensemble.main)] = redo
    if (melody := _melody(ensemble, request)) is not None:
        _put_melody(ensemble, planes, wide, melody)
    return Canvas(planes, wide)


def _melody(ensemble: Ensemble, request: Request) -> Tensor | None:
    """The melody of a model that takes it as a part: a roll, or planes."""
    if request.melody is None or not ensemble.has_parts:
        return None
    is_played = isinstance(request.melody, Tensor) and request.melody.shape[:-2] == (4,)
    roll = request.melody[:2] if is_played else request.melody
    roll = checked_roll(roll, "melody", len(ensemble.pitches))
    return (request.melody if is_played else roll).to("cpu", torch.int8)


def _put_melody(ensemble: Ensemble, planes: Tensor, redo: Tensor, melody: Tensor) -> None:
    """A model of one pitched part plays below the melody. Any other leaves it its own part."""
    own = planes[: len(melody), : melody.shape[1], ensemble.place(ensemble.lead)]
    melody = melody[:, : own.shape[1]]
    own.copy_(torch.where(melody[:2].any(0), melody, own))
    free = beyond(melody[:2].numpy() > 0, above=False) & (ensemble.lead == ensemble.main)
    redo[: len(free), ensemble.place(ensemble.lead)] &= torch.from_numpy(free.copy())
    redo[len(free) :, ensemble.place(ensemble.lead)] &= ensemble.lead == ensemble.main


def piece_of(planes: Tensor, ensemble: Ensemble, request: Request) -> Piece:
    notes, steps = from_planes(planes.numpy(), ensemble.pitches), planes.shape[1]
    parts = ensemble.parts
    if request.melody is not None and not ensemble.has_parts:
        tune = to_notes(np.asarray(request.melody)[:, :steps] > 0, ensemble.pitches.start)
        notes[:, PART], parts = 1, _ACCOMPANIED
        notes = np.vstack([in_full(tune), notes])
    return Piece(notes, parts, request.metre, steps // int(request.metre.steps), ensemble.pitches)
