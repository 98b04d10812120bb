"""Keeping new notes audible and in tune on channels whose controllers were written for old ones."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.channels import (
    BANK,
    EXPRESSION,
    LEVELS,
    MASTER_VOLUME,
    PEDAL,
    RESET,
    VOLUME,
    Channel,
    Channels,
    State,
    default_of,
)
from impasto.data.midi.events import (
    SIGNATURE,
    TEMPO,
    Event,
    Ints,
    in_order,
    signature_message,
    tables_of,
)
from impasto.data.midi.metre import Metre
from impasto.data.midi.notes import FileNotes, moments_of

_CONTROLLERS = {State.VOLUME: VOLUME, State.EXPRESSION: EXPRESSION, State.IS_PEDAL_DOWN: PEDAL}
_BANKS = BANK, 32
_FIRST_MODE_MESSAGE = 120
_SILENT = 0.1
"""The `Channels.level` below which nothing is heard: 40 dB under the default."""
_FADED = 0.9
"""The share of its usual value below which a level counts as faded."""
_OUT_OF_TUNE = 0.3
"""Semitones."""


class Continuation(NamedTuple):
    """Where new bars are added to a song, in ticks."""

    last_onset: int
    start: int
    stop: int
    bar: int
    signatures: Sequence[tuple[int, Metre]] = ()
    """The time signatures that the file needs, if it ends with a short bar."""


class Hold(NamedTuple):
    """A value that a channel is to have for a time, whatever the file says."""

    state: State
    channel: Channel
    value: int
    start: int
    stop: float
    track: int
    """Where its messages are written."""


def with_ending_put_off(tracks: Sequence[Sequence[Event]], new: Continuation) -> list[list[Event]]:
    """The tracks with whatever closes the song moved behind the new bars, and a tempo for those."""

    def put_off(tick: int, message: bytes) -> Event:
        if _closes(tick, message, new):
            tick = new.stop + max(0, tick - new.start)
        return tick, message

    result = [[put_off(*event) for event in track] for track in tracks]
    for tick, metre in new.signatures:
        result[_last_with(tracks, SIGNATURE)].append((tick, signature_message(metre)))
    if tempo := _tempo_before_slowing(tracks, new):
        result[_last_with(tracks, TEMPO)].append((new.start, tempo))
    return [in_order(events) for events in result]


def _closes(tick: int, message: bytes, new: Continuation) -> bool:
    """Whether an event belongs to the end of the song, and would spoil the new bars."""
    kind = message[0] >> 4
    if RESET.match(message) or kind == 0xC or (kind == 0xB and message[1] in _BANKS):
        return tick > new.last_onset
    if (kind == 0xB and message[1] >= _FIRST_MODE_MESSAGE) or message.startswith(SIGNATURE):
        return tick >= new.start
    is_setting = 0xB0 <= message[0] <= 0xF0 or message.startswith(TEMPO)
    return is_setting and tick > new.start


def _last_with(tracks: Sequence[Sequence[Event]], prefix: bytes) -> int:
    """The last track that has a message of this kind; or else the first."""
    holders = (n for n, track in enumerate(tracks) for _, m in track if m.startswith(prefix))
    return max(holders, default=0)


def _tempo_before_slowing(tracks: Sequence[Sequence[Event]], new: Continuation) -> bytes | None:
    """The tempo of the last eight bars, if the song has slowed down from it in its last two."""
    tempos = [e for track in tracks for e in track if e[1].startswith(TEMPO) and e[0] <= new.start]
    tempos.sort(key=lambda event: event[0])
    if not tempos or tempos[-1][0] < new.start - 2 * new.bar:
        return None
    ticks = np.linspace(max(tempos[0][0], new.start - 8 * new.bar), new.start, 64)
    places = np.searchsorted([tick for tick, _ in tempos], ticks, "right") - 1
    # A tempo is a quarter's length, with the high byte first.
    usual = sorted(tempos[place][1] for place in places)[len(places) // 2]
    return usual if tempos[-1][1] > usual else None


def holds_to_go_on(
    channels: Channels, channel: Channel, track: int, old: FileNotes, start: int
) -> Iterator[Hold]:
    """Undo what the end of a song leaves on a channel: a fade, a bend, and a pedal that is down."""
    for state in LEVELS:
        usual = _usual(channels, state, channel, old)
        if channels.at(state, channel, start) < _FADED * usual:
            yield Hold(state, channel, usual, start, math.inf, track)
    for state in (State.WHEEL, State.IS_PEDAL_DOWN):
        if channels.at(state, channel, start):
            yield Hold(state, channel, 0, start, math.inf, track)


def holds_to_be_heard(
    channels: Channels, channel: Channel, track: int, old: FileNotes, spans: Ints
) -> Iterator[Hold]:
    """Raise a channel's level for those new notes, (N, 2) in ticks, that would be silent.

    A part that is redone through a closing fade still fades out, as its `old` notes did.
    """
    moments = moments_of(*spans.T)
    is_silent = channels.level(channel, moments).max(0) < _SILENT
    if not is_silent.all():
        last_heard = spans[~is_silent, 0].max()
        old_end = old["end"][old["channel"] == channel].max(initial=0)
        is_fading = (spans[:, 0] > last_heard) & (spans[:, 0] < old_end)
        is_silent &= ~is_fading | (channels.level(channel, np.array(old_end - 1)) >= _SILENT)
    for state in LEVELS:
        usual = _usual(channels, state, channel, old)
        is_low = channels.at(state, channel, moments).min(0) < _FADED * usual
        for start, end in spans[is_silent & is_low].tolist():
            yield Hold(state, channel, usual, start, end, track)


def holds_to_be_in_tune(
    channels: Channels, channel: Channel, track: int, kept: FileNotes, spans: Ints
) -> Iterator[Hold]:
    """Centre the wheel during new notes, (N, 2) in ticks, unless a note that is kept needs it."""
    kept = np.sort(kept[kept["channel"] == channel], order="start")
    kept = kept[_is_bent(channels, channel, kept["start"], kept["end"])]
    latest_ends = np.append(0, np.maximum.accumulate(kept["end"]))
    is_needed = latest_ends[np.searchsorted(kept["start"], spans[:, 1])] > spans[:, 0]
    for start, end in spans[_is_bent(channels, channel, *spans.T) & ~is_needed].tolist():
        yield Hold(State.WHEEL, channel, 0, start, end, track)


def _is_bent(channels: Channels, channel: Channel, starts: Ints, ends: Ints) -> NDArray[np.bool_]:
    ticks = np.vstack([starts, moments_of(starts, ends)])
    return abs(channels.bend(channel, ticks)).max(0) >= _OUT_OF_TUNE


def _usual(channels: Channels, state: State, channel: Channel, notes: FileNotes) -> int:
    """A level at which a channel has played, away from any fade; or else the default."""
    if state is not State.MASTER_VOLUME:
        notes = notes[notes["channel"] == channel]
    values = channels.at(state, channel, (notes["start"] + notes["end"]) // 2)
    default = default_of(state, channel)
    audible = values[values >= _SILENT * default]
    return round(np.quantile(audible, 0.75) if len(audible) else default)


def with_holds(
    tracks: Sequence[Sequence[Event]], channels: Channels, holds: Sequence[Hold]
) -> list[list[Event]]:
    """The tracks with each hold in force, and the file's own value back at its end.

    The file's messages within a hold go. One at its very start stays, and is overruled at once.
    """
    merged = _merged(holds)
    before: dict[int, list[Event]] = defaultdict(list)
    after: dict[int, list[Event]] = defaultdict(list)
    for hold in (hold for group in merged.values() for hold in group):
        after[hold.track].append((hold.start, _message(hold, hold.value)))
        if hold.stop < math.inf:
            value = int(channels.at(hold.state, hold.channel, int(hold.stop)))
            before[hold.track].append((int(hold.stop), _message(hold, value)))

    result = []
    for number, (track, table) in enumerate(zip(tracks, tables_of(tracks), strict=True)):
        events = []
        for (tick, message), channel in zip(track, table.channels.tolist(), strict=True):
            key = _scope(_state_set_by(message), channel)
            in_force = _hold_at(merged.get(key, ()), tick)
            if in_force is None:
                events.append((tick, message))
            elif tick == in_force.start:
                events.append((tick, message))
                if number != in_force.track:
                    events.append((tick, _message(in_force, in_force.value)))
        result.append(in_order([*before[number], *events, *after[number]]))
    return result


def _hold_at(holds: Sequence[Hold], tick: int) -> Hold | None:
    """The one in force at a tick, among holds that are in order and do not overlap."""
    place = bisect_right(holds, tick, key=lambda hold: hold.start)
    return holds[place - 1] if place and tick < holds[place - 1].stop else None


_Scope = tuple[State | None, Channel]


def _scope(state: State | None, channel: Channel) -> _Scope:
    """What a message acts on: one channel, but for a master volume, which a port's all share."""
    return state, channel // 16 * 16 if state is State.MASTER_VOLUME else channel


