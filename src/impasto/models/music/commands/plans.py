"""What `inpaint` is to do to a file: which parts it draws, where, and in place of which notes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError, listed, suggestion
from impasto.data.midi.bars import Bar
from impasto.data.midi.chords import NO_CHORD, bits
from impasto.data.midi.instruments import BASS_PROGRAMS
from impasto.data.midi.keys import key_of
from impasto.data.midi.metre import Metre
from impasto.data.midi.parts import NO_PART
from impasto.data.midi.rolls import ONSET, PART, PITCH, Notes
from impasto.data.midi.songs import Passage
from impasto.data.midi.spec import folded
from impasto.models.music.commands.inputs import Source
from impasto.models.music.ensemble import Ensemble
from impasto.models.music.new_pieces import require_bars

Bars = str | int | Sequence[int] | None
TITLES = {
    "redo": "Redone",
    "continue": "Continued",
    "accompany": "Accompaniment",
    "melody": "New melody",
    "add": "Added",
}
"""The modes, each with the name of its track, if it writes but one."""
USUAL_BARS = 8
_LATEST_BARS = 16


@dataclass(frozen=True)
class Plan:
    """The work on one file."""

    mode: str
    passages: Sequence[Passage]
    wanted: NDArray[np.bool_]
    """The steps to draw in. They may go on beyond the song."""
    plays: dict[int, NDArray[np.int8]]
    """For each part to draw, at each step: 1 if it must play in that bar, -1 if not, else 0."""
    replaced: Sequence[int] = ()
    """The tracks whose notes go, where those begin in the wanted steps."""
    homes: Sequence[int] = ()
    """The tracks that take their parts' new notes. Any other part gets a new track."""
    registers: dict[int, range] = field(default_factory=dict)
    """The pitches of a part of which only some tracks are redone."""
    side: Literal["above", "below"] | None = None
    """Where the new notes must lie, against those that stay."""
    classes: int | None = None
    """The pitch classes of the key to go on in."""


def checked_mode(mode: str | None, bars: Bars, tracks: Sequence[str], accompanies: bool) -> str:
    """The mode of `inpaint`, once it is known to suit the other options and the model."""
    if mode in (None, "redo") and bars is None and not tracks:
        raise UserError(
            "Say what to do: --bars 3-4 redoes those, and --track Bass that part; or give --mode "
            "continue, accompany, melody or add."
        )
    if mode is not None and mode not in TITLES:
        raise UserError(
            f"There is no mode {mode!r}.{suggestion(mode, TITLES)} Choose from {', '.join(TITLES)}."
        )
    if mode == "melody" and accompanies:
        raise UserError(
            "This model only accompanies, so it cannot write a melody. Train one without melody in "
            "its condition."
        )
    if mode == "continue":
        _count(bars)
    elif bars is not None:
        parse_bars(bars)
    return mode or "redo"


def parse_bars(bars: str | int | Sequence[int]) -> list[range]:
    """Bars such as 3-4,7, which count from 1 as in a sequencer, as ranges that count from 0."""
    text = ",".join(map(str, bars)) if isinstance(bars, list | tuple | range) else str(bars)
    words = re.sub(r"\s*(?:-|–|\.\.)\s*", "-", text).replace(",", " ").split()  # noqa: RUF001
    matches = [re.fullmatch(r"([1-9][0-9]{0,5})(?:-([0-9]{1,6}))?", word) for word in words]
    ranges = [range(int(m[1]) - 1, int(m[2] or m[1])) if m else range(0) for m in matches]
    if not ranges or not all(ranges):
        raise UserError(f"Cannot read {text!r} as bars. Count from 1, as in 5, 3-4 or 1-2,7.")
    return ranges


def _count(bars: Bars) -> int:
    """The number of bars to continue by."""
    text = str(USUAL_BARS if bars is None else bars)
    if not re.fullmatch(r"\s*[0-9]{1,6}\s*", text):
        raise UserError(f"To continue, --bars takes how many to add, such as 16, not {text!r}.")
    require_bars(int(text))
    return int(text)


