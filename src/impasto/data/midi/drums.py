"""Which notes are drums: those of channel 10, of a kit of GS, XG or GM2, or of a named track."""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.channels import Channel, values_at
from impasto.data.midi.events import BANK, Event, Ints, read_tracks, write_tracks
from impasto.data.midi.track_names import folded

DRUMS = 9

_GS_PART = re.compile(rb"\xf0.\x41.\x42\x12\x40([\x10-\x1f])\x15(.)", re.S)
_XG_PART = re.compile(rb"\xf0.\x43.\x4c\x08([\0-\x0f])\x07(.)", re.S)
_RESET = re.compile(
    rb"\xf0.(?:\x7e.\x09[\1\3]|\x41.\x42\x12\x40\0\x7f|(?P<xg>\x43.\x4c\0\0\x7e))", re.S
)
# Most files have none of these, and need not be written anew.
_MAY_CHOOSE = re.compile(
    rb"\x42\x12\x40[\x10-\x1f]\x15|\x43[\x10-\x1f]\x4c|[\xb0-\xbf]\0[\x78\x79]"
)
_GS_CHANNELS = (DRUMS, *range(9), *range(10, 16))  # Roland numbers the drum part first

_DRUM_WORDS = (
    r"drum[sz]?|drumkit|drumset|perc|percussions?|kick|snare|toms|hi ?hats?|cymbals?|schlagzeug"
    r"|batt?er[ií][ae]|ドラムス?|パーカッション|鼓|드럼|ударные|барабаны"
)
_FILLER_WORDS = r"kit|set|track|midi|gm|ch|channel|standard|bass|acoustic|electronic|open|closed"
_NAMES_DRUMS = re.compile(rf"\b(?:{_DRUM_WORDS})\b")
_ONLY_DRUMS = re.compile(rf"(?: *(?:{_DRUM_WORDS}|{_FILLER_WORDS})\b)+ *")
_NAMES_PITCHED_DRUMS = re.compile(r"steel|hang|kettle|tongue|pitched|tuned|chromatic|mallet|organ")
_UNPITCHED_PROGRAMS = range(115, 128)  # from the woodblock to the gunshot
_KIT_PROGRAMS = (0, 8, 16, 24, 25, 32, 40, 48, 56)
_DRUM_PROGRAMS = {*_KIT_PROGRAMS, *_UNPITCHED_PROGRAMS}


def is_drum_track(names: Sequence[str], voices: Collection[tuple[Channel, int]]) -> bool:
    """Whether a track's name says drums and nothing else, and its channels and programs agree.

    A workstation exports every track on channel 1, as its instruments do not depend on channels.
    """
    is_one_part = len({channel for channel, _ in voices}) == 1
    fits = is_one_part and all(program in _DRUM_PROGRAMS for _, program in voices)
    words = map(_words, names)
    return fits and any(_NAMES_DRUMS.search(own) and _ONLY_DRUMS.fullmatch(own) for own in words)


def may_be_drums(name: str, program: int) -> bool:
    """Whether a part that is read as pitched seems not to be, by its name or its program."""
    words = _words(name)
    is_named = bool(_NAMES_DRUMS.search(words)) and not _NAMES_PITCHED_DRUMS.search(words)
    return program in _UNPITCHED_PROGRAMS or (is_named and program in _DRUM_PROGRAMS)


def _words(name: str) -> str:
    return re.sub(r"[\W\d_]+", " ", folded(name[:100]))


class Kits:
    """When each channel plays a drum kit."""

    def __init__(self, tracks: Sequence[Sequence[Event]]) -> None:
        self._changes = {channel: [(0, channel == DRUMS)] for channel in range(16)}
        for tick, channel, is_kit in _choices(tracks):
            self._changes[channel].append((tick, is_kit))
        self.channels = {n for n, own in self._changes.items() if any(kit for _, kit in own)}
        """Those that ever do."""

    def at(self, channels: Ints, ticks: Ints) -> NDArray[np.bool_]:
        return values_at({n: self._changes[n] for n in self.channels}, channels % 16, ticks) > 0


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
        elif message[0] >> 4 == 0xB and message[1] == BANK:
            channel, bank = message[0] & 15, message[2]
            # Outside XG, bank 127 has pitched sounds. Many files give their drums bank 0.
            if bank in (120, 121) or (is_xg and channel != DRUMS):
                yield tick, channel, bank in (120, 126, 127)


def on_their_channel(content: bytes) -> bytes:
    """The file with all drums, and nothing else, on channel 10, which is all that symusic knows."""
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
    statuses, ticks = np.array([(m[0], tick) for tick, m in track], np.int64).reshape(-1, 2).T
    for (tick, message), is_kit in zip(track, kits.at(statuses, ticks), strict=True):
        kind, channel = message[0] & 0xF0, message[0] & 15
        if kind == 0xF0:
            yield tick, message
            continue
        target = DRUMS if is_kit else spare if channel == DRUMS else channel
        if kind == 0x90 and message[2]:
            sounding[channel, message[1]].append(target)
        elif kind in (0x80, 0x90) and (waiting := sounding[channel, message[1]]):
            target = waiting.popleft()  # a note ends where it began
        yield tick, bytes([kind | target]) + message[1:]
