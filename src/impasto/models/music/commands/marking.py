"""Writing the chords that new notes follow into a file that is edited."""

from collections.abc import Sequence
from typing import NamedTuple

from impasto.data.midi.chords import parse_chord
from impasto.data.midi.events import KEY, MARKER, Event, in_order, meta_data, name_message
from impasto.data.midi.marks import HAS_CHORDS


class Marking(NamedTuple):
    markers: Sequence[Event]
    spans: Sequence[range]
    """The ticks that they are for."""
    signature: Sequence[Event]
    """For the first track of a file that has no key signature."""


def with_marks(tracks: list[list[Event]], marking: Marking) -> list[list[Event]]:
    """The tracks, with the markers on one of their own, so that a user's markers stay as they are.

    In a file that has been written here before, they replace the chords of the same bars.
    """
    if not marking.markers:
        return tracks
    if not any(message.startswith(KEY) for track in tracks for _, message in track):
        tracks = [[*marking.signature, *tracks[0]], *tracks[1:]]
    new = list(marking.markers)
    for number, track in enumerate(tracks):
        if HAS_CHORDS in track:
            kept = [event for event in track if not _is_replaced(event, marking.spans)]
            return [*tracks[:number], in_order(kept + new), *tracks[number + 1 :]]
    return [*tracks, in_order([(0, name_message("Chord names")), HAS_CHORDS, *new])]


def _is_replaced(event: Event, spans: Sequence[range]) -> bool:
    tick, message = event
    is_chord = message.startswith(MARKER) and parse_chord(meta_data(message).decode("latin-1"))
    return bool(is_chord) and any(tick in span for span in spans)
