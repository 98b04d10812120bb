"""Taking notes out of a MIDI file and adding a track, with every other event left as it is.

A library would write the file anew from what it has understood: without system-exclusive messages,
lyrics or drum hits that never end, and on other channels.
"""

from collections.abc import Iterable, Mapping, Sequence

from impasto.core.notices import warn
from impasto.data.midi.drums import DRUMS, Kits
from impasto.data.midi.events import END, number, read_tracks, write_tracks
from impasto.data.midi.notes import Struck, without_notes
from impasto.data.midi.scores import VELOCITY, Unusable, unwrapped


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
    kept = without_notes(tracks, removed, int.from_bytes(content[12:14]))
    return write_tracks([*kept, [*added, (added[-1][0], END)]], like=content)
