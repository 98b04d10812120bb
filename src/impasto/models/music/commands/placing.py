"""Which of a file's tracks each new note goes to, and the changes to the file that follow."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from impasto.core.specs import Part
from impasto.data.midi.notes import Struck
from impasto.data.midi.pieces import exact_spans
from impasto.data.midi.rolls import LENGTH, ONSET, PART, PITCH, VELOCITY, Notes
from impasto.data.midi.scores import interpolate
from impasto.models.music.commands.drawing import goes
from impasto.models.music.commands.editing import Changes, Timed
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
    inserted: dict[tuple[int, int], list[Timed]] = defaultdict(list)
    homeless: list[tuple[Part, Sequence[Timed]]] = []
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
            inserted[tracks[track].place] += [timed[index] for index in own[chosen]]
    is_named_by_part = model.ensemble.has_parts and plan.mode in ("redo", "continue")
    if len(homeless) == 1 and not is_named_by_part:
        ((part, notes),) = homeless
        homeless = [(part.model_copy(update={"name": TITLES[plan.mode]}), notes)]
    removed, removed_hits = _removed(model, source, plan)
    return Changes(removed, removed_hits, inserted, homeless)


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


def _removed(model: Music, source: Source, plan: Plan) -> list[dict[Struck, list[bool]]]:
    """The fates of the pitched notes, and of the drum hits."""
    fates: list[dict[Struck, list[bool]]] = [defaultdict(list), defaultdict(list)]
    for number, track in enumerate(source.score.tracks):
        notes, onsets = track.notes.numpy(), source.song.onsets_by_track[number]
        gone = goes(model, plan, np.full(len(onsets), number), onsets, notes["pitch"])
        keys = zip(*(notes[name].tolist() for name in ("time", "pitch", "velocity")), strict=True)
        for key, fate in zip(keys, gone.tolist(), strict=True):
            fates[track.is_drums][key].append(fate)
    return fates
