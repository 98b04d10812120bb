"""Taking notes out of a MIDI file and putting others in, with every other event left as it is.

A library would write the file anew from what it has understood: without system-exclusive messages,
lyrics or drum hits that never end, and on other channels.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from impasto.core.notices import warn
from impasto.core.specs import Part
from impasto.data.midi.drums import DRUMS, Kits
from impasto.data.midi.events import (
    END,
    Event,
    EventTable,
    encode,
    number,
    read_tracks,
    write_tracks,
)
from impasto.data.midi.notes import Struck, read_notes, without_notes
from impasto.data.midi.scores import Unusable, unwrapped


class Timed(NamedTuple):
    """A note, in ticks."""

    start: int
    end: int
    pitch: int
    velocity: int


@dataclass
class Changes:
    removed: Mapping[Struck, Sequence[bool]] = field(default_factory=dict)
    """Which of such notes go, in the file's order."""
    removed_hits: Mapping[Struck, Sequence[bool]] = field(default_factory=dict)
    inserted: Mapping[tuple[int, int], Sequence[Timed]] = field(default_factory=dict)
    """By the number of a track of the file, and a channel."""
    new_tracks: Sequence[tuple[Part, Sequence[Timed]]] = ()


def edited(content: bytes, changes: Changes) -> bytes:
    content = unwrapped(content)
    try:
        tracks = read_tracks(content)
    except IndexError:
        raise Unusable("a track ends in the middle of an event") from None
    resolution = int.from_bytes(content[12:14])
    used = {message[0] & 15 for track in tracks for _, message in track if message[0] < 0xF0}
    taken = {*used, *Kits(tracks).channels, DRUMS}
    free = [channel for channel in range(16) if channel not in taken]
    tracks = without_notes(tracks, changes.removed, resolution, changes.removed_hits)

    held: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    kept = read_notes([EventTable(encode(track)) for track in tracks], resolution)
    for channel, pitch, start, end in sorted(kept[["channel", "pitch", "start", "end"]].tolist()):
        held[channel, pitch].append((start, end))
    for (track, channel), notes in changes.inserted.items():
        fitted = (_between(note, held[channel, note.pitch]) for note in notes)
        tracks[track] = _joined(tracks[track], _events(fitted, channel % 16))

    for part, notes in changes.new_tracks:
        title, is_drums = part.name.encode(), part.role == "drums"
        if not (free or is_drums):
            warn("every MIDI channel is in use, so new notes share the first, and its instrument.")
        channel = DRUMS if is_drums else free.pop(0) if free else 0
        opening = [(0, b"\xff\x03" + number(len(title)) + title)]
        opening += [] if channel in used else [(0, bytes([0xC0 | channel, part.program]))]
        tracks.append(_joined(opening, _events(notes, channel)))
    return write_tracks(tracks, like=content)


def _between(note: Timed, held: Sequence[tuple[int, int]]) -> Timed:
    """A note, cut so that it overlaps none that its key plays already. Their ends would mix."""
    place = bisect_left(held, (note.start + 1,))
    start = max([note.start, *(end for _, end in held[max(0, place - 1) : place])])
    return note._replace(
        start=start, end=min([note.end, *(at for at, _ in held[place : place + 1])])
    )


def _events(notes: Iterable[Timed], channel: int) -> list[Event]:
    return [
        (tick, bytes([status | channel, pitch, velocity]))
        for start, end, pitch, velocity in notes
        for tick, status in ((start, 0x90), (end, 0x80))
        if end > start
    ]


def _joined(track: Sequence[Event], keys: Sequence[Event]) -> list[Event]:
    """At one tick, new keys rise before the track's own events, and fall after them."""
    offs, ons = ([e for e in keys if e[1][0] >> 4 == kind] for kind in (0x8, 0x9))
    own = [event for event in track if event[1] != END]
    events = sorted([*offs, *own, *ons], key=lambda event: event[0])
    return [*events, (max((tick for tick, _ in (*events[-1:], *track[-1:])), default=0), END)]
