"""Taking notes out of a MIDI file and adding a track, with every other event left as it is.

A library would write the file anew from what it has understood: without system-exclusive messages,
lyrics or drum hits that never end, and on other channels.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence

from impasto.core.notices import warn
from impasto.data.midi.drums import DRUMS, Kits
from impasto.data.midi.events import END, Event, number, read_tracks, write_tracks
from impasto.data.midi.scores import VELOCITY, Unusable, unwrapped

Struck = tuple[int, int, int]
"""A note's tick, pitch and velocity."""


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
        tracks = read_tracks(content)
    except IndexError:
        raise Unusable("a track ends in the middle of an event") from None
    used = {message[0] & 15 for track in tracks for _, message in track if message[0] < 0xF0}
    kits = Kits(tracks)
    free = [channel for channel in range(16) if channel not in {*used, *kits.channels, DRUMS}]
    if not free:
        warn("every MIDI channel is in use, so the new notes share the first, and its instrument.")
    channel, title = free[0] if free else 0, name.encode()
    added = [(0, b"\xff\x03" + number(len(title)) + title)]
    added += [(0, bytes([0xC0 | channel, program]))] * bool(free)
    keys = (
        (tick, bytes([status | channel, pitch, VELOCITY]))
        for start, pitch, end in notes
        for tick, status in ((start, 0x90), (end, 0x80))
        if end > start
    )
    added += sorted(keys)  # at one tick, a key rises before it falls again
    fates = {note: deque(flags) for note, flags in removed.items()}
    kept = [list(_without(track, fates, kits)) for track in tracks]
    return write_tracks([*kept, [*added, (added[-1][0], END)]], like=content)


def _without(
    track: Sequence[Event], fates: Mapping[Struck, deque[bool]], kits: Kits
) -> Iterator[Event]:
    """A note's end shares the fate of the earliest start that is still open."""
    sounding: dict[tuple[int, int], deque[bool]] = defaultdict(deque)
    for tick, message in track:
        kind, channel, goes = message[0] & 0xF0, message[0] & 15, False
        if kind in (0x80, 0x90):
            pitch, velocity = min(127, message[1]), min(127, message[2])
            if kind == 0x90 and velocity:
                waiting = None if kits.at(channel, tick) else fates.get((tick, pitch, velocity))
                sounding[channel, pitch].append(goes := waiting.popleft() if waiting else False)
            elif sounding[channel, pitch]:
                goes = sounding[channel, pitch].popleft()
        if not goes:
            yield tick, message
