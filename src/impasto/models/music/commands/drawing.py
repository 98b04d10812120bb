"""Drawing the new notes of a plan."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice
from impasto.data.midi import rolls
from impasto.data.midi.parts import is_single_line
from impasto.data.midi.rolls import LAG, ONSET, PART, PITCH, VELOCITY, Notes
from impasto.data.midi.songs import Passage
from impasto.models.music.commands.inputs import Source
from impasto.models.music.commands.plans import Plan, is_replaced
from impasto.models.music.ensemble import Ensemble
from impasto.models.music.filling import Canvas, filled
from impasto.models.music.model import Music
from impasto.models.music.request import Request

# Shares of the usual velocity: of a fade's last bar, and of all its bars.
_FADED_OUT = 0.5
_FADING = 0.85
_QUIET_BARS = 8
"""Music that stays at one audible level for so many bars is a quiet passage, and no fade."""
_AUDIBLE_VELOCITY = 20


def kept_notes(model: Music, source: Source, plan: Plan) -> Notes:
    """The notes of a file's parts that stay, each with its part in place of its track."""
    notes = source.song.notes
    goes = is_replaced(plan, model.pitches, notes[:, PART], notes[:, ONSET], notes[:, PITCH])
    return source.by_part(notes[~goes])


def new_notes(
    model: Music, source: Source, plan: Plan, n: int, seed: int, options: Mapping[str, Any]
) -> list[Notes]:
    """The notes of each of `n` takes. Conditions that the options lack come from the song."""
    sampling, wishes = model.sampling_and_wishes(options)
    if model.ensemble.learned_parts and wishes.get("melody") is not None:
        raise UserError("This model takes the melody from the file itself. Put it in there.")
    melody = torch.from_numpy(rolls.to_roll(source.accompanied, 0, len(plan.wanted), model.pitches))
    whole = _canvas(model, source, plan, melody)
    requests = list(_requests(model, source, plan, wishes, melody))

    def draw(*, insists: bool) -> list[Notes]:
        takes: list[list[Notes]] = [[] for _ in range(n)]
        for passage, request in requests:
            here = slice(passage.steps.start, passage.steps.stop)
            canvas = Canvas(
                whole.planes[:, here], whole.redo[here], whole.plays[here], insists=insists
            )
            batches = filled(model, canvas, request, sampling, n=n, seed=seed)
            for take, drawn in zip(takes, chain.from_iterable(batches), strict=True):
                notes = rolls.from_planes((drawn * canvas.redo).numpy(), model.pitches)
                notes[:, ONSET] += here.start
                take.append(rolls.top_line(notes) if plan.side == "above" else notes)
        return list(map(np.vstack, takes))

    def silent_in(notes: Notes) -> list[str]:
        asked = [part for part, plays in plan.plays.items() if plays.max() > 0]
        return [model.ensemble.parts[part].name for part in asked if part not in notes[:, PART]]

    takes = draw(insists=False)
    if any(map(silent_in, takes)):
        pairs = zip(takes, draw(insists=True), strict=True)
        takes = [forced if silent_in(take) else take for take, forced in pairs]
    silent = max(map(silent_in, takes))
    if silent and wishes.get("rhythm") is None:  # a rhythm may leave no note for a part
        raise UserError(
            f"{source.path} leaves no room for {listed(silent)} within this model's pitches, "
            f"{model.pitches[0]} to {model.pitches[-1]}. Transpose it, or give --mode add."
        )
    for notes in takes:  # none may come early into a bar that is to stay
        is_first = ~plan.wanted[notes[:, ONSET] - 1]
        notes[is_first, LAG] = notes[is_first, LAG].clip(0)
    return takes


def _canvas(model: Music, source: Source, plan: Plan, melody: Tensor) -> Canvas:
    """The whole file, with the notes that stay and the cells that may get new ones."""
    steps, parts = len(plan.wanted), len(model.ensemble.parts)
    kept = kept_notes(model, source, plan)
    if plan.mode == "continue":
        kept = _without_fade(kept, int(plan.passages[0].metre.steps))
    planes = torch.from_numpy(rolls.to_planes(kept, 0, steps, model.pitches, parts))
    plays = torch.zeros(steps, parts)
    for part, by_step in plan.plays.items():
        plays[:, part] = torch.from_numpy(by_step)
    return Canvas(planes, _free(model.ensemble, plan, planes[:2] > 0, melody), plays)