def plan_for(
    source: Source,
    ensemble: Ensemble,
    mode: str,
    bars: Bars,
    names: Sequence[str],
    programs: Mapping[int, int],
) -> Plan:
    """Plan the work on a file. `names` are those of --track, and `programs` of --instrument."""
    parts, tracks = _named(source, ensemble, names)
    if mode == "continue":
        return _continuing(source, ensemble, _count(bars), parts, tracks)
    wanted = _wanted_steps(source, None if bars is None else parse_bars(bars))
    # A part that is asked for plays in the bars that are named; or else wherever any other does.
    anywhere = wanted if bars is not None else wanted & _played(source, range(len(source.parts)))
    if mode != "redo":
        parts = parts or _parts_to_add(source, ensemble, mode, programs)
        plan = Plan(mode, source.passages, wanted, dict.fromkeys(parts, anywhere.astype(np.int8)))
        if mode != "add" and len(parts) == 1 and parts[0] in ensemble.pitched:
            plan = replace(plan, side="above" if mode == "melody" else "below")
        return plan

    if not names:
        tracks = [t for t, part in enumerate(source.parts) if part in ensemble.pitched]
        parts = sorted(set(source.parts[tracks].tolist())) or [ensemble.main]
    plays = {}
    for part in parts:
        played = wanted & _played(source, [t for t in tracks if source.parts[t] == part])
        if not names:
            if played.any():
                plays[part] = played
        elif bars is None and played.any():  # a whole part that is redone keeps its rests
            plays[part] = np.where(played, 1, -1)
        else:
            plays[part] = anywhere
    plays = plays or dict.fromkeys(parts, anywhere)
    return Plan(
        mode,
        source.passages,
        wanted,
        {part: steps.astype(np.int8) for part, steps in plays.items()},
        replaced=tracks,
        homes=tracks if ensemble.learned_parts or names else [],
        registers=_registers(source, ensemble, names),
    )


def _parts_to_add(
    source: Source, ensemble: Ensemble, mode: str, programs: Mapping[int, int]
) -> list[int]:
    """The parts that a mode adds to a file, where --track names none."""
    if mode == "melody":
        return [ensemble.lead]
    parts = []
    if all(programs.get(n) in BASS_PROGRAMS for n in ensemble.pitched):
        # One bass line is meant, and not a band of basses.
        parts = [n for n in ensemble.pitched if ensemble.parts[n].role == "bass"][-1:]
    elif mode == "accompany":
        parts = sorted(set(range(len(ensemble.parts))) - {*source.parts.tolist(), ensemble.lead})
    return parts or [ensemble.main]


def _named(source: Source, ensemble: Ensemble, names: Sequence[str]) -> tuple[list[int], list[int]]:
    """The parts and the tracks that `--track` means: the model's parts, or the file's tracks."""
    parts, tracks = set(), set()
    for name in names:
        part = ensemble.find(name)
        if part is not None:
            parts.add(part)
            tracks.update(np.flatnonzero(source.parts == part).tolist())
        elif called := _tracks_called(source, name):
            parts.update(source.parts[called].tolist())
            tracks.update(called)
        else:
            titles = list(dict.fromkeys(filter(None, (v.names[0] for v in source.song.voices))))
            raise UserError(
                f"{ensemble.lacks(name)} Or name a track of {source.path}: "
                f"{listed(titles, 12) or 'none has a name'}."
            )
        if NO_PART in parts:
            raise UserError(f"This model has not learned to play such a track as {name!r}.")
    return sorted(parts), sorted(tracks)


def _tracks_called(source: Source, name: str) -> list[int]:
    voices = enumerate(source.song.voices)
    return [n for n, voice in voices if name and folded(name) in map(folded, voice.names)]


def _registers(source: Source, ensemble: Ensemble, names: Sequence[str]) -> dict[int, range]:
    """A track that is named for itself is redone in its own range, whatever its part may span."""
    tracks = [
        t for name in names if ensemble.find(name) is None for t in _tracks_called(source, name)
    ]
    notes = source.by_part(source.song.notes[np.isin(source.song.notes[:, PART], tracks)])
    pitches = {part: notes[notes[:, PART] == part, PITCH] for part in set(notes[:, PART].tolist())}
    return {part: range(keys.min() - 2, keys.max() + 3) for part, keys in pitches.items()}


