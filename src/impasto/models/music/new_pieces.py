"""The canvases of `sample` and `inpaint` in Python, and the pieces that come of them."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.data.midi.chord_names import progression_of
from impasto.data.midi.chords import NO_CHORD
from impasto.data.midi.keys import key_of
from impasto.data.midi.marks import Marks, chord_labels
from impasto.data.midi.pieces import Piece
from impasto.data.midi.rolls import PART, beyond, from_planes, in_full, to_notes
from impasto.data.midi.spec import Part
from impasto.models.music.canvas import Canvas, Take, in_singers_way
from impasto.models.music.ensemble import Ensemble, Names, names_in
from impasto.models.music.form import Section, laid_out, parse_form
from impasto.models.music.request import Request, checked_roll

MOST_BARS = 2000
_STEADY_SHARE = 0.6
"""A part that plays in fewer of the corpus's bars is free to rest, once it has come in."""
_ACCOMPANIED = Part(name="Melody", role="melody"), Part(name="Accompaniment")


def blank_canvas(
    request: Request,
    bars: int | None,
    form: str | None,
    track: Names,
    guidance: float | None,
    loop: bool = False,
) -> tuple[Canvas, Request]:
    """A new piece, with nothing in it but any melody; and the request, fitted to its form."""
    ensemble = request.ensemble
    bar = int(request.metre.steps)
    lines = request.lines()
    melody = _melody_as_part(request)
    if guidance not in (None, 1) and not lines:
        raise UserError("There is nothing to guide towards. Give chords, or leave guidance out.")
    sections = []
    if form is not None:
        sections = _sections(request, form, bars)
        bars = sections[-1].steps.stop // bar
    elif bars is None:
        lengths = [*map(len, lines.values()), 0 if melody is None else melody.shape[1]]
        bars = max(ensemble.steps // bar, math.ceil(max(lengths) / bar))
    require_bars(bars)
    if sections:
        request = replace(request, laid_out=laid_out(lines, sections))

    named = [ensemble.number(name) for name in names_in(track)]
    parts = set(named or range(len(ensemble.parts)))
    planes = torch.zeros(4, bars * bar, ensemble.width, dtype=torch.int8)
    redo = ensemble.columns(parts).repeat(bars * bar, 1)
    if melody is not None:
        _put_melody(ensemble, planes, redo, melody)
        if not redo.any():
            raise UserError("--track names only the melody, which is given. Name another part.")
        parts.discard(ensemble.lead)
    plays = torch.zeros(bars * bar, len(ensemble.parts))
    for number in parts:
        if number in named or ensemble.parts[number].share >= _STEADY_SHARE:
            plays[:, number] = 1
        else:
            plays[:bar, number] = 1
    others = sorted(parts - {ensemble.lead})
    for section in sections:
        if ensemble.has_tune and others and not section.is_sung:
            steps = slice(section.steps.start, section.steps.stop)
            plays[steps, others], plays[steps, ensemble.lead] = 1, -1
            redo[steps, ensemble.place(ensemble.lead)] = False
    ending: Literal["loop", "close"] = "loop" if loop else "close"
    return Canvas(planes, redo, plays, sections, wants_tune=melody is None, ending=ending), request


def _sections(request: Request, form: str, bars: int | None) -> list[Section]:
    """The sections of a form. Only an explicit number of `bars` may cut typed chords short."""
    if request.melody is not None:
        raise UserError("A melody has a form of its own. Give only one of --form and --melody.")
    bar = int(request.metre.steps)
    sections = parse_form(form, bars, bar)
    if bars is None and isinstance(request.chords, str):
        typed, total = len(request.lines()["chords"]) // bar, sections[-1].steps.stop // bar
        if typed > total:
            raise UserError(
                f"The chords are for {typed} bars, but the form has {total}. Give fewer chords; "
                'or longer sections, as in "Verse:16 Chorus:8".'
            )
    return sections


def require_bars(bars: int) -> None:
    if not 1 <= bars <= MOST_BARS:
        raise UserError(f"Cannot make {bars} bars. Ask for 1 to {MOST_BARS:,}.")


def canvas_of_roll(request: Request, roll: Tensor, redo: Tensor) -> Canvas:
    """The canvas of one roll (2, T, P), which tells no parts and so is taken for the main one."""
    ensemble = request.ensemble
    main = ensemble.place(ensemble.main)
    planes = torch.zeros(4, len(redo), ensemble.width, dtype=torch.int8)
    planes[:2, :, main] = roll * ~redo
    to_draw = torch.zeros(planes.shape[1:], dtype=torch.bool)
    to_draw[:, main] = redo
    melody = _melody_as_part(request)
    if melody is not None:
        _put_melody(ensemble, planes, to_draw, melody)
    return Canvas(planes, to_draw, torch.zeros(len(redo), len(ensemble.parts)))


def _melody_as_part(request: Request) -> Tensor | None:
    """A request's melody as a roll or as planes, unless the model takes it as a condition."""
    if request.melody is None or request.ensemble.accompanies:
        return None
    pitches = len(request.ensemble.pitches)
    if isinstance(request.melody, Tensor) and request.melody.shape[:-2] == (4,):
        checked_roll(request.melody[:2], "melody", pitches)
        return request.melody.to("cpu", torch.int8)
    return checked_roll(request.melody, "melody", pitches).to(torch.int8)


def _put_melody(ensemble: Ensemble, planes: Tensor, redo: Tensor, melody: Tensor) -> None:
    """Write a melody into the lead part. If that is the only pitched one, it plays below it."""
    lead = ensemble.place(ensemble.lead)
    melody = melody[:, : planes.shape[1]]
    channels, steps, _ = melody.shape
    before = planes[:channels, :steps, lead]
    planes[:channels, :steps, lead] = torch.where(melody[:2].any(0), melody, before)
    if ensemble.lead == ensemble.main:
        redo[:steps, lead] &= torch.from_numpy(beyond(melody[:2].numpy() > 0, above=False))
    else:
        redo[:, lead] = False
        for number in ensemble.pitched:
            redo[:steps, ensemble.place(number)] &= ~in_singers_way(melody[:2])


def piece_of(take: Take, canvas: Canvas, request: Request) -> Piece:
    """The piece of a take, with any melody that was its condition."""
    ensemble, metre, steps = request.ensemble, request.metre, take.planes.shape[1]
    notes, parts = from_planes(take.planes.numpy(), ensemble.pitches), ensemble.parts
    pitched = notes[np.isin(notes[:, PART], ensemble.pitched)]
    if request.melody is not None and ensemble.accompanies:
        tune = to_notes(np.asarray(request.melody)[:, :steps] > 0, ensemble.pitches.start)
        notes[:, PART] = 1
        notes = np.vstack([in_full(tune), notes])
        parts = _ACCOMPANIED
    chords = np.array([NO_CHORD]) if take.chords is None else take.chords
    key = request.signature(take.key or key_of(pitched, chords))
    marks = Marks(
        key if len(pitched) else None,
        [] if take.chords is None else chord_labels(chords, key),
        [(section.steps.start, section.title) for section in canvas.sections],
    )
    text = None if take.chords is None else progression_of(chords, metre, key)
    bars = steps // int(metre.steps)
    return Piece(notes, parts, metre, bars, ensemble.pitches, text, marks, canvas.ending == "loop")
