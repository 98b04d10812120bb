"""Which of a file's tracks each new note goes to, and the changes to the file that follow."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.channels import State
from impasto.data.midi.events import Ints
from impasto.data.midi.metre import STEPS_PER_QUARTER, Metre
from impasto.data.midi.notes import FileNotes
from impasto.data.midi.rolls import LENGTH, ONSET, PART, PITCH, VELOCITY, Notes, exact_spans
from impasto.data.midi.scores import interpolate
from impasto.data.midi.spec import Part
from impasto.models.music.commands.channel_care import Continuation
from impasto.models.music.commands.drawing import goes
from impasto.models.music.commands.editing import Changes, Place, Timed
from impasto.models.music.commands.inputs import Source
from impasto.models.music.commands.plans import TITLES, Plan
from impasto.models.music.model import Music

_CANDIDATES = np.arange(-32, 32)
"""The old notes, around a new one's time, among which the most like it is looked for."""


def changes_for(
    model: Music, source: Source, plan: Plan, new: Notes, programs: dict[int, int]
) -> Changes:
    """A part goes to its own tracks; or to a new one, if it has none or gets other `programs`."""
    song, tracks = source.song, source.score.tracks
    steps, ticks = song.anchors
    times = np.rint(interpolate(exact_spans(new), steps, ticks)).clip(0).astype(int)
    timed = [Timed(*row) for row in np.c_[times, new[:, [PITCH, VELOCITY]]].tolist()]
    inserted: dict[Place, list[Timed]] = defaultdict(list)
    homeless: list[tuple[Part, Sequence[Timed]]] = []
    continuation = _continuation(source, plan) if plan.mode == "continue" else None
    for number in plan.plays:
        own, part = np.flatnonzero(new[:, PART] == number), model.ensemble.parts[number]
        homes = [track for track in plan.homes if source.parts[track] == number]
        if number in programs or not homes:
            part = part.model_copy(update={"program": programs.get(number, part.program)})
            homeless.append((part, [timed[index] for index in own]))
            continue
        old = song.notes[np.isin(song.notes[:, PART], homes)]
        lost = old[goes(model, plan, old[:, PART], old[:, ONSET], old[:, PITCH])]
        for track, chosen in _shared_out(new[own], lost if len(lost) else old, bool(len(lost))):
            starts = times[own[chosen], 0]
            if continuation:  # later changes of program are put off until after the new bars
                starts = np.minimum(starts, continuation.last_onset)
            is_free = _plays_part(source, track, homes, starts)
            inserted[tracks[track].place] += [timed[index] for index in own[chosen][is_free]]
            if not is_free.all():
                moved = part.model_copy(update={"program": tracks[track].program})
                homeless.append((moved, [timed[index] for index in own[chosen][~is_free]]))
    is_named_by_part = model.ensemble.has_parts and plan.mode in ("redo", "continue")
    if len(homeless) == 1 and not is_named_by_part:
        ((part, notes),) = homeless
        homeless = [(part.model_copy(update={"name": TITLES[plan.mode]}), notes)]
    return Changes(_removed(model, source, plan), inserted, homeless, continuation)


def _plays_part(source: Source, track: int, homes: Sequence[int], ticks: Ints) -> NDArray[np.bool_]:
    """Whether a track's channel has its part's instrument at these ticks, and not another's."""
    tracks, channels = source.score.tracks, source.score.channels
    _, channel = place = tracks[track].place
    sounds = np.concatenate([tracks[n].notes["start"] for n in homes if tracks[n].place == place])
    state = State.IS_KIT if tracks[track].is_drums else State.PROGRAM
    return np.isin(channels.at(state, channel, ticks), channels.at(state, channel, sounds))


def _continuation(source: Source, plan: Plan) -> Continuation:
    song, score, metre = source.song, source.score, plan.passages[0].metre
    steps = np.flatnonzero(plan.wanted)
    edges = np.array([steps[0], steps[0] + metre.steps, steps[-1] + 1])
    start, second, stop = np.rint(interpolate(edges, *song.anchors)).astype(int).tolist()
    last_onset = max(int(track.notes["start"].max()) for track in score.tracks)
    signatures = []
    signs = [s for s in score.time_signatures if s.time < start and s.numerator and s.denominator]
    if signs and not song.has_written_bars:
        sign = max(reversed(signs), key=lambda sign: sign.time)
        per_step = score.ticks_per_quarter / STEPS_PER_QUARTER
        written = Metre(sign.numerator, sign.denominator).steps
        last_bar = next(bar for bar in reversed(song.bars) if bar.start < steps[0])
        if written != last_bar.metre.steps:  # it was split, or filled with rests
            end = round(sign.time + written * per_step)
            if (rests := round((start - end) / per_step)) > 0:
                common = math.gcd(rests, STEPS_PER_QUARTER)
                signatures.append((end, Metre(rests // common, 16 // common)))
            signatures.append((start, last_bar.metre))
    return Continuation(last_onset, start, stop, second - start, signatures)


def _shared_out(new: Notes, old: Notes, fills_all: bool) -> list[tuple[int, NDArray[np.bool_]]]:
    """Each track of `old`, and its new notes: those most like its own in pitch, length and time.

    With `fills_all`, a track that would get none doubles the notes that are nearest its range.
    """
    near = (np.searchsorted(old[:, ONSET], new[:, ONSET])[:, None] + _CANDIDATES).clip(
        0, len(old) - 1
    )
    others, ours = old[near], new[:, None]
    apart = abs(others - ours)[..., [PITCH, ONSET]] @ [1, 0.25]
    apart += 3 * abs(np.log2(others[..., LENGTH] / ours[..., LENGTH]))
    homes, shares = others[np.arange(len(new)), apart.argmin(1), PART], []
    for track in np.unique(old[:, PART]).tolist():
        chosen, pitches = homes == track, old[old[:, PART] == track, PITCH]
        if fills_all and len(new) and not chosen.any():
            outside = abs(new[:, PITCH] - new[:, PITCH].clip(pitches.min(), pitches.max()))
            chosen = outside <= outside.min() + 2
        shares.append((track, chosen))
    return shares


def _removed(model: Music, source: Source, plan: Plan) -> list[FileNotes]:
    removed = []
    for number, track in enumerate(source.score.tracks):
        onsets = source.song.onsets_by_track[number]
        gone = goes(model, plan, np.full(len(onsets), number), onsets, track.notes["pitch"])
        removed.append(track.notes[gone])
    return removed
