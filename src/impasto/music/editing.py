"""Taking notes out of a MIDI file and adding a track, with every other event left as it is.

A library would write the file anew from what it has understood: without system-exclusive messages,
lyrics or drum hits that never end, and on other channels.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from impasto.core.notices import warn
from impasto.music.midi import DRUMS, VELOCITY, Unusable, unwrapped

Event = tuple[int, bytes]
"""Its tick, and the message with its status byte."""
Struck = tuple[int, int, int]
"""A note's tick, pitch and velocity."""

_END = b"\xff\x2f\x00"


def edited(
    content: bytes,
    removed: Mapping[Struck, Sequence[bool]],
    name: str,
    notes: Iterable[tuple[int, int, int]],
    program: int,
) -> bytes:
    """`removed` says which of such notes go, in the file's order. `notes`: (start, pitch, end)."""
    content = unwrapped(content)
    try:
        tracks = [list(_events(body)) for body in _tracks(content)]
    except IndexError:
        raise Unusable("a track ends in the middle of an event") from None
    used = {message[0] & 15 for track in tracks for _, message in track if message[0] < 0xF0}
    free = [channel for channel in range(16) if channel not in {*used, DRUMS}]
    if not free:
        warn("every MIDI channel is in use, so the new notes share the first, and its instrument.")
    channel, title = free[0] if free else 0, name.encode()
    added = [(0, b"\xff\x03" + _number(len(title)) + title)]
    added += [(0, bytes([0xC0 | channel, program]))] * bool(free)
    keys = (
        (tick, bytes([status | channel, pitch, VELOCITY]))
        for start, pitch, end in notes
        for tick, status in ((start, 0x90), (end, 0x80))
        if end > start
    )
    added += sorted(keys)  # at one tick, a key rises before it falls again
    fates = {note: deque(flags) for note, flags in removed.items()}
    tracks = [*(list(_without(track, fates)) for track in tracks), [*added, (added[-1][0], _END)]]
    header = b"MThd\0\0\0\6\0\1" + len(tracks).to_bytes(2) + content[12:14]
    return header + b"".join(map(_chunk, tracks))


def _without(track: Sequence[Event], fates: Mapping[Struck, deque[bool]]) -> Iterator[Event]:
    """A note's end shares the fate of the earliest start that is still open."""
    sounding: dict[tuple[int, int], deque[bool]] = defaultdict(deque)
    for tick, message in track:
        kind, channel, goes = message[0] & 0xF0, message[0] & 15, False
        if kind in (0x80, 0x90) and channel != DRUMS:
            pitch, velocity = min(127, message[1]), min(127, message[2])
            if kind == 0x90 and velocity:
                waiting = fates.get((tick, pitch, velocity))
                sounding[channel, pitch].append(goes := waiting.popleft() if waiting else False)
            elif sounding[channel, pitch]:
                goes = sounding[channel, pitch].popleft()
        if not goes:
            yield tick, message


def _tracks(content: bytes) -> Iterator[bytes]:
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
        at = len(body) if message == _END else end


def _chunk(track: Sequence[Event]) -> bytes:
    befores = [0, *(tick for tick, _ in track)]
    pairs = zip(track, befores, strict=False)
    body = b"".join(_number(tick - before) + message for (tick, message), before in pairs)
    return b"MTrk" + len(body).to_bytes(4) + body


def _read_number(body: bytes, at: int) -> tuple[int, int]:
    """Seven bits from each byte; the top one says that more follow."""
    value = 0
    while body[at] & 0x80:
        value, at = value << 7 | body[at] & 0x7F, at + 1
    return value << 7 | body[at], at + 1


def _number(value: int) -> bytes:
    shifts = range(7 * ((value.bit_length() - 1) // 7), 0, -7)
    return bytes([*(value >> shift & 0x7F | 0x80 for shift in shifts), value & 0x7F])