def _without_fade(notes: Notes, bar: int) -> Notes:
    """The notes, with each part's usual velocity in any last bars in which they die away."""
    if not len(notes):
        return notes
    usual = np.zeros(len(notes))
    for part in np.unique(notes[:, PART]):
        is_part = notes[:, PART] == part
        usual[is_part] = np.quantile(notes[is_part, VELOCITY], 0.6)
    # Bars that have notes, counted back from the last.
    _, bars = np.unique((notes[:, ONSET].max() - notes[:, ONSET]) // bar, return_inverse=True)
    strengths = np.bincount(bars, notes[:, VELOCITY] / usual) / np.bincount(bars)
    is_steady = strengths[0] >= _FADING * np.quantile(strengths[:_QUIET_BARS], 0.75)
    is_audible = notes[bars == 0, VELOCITY].mean() >= _AUDIBLE_VELOCITY
    if strengths[0] > _FADED_OUT or (is_steady and is_audible):
        return notes
    is_faded = bars < np.cumprod(strengths < _FADING).sum()
    notes = notes.copy()
    notes[is_faded, VELOCITY] = usual[is_faded]
    return notes


def _free(ensemble: Ensemble, plan: Plan, roll: Tensor, melody: Tensor) -> Tensor:
    """The cells that may get new notes, (T, K * P), beside a `roll` and a `melody` that stay."""
    free = torch.zeros_like(roll[0])
    for part, plays in plan.plays.items():
        taken = roll[:, :, ensemble.place(part)] | melody
        cells = ~taken.any(0).numpy() & (plan.wanted & (plays >= 0))[:, None]
        cells &= np.isin(ensemble.pitches, plan.registers.get(part, ensemble.pitches))
        if plan.side == "above":
            cells &= rolls.beyond(ensemble.merged(roll[None].byte())[0].numpy() > 0, above=True)
        elif plan.side == "below" and not ensemble.accompanies:
            tune = taken | roll[:, :, ensemble.place(ensemble.lead)]
            cells &= rolls.beyond(tune.numpy(), above=False)
        free[:, ensemble.place(part)] = torch.from_numpy(cells)
    return free


def _requests(
    model: Music, source: Source, plan: Plan, wishes: Mapping[str, Any], melody: Tensor
) -> Iterator[tuple[Passage, Request]]:
    """What each passage must follow.

    What is typed goes to the bars that are worked on, one after another, and not to a pickup. What
    comes from a file goes by bar number, unless the song is continued.
    """
    passages = [passage for passage in plan.passages if plan.wanted[passage.steps].any()]
    counted = plan.wanted.copy()
    first_bar = int(passages[0].metre.steps)
    if source.song.notes[0, ONSET] >= first_bar // 2 and plan.wanted[: 2 * first_bar].all():
        counted[:first_bar] = False
    song_chords = _chords_of_song(model, source, plan, wishes)
    classes = plan.classes if wishes.get("chords") is None else None
    must_use_chords = isinstance(wishes.get("chords"), str) and plan.mode != "continue"
    bars_done = 0
    for passage in passages:
        request = Request(model.ensemble, passage.metre, **wishes)
        steps = torch.tensor(passage.steps)
        bar = int(passage.metre.steps)
        is_counted = torch.from_numpy(counted[passage.steps])
        offsets = is_counted.cumsum(0) - 1
        bars = int(is_counted.sum()) // bar
        if passage.is_odd:
            offsets = offsets.clamp(max=bar - 1)
            bars = int(is_counted.any())
        in_turn = bars_done * bar + offsets
        bars_done += bars
        lines = request.lines()
        if must_use_chords and passage is passages[-1]:
            _require_bars_for_chords(len(lines["chords"]) // bar, bars_done)
        for name, line in lines.items():
            goes_in_turn = isinstance(wishes[name], str) or plan.mode == "continue"
            lines[name] = line[(in_turn if goes_in_turn else steps) % len(line)]
        if song_chords is not None:
            chords = song_chords[steps.clamp(max=len(song_chords) - 1)]
            lines["chords"] = torch.where(is_counted[:, None], lines.get("chords", chords), chords)
        if melody.any() and "melody" not in lines:
            lines["melody"] = melody[:, steps].transpose(0, 1)
        yield passage, replace(request, laid_out=lines, classes=classes)


def _require_bars_for_chords(typed: int, worked_on: int) -> None:
    if typed > worked_on:
        raise UserError(
            f"The chords are for {typed} bars, but the work is on {worked_on}. Give one for each "
            'of those, or several in brackets, as in "[C G] F"; or choose other --bars.'
        )


def _chords_of_song(
    model: Music, source: Source, plan: Plan, wishes: Mapping[str, Any]
) -> Tensor | None:
    """The song's chords, if they are of use. A model with parts can do without doubtful ones."""
    song = source.song
    is_for_scale = wishes.get("scale") == "chords"
    if "chords" not in model.ensemble.conditions and not is_for_scale:
        return None
    if wishes.get("chords") is None:
        are_doubtful = song.written_chords is None and is_single_line(song.pitched())
        can_omit = model.denoiser.sees_context and model.config.conditioner.dropout
        if plan.mode == "continue" or (are_doubtful and can_omit and not is_for_scale):
            return None
        notice("Following the file's own chords. --chords gives others.")
    return torch.from_numpy(song.chords())
