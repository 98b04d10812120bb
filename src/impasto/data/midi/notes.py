"""Pairing note-ons with note-offs. Reading and editing both use it, so they see the same notes."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from impasto.data.midi.channels import Channel, port_of
from impasto.data.midi.drums import Kits, is_drum_track
from impasto.data.midi.events import Event
from impasto.data.midi.track_names import spellings

Struck = tuple[int, int, int]
"""A note's tick, pitch and velocity."""
_Key = tuple[Channel, int]

_ALL_NOTES_OFF = (120, 123)


@dataclass(slots=True)
class Note:
    """A note of a file, with times in ticks."""

    track: int
    channel: Channel
    program: int
    pitch: int
    velocity: int
    start: int
    end: int
    on: int
    off: int | None = None
    """The places of its two events in the track. A track may lack the second."""
    is_guessed: bool = False
    """Nothing in the file ends it, so its length is a guess."""
    is_on_kit: bool = False
    is_on_drum_track: bool = False


def read_notes(tracks: Sequence[Sequence[Event]], ticks_per_quarter: int) -> list[Note]:
    """All notes: by track, channel and program, and then in the file's order."""
    kits, notes = Kits(tracks), list[Note]()
    # The ticks of what ends a note without being its own note-off.
    releases: dict[_Key | Channel, list[int]] = defaultdict(list)
    for number, track in enumerate(tracks):
        own = sorted(_paired(number, track, releases), key=lambda n: (n.channel, n.program, n.on))
        is_drums = is_drum_track(spellings(track), {(n.channel, n.program) for n in own})
        for note in own:
            note.is_on_kit = kits.at(note.channel[1], note.start)
            note.is_on_drum_track = is_drums
        notes += own
    strikes: dict[tuple[int, Channel, int], list[int]] = defaultdict(list)
    for note in notes:
        strikes[note.track, note.channel, note.pitch].append(note.start)
    for ticks in (*releases.values(), *strikes.values()):
        ticks.sort()
    for note in (note for note in notes if note.off is None):
        written = _first(releases[note.channel, note.pitch], note.start)
        written += _first(releases[note.channel], note.start + 1)
        again = _first(strikes[note.track, note.channel, note.pitch], note.start + 1)
        limit = min(note.start + 4 * ticks_per_quarter, tracks[note.track][-1][0])
        note.end = min(written + again, default=limit)
        note.is_guessed = note.end not in written
    return notes


def _first(ticks: list[int], earliest: int) -> list[int]:
    place = bisect_left(ticks, earliest)
    return ticks[place : place + 1]


def _paired(
    number: int, track: Sequence[Event], releases: dict[_Key | Channel, list[int]]
) -> Iterator[Note]:
    """A track's notes. Those of one key end in the order in which they began.

    One missing note-off would shift that order for all later notes. So the notes that have none
    are found first: they are those left open if each note-off goes to the latest strike.
    """
    port, programs = port_of(track), [0] * 16
    unended: dict[_Key, list[Note]] = defaultdict(list)
    ended: dict[_Key, list[Note]] = defaultdict(list)
    offs: dict[_Key, list[int]] = defaultdict(list)
    for place, (tick, message) in enumerate(track):
        kind, channel = message[0] >> 4, (port, message[0] & 15)
        if kind == 0xC:
            programs[channel[1]] = min(127, message[1])
        elif kind == 0xB and message[1] in _ALL_NOTES_OFF:
            releases[channel].append(tick)
        elif kind in (0x8, 0x9):
            pitch, velocity = min(127, message[1]), min(127, message[2])
            held = unended[key := (channel, pitch)]
            if kind == 0x9 and velocity:
                program = programs[channel[1]]
                held.append(Note(number, channel, program, pitch, velocity, tick, tick, place))
            elif held:
                # At one tick, many programs write the new strike before the old one's end.
                ended[key].append(held.pop(-2 if len(held) > 1 and held[-1].start == tick else -1))
                offs[key].append(place)
            else:
                releases[key].append(tick)
    for key, notes in ended.items():
        for note, place in zip(sorted(notes, key=lambda note: note.on), offs[key], strict=True):
            note.off, note.end = place, track[place][0]
            yield note
    for notes in unended.values():
        yield from notes


def without_notes(
    tracks: Sequence[Sequence[Event]],
    removed: Mapping[Struck, Sequence[bool]],
    ticks_per_quarter: int,
) -> list[list[Event]]:
    """The tracks without some pitched notes. `removed` has a flag for each of several alike.

    A note of guessed length gets a note-off, as the strike that ended it may be among those to go.
    """
    fates = {note: deque(flags) for note, flags in removed.items()}
    gone, added = set(), defaultdict(list)
    for note in read_notes(tracks, ticks_per_quarter):
        if note.is_on_kit or note.is_on_drum_track:
            continue
        if (flags := fates.get((note.start, note.pitch, note.velocity))) and flags.popleft():
            gone |= {(note.track, note.on), (note.track, note.off)}
        elif note.is_guessed and note.end > note.start:
            added[note.track].append((note.end, bytes([0x80 | note.channel[1], note.pitch, 0])))
    kept = ([e for p, e in enumerate(t) if (n, p) not in gone] for n, t in enumerate(tracks))
    return [sorted(added[n] + own, key=lambda event: event[0]) for n, own in enumerate(kept)]
