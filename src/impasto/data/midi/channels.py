"""The state of each MIDI channel over time, whichever track its messages are written on."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.events import EventTable, Ints

Channel = int
"""A channel from 0, plus 16 times its port."""
DRUMS = 9

BANK, VOLUME, EXPRESSION, PEDAL = 0, 7, 11, 64
_DATA_ENTRY, _RESET_CONTROLLERS = 6, 121
_MAKERS_PARAMETER = (98, 99)  # these choose one in place of a standard parameter
_PARAMETER_LOW, _PARAMETER_HIGH = 100, 101
_PARAMETERS = *_MAKERS_PARAMETER, _PARAMETER_LOW, _PARAMETER_HIGH, _DATA_ENTRY
_CONTROLLERS = np.array([BANK, VOLUME, EXPRESSION, PEDAL, _RESET_CONTROLLERS, *_PARAMETERS])

RESET = re.compile(
    rb"\xf0.(?:\x7e.\x09[\1\3]|\x41.\x42\x12\x40\0\x7f|(?P<xg>\x43.\x4c\0\0\x7e))", re.S
)
"""The resets of General MIDI, GS and XG, which bring a port's channels back to their defaults."""
MASTER_VOLUME = re.compile(
    rb"\xf0.(?:\x7f.\x04\x01.|\x41.\x42\x12\x40\0\x04|\x43.\x4c\0\0\x04)(.)", re.S
)
_MASTER_TUNING = re.compile(rb"\xf0.\x7f.\x04\x04.(.)", re.S)
_GS_PART = re.compile(rb"\xf0.\x41.\x42\x12\x40([\x10-\x1f])\x15(.)", re.S)
_XG_PART = re.compile(rb"\xf0.\x43.\x4c\x08([\0-\x0f])\x07(.)", re.S)
_GS_CHANNELS = (DRUMS, *range(9), *range(10, 16))  # Roland numbers the drum part first
_GM2_KITS, _GM2_INSTRUMENTS, _XG_KITS, _XG_EFFECTS = 120, 121, (126, 127), 64


class State(Enum):
    """One thing that a synthesizer remembers of a channel."""

    PROGRAM = auto()
    IS_KIT = auto()
    IS_EFFECTS_BANK = auto()
    VOLUME = auto()
    EXPRESSION = auto()
    MASTER_VOLUME = auto()
    IS_PEDAL_DOWN = auto()
    WHEEL = auto()
    """The pitch wheel, from -8192 to 8191."""
    WHEEL_RANGE = auto()
    """In semitones, as are the tunings."""
    FINE_TUNING = auto()
    COARSE_TUNING = auto()
    MASTER_TUNING = auto()


_DEFAULTS = {
    State.VOLUME: 100,
    State.EXPRESSION: 127,
    State.MASTER_VOLUME: 127,
    State.WHEEL_RANGE: 2,
}
LEVELS = State.VOLUME, State.EXPRESSION, State.MASTER_VOLUME
_TUNINGS = State.FINE_TUNING, State.COARSE_TUNING, State.MASTER_TUNING


def default_of(state: State, channel: Channel) -> float:
    if state is State.IS_KIT:
        return channel % 16 == DRUMS
    return _DEFAULTS.get(state, 0)


