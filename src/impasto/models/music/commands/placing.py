"""Which of a file's tracks each new note goes to, and the changes to the file that follow."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.channels import State
from impasto.data.midi.events import Ints, TimedNote
from impasto.data.midi.marks import Marks
from impasto.data.midi.metre import STEPS_PER_QUARTER, Metre
from impasto.data.midi.notes import FileNotes
from impasto.data.midi.rolls import LENGTH, ONSET, PART, PITCH, VELOCITY, Notes, exact_spans
from impasto.data.midi.spec import Part
from impasto.models.music.commands.channel_care import Continuation
from impasto.models.music.commands.editing import Changes, Place
from impasto.models.music.commands.inputs import Source
from impasto.models.music.commands.marking import Marking
from impasto.models.music.commands.plans import TITLES, Plan, is_replaced
from impasto.models.music.model import Music

_CANDIDATES = np.arange(-32, 32)
"""The old notes, around a new one's time, among which the most like it is looked for."""


def changes_for(
    model: Music, source: Source, plan: Plan, new: Notes, programs: dict[int, int], marks: Marks
) -> Changes:
    """The changes that put `new` notes into a file.

    A part goes to its own tracks; or to a new one, if it has none or gets other `programs`.
    """
    song, tracks = source.song, source.score.tracks
    times = np.rint(song.grid.to_ticks(exact_spans(new))).clip(0).astype(int)
    timed = [TimedNote(*row) for row in np.c_[times, new[:, [PITCH, VELOCITY]]].tolist()]
    inserted: dict[Place, list[TimedNote]] = defaultdict(list)
    homeless: list[tuple[Part, Sequence[TimedNote]]] = []
    continuation = _continuation(source, plan) if plan.mode == "continue" else None
    for number in plan.plays:
        part = model.ensemble.parts[number]
        rows = np.flatnonzero(new[:, PART] == number)
        homes = [track for track in plan.homes if source.parts[track] == number]
        if number in programs or not homes:
            part = part.model_copy(update={"program": programs.get(number, part.program)})
            homeless.append((part, [timed[index] for index in rows]))
            continue
        old = song.notes[np.isin(song.notes[:, PART], homes)]
        lost = old[is_replaced(plan, model.pitches, old[:, PART], old[:, ONSET], old[:, PITCH])]
        replaces = len(lost) > 0
        for track, chosen in _shared_out(new[rows], lost if replaces else old, fills_all=replaces):
            starts = times[rows[chosen], 0]
            if continuation:  # later changes of program are put off until after the new bars
                starts = np.minimum(starts, continuation.last_onset)
            is_free = _plays_part(source, track, homes, starts)
            inserted[tracks[track].place] += [timed[index] for index in rows[chosen][is_free]]
            if not is_free.all():
                moved = part.model_copy(update={"program": tracks[track].program})
                homeless.append((moved, [timed[index] for index in rows[chosen][~is_free]]))
    is_named_by_part = model.ensemble.learned_parts and plan.mode in ("redo", "continue")
    if len(homeless) == 1 and not is_named_by_part:
        ((part, notes),) = homeless
        homeless = [(part.model_copy(update={"name": TITLES[plan.mode]}), notes)]
    markers = marks.markers(lambda step: song.grid.to_ticks(np.array([step]))[0])
    edges = np.flatnonzero(np.diff(plan.wanted, prepend=False, append=False)).reshape(-1, 2)
    spans = [range(*own) for own in np.rint(song.grid.to_ticks(edges)).astype(int).tolist()]
    marking = Marking(markers, spans, marks.signature())
    return Changes(_removed(model, source, plan), inserted, homeless, continuation, marking)


def _plays_part(source: Source, track: int, homes: Sequence[int], ticks: Ints) -> NDArray[np.bool_]:
    """Whether a track's channel has its part's instrument at these ticks, and not another's."""
    tracks, channels = source.score.tracks, source.score.channels
    place = tracks[track].place
    _, channel = place
    sounds = np.concatenate([tracks[n].notes["start"] for n in homes if tracks[n].place == place])
    state = State.IS_KIT if tracks[track].is_drums else State.PROGRAM
    return np.isin(channels.at(state, channel, ticks), channels.at(state, channel, sounds))


def _continuation(source: Source, plan: Plan) -> Continuation:
    song, score, metre = source.song, source.score, plan.passages[0].metre
    steps = np.flatnonzero(plan.wanted)
    edges = np.array([steps[0], steps[0] + metre.steps, steps[-1] + 1])
    start, second, stop = np.rint(song.grid.to_ticks(edges)).astype(int).tolist()
    last_onset = max(int(track.notes["start"].max()) for track in score.tracks)
    signatures = _signatures_to_go_on(source, int(steps[0]), start)
    return Continuation(last_onset, start, stop, second - start, signatures)


def _signatures_to_go_on(source: Source, step: int, tick: int) -> list[tuple[int, Metre]]:
    """The time signatures that complete a short last bar, for new bars from this step and tick."""
    song, score = source.song, source.score
    earlier = [signature for signature in score.signatures if signature[0] < tick]
    if not earlier or song.grid.is_annotated:
        return []
    since, written = earlier[-1]
    last_bar = next(bar for bar in reversed(song.bars) if bar.start < step)
    if written.steps == last_bar.metre.steps:
        return []
    per_step = score.ticks_per_quarter / STEPS_PER_QUARTER
    end = round(since + written.steps * per_step)
    rests = round((tick - end) / per_step)
    if rests <= 0:
        return [(tick, last_bar.metre)]
    common = math.gcd(rests, STEPS_PER_QUARTER)
    return [(end, Metre(rests // common, 16 // common)), (tick, last_bar.metre)]


def _shared_out(new: Notes, old: Notes, *, fills_all: bool) -> list[tuple[int, NDArray[np.bool_]]]:
    """Each track of `old`, and its new notes: those most like its own in pitch, length and time.

    With `fills_all`, a track that would get none doubles the notes that are nearest its range.
    """
    near = np.searchsorted(old[:, ONSET], new[:, ONSET])[:, None] + _CANDIDATES
    others, ours = old[near.clip(0, len(old) - 1)], new[:, None]
    apart = abs(others - ours)[..., [PITCH, ONSET]] @ [1, 0.25]
    apart += 3 * abs(np.log2(others[..., LENGTH] / ours[..., LENGTH]))
    homes = others[np.arange(len(new)), apart.argmin(1), PART]
    shares = []
    for track in np.unique(old[:, PART]).tolist():
        chosen = homes == track
        if fills_all and len(new) and not chosen.any():
            pitches = old[old[:, PART] == track, PITCH]
            outside = abs(new[:, PITCH] - new[:, PITCH].clip(pitches.min(), pitches.max()))
            chosen = outside <= outside.min() + 2
        shares.append((track, chosen))
    return shares


def _removed(model: Music, source: Source, plan: Plan) -> list[FileNotes]:
    removed = []
    for number, track in enumerate(source.score.tracks):
        onsets = source.song.onsets_by_track[number]
        numbers = np.full(len(onsets), number)
        gone = is_replaced(plan, model.pitches, numbers, onsets, track.notes["pitch"])
        removed.append(track.notes[gone])
    return removed
