"""Reading and writing the events of a MIDI file. All other modules get theirs from here.

Libraries that give notes drop channels, ports, SysEx and unpaired notes, which an edit must keep.
Those that give each event as an object are too slow for a corpus.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.metre import Metre
from impasto.io.text_files import decode_name

Ints = NDArray[np.int64]
Event = tuple[int, bytes]
"""Its tick, and the message with its status byte."""

END = b"\xff\x2f\x00"
TEMPO, SIGNATURE, KEY, MARKER = b"\xff\x51", b"\xff\x58", b"\xff\x59", b"\xff\x06"
_TEXT, _NAME, _PORT, _DEVICE = b"\xff\x01", b"\xff\x03", b"\xff\x21", b"\xff\x09"
# Events with two data bytes: notes, controllers and bends. Each has exactly three bytes under 128.
_RUN = re.compile(rb"(?:[\x80-\xff]{0,3}[\0-\x7f][\x80-\xbf\xe0-\xef]?[\0-\x7f]{2}){1,4096}")


class TimedNote(NamedTuple):
    """A note, in ticks."""

    start: int
    end: int
    pitch: int
    velocity: int


class EventTable:
    """A track's events as columns, as an object for each note would take long to make.

    `devices` numbers the ports that the file's tracks call by name, and gains this track's.
    Raises `IndexError` if the track ends in the middle of an event.
    """

    def __init__(self, body: bytes, devices: dict[bytes, int]) -> None:
        self._body, self._ends = body, _event_ends(body)
        data = np.frombuffer(body + b"\0\0", np.uint8).astype(np.int16)
        delays, heads = _read_numbers(data, np.append(0, self._ends)[:-1])
        self.ticks = delays.cumsum()
        written = data[heads]
        # An event without a status byte has that of the latest channel message.
        has_status = written >= 0x80
        is_channel = has_status & (written < 0xF0)
        running = np.append(0, written[is_channel])[is_channel.cumsum()]
        self.statuses = np.where(has_status, written, running)
        self._starts = heads + has_status
        self.kinds = self.statuses >> 4
        self.first, self.second = (np.minimum(data[self._starts + n], 127) for n in (0, 1))
        """The data bytes. Of a note, they are its pitch and its velocity."""
        self.controllers = np.where(self.kinds == 0xB, self.first, -1)
        self.metas = self.events(self.statuses == 0xFF)
        self.channels = 16 * self._ports(devices) + (self.statuses & 15)
        """From 0, plus 16 times the port."""

    def names(self) -> list[str]:
        """The track's name in each encoding that it may be in, the likeliest first."""
        titles = [meta_data(message) for _, message in self.metas if message.startswith(_NAME)]
        return decode_name(titles[-1].strip(b"\0 \t\r\n")) if titles else [""]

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
    """The tracks of a file. Raises `IndexError` if one ends in the middle of an event."""
    devices: dict[bytes, int] = {}
    return [EventTable(body, devices) for body in _bodies(content)]


def tables_of(tracks: Sequence[Sequence[Event]]) -> list[EventTable]:
    devices: dict[bytes, int] = {}
    return [EventTable(_encode(track), devices) for track in tracks]


def read_tracks(content: bytes) -> list[list[Event]]:
    """The events of each track. Raises `IndexError` if one ends in the middle of an event."""
    return [table.events() for table in read_tables(content)]


def write_tracks(tracks: Sequence[Sequence[Event]], ticks_per_quarter: int) -> bytes:
    """The bytes of a MIDI file of type 1."""
    header = b"MThd\0\0\0\6\0\1" + len(tracks).to_bytes(2) + ticks_per_quarter.to_bytes(2)
    chunks = (b"MTrk" + len(body).to_bytes(4) + body for body in map(_encode, tracks))
    return header + b"".join(chunks)


def in_order(events: Sequence[Event]) -> list[Event]:
    """A track's events by time, with its end after all of them."""
    last = max((tick for tick, _ in events), default=0)
    others = [event for event in events if event[1] != END]
    return [*sorted(others, key=lambda event: event[0]), (last, END)]