def _merged(holds: Sequence[Hold]) -> Mapping[_Scope, Sequence[Hold]]:
    merged: dict[_Scope, list[Hold]] = {}
    for hold in sorted(holds, key=lambda hold: hold.start):
        group = merged.setdefault(_scope(hold.state, hold.channel), [])
        if group and hold.start <= group[-1].stop:
            group[-1] = group[-1]._replace(stop=max(group[-1].stop, hold.stop))
        else:
            group.append(hold)
    return merged


def _state_set_by(message: bytes) -> State | None:
    if message[0] >> 4 == 0xE:
        return State.WHEEL
    if message[0] >> 4 == 0xB:
        return next((state for state, n in _CONTROLLERS.items() if n == message[1]), None)
    return State.MASTER_VOLUME if MASTER_VOLUME.match(message) else None


def _message(hold: Hold, value: int) -> bytes:
    if hold.state is State.MASTER_VOLUME:
        return bytes([0xF0, 7, 0x7F, 0x7F, 4, 1, 0, value, 0xF7])
    if hold.state is State.WHEEL:
        high, low = divmod(min(value + 8192, 16383), 128)
        return bytes([0xE0 | hold.channel % 16, low, high])
    return bytes([0xB0 | hold.channel % 16, _CONTROLLERS[hold.state], value])
