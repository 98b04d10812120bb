"""What acts on a MIDI channel as a whole, whichever track it is written on: pedal and bends."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from impasto.data.midi.events import Event

Channel = tuple[int, int]
"""A port, and a channel of it from 0."""

_PEDAL, _DATA_ENTRY, _RESET_CONTROLLERS = 64, 6, 121
_BEND_RANGE, _COARSE_TUNING = (0, 0), (0, 2)
_MAKERS_PARAMETER = (98, 99)  # these choose one in place of a standard parameter
_MASTER_TUNING = re.compile(rb"\xf0.\x7f.\x04\x04.(.)", re.S)


def port_of(track: Sequence[Event]) -> int:
    """A track names its port before its first note, if at all."""
    for _, message in takewhile(lambda event: event[1][0] >> 4 != 0x9, track):
        if message.startswith(b"\xff\x21"):
            return message[-1]
    return 0


def _messages(tracks: Sequence[Sequence[Event]]) -> Iterator[tuple[int, Channel, bytes]]:
    for track in tracks:
        port = port_of(track)
        for tick, message in track:
            if message[0] >> 4 in (0xB, 0xE) or message[0] == 0xF0:
                yield tick, (port, message[0] & 15), message


class Controls:
    """The sustain pedal and the pitch offset of each channel, over time."""

    def __init__(self, tracks: Sequence[Sequence[Event]]) -> None:
        self.pedal: dict[Channel, list[tuple[int, bool]]] = defaultdict(list)
        """Ticks, each with whether the pedal is down from then on."""
        self._offsets: dict[object, list[tuple[int, float]]] = defaultdict(list)
        controllers: dict[Channel, dict[object, int]] = defaultdict(dict)
        for tick, channel, message in sorted(_messages(tracks), key=lambda event: event[0]):
            own = controllers[channel]
            if message[0] == 0xF0:
                if match := _MASTER_TUNING.match(message):
                    self._offsets["master"].append((tick, match[1][0] - 64))
                continue
            number, value = message[1:]
            if message[0] >> 4 == 0xE:
                own["bend"] = (value << 7 | number) - 8192
            elif number == _PEDAL:
                self.pedal[channel].append((tick, value >= 64))
            elif number == _RESET_CONTROLLERS:
                self.pedal[channel].append((tick, False))
                own["bend"] = 0
            elif number in _MAKERS_PARAMETER:
                own[101] = 127
            else:
                own[(own.get(101), own.get(100)) if number == _DATA_ENTRY else number] = value
            bend = own.get("bend", 0) / 8192 * own.get(_BEND_RANGE, 2)
            if (offset := bend + own.get(_COARSE_TUNING, 64) - 64) or channel in self._offsets:
                self._offsets[channel].append((tick, offset))

    def semitones(self, channel: Channel, tick: int) -> float:
        """How far above its key's pitch a note sounds."""
        total = 0.0
        for changes in (self._offsets.get(channel), self._offsets.get("master")):
            if changes and (place := bisect_right(changes, tick, key=lambda change: change[0])):
                total += changes[place - 1][1]
        return total