def with_notes(track: Sequence[Event], notes: Iterable[TimedNote], channel: int) -> list[Event]:
    """A track with more notes. At one tick, they end before its events, and begin after them."""
    offs, ons = [], []
    for start, end, pitch, velocity in notes:
        if end > start:
            ons.append((start, bytes([0x90 | channel, pitch, velocity])))
            offs.append((end, bytes([0x80 | channel, pitch, velocity])))
    return in_order([*offs, *track, *ons])


def name_message(name: str) -> bytes:
    return _meta(_NAME, name.encode())


def tempo_message(quarters_per_minute: float) -> bytes:
    return _meta(TEMPO, round(60e6 / quarters_per_minute).to_bytes(3))


def signature_message(metre: Metre) -> bytes:
    return _meta(SIGNATURE, bytes([metre.upper, metre.lower.bit_length() - 1, 24, 8]))


def key_message(sharps: int, *, is_minor: bool) -> bytes:
    return _meta(KEY, bytes([sharps % 256, is_minor]))


def text_message(text: str) -> bytes:
    return _meta(_TEXT, text.encode())


def marker_message(text: str) -> bytes:
    return _meta(MARKER, text.encode())


def _meta(kind: bytes, data: bytes) -> bytes:
    return kind + _encode_number(len(data)) + data


def meta_data(message: bytes) -> bytes:
    """What follows the type and the length of a meta event."""
    return message[_read_number(message, 2)[1] :]


def _bodies(content: bytes) -> Iterator[bytes]:
    start = 0
    while start + 8 <= len(content):
        end = start + 8 + int.from_bytes(content[start + 4 : start + 8])
        if content[start : start + 4] == b"MTrk":
            if end > len(content):
                raise IndexError
            yield content[start + 8 : end]
        start = end


def _event_ends(body: bytes) -> Ints:
    """The position after each event. Python steps only through those outside a `_RUN`."""
    ends = []
    runs = bytearray(body)  # all events outside runs are blanked with 0xFF
    at, data_bytes = 0, 2
    while at < len(body):
        if data_bytes == 2 and (run := _RUN.match(body, at)):
            at = run.end()
            continue
        head = _read_number(body, at)[1]
        status = body[head]
        if status < 0x80:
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
        ends.append(end)
        at = end
        if body[head:end] == END:
            break
    in_runs = np.flatnonzero(np.frombuffer(runs, np.uint8)[:at] < 0x80)[2::3] + 1
    return np.sort(np.append(in_runs, np.array(ends, np.int64)))


def _encode(track: Sequence[Event]) -> bytes:
    """The body of a track's chunk."""
    body, previous = bytearray(), 0
    for tick, message in track:
        body += _encode_number(tick - previous) + message
        previous = tick
    return bytes(body)


def _read_number(body: bytes, at: int) -> tuple[int, int]:
    """A variable-length quantity, and the position after it."""
    value, last = 0, at + 4
    while body[at] & 0x80:
        if at == last:  # the format allows four bytes
            raise IndexError
        value, at = value << 7 | body[at] & 0x7F, at + 1
    return value << 7 | body[at], at + 1


def _read_numbers(data: NDArray[np.int16], places: Ints) -> tuple[Ints, Ints]:
    """The variable-length quantities at many places, and the position after each."""
    values, places = np.zeros_like(places), places.copy()
    unfinished = np.arange(len(places))
    while len(unfinished):
        digits = data[places[unfinished]]
        values[unfinished] = values[unfinished] << 7 | digits & 0x7F
        places[unfinished] += 1
        unfinished = unfinished[digits >= 0x80]
    return values, places


def _encode_number(value: int) -> bytes:
    """A variable-length quantity."""
    shifts = range(7 * ((value.bit_length() - 1) // 7), 0, -7)
    return bytes([*(value >> shift & 0x7F | 0x80 for shift in shifts), value & 0x7F])
