"""Pairing note-ons with note-offs. Reading and editing both use it, so they see the same notes."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.channels import Channel, values_at
from impasto.data.midi.drums import Kits, is_drum_track
from impasto.data.midi.events import Event, EventTable, Ints, encode
from impasto.data.midi.track_names import spellings

Struck = tuple[int, int, int]
"""A note's tick, pitch and velocity."""
FileNotes = NDArray[np.void]
"""Records of `_NOTE`."""
_Releases = dict[tuple[Channel, int | None], list[int]]
"""The ticks of stray note-offs, by channel and pitch. All-notes-off has no pitch."""

_NOTE = np.dtype(
    [
        *((name, np.int64) for name in ("track", "channel", "program", "pitch", "velocity")),
        *((name, np.int64) for name in ("start", "end")),  # in ticks
        *((name, np.int64) for name in ("on", "off")),  # its events' places in the track, or -1
        ("is_guessed", bool),  # nothing in the file ends it
        ("is_on_kit", bool),
        ("is_on_drum_track", bool),
    ]
)
_SOUND_OFF, _NOTES_OFF = 120, 123


def read_notes(tracks: Sequence[EventTable], ticks_per_quarter: int) -> FileNotes:
    """All notes: by track, channel and program, and then in the file's order."""
    releases: _Releases = defaultdict(list)
    by_track = (_track_notes(number, track, releases) for number, track in enumerate(tracks))
    notes = np.concatenate([np.zeros(0, _NOTE), *by_track], dtype=_NOTE)
    kits = Kits([track.setup for track in tracks])
    notes["is_on_kit"] = kits.at(notes["channel"], notes["start"])
    if not len(unended := np.flatnonzero(notes["off"] < 0)):
        return notes
    rows, strikes = notes[["track", "channel", "pitch", "start"]].tolist(), defaultdict(list)
    for number, channel, pitch, start in rows:
        strikes[number, channel, pitch].append(start)
    for ticks in (*releases.values(), *strikes.values()):
        ticks.sort()
    for index in unended:
        number, channel, pitch, start = rows[index]
        written = _first(releases[channel, pitch], start)
        written += _first(releases[channel, None], start + 1)
        again = _first(strikes[number, channel, pitch], start + 1)
        limit = min(start + 4 * ticks_per_quarter, tracks[number].ticks[-1])
        notes["end"][index] = end = min(written + again, default=limit)
        notes["is_guessed"][index] = end not in written
    return notes


def pitched_notes(notes: FileNotes) -> FileNotes:
    return notes.compress(~(notes["is_on_kit"] | notes["is_on_drum_track"]))


def drum_hits(notes: FileNotes) -> FileNotes:
    return notes.compress(notes["is_on_kit"] | notes["is_on_drum_track"])


def _first(ticks: list[int], earliest: int) -> list[int]:
    place = bisect_left(ticks, earliest)
    return ticks[place : place + 1]


def _track_notes(number: int, track: EventTable, releases: _Releases) -> FileNotes:
    """A track's notes, by channel and program. Adds the track's `releases`."""
    is_on = (track.kinds == 0x9) & (track.second > 0)
    is_off = (track.kinds <= 0x9) & ~is_on
    ons, partners = np.flatnonzero(is_on), _partners(track, is_on, is_off)
    ends_all = (track.controllers == _SOUND_OFF) | (track.controllers == _NOTES_OFF)
    for at in np.flatnonzero(ends_all | is_off & (partners < 0)).tolist():
        pitch = None if ends_all[at] else int(track.first[at])
        releases[track.channels[at], pitch].append(track.ticks[at])
    programs = defaultdict(list)
    for at in np.flatnonzero(track.kinds == 0xC).tolist():
        programs[track.channels[at]].append((at, track.first[at]))

    notes = np.zeros(len(ons), _NOTE)
    notes["track"], notes["channel"] = number, track.channels[ons]
    notes["program"] = values_at(programs, notes["channel"], ons)
    notes["pitch"], notes["velocity"] = track.first[ons], track.second[ons]
    notes["on"], notes["off"] = ons, partners[ons]
    notes["start"], notes["end"] = track.ticks[ons], track.ticks[partners[ons]]
    voices = set(zip(notes["channel"].tolist(), notes["program"].tolist(), strict=True))
    notes["is_on_drum_track"] = is_drum_track(spellings(track.setup), voices)
    return notes.take(np.lexsort((notes["program"], notes["channel"])))


def _partners(track: EventTable, is_on: NDArray[np.bool_], is_off: NDArray[np.bool_]) -> Ints:
    """The place of each note-on's note-off, and the reverse; -1 for all other events.

    The notes of one key end in the order in which they began.
    """
    keys = 128 * track.channels + track.first

    def by_key(places: Ints) -> Ints:
        return places[np.lexsort((places, keys[places]))]

    on, off = by_key(np.flatnonzero(is_on)), by_key(np.flatnonzero(is_off))
    if not (np.array_equal(keys[on], keys[off]) and (on < off).all()):
        on, off = map(by_key, _without_strays(track, keys, is_on, is_off))
    partners = np.full(len(keys), -1)
    partners[on], partners[off] = off, on
    return partners


def _without_strays(
    track: EventTable, keys: Ints, is_on: NDArray[np.bool_], is_off: NDArray[np.bool_]
) -> Ints:
    """The places of the note-ons that have a note-off, and of those note-offs: (2, N).

    One missing note-off would shift the order of all later notes of its key. The notes that have
    none are those left open if each note-off goes to the latest strike.
    """
    unended: dict[int, list[int]] = defaultdict(list)
    ended, offs, ticks = [], [], track.ticks.tolist()
    columns = zip(keys.tolist(), is_on.tolist(), is_off.tolist(), strict=True)
    for place, (key, strikes, releases) in enumerate(columns):
        if strikes:
            unended[key].append(place)
        elif releases and (held := unended[key]):
            # At one tick, many programs write the new strike before the old one's end.
            ended.append(held.pop(-2 if len(held) > 1 and ticks[held[-1]] == ticks[place] else -1))
            offs.append(place)
    return np.array([ended, offs], np.int64)


def without_notes(
    tracks: Sequence[Sequence[Event]],
    removed: Mapping[Struck, Sequence[bool]],
    ticks_per_quarter: int,
    removed_hits: Mapping[Struck, Sequence[bool]] | None = None,
) -> list[list[Event]]:
    """The tracks without some notes and drum hits. Each has a flag for each of several alike.

    A note of guessed length gets a note-off, as the strike that ended it may be among those to go.
    """
    gone, added = set(), defaultdict(list)
    notes = read_notes([EventTable(encode(track)) for track in tracks], ticks_per_quarter)
    for kind, chosen in ((pitched_notes, removed), (drum_hits, removed_hits or {})):
        fates = {note: deque(flags) for note, flags in chosen.items()}
        for row in kind(notes).tolist():
            number, channel, _, pitch, velocity, start, end, on, off, is_guessed, *_ = row
            if (flags := fates.get((start, pitch, velocity))) and flags.popleft():
                gone |= {(number, on), (number, off)}
            elif is_guessed and end > start and kind is pitched_notes:
                added[number].append((end, bytes([0x80 | channel % 16, pitch, 0])))
    kept = ([e for p, e in enumerate(t) if (n, p) not in gone] for n, t in enumerate(tracks))
    return [sorted(added[n] + own, key=lambda event: event[0]) for n, own in enumerate(kept)]