def _played(source: Source, tracks: Sequence[int]) -> NDArray[np.bool_]:
    """For each step, whether a note of these tracks begins in its bar."""
    song = source.song
    onsets = song.notes[np.isin(song.notes[:, PART], tracks), ONSET]
    lines = [*(bar.start for bar in song.bars), song.steps]
    has_onset = np.diff(np.searchsorted(onsets, lines)) > 0
    return np.pad(has_onset.repeat(np.diff(lines)), (lines[0], 0))


def _wanted_steps(source: Source, chosen: Sequence[range] | None) -> NDArray[np.bool_]:
    """For each step, whether it is in the `chosen` bars; by default, those are all."""
    song, file = source.song, source.path
    usable = {p.first + number: bar for p in source.passages for number, bar in enumerate(p.bars)}
    last = max((bars[-1] for bars in chosen or ()), default=0)
    if last >= len(song.bars):
        raise UserError(
            f"{file} has no bar {last + 1}. Choose among 1 to {len(song.bars)}; or add bars, with "
            "--mode continue."
        )
    numbers = list(usable) if chosen is None else [number for bars in chosen for number in bars]
    played = np.searchsorted([bar.start for bar in song.bars], song.notes[:, ONSET], "right") - 1
    asked = np.unique(played).tolist() if chosen is None else numbers
    if others := [number for number in asked if number not in usable]:
        raise UserError(
            f"In {file}, bars {_in_ranges(others)} are in another metre than this model's. Choose "
            f"among --bars {_in_ranges(list(usable))}; or train a model with that data.metre."
        )
    wanted = np.zeros(song.steps, bool)
    for number in numbers:
        wanted[usable[number].start : usable[number].stop] = True
    return wanted


def _in_ranges(numbers: Sequence[int]) -> str:
    """Write the numbers of bars, which count from 0, as --bars takes them."""
    counted = np.unique(numbers) + 1
    runs = np.split(counted, np.flatnonzero(np.diff(counted) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _last_passage(source: Source, last: int) -> Passage:
    """The passage of the song's `last` onset. A bar of 2/4 that is left over begins one of 4/4."""
    before = [passage for passage in source.passages if passage.steps.start <= last]
    if before and last in before[-1].steps:
        if not before[-1].is_odd:
            return before[-1]
        is_half = before[-1].bars[0].metre == Metre(2, 4) and before[-1].metre.steps == 16
        if is_half and len(before) > 1 and not before[-2].is_odd:
            return before[-2]
    raise UserError(
        f"{source.path} ends in a metre that this model does not know. Cut those bars off."
    )


def _continuing(
    source: Source, ensemble: Ensemble, count: int, parts: list[int], tracks: list[int]
) -> Plan:
    """Plan `count` bars after the last onset's, with the parts that have played of late."""
    song = source.song
    last = int(song.notes[-1, ONSET])
    passage = _last_passage(source, last)
    first, bar = passage.steps.start, int(passage.metre.steps)
    start = first + ((last - first) // bar + 1) * bar
    stop = start + count * bar
    bars = [Bar(step, bar, passage.metre) for step in range(first, stop, bar)]
    latest = song.notes[song.notes[:, ONSET] >= start - _LATEST_BARS * bar]
    notes = source.by_part(latest)
    wanted = np.zeros(max(stop, song.steps), bool)
    wanted[start:stop] = True

    # Parts that are asked for, or have just played, go on. Others come back when the model likes.
    going = parts or notes[notes[:, ONSET] >= start - 2 * bar, PART].tolist()
    parts = parts or sorted(set(notes[:, PART].tolist())) or [ensemble.main]
    plays = {part: wanted.astype(np.int8) * (part in going) for part in parts}
    homes = tracks or [t for t, part in enumerate(source.parts) if part in parts]
    pitched = latest[[not song.voices[track].is_drums for track in latest[:, PART]]]
    classes = None
    if len(pitched):
        classes = key_of(pitched, np.array([NO_CHORD])).classes | bits(pitched[:, PITCH].tolist())
    passages = [passage._replace(bars=bars)]
    return Plan("continue", passages, wanted, plays, homes=homes, classes=classes)


def is_replaced(
    plan: Plan, drawable: range, tracks: Notes, onsets: Notes, pitches: Notes
) -> NDArray[np.bool_]:
    """Which notes go: those of the plan's tracks and steps whose pitch the model could draw."""
    return np.isin(tracks, plan.replaced) & plan.wanted[onsets] & np.isin(pitches, drawable)
