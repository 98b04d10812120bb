"""Taking notes out of a MIDI file and putting others in, with its other events left as they are.

A library would write the file anew from what it has understood: without system-exclusive messages,
lyrics or drum hits that never end, and on other channels.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from impasto.core.errors import UserError
from impasto.data.midi.channels import DRUMS, RESET, Channel, Channels, State
from impasto.data.midi.events import (
    Event,
    TimedNote,
    in_order,
    name_message,
    read_tracks,
    tables_of,
    with_notes,
    write_tracks,
)
from impasto.data.midi.notes import FileNotes, drum_hits, pitched_notes, read_notes, semitones_off
from impasto.data.midi.scores import Unusable, unwrapped
from impasto.data.midi.spec import Part
from impasto.models.music.commands.channel_care import (
    Continuation,
    Hold,
    holds_to_be_heard,
    holds_to_be_in_tune,
    holds_to_go_on,
    with_ending_put_off,
    with_holds,
)
from impasto.models.music.commands.marking import Marking, with_marks

Place = tuple[int, Channel]
"""The number of a track of the file, and a channel."""


@dataclass
class Changes:
    """The notes that an edit takes out of a file, and those that it puts in."""

    removed: Sequence[FileNotes] = ()
    inserted: Mapping[Place, Sequence[TimedNote]] = field(default_factory=dict)
    new_tracks: Sequence[tuple[Part, Sequence[TimedNote]]] = ()
    continuation: Continuation | None = None
    marking: Marking | None = None


def edited(content: bytes, changes: Changes) -> bytes:
    """The file with these changes, and with its channels set so that the new notes sound right."""
    content = unwrapped(content)
    tracks = read_tracks(content)
    resolution = int.from_bytes(content[12:14])
    _, old = _read(tracks, resolution)
    tracks = _without_notes(tracks, old, changes.removed)
    if changes.continuation:
        tracks = with_ending_put_off(tracks, changes.continuation)
    channels, kept = _read(tracks, resolution)

    inserted = {place: notes for place, notes in changes.inserted.items() if notes}
    of_drums = set(drum_hits(old)[["track", "channel"]].tolist())
    busy = {channel % 16 for channel in (*kept["channel"].tolist(), *(c for _, c in inserted))}
    for part, notes in changes.new_tracks:
        if notes:
            place = _add_track(tracks, part, notes, channels, busy)
            inserted[place] = notes
            busy.add(place[1])
            if part.role == "drums":
                of_drums.add(place)

    channels = Channels(tables_of(tracks))
    holds: list[Hold] = []
    for (track, channel), notes in inserted.items():
        spans = np.array(notes)[:, :2]
        if changes.continuation:
            holds += holds_to_go_on(channels, channel, track, old, changes.continuation.start)
            continue
        holds += holds_to_be_heard(channels, channel, track, old, spans)
        if (track, channel) not in of_drums:
            holds += holds_to_be_in_tune(channels, channel, track, kept, spans)
    if holds:
        tracks = with_holds(tracks, channels, holds)
        channels = Channels(tables_of(tracks))

    held: dict[tuple[Channel, int], list[tuple[int, int]]] = defaultdict(list)
    for channel, key, start, end in sorted(kept[["channel", "key", "start", "end"]].tolist()):
        held[channel, key].append((start, end))
    for (track, channel), notes in inserted.items():
        keys = notes if (track, channel) in of_drums else _on_keys(notes, channels, channel)
        fitted = (_between(note, held[channel, note.pitch]) for note in keys)
        tracks[track] = with_notes(tracks[track], fitted, channel % 16)
    if changes.marking:
        tracks = with_marks(tracks, changes.marking)
    return write_tracks(tracks, resolution)


def _read(tracks: Sequence[Sequence[Event]], resolution: int) -> tuple[Channels, FileNotes]:
    tables = tables_of(tracks)
    channels = Channels(tables)
    return channels, read_notes(tables, channels, resolution)


def _without_notes(
    tracks: Sequence[Sequence[Event]], old: FileNotes, removed: Sequence[FileNotes]
) -> list[list[Event]]:
    """The tracks without those of their `old` notes that are `removed`.

    A note of guessed length gets a note-off, as the strike that ended it may be among those to go.
    """
    gone: set[tuple[int, int]] = set()
    for notes in removed:
        gone.update(notes[["track", "on"]].tolist(), notes[["track", "off"]].tolist())
    notes = pitched_notes(old)
    guessed = notes[notes["is_guessed"] & (notes["end"] > notes["start"])]
    note_offs = defaultdict(list)
    for number, on, channel, key, end in guessed[["track", "on", "channel", "key", "end"]].tolist():
        if (number, on) not in gone:
            note_offs[number].append((end, bytes([0x80 | channel % 16, key, 0])))
    result = []
    for number, track in enumerate(tracks):
        kept = [event for place, event in enumerate(track) if (number, place) not in gone]
        result.append(sorted(note_offs[number] + kept, key=lambda event: event[0]))
    return result


def _add_track(
    tracks: list[list[Event]],
    part: Part,
    notes: Sequence[TimedNote],
    channels: Channels,
    busy: set[int],
) -> Place:
    """Append an empty track for a part. `busy` are the channels with notes, on whichever port."""
    used = {message[0] & 15 for track in tracks for _, message in track if message[0] < 0xF0}
    channel = _channel_for(part, notes, channels, busy, used)
    events = [(0, name_message(part.name))]
    if part.role != "drums" and channel in used - busy:  # its messages were for notes that are gone
        for track in tracks:
            track[:] = [e for e in track if e[1][0] >= 0xF0 or e[1][0] & 15 != channel]
        used.remove(channel)
    if channel not in used:
        resets = [tick for track in tracks for tick, message in track if RESET.match(message)]
        ticks = {0, *(tick for tick in resets if tick <= max(notes).start)}
        events += [(tick, bytes([0xC0 | channel, part.program])) for tick in ticks]
    tracks.append(in_order(events))
    return len(tracks) - 1, channel


def _channel_for(
    part: Part, notes: Sequence[TimedNote], channels: Channels, busy: set[int], used: set[int]
) -> int:
    """A new track's channel: a kit's, for drums; else one without notes, or with its instrument."""
    starts = np.array([note.start for note in notes])
    if part.role == "drums":
        for channel in (DRUMS, *range(16)):
            if channels.at(State.IS_KIT, channel, starts).all():
                return channel
        raise Unusable("it gives no channel a drum kit")
    pitched = [n for n in range(16) if not channels.history(State.IS_KIT, n)[:, 1].any()]
    if spare := [channel for channel in pitched if channel not in busy]:
        return min(spare, key=lambda channel: channel in used)
    for channel in pitched:
        if channel in used and (channels.at(State.PROGRAM, channel, starts) == part.program).all():
            return channel
    raise UserError(
        f"The file uses every MIDI channel, so none is left for {part.name}. Free one in a "
        "sequencer, or give an --instrument that the file has."
    )


def _on_keys(notes: Sequence[TimedNote], channels: Channels, channel: Channel) -> list[TimedNote]:
    """The notes on those keys that sound their pitches, on a channel that is retuned or bent."""
    starts, ends, pitches, _ = np.array(notes).T
    keys = (pitches - semitones_off(channels, channel, starts, ends)).clip(0, 127)
    return [note._replace(pitch=key) for note, key in zip(notes, keys.tolist(), strict=True)]


def _between(note: TimedNote, held: Sequence[tuple[int, int]]) -> TimedNote:
    """A note, cut so that it overlaps none that its key plays already. Their ends would mix."""
    place = bisect_left(held, (note.start + 1,))
    start, end = note.start, note.end
    if place > 0:
        start = max(start, held[place - 1][1])
    if place < len(held):
        end = min(end, held[place][0])
    return note._replace(start=start, end=end)