class Channels:
    """Follows the messages of all tracks in order of time, as a synthesizer does."""

    def __init__(self, tracks: Sequence[EventTable]) -> None:
        self._changes: dict[tuple[State, Channel], list[tuple[int, float]]] = defaultdict(list)
        self._histories: dict[tuple[State, Channel], NDArray[np.float64]] = {}
        self._parameters: dict[tuple[Channel, int], int] = {}
        self._xg_ports: set[int] = set()
        for tick, channel, message in sorted(_messages(tracks), key=lambda event: event[0]):
            if message[0] == 0xF0:
                self._follow_sysex(tick, channel // 16, message)
            elif message[0] >> 4 == 0xB:
                self._follow_controller(tick, channel, message[1], min(127, message[2]))
            elif message[0] >> 4 == 0xC:
                self._changes[State.PROGRAM, channel].append((tick, min(127, message[1])))
            else:
                self._set(tick, channel, State.WHEEL, (message[2] << 7 | message[1]) - 8192)

    def history(self, state: State, channel: Channel) -> NDArray[np.float64]:
        """Rows of a tick, and the value from then on. The first is the default, at tick -1."""
        key = state, int(channel)
        if key not in self._histories:
            rows = [(-1, default_of(*key)), *self._changes.get(key, ())]
            self._histories[key] = np.array(rows, float)
        return self._histories[key]

    def at(self, state: State, channel: Channel, ticks: Ints | int) -> NDArray[np.float64]:
        """A channel's values at these ticks, after all the messages of each tick."""
        since, values = self.history(state, channel).T
        return values[np.searchsorted(since, ticks, "right") - 1]

    def bend(self, channel: Channel, ticks: Ints) -> NDArray[np.float64]:
        """The semitones by which the wheel raises a channel's notes."""
        wheel = self.at(State.WHEEL, channel, ticks) / 8192
        return wheel * self.at(State.WHEEL_RANGE, channel, ticks)

    def tuning(self, channel: Channel, ticks: Ints) -> NDArray[np.float64]:
        """How many semitones above its key's pitch a note sounds, by the wheel and all tunings."""
        return self.bend(channel, ticks) + sum(self.at(state, channel, ticks) for state in _TUNINGS)

    def level(self, channel: Channel, ticks: Ints) -> NDArray[np.float64]:
        """The product of volume, expression and master volume, which is 1 at their defaults."""
        shares = [self.at(state, channel, ticks) / default_of(state, channel) for state in LEVELS]
        return np.prod(shares, axis=0)

    def _set(self, tick: int, channel: Channel, state: State, value: float) -> None:
        changes = self._changes[state, channel]
        latest = changes[-1][1] if changes else default_of(state, channel)
        if value != latest:
            changes.append((tick, value))

    def _follow_controller(self, tick: int, channel: Channel, number: int, value: int) -> None:
        if number == VOLUME:
            self._set(tick, channel, State.VOLUME, value)
        elif number == EXPRESSION:
            self._set(tick, channel, State.EXPRESSION, value)
        elif number == PEDAL:
            self._set(tick, channel, State.IS_PEDAL_DOWN, value >= 64)
        elif number == BANK:
            self._follow_bank(tick, channel, value)
        elif number == _RESET_CONTROLLERS:
            for state in (State.EXPRESSION, State.IS_PEDAL_DOWN, State.WHEEL):
                self._set(tick, channel, state, default_of(state, channel))
        elif number in _MAKERS_PARAMETER:
            self._parameters[channel, _PARAMETER_HIGH] = 127
        elif number != _DATA_ENTRY:
            self._parameters[channel, number] = value
        elif self._parameters.get((channel, _PARAMETER_HIGH)) == 0:
            parameter = self._parameters.get((channel, _PARAMETER_LOW))
            if parameter == 0:
                self._set(tick, channel, State.WHEEL_RANGE, value)
            elif parameter == 1:
                self._set(tick, channel, State.FINE_TUNING, value / 64 - 1)
            elif parameter == 2:
                self._set(tick, channel, State.COARSE_TUNING, value - 64)

    def _follow_bank(self, tick: int, channel: Channel, bank: int) -> None:
        # Outside XG, bank 127 has pitched sounds. Many files give their drums bank 0.
        is_xg = channel // 16 in self._xg_ports
        self._set(tick, channel, State.IS_EFFECTS_BANK, is_xg and bank == _XG_EFFECTS)
        if bank in (_GM2_KITS, _GM2_INSTRUMENTS) or (is_xg and channel % 16 != DRUMS):
            self._set(tick, channel, State.IS_KIT, bank in (_GM2_KITS, *_XG_KITS))

    def _follow_sysex(self, tick: int, port: int, message: bytes) -> None:
        channels = range(16 * port, 16 * port + 16)
        if match := RESET.match(message):
            if match["xg"]:
                self._xg_ports.add(port)
            else:
                self._xg_ports.discard(port)
            for channel in channels:
                for state in State:
                    self._set(tick, channel, state, default_of(state, channel))
        elif match := MASTER_VOLUME.match(message):
            for channel in channels:
                self._set(tick, channel, State.MASTER_VOLUME, min(127, match[1][0]))
        elif match := _MASTER_TUNING.match(message):
            for channel in channels:
                self._set(tick, channel, State.MASTER_TUNING, match[1][0] - 64)
        elif match := _GS_PART.match(message):
            channel = channels[_GS_CHANNELS[match[1][0] & 15]]
            self._set(tick, channel, State.IS_KIT, match[2] != b"\0")
        elif match := _XG_PART.match(message):
            self._set(tick, channels[match[1][0]], State.IS_KIT, match[2] != b"\0")


def _messages(tracks: Sequence[EventTable]) -> Iterator[tuple[int, Channel, bytes]]:
    for track in tracks:
        wanted = (track.kinds == 0xC) | (track.kinds == 0xE) | (track.statuses == 0xF0)
        wanted |= (track.controllers == _CONTROLLERS[:, None]).any(0)
        events = zip(track.events(wanted), track.channels[wanted].tolist(), strict=True)
        yield from ((tick, channel, message) for (tick, message), channel in events)
