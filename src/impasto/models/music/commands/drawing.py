"""Drawing the new notes of a plan."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice
from impasto.data.midi.rolls import (
    LAG,
    ONSET,
    PART,
    PITCH,
    VELOCITY,
    Notes,
    beyond,
    from_planes,
    to_planes,
    to_roll,
    top_line,
)
from impasto.data.midi.songs import Passage
from impasto.models.music.commands.inputs import Source
from impasto.models.music.commands.plans import Plan
from impasto.models.music.filling import Canvas, filled
from impasto.models.music.model import Music
from impasto.models.music.request import Request
from impasto.models.music.sampling import Sampling


def goes(
    model: Music, plan: Plan, tracks: Notes, onsets: Notes, pitches: Notes
) -> NDArray[np.bool_]:
    """Which notes are replaced: those in the wanted steps that the model could have drawn."""
    return np.isin(tracks, plan.replaced) & plan.wanted[onsets] & np.isin(pitches, model.pitches)


def kept_notes(model: Music, source: Source, plan: Plan) -> Notes:
    notes = source.song.notes
    return notes[~goes(model, plan, notes[:, PART], notes[:, ONSET], notes[:, PITCH])]


def new_notes(
    model: Music, source: Source, plan: Plan, n: int, seed: int, options: Mapping[str, Any]
) -> list[Notes]:
    """The notes of each of `n` takes. Conditions that are not given come from the song."""
    wishes, ensemble = dict(options), model.ensemble
    sampling = model.sampling(**{k: wishes.pop(k) for k in Sampling.model_fields if k in wishes})
    if ensemble.has_parts and wishes.get("melody") is not None:
        raise UserError("This model takes the melody from the file itself. Put it in there.")
    kept, steps = source.by_part(kept_notes(model, source, plan)), len(plan.wanted)
    if plan.mode == "continue":
        kept = _without_fade(kept, int(plan.passages[0].metre.steps))
    planes = torch.from_numpy(to_planes(kept, 0, steps, model.pitches, len(ensemble.parts)))
    tune = source.song.part(melody=True)[: None if "melody" in model.conditioner.given else 0]
    melody = torch.from_numpy(to_roll(tune, 0, steps, model.pitches))
    free, plays = (
        _free(model, plan, planes[:2] > 0, melody),
        torch.zeros(steps, len(ensemble.parts)),
    )
    for part, own in plan.plays.items():
        plays[:, part] = torch.from_numpy(own)

    requests = list(_requests(model, source, plan, wishes, melody))

    def draw(*, insists: bool) -> list[Notes]:
        found: list[list[Notes]] = [[kept[:0]] for _ in range(n)]
        for passage, request in requests:
            here = slice(passage.steps.start, passage.steps.stop)
            canvas = Canvas(planes[:, here], free[here], plays[here], insists=insists)
            batches = filled(model, canvas, request, sampling, n=n, seed=seed)
            for take, drawn in zip(found, chain.from_iterable(batches), strict=True):
                notes = from_planes((drawn * free[here]).numpy(), model.pitches)
                notes[:, ONSET] += here.start
                take.append(top_line(notes) if plan.side == "above" else notes)
        return list(map(np.vstack, found))

    def silent_in(notes: Notes) -> list[str]:
        asked = [part for part, line in plan.plays.items() if line.max() > 0]
        return [ensemble.parts[part].name for part in asked if part not in notes[:, PART]]

    takes = draw(insists=False)
    if any(map(silent_in, takes)):
        pairs = zip(takes, draw(insists=True), strict=True)
        takes = [forced if silent_in(take) else take for take, forced in pairs]
    # A rhythm says how many notes begin, and may leave none for a part.
    if wishes.get("rhythm") is None and (silent := max(map(silent_in, takes))):
        raise UserError(
            f"{source.path} leaves no room for {listed(silent)} within this model's pitches, "
            f"{model.pitches[0]} to {model.pitches[-1]}. Transpose it, or give --mode add."
        )
    for notes in takes:  # none may come early into a bar that is to stay
        is_first = ~plan.wanted[notes[:, ONSET] - 1]
        notes[is_first, LAG] = notes[is_first, LAG].clip(0)
    return takes


def _without_fade(notes: Notes, bar: int) -> Notes:
    """Notes that die away in their last bars, with each part's usual velocity there instead."""
    if not len(notes):
        return notes
    usual = np.zeros(len(notes))
    for part in np.unique(notes[:, PART]):
        is_part = notes[:, PART] == part
        usual[is_part] = np.quantile(notes[is_part, VELOCITY], 0.6)
    _, bars = np.unique((notes[:, ONSET].max() - notes[:, ONSET]) // bar, return_inverse=True)
    from_the_end = np.bincount(bars, notes[:, VELOCITY] / usual) / np.bincount(bars)
    if from_the_end[0] > 0.5:
        return notes
    is_faded = bars < np.cumprod(from_the_end < 0.85).sum()
    notes = notes.copy()
    notes[is_faded, VELOCITY] = usual[is_faded]
    return notes


def _free(model: Music, plan: Plan, roll: Tensor, melody: Tensor) -> Tensor:
    """(T, K * P): the cells that may get new notes."""
    ensemble, free = model.ensemble, torch.zeros_like(roll[0])
    for part, plays in plan.plays.items():
        own = roll[:, :, ensemble.place(part)] | melody
        cells = ~own.any(0).numpy() & (plan.wanted & (plays >= 0))[:, None]
        cells &= np.isin(model.pitches, plan.registers.get(part, model.pitches))
        if plan.side == "above":
            cells &= beyond(ensemble.merged(roll[None].byte())[0].numpy() > 0, above=True)
        elif plan.side == "below" and "melody" not in model.conditioner.given:
            cells &= beyond((own | roll[:, :, ensemble.place(ensemble.lead)]).numpy(), above=False)
        free[:, ensemble.place(part)] = torch.from_numpy(cells)
    return free


def _requests(
    model: Music, source: Source, plan: Plan, wishes: Mapping[str, Any], melody: Tensor
) -> Iterator[tuple[Passage, Request]]:
    """What each passage must follow.

    What is typed goes to the bars that are worked on, one after another, and not to a pickup. What
    comes from a file goes by bar number, unless the song is continued.
    """
    passages = [own for own in plan.passages if plan.wanted[own.steps].any()]
    counted, bar = plan.wanted.copy(), int(passages[0].metre.steps)
    if source.song.notes[0, ONSET] >= bar // 2 and plan.wanted[: 2 * bar].all():
        counted[:bar] = False
    chords, done = _own_chords(model, source, plan, wishes), 0
    for passage in passages:
        steps, bar = torch.tensor(passage.steps), int(passage.metre.steps)
        request = Request(model.spec, passage.metre, **wishes)
        is_counted = torch.from_numpy(counted[passage.steps])
        offsets, count = is_counted.cumsum(0) - 1, int(is_counted.sum()) // bar
        if passage.is_odd:
            offsets, count = offsets.clamp(max=bar - 1), int(is_counted.any())
        places, lines = done * bar + offsets, {}
        for name, line in request.lines().items():
            is_in_turn = isinstance(wishes[name], str) or plan.mode == "continue"
            lines[name] = line[(places if is_in_turn else steps) % len(line)]
            is_typed = name == "chords" and isinstance(wishes[name], str)
            if is_typed and passage is passages[-1] and plan.mode != "continue":
                _require_bars_for_chords(len(line) // bar, done + count)
        if chords is not None:
            own = chords[steps.clamp(max=len(chords) - 1)]
            lines["chords"] = torch.where(is_counted[:, None], lines.get("chords", own), own)
        if melody.any() and "melody" not in lines:
            lines["melody"] = melody[:, steps].transpose(0, 1)
        done += count
        classes = plan.classes if wishes.get("chords") is None else None
        yield passage, replace(request, laid_out=lines, classes=classes)


def _require_bars_for_chords(typed: int, worked_on: int) -> None:
    if typed > worked_on:
        raise UserError(
            f"The chords are for {typed} bars, but the work is on {worked_on}. Give one for each "
            'of those, or several in brackets, as in "[C G] F"; or choose other --bars.'
        )


def _own_chords(
    model: Music, source: Source, plan: Plan, wishes: Mapping[str, Any]
) -> Tensor | None:
    """The song's chords, if they are of use. A model with parts can do without doubtful ones."""
    song, is_for_scale = source.song, wishes.get("scale") == "chords"
    if "chords" not in model.conditioner.given and not is_for_scale:
        return None
    if wishes.get("chords") is None:
        onsets = song.pitched()[:, ONSET]
        is_a_line = song.written_chords is None and len(onsets) <= 1.1 * len(np.unique(onsets))
        can_omit = model.ensemble.has_parts and model.config.conditioner.dropout
        if plan.mode == "continue" or (is_a_line and can_omit and not is_for_scale):
            return None
        notice("Following the file's own chords. --chords gives others.")
    return torch.from_numpy(song.chords())
