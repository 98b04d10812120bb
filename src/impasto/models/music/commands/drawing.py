"""Drawing the new notes of a plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from impasto.core.errors import UserError, listed
from impasto.core.notices import notice
from impasto.data.midi import rolls
from impasto.data.midi.chord_names import progression_of
from impasto.data.midi.keys import key_of
from impasto.data.midi.marks import Marks, chord_labels
from impasto.data.midi.parts import is_single_line
from impasto.data.midi.rolls import LAG, ONSET, PART, PITCH, VELOCITY, Notes
from impasto.data.midi.songs import Passage
from impasto.models.music.canvas import Canvas, Take, in_singers_way
from impasto.models.music.commands.inputs import Source
from impasto.models.music.commands.plans import Plan, is_replaced
from impasto.models.music.ensemble import Ensemble
from impasto.models.music.filling import filled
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


@dataclass(frozen=True)
class Drawn:
    """The new notes of a take, and the chords that they follow."""

    notes: Notes
    chords: str | None
    """Those of the bars that are worked on, as `chords` takes them."""
    marks: Marks


def drawn_takes(
    model: Music, source: Source, plan: Plan, n: int, seed: int, options: Mapping[str, Any]
) -> list[Drawn]:
    """`n` takes of a plan. Conditions that the options lack come from the song."""
    sampling, wishes = model.sampling_and_wishes(options)
    if model.ensemble.learned_parts and wishes.get("melody") is not None:
        raise UserError("This model takes the melody from the file itself. Put it in there.")
    melody = torch.from_numpy(rolls.to_roll(source.accompanied, 0, len(plan.wanted), model.pitches))
    whole = _canvas(model, source, plan, melody)
    requests = list(_requests(model, source, plan, wishes, melody))

    def draw(*, insists: bool) -> list[Drawn]:
        by_passage = []
        for passage, request in requests:
            canvas = _of_passage(whole, passage, insists=insists)
            takes = chain.from_iterable(filled(model, canvas, request, sampling, n=n, seed=seed))
            by_passage.append(
                [_drawn(own, canvas, request, source, plan, passage) for own in takes]
            )
        return [_joined(passages) for passages in zip(*by_passage, strict=True)]

    def silent_in(take: Drawn) -> list[str]:
        notes = take.notes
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
    for notes in (take.notes for take in takes):  # none may come early into a bar that is to stay
        is_first = ~plan.wanted[notes[:, ONSET] - 1]
        notes[is_first, LAG] = notes[is_first, LAG].clip(0)
    return takes


def _of_passage(whole: Canvas, passage: Passage, *, insists: bool) -> Canvas:
    here = slice(passage.steps.start, passage.steps.stop)
    cut = whole.planes[:, here], whole.redo[here], whole.plays[here]
    heard = None if whole.heard is None else whole.heard[here]
    return Canvas(*cut, insists=insists, wants_tune=whole.wants_tune, heard=heard)


def _drawn(
    take: Take, canvas: Canvas, request: Request, source: Source, plan: Plan, passage: Passage
) -> Drawn:
    """What is new in a take of one passage, at its place in the song."""
    notes = rolls.from_planes((take.planes * canvas.redo).numpy(), request.ensemble.pitches)
    notes[:, ONSET] += passage.steps.start
    if plan.side == "above":
        notes = rolls.top_line(notes)
    if take.chords is None:
        return Drawn(notes, None, Marks())
    key = request.signature(take.key or key_of(source.song.pitched(), take.chords))
    steps = np.array(passage.steps)
    is_wanted = plan.wanted[steps]
    marks = Marks(key, chord_labels(take.chords[is_wanted], key, steps[is_wanted]))
    typed = take.chords[_counted(source, plan)[steps]]
    bar = int(passage.metre.steps)
    if passage.is_odd and len(typed):
        typed = typed[np.arange(bar).clip(max=len(typed) - 1)]
    return Drawn(notes, progression_of(typed[: len(typed) // bar * bar], passage.metre, key), marks)


def _joined(passages: Sequence[Drawn]) -> Drawn:
    text = " ".join(own.chords for own in passages if own.chords)
    longest = max(passages, key=lambda own: len(own.marks.chords))
    marks = Marks(longest.marks.key, [label for own in passages for label in own.marks.chords])
    return Drawn(np.vstack([own.notes for own in passages]), text or None, marks)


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
    heard = None
    if plan.mode == "continue" and not _is_lone_tune(source):
        start = int(plan.wanted.argmax())
        heard = source.song.chords()[np.arange(start).clip(max=source.song.steps - 1)]
    free = _free(model.ensemble, plan, planes[:2] > 0, melody)
    return Canvas(planes, free, plays, wants_tune=plan.mode != "add", heard=heard)


def _is_lone_tune(source: Source) -> bool:
    """Whether a song's chords can only be guessed at."""
    return source.song.written_chords is None and is_single_line(source.song.pitched())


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
        is_added = plan.mode != "add" and not roll[:, :, ensemble.place(part)].any()
        if is_added and ensemble.has_tune and part in ensemble.pitched and plan.side != "above":
            cells &= ~in_singers_way(roll[:, :, ensemble.place(ensemble.lead)]).numpy()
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
    counted = _counted(source, plan)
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


def _counted(source: Source, plan: Plan) -> NDArray[np.bool_]:
    """The steps that typed chords go to: those that are worked on, but for a pickup."""
    counted = plan.wanted.copy()
    bar = next(int(own.metre.steps) for own in plan.passages if plan.wanted[own.steps].any())
    if source.song.notes[0, ONSET] >= bar // 2 and plan.wanted[: 2 * bar].all():
        counted[:bar] = False
    return counted


def _require_bars_for_chords(typed: int, worked_on: int) -> None:
    if typed > worked_on:
        raise UserError(
            f"The chords are for {typed} bars, but the work is on {worked_on}. Give one for each "
            'of those, or several in brackets, as in "[C G] F"; or choose other --bars.'
        )


def _chords_of_song(
    model: Music, source: Source, plan: Plan, wishes: Mapping[str, Any]
) -> Tensor | None:
    """The song's chords, if they are of use. A lone tune is better harmonised."""
    song = source.song
    is_for_scale = wishes.get("scale") == "chords"
    if "chords" not in model.ensemble.conditions and not is_for_scale:
        return None
    if wishes.get("chords") is None:
        can_omit = model.composer or (
            model.denoiser.sees_context and model.config.conditioner.dropout
        )
        if plan.mode == "continue" or (_is_lone_tune(source) and can_omit and not is_for_scale):
            return None
        notice("Following the file's own chords. --chords gives others.")
    return torch.from_numpy(song.chords())
