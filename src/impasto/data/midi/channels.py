"""What acts on a MIDI channel as a whole, whichever track it is written on: pedal and bends."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.events import EventTable, Ints

Channel = int
"""A channel from 0, plus 16 times its port."""
_EVERY_CHANNEL = -1

_PEDAL, _DATA_ENTRY, _RESET_CONTROLLERS = 64, 6, 121
_BEND_RANGE, _COARSE_TUNING = (0, 0), (0, 2)
_MAKERS_PARAMETER = (98, 99)  # these choose one in place of a standard parameter
_OF_PITCH = np.array([_DATA_ENTRY, *_MAKERS_PARAMETER, 100, 101, _RESET_CONTROLLERS])
_MASTER_TUNING = re.compile(rb"\xf0.\x7f.\x04\x04.(.)", re.S)


def values_at(
    changes: Mapping[Channel, Sequence[tuple[int, float]]], channels: Ints, times: Ints
) -> NDArray[np.float64]:
    """The value that each channel has at its time, or 0. `changes` are (time, value), in order."""
    found = np.zeros(len(times))
    for channel, rows in changes.items():
        if (own := channels == channel).any():
            since, values = np.array([(0, 0), *rows]).T
            found[own] = values[np.searchsorted(since, times[own], "right") - 1]
    return found


def pedal_moves(tracks: Sequence[EventTable]) -> Ints:
    """Rows of a tick, whether the sustain pedal is down from then on, and its channel."""
    rows = [np.zeros((0, 3), np.int64)]
    for track in tracks:
        is_pedal = track.controllers == _PEDAL
        columns = np.array([track.ticks, is_pedal & (track.second >= 64), track.channels])
        rows.append(columns.T[is_pedal | (track.controllers == _RESET_CONTROLLERS)])
    moves = np.vstack(rows)
    return moves[np.argsort(moves[:, 0], kind="stable")]


def pitch_offsets(tracks: Sequence[EventTable], channels: Ints, ticks: Ints) -> NDArray[np.float64]:
    """How many semitones above its key's pitch a note sounds, on each channel at its tick."""
    offsets: dict[Channel, list[tuple[int, float]]] = defaultdict(list)
    controllers: dict[Channel, dict[object, int]] = defaultdict(dict)
    for tick, channel, message in sorted(_pitch_messages(tracks), key=lambda event: event[0]):
        if message[0] >= 0xF0:
            if match := _MASTER_TUNING.match(message):
                offsets[_EVERY_CHANNEL].append((tick, match[1][0] - 64))
            continue
        own, (number, value) = controllers[channel], message[1:]
        if message[0] >> 4 == 0xE:
            own["bend"] = (value << 7 | number) - 8192
        elif number == _RESET_CONTROLLERS:
            own["bend"] = 0
        elif number in _MAKERS_PARAMETER:
            own[101] = 127
        else:
            own[(own.get(101), own.get(100)) if number == _DATA_ENTRY else number] = value
        bend = own.get("bend", 0) / 8192 * own.get(_BEND_RANGE, 2)
        if (offset := bend + own.get(_COARSE_TUNING, 64) - 64) or channel in offsets:
            offsets[channel].append((tick, offset))
    master = values_at(offsets, np.full_like(channels, _EVERY_CHANNEL), ticks)
    return values_at(offsets, channels, ticks) + master


def _pitch_messages(tracks: Sequence[EventTable]) -> Iterator[tuple[int, Channel, bytes]]:
    for track in tracks:
        wanted = (track.kinds >= 0xE) | (track.controllers == _OF_PITCH[:, None]).any(0)
        events = zip(track.events(wanted), track.channels[wanted].tolist(), strict=True)
        yield from ((tick, channel, message) for (tick, message), channel in events)
