"""Which notes are drums. In General MIDI those of channel 10; GS, XG and GM2 let a file choose."""

import re
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from impasto.data.midi.events import Event, read_tracks, write_tracks

DRUMS = 9

_GS_PART = re.compile(rb"\xf0.\x41.\x42\x12\x40([\x10-\x1f])\x15(.)", re.S)
_XG_PART = re.compile(rb"\xf0.\x43.\x4c\x08([\0-\x0f])\x07(.)", re.S)
_RESET = re.compile(
    rb"\xf0.(?:\x7e.\x09[\1\3]|\x41.\x42\x12\x40\0\x7f|(?P<xg>\x43.\x4c\0\0\x7e))", re.S
)
# Most files have none of these, and are spared a reading in Python.
_MAY_CHOOSE = re.compile(
    rb"\x42\x12\x40[\x10-\x1f]\x15|\x43[\x10-\x1f]\x4c|[\xb0-\xbf]\0[\x78\x79]"
)
_GS_CHANNELS = (DRUMS, *range(9), *range(10, 16))  # Roland numbers the drum part first


class Kits:
    """When each channel plays a drum kit."""

    def __init__(self, tracks: Sequence[Sequence[Event]]) -> None:
        self._changes = {channel: [(0, channel == DRUMS)] for channel in range(16)}
        for tick, channel, is_kit in _choices(tracks):
            self._changes[channel].append((tick, is_kit))
        self.channels = {n for n, own in self._changes.items() if any(kit for _, kit in own)}
        """Those that ever do."""

    def at(self, channel: int, tick: int) -> bool:
        changes = self._changes[channel]
        return changes[bisect_right(changes, tick, key=lambda change: change[0]) - 1][1]


def _choices(tracks: Sequence[Sequence[Event]]) -> Iterator[tuple[int, int, bool]]:
    """A tick, a channel, and whether it is a kit from then on."""
    wanted = (event for track in tracks for event in track if event[1][0] >> 4 in (0xB, 0xF))
    is_xg = False
    for tick, message in sorted(wanted, key=lambda event: event[0]):
        if match := _RESET.match(message):
            is_xg = bool(match["xg"])
            yield from ((tick, channel, channel == DRUMS) for channel in range(16))
        elif match := _GS_PART.match(message):
            yield tick, _GS_CHANNELS[match[1][0] & 15], match[2] != b"\0"
        elif match := _XG_PART.match(message):
            yield tick, match[1][0], match[2] != b"\0"
        elif message[0] >> 4 == 0xB and message[1] == 0:
            channel, bank = message[0] & 15, message[2]
            # Outside XG, bank 127 has pitched sounds. Many files give their drums bank 0.
            if bank in (120, 121) or (is_xg and channel != DRUMS):
                yield tick, channel, bank in (120, 126, 127)


def on_their_channel(content: bytes) -> bytes:
    """The file with all drums, and nothing else, on channel 10, which is all that readers know."""
    if not _MAY_CHOOSE.search(content):
        return content
    try:
        tracks = read_tracks(content)
    except IndexError:
        return content  # whose reader will say what is wrong
    kits = Kits(tracks)
    return write_tracks([list(_moved(track, kits)) for track in tracks], like=content)


def _moved(track: Sequence[Event], kits: Kits) -> Iterator[Event]:
    used = {message[0] & 15 for _, message in track if message[0] < 0xF0}
    spare = min({*range(16)} - used - {DRUMS}, default=DRUMS)
    sounding: dict[tuple[int, int], deque[int]] = defaultdict(deque)
    for tick, message in track:
        kind, channel = message[0] & 0xF0, message[0] & 15
        if kind == 0xF0:
            yield tick, message
            continue
        target = DRUMS if kits.at(channel, tick) else spare if channel == DRUMS else channel
        if kind == 0x90 and message[2]:
            sounding[channel, message[1]].append(target)
        elif kind in (0x80, 0x90) and (waiting := sounding[channel, message[1]]):
            target = waiting.popleft()  # a note ends where it began
        yield tick, bytes([kind | target]) + message[1:]
