"""Pairing note-ons with note-offs. Reading and editing both use it, so they see the same notes."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from impasto.data.midi.channels import Channel, Channels, State
from impasto.data.midi.drums import is_drum_track
from impasto.data.midi.events import EventTable, Ints
from impasto.data.midi.instruments import UNPITCHED_PROGRAMS

FileNotes = NDArray[np.void]
"""Records of `_NOTE`."""
_Releases = dict[tuple[Channel, int | None], list[int]]
"""The ticks of stray note-offs, by channel and key. All-notes-off has no key."""

_NOTE = np.dtype(
    [
        *((name, np.int64) for name in ("track", "channel", "program", "key", "velocity")),
        ("pitch", np.int64),  # as it sounds, with the bend and the tuning of its channel
        *((name, np.int64) for name in ("start", "end")),  # in ticks
        *((name, np.int64) for name in ("on", "off")),  # its events' places in the track, or -1
        ("is_guessed", bool),  # nothing in the file ends it
        ("is_on_kit", bool),
        ("is_on_drum_track", bool),
        ("is_effect", bool),  # an unpitched sound that is no part of a drum kit
    ]
)
_SOUND_OFF, _NOTES_OFF = 120, 123
_MOMENTS = np.array([[0.1], [0.3], [0.5], [0.7], [0.9]])


def read_notes(
    tracks: Sequence[EventTable], channels: Channels, ticks_per_quarter: int
) -> FileNotes:
    """All notes: by track, channel and program, and then in the file's order."""
    releases: _Releases = defaultdict(list)
    by_track = [_track_notes(number, track, releases) for number, track in enumerate(tracks)]
    players = Counter(channel for notes in by_track for channel in set(notes["channel"].tolist()))
    for track, notes in zip(tracks, by_track, strict=True):
        _find_sounds(notes, track, channels, players)
    notes = np.concatenate([np.zeros(0, _NOTE), *by_track], dtype=_NOTE)
    notes = notes.take(np.lexsort((notes["program"], notes["channel"], notes["track"])))
    _end_open_notes(notes, tracks, releases, ticks_per_quarter)
    is_pitched = _is_pitched(notes)
    for channel in players:
        here = np.flatnonzero(is_pitched & (notes["channel"] == channel))
        shifts = semitones_off(channels, channel, notes["start"][here], notes["end"][here])
        notes["pitch"][here] = (notes["key"][here] + shifts).clip(0, 127)
    return notes


def moments_of(starts: Ints, ends: Ints) -> Ints:
    """Ticks spread over each of N notes, (5, N), at which to look at their channel."""
    return (starts + _MOMENTS * (ends - starts)).astype(np.int64)


