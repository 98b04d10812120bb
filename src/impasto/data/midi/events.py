"""A MIDI file's raw events, for what symusic drops: channels, SysEx and unpaired notes."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Event = tuple[int, bytes]
"""Its tick, and the message with its status byte."""

END = b"\xff\x2f\x00"
_PORT, _DEVICE = b"\xff\x21", b"\xff\x09"
# Events with two data bytes: notes, controllers and bends. Each has exactly three bytes under 128.
_RUN = re.compile(rb"(?:[\x80-\xff]{0,3}[\0-\x7f][\x80-\xbf\xe0-\xef]?[\0-\x7f]{2}){1,4096}")


class EventTable:
    """A track's events as columns, as an object for each note would take long to make.

    `devices` numbers the ports that the file's tracks call by name, and gains this track's.
    Raises `IndexError` if the track ends in the middle of an event.
    """

    def __init__(self, body: bytes, devices: dict[bytes, int]) -> None:
        self._body, self._ends = body, _event_ends(body)
        data = np.frombuffer(body + b"\0\0", np.uint8).astype(np.int16)
        delays, heads = _read_numbers(data, np.append(0, self._ends)[:-1])
        self.ticks, written = delays.cumsum(), data[heads]
        # An event without a status byte has that of the latest channel message.
        is_channel, has_status = (written >= 0x80) & (written < 0xF0), written >= 0x80
        running = np.append(0, written[is_channel])[is_channel.cumsum()]
        self.statuses, self._starts = np.where(has_status, written, running), heads + has_status
        self.kinds = self.statuses >> 4
        self.first, self.second = (np.minimum(data[self._starts + n], 127) for n in (0, 1))
        """The data bytes. Of a note, they are its pitch and its velocity."""
        self.controllers = np.where(self.kinds == 0xB, self.first, -1)
        self.metas = self.events(self.statuses == 0xFF)
        self.channels = 16 * self._ports(devices) + (self.statuses & 15)
        """From 0, plus 16 times the port."""

    def _ports(self, devices: dict[bytes, int]) -> Ints:
        """Each event's port. One that is named before the first note holds from the start."""
        metas = zip(np.flatnonzero(self.statuses == 0xFF).tolist(), self.metas, strict=True)
        numbered, named = {}, {}
        for place, (_, message) in metas:
            if message.startswith(_PORT):
                numbered[place] = message[-1]
            elif message.startswith(_DEVICE):
                named[place] = devices.setdefault(meta_data(message), len(devices))
        changes = numbered or named
        if not changes:
            return np.zeros_like(self.ticks)
        places, ports = list(changes), list(changes.values())
        opening = 0 if (self.kinds[: places[0]] == 0x9).any() else ports[0]
        latest = np.searchsorted(places, np.arange(len(self.ticks)), "right")
        return np.array([opening, *ports])[latest]

    def events(self, where: NDArray[np.bool_] | slice = slice(None)) -> list[Event]:
        columns = self.ticks, self.statuses, self._starts, self._ends
        rows = zip(*(column[where].tolist() for column in columns), strict=True)
        return [(tick, bytes([status]) + self._body[at:end]) for tick, status, at, end in rows]


def read_tables(content: bytes) -> list[EventTable]:
    devices: dict[bytes, int] = {}
    return [EventTable(body, devices) for body in _bodies(content)]


def tables_of(tracks: Sequence[Sequence[Event]]) -> list[EventTable]:
    devices: dict[bytes, int] = {}
    return [EventTable(encode(track), devices) for track in tracks]


def read_tracks(content: bytes) -> list[list[Event]]:
    """The events of each track. Raises `IndexError` if one ends in the middle of an event."""
    return [table.events() for table in read_tables(content)]


def write_tracks(tracks: Sequence[Sequence[Event]], like: bytes) -> bytes:
    """A file of type 1, with the resolution of the file `like`."""
    header = b"MThd\0\0\0\6\0\1" + len(tracks).to_bytes(2) + like[12:14]
    return header + b"".join(b"MTrk" + len(own).to_bytes(4) + own for own in map(encode, tracks))


def meta_data(message: bytes) -> bytes:
    """What follows the type and the length of a meta event."""
    return message[_read_number(message, 2)[1] :]


def _bodies(content: bytes) -> Iterator[bytes]:
    start = 0
    while start + 8 <= len(content):
        end = start + 8 + int.from_bytes(content[start + 4 : start + 8])
        if content[start : start + 4] == b"MTrk":
            yield content[start + 8 : end]
        start = end


def _event_ends(body: bytes) -> Ints:
    """The position after each event. Python steps only through those outside a `_RUN`."""
    ends, runs = [], bytearray(body)
    at, data_bytes = 0, 2
    while at < len(body):
        if data_bytes == 2 and (run := _RUN.match(body, at)):
            at = run.end()
            continue
        head = _read_number(body, at)[1]
        if (status := body[head]) < 0x80:
            end = head + data_bytes
        elif status < 0xF0:
            data_bytes = 1 if 0xC0 <= status < 0xE0 else 2
            end = head + 1 + data_bytes
        elif status in (0xFF, 0xF0, 0xF7):
            length, end = _read_number(body, head + 1 + (status == 0xFF))
            end += length
        else:
            end = head + 1 + {0xF1: 1, 0xF2: 2, 0xF3: 1}.get(status, 0)
        if end > len(body):
            raise IndexError
        runs[at:end] = b"\xff" * (end - at)
        ends.append(at := end)
        if body[head:end] == END:
            break
    in_runs = np.flatnonzero(np.frombuffer(runs, np.uint8)[:at] < 0x80)[2::3] + 1
    return np.sort(np.append(in_runs, np.array(ends, np.int64)))


def encode(track: Sequence[Event]) -> bytes:
    """The body of a track's chunk."""
    pairs = pairwise([(0, b""), *track])
    return b"".join(number(tick - before) + message for (before, _), (tick, message) in pairs)


def _read_number(body: bytes, at: int) -> tuple[int, int]:
    """A variable-length quantity, and the position after it."""
    value, last = 0, at + 4
    while body[at] & 0x80:
        if at == last:  # the format allows four bytes
            raise IndexError
        value, at = value << 7 | body[at] & 0x7F, at + 1
    return value << 7 | body[at], at + 1


def _read_numbers(data: NDArray[np.int16], places: Ints) -> tuple[Ints, Ints]:
    """`_read_number` at many places."""
    values, places = np.zeros_like(places), places.copy()
    unfinished = np.arange(len(places))
    while len(unfinished):
        digits = data[places[unfinished]]
        values[unfinished] = values[unfinished] << 7 | digits & 0x7F
        places[unfinished] += 1
        unfinished = unfinished[digits >= 0x80]
    return values, places


def number(value: int) -> bytes:
    shifts = range(7 * ((value.bit_length() - 1) // 7), 0, -7)
    return bytes([*(value >> shift & 0x7F | 0x80 for shift in shifts), value & 0x7F])
