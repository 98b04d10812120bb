"""A MIDI file's raw events, for what symusic drops: channels, SysEx and unpaired notes."""

from collections.abc import Iterator, Sequence

Event = tuple[int, bytes]
"""Its tick, and the message with its status byte."""

END = b"\xff\x2f\x00"


def read_tracks(content: bytes) -> list[list[Event]]:
    """The events of each track. Raises `IndexError` if one ends in the middle of an event."""
    return [list(_events(body)) for body in _bodies(content)]


def write_tracks(tracks: Sequence[Sequence[Event]], like: bytes) -> bytes:
    """A file of type 1, with the resolution of the file `like`."""
    header = b"MThd\0\0\0\6\0\1" + len(tracks).to_bytes(2) + like[12:14]
    return header + b"".join(map(_chunk, tracks))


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


def _events(body: bytes) -> Iterator[Event]:
    at = tick = running = 0
    while at < len(body):
        delta, at = _read_number(body, at)
        tick, status = tick + delta, body[at] if body[at] & 0x80 else running
        at += body[at] >> 7
        if status in (0xFF, 0xF0, 0xF7):
            length, end = _read_number(body, at + (status == 0xFF))
            end += length
        elif status > 0xF0:
            end = at + {0xF1: 1, 0xF2: 2, 0xF3: 1}.get(status, 0)
        else:
            running, end = status, at + (1 if 0xC0 <= status < 0xE0 else 2)
        if end > len(body):
            raise IndexError
        yield tick, (message := bytes([status]) + body[at:end])
        at = len(body) if message == END else end


def _chunk(track: Sequence[Event]) -> bytes:
    befores = [0, *(tick for tick, _ in track)]
    pairs = zip(track, befores, strict=False)
    body = b"".join(number(tick - before) + message for (tick, message), before in pairs)
    return b"MTrk" + len(body).to_bytes(4) + body


def _read_number(body: bytes, at: int) -> tuple[int, int]:
    """A variable-length quantity, and the position after it."""
    value, last = 0, at + 4
    while body[at] & 0x80:
        if at == last:  # the format allows four bytes
            raise IndexError
        value, at = value << 7 | body[at] & 0x7F, at + 1
    return value << 7 | body[at], at + 1


def number(value: int) -> bytes:
    shifts = range(7 * ((value.bit_length() - 1) // 7), 0, -7)
    return bytes([*(value >> shift & 0x7F | 0x80 for shift in shifts), value & 0x7F])