def semitones_off(channels: Channels, channel: Channel, starts: Ints, ends: Ints) -> Ints:
    """How far above their keys notes sound for most of their length. A quarter tone is none."""
    ticks = moments_of(starts, ends)
    offsets = np.sort(channels.tuning(channel, ticks), axis=0)[len(_MOMENTS) // 2]
    return np.rint(offsets - 0.01 * np.sign(offsets)).astype(np.int64)


def pitched_notes(notes: FileNotes) -> FileNotes:
    return notes.compress(_is_pitched(notes))


def drum_hits(notes: FileNotes) -> FileNotes:
    return notes.compress(notes["is_on_kit"] | notes["is_on_drum_track"])


def _is_pitched(notes: FileNotes) -> NDArray[np.bool_]:
    return ~(notes["is_on_kit"] | notes["is_on_drum_track"] | notes["is_effect"])


def _track_notes(number: int, track: EventTable, releases: _Releases) -> FileNotes:
    """A track's notes, in its order. Adds the track's `releases`."""
    is_on = (track.kinds == 0x9) & (track.second > 0)
    is_off = (track.kinds <= 0x9) & ~is_on
    ons = np.flatnonzero(is_on)
    partners = _partners(track, is_on, is_off)
    ends_all = (track.controllers == _SOUND_OFF) | (track.controllers == _NOTES_OFF)
    for at in np.flatnonzero(ends_all | is_off & (partners < 0)).tolist():
        key = None if ends_all[at] else int(track.first[at])
        releases[track.channels[at], key].append(track.ticks[at])

    notes = np.zeros(len(ons), _NOTE)
    notes["track"], notes["channel"] = number, track.channels[ons]
    notes["key"] = notes["pitch"] = track.first[ons]
    notes["velocity"] = track.second[ons]
    notes["on"], notes["off"] = ons, partners[ons]
    notes["start"], notes["end"] = track.ticks[ons], track.ticks[partners[ons]]
    return notes


def _find_sounds(
    notes: FileNotes, track: EventTable, channels: Channels, players: Counter[Channel]
) -> None:
    """Fill in the programs of a track's notes, and which are drums or effects.

    `players` counts the tracks that have notes on each channel.
    """
    claimed = np.zeros(len(notes), np.int64)
    for channel in set(notes["channel"].tolist()):
        here = np.flatnonzero(notes["channel"] == channel)
        starts = notes["start"][here]
        heard, written = _programs(track, channels, channel, notes["on"][here])
        notes["program"][here] = heard
        # A drum track that shares its channel is not made pitched by the others' programs.
        claimed[here] = heard if players[channel] == 1 else written
        notes["is_on_kit"][here] = channels.at(State.IS_KIT, channel, starts) > 0
        notes["is_effect"][here] = channels.at(State.IS_EFFECTS_BANK, channel, starts) > 0
    names = track.names()
    notes["is_on_drum_track"] = is_drum_track(names, notes["channel"], claimed, notes["key"])
    notes["program"] = np.where(notes["is_on_drum_track"], claimed, notes["program"])
    notes["is_effect"] |= notes["program"] >= UNPITCHED_PROGRAMS.start
    notes["is_effect"] &= ~(notes["is_on_kit"] | notes["is_on_drum_track"])


def _programs(
    track: EventTable, channels: Channels, channel: Channel, ons: Ints
) -> tuple[Ints, Ints]:
    """At each of a track's note-ons: the channel's program, and the track's own latest one.

    Where several tracks choose a program at the same tick, each keeps its own, as a workstation
    means it.
    """
    places = np.flatnonzero((track.kinds == 0xC) & (track.channels == channel))
    starts = track.ticks[ons]
    count = np.searchsorted(places, ons)
    written = np.append(0, track.first[places])[count]
    written_at = np.append(-2, track.ticks[places])[count]
    is_changed_next = np.append(track.ticks[places], -1)[count] == starts
    since, programs = channels.history(State.PROGRAM, channel).T
    latest = np.searchsorted(since, starts - is_changed_next, "right") - 1
    return np.where(written_at >= since[latest], written, programs[latest]).astype(int), written


def _end_open_notes(
    notes: FileNotes, tracks: Sequence[EventTable], releases: _Releases, ticks_per_quarter: int
) -> None:
    """Give an end to each note that has no note-off in its own track."""
    unended = np.flatnonzero(notes["off"] < 0)
    if not len(unended):
        return
    rows = notes[["track", "channel", "key", "start"]].tolist()
    strikes = defaultdict(list)
    for number, channel, key, start in rows:
        strikes[number, channel, key].append(start)
    for ticks in (*releases.values(), *strikes.values()):
        ticks.sort()
    for index in unended:
        number, channel, key, start = rows[index]
        written = _first(releases[channel, key], start)
        written += _first(releases[channel, None], start + 1)
        struck_again = _first(strikes[number, channel, key], start + 1)
        limit = min(start + 4 * ticks_per_quarter, tracks[number].ticks[-1])
        end = min(written + struck_again, default=limit)
        notes["end"][index] = end
        notes["is_guessed"][index] = end not in written


def _first(ticks: list[int], earliest: int) -> list[int]:
    """The first of the sorted `ticks` from `earliest` on, as a list of one or none."""
    place = bisect_left(ticks, earliest)
    return ticks[place : place + 1]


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
    ended, offs = [], []
    ticks = track.ticks.tolist()
    columns = zip(keys.tolist(), is_on.tolist(), is_off.tolist(), strict=True)
    for place, (key, strikes, releases) in enumerate(columns):
        if strikes:
            unended[key].append(place)
        elif releases and unended[key]:
            held = unended[key]
            # At one tick, many programs write the new strike before the old one's end.
            is_just_struck = len(held) > 1 and ticks[held[-1]] == ticks[place]
            ended.append(held.pop(-2 if is_just_struck else -1))
            offs.append(place)
    return np.array([ended, offs], np.int64)
