"""Reading a MIDI file into tracks of notes, with its tempos and time signatures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import listed
from impasto.data.midi.channels import Channel, Channels, State
from impasto.data.midi.events import SIGNATURE, TEMPO, EventTable, meta_data, read_tables
from impasto.data.midi.metre import Metre
from impasto.data.midi.notes import FileNotes, drum_hits, pitched_notes, read_notes
from impasto.data.midi.remarks import Remark, Remarks

SUFFIXES = (".mid", ".midi", ".kar", ".rmi")
Times = NDArray[Any]

MAX_BYTES = 2**23


@dataclass
class Track:
    """The notes that one track of a file plays on one channel, with one program."""

    names: Sequence[str]
    """Its name in each encoding that it may be in, the likeliest first."""
    notes: FileNotes
    pedal: Times
    """Rows of a tick, and whether the pedal is down from then on."""
    program: int
    is_drums: bool
    place: tuple[int, Channel]
    """The number of the file's track, and the channel."""
    has_own_name: bool
    """In a file of one track, that track's name is the song's title."""

    @property
    def name(self) -> str:
        return self.names[0]


@dataclass
class Score:
    """A MIDI file, with any drums as its last tracks."""

    tracks: list[Track]
    tempos: list[tuple[int, int]]
    """Each change's tick, and the microseconds of a quarter from then on."""
    signatures: list[tuple[int, Metre]]
    """Each time signature, after its tick."""
    ticks_per_quarter: int
    channels: Channels
    hit_ticks: Times
    """The ticks of all drum hits, even if the drums have been left out."""
    remarks: Remarks = field(default_factory=dict)

    def pitched(self) -> list[Track]:
        return [track for track in self.tracks if not track.is_drums]

    def without_drums(self) -> "Score":
        """The pitched tracks alone, with remarks on the drums that are left out."""
        remarks = dict(self.remarks)
        if any(track.notes["is_on_kit"].any() for track in self.tracks):
            remarks[Remark.DRUMS] = ""
        if Remark.READ_AS_DRUMS in remarks:
            remarks[Remark.DRUMS_BY_NAME] = remarks.pop(Remark.READ_AS_DRUMS)
        return replace(self, tracks=self.pitched(), remarks=remarks)

    def end(self) -> int:
        """The tick of the last note's end, or of the last move of a pedal."""
        ends = [track.notes["end"] for track in self.tracks]
        pedals = [track.pedal[:, 0] for track in self.tracks]
        return int(np.concatenate([[0], *ends, *pedals]).max())


class Unusable(Exception):
    """A file that cannot be used. The message is the reason, in a few words."""


def unwrapped(content: bytes) -> bytes:
    """The MIDI file inside the RIFF chunk of a Windows .rmi file; any other file as it is."""
    start = content.find(b"MThd", 0, 64)
    if content.startswith(b"RIFF") and start > 0:
        return content[start : start + int.from_bytes(content[start - 4 : start], "little")]
    return content


def parse(content: bytes) -> Score:
    """Read a MIDI file. A data byte over 127, which some programs write, is taken as 127."""
    content = unwrapped(content)
    tables = _checked_tables(content)
    ticks_per_quarter = int.from_bytes(content[12:14])
    channels = Channels(tables)
    notes = read_notes(tables, channels, ticks_per_quarter)
    names = [table.names() for table in tables]

    def track_of(voice: FileNotes, *, is_drums: bool) -> Track:
        number, channel, program = voice[["track", "channel", "program"]][0].item()
        pedal = channels.history(State.IS_PEDAL_DOWN, channel)[1:].astype(np.int64)
        return Track(
            names[number],
            voice,
            pedal[:0] if is_drums else pedal,
            program,
            is_drums,
            place=(number, channel),
            has_own_name=len(tables) > 1,
        )

    hits = drum_hits(notes)
    tracks = [track_of(voice, is_drums=False) for voice in _by_voice(pitched_notes(notes))]
    tracks += [track_of(voice, is_drums=True) for voice in _by_voice(hits)]
    tempos = [(tick, int.from_bytes(data[:3])) for tick, data in _metas(tables, TEMPO) if data[2:]]
    signatures = [
        (tick, Metre(data[0], 2 ** data[1]))
        for tick, data in _metas(tables, SIGNATURE)
        if len(data) >= 2 and data[0] > 0 and data[1] < 8
    ]
    remarks = _remarks(notes, names)
    return Score(tracks, tempos, signatures, ticks_per_quarter, channels, hits["start"], remarks)


def _checked_tables(content: bytes) -> list[EventTable]:
    """The tracks of a whole MIDI file of a kind that has bars. Any other is `Unusable`."""
    if not content:
        raise Unusable("the file is empty")
    if not content.startswith(b"MThd") or len(content) < 14 or int.from_bytes(content[8:10]) > 2:
        raise Unusable("not a MIDI file, or damaged at its start")
    if content[9] == 2:
        raise Unusable("it is of type 2, which holds separate patterns; save it as type 0 or 1")
    if content[12] & 0x80 or content[12:14] == b"\0\0":
        raise Unusable("its time is not counted in beats (SMPTE); save it with a tempo")
    try:
        tables = read_tables(content)
    except IndexError:
        raise Unusable("damaged or cut off (in the middle of an event)") from None
    if any((table.statuses == 0).any() for table in tables):
        raise Unusable("damaged (an event has no status byte)")
    promised = int.from_bytes(content[10:12])
    if len(tables) < promised:
        raise Unusable(f"damaged or cut off (it holds {len(tables)} of its {promised} tracks)")
    return tables


def _metas(tables: Sequence[EventTable], kind: bytes) -> list[tuple[int, bytes]]:
    """The tick and the data of each meta event of one kind, from all tracks, in order of time."""
    events = [event for table in tables for event in table.metas if event[1].startswith(kind)]
    events.sort(key=lambda event: event[0])
    return [(tick, meta_data(message)) for tick, message in events]


def _remarks(notes: FileNotes, names: Sequence[Sequence[str]]) -> Remarks:
    """What reading has left out or reinterpreted of a file's notes. `names` are by track."""

    def titles(chosen: FileNotes) -> str:
        voices = np.unique(chosen[["track", "program"]]).tolist()
        words = (names[number][0] or f"program {program + 1}" for number, program in voices)
        return listed(list(dict.fromkeys(words)), 3)

    remarks = {}
    is_named_drums = notes["is_on_drum_track"] & ~notes["is_on_kit"]
    if is_named_drums.any():
        remarks[Remark.READ_AS_DRUMS] = titles(notes[is_named_drums])
    if notes["is_effect"].any():
        remarks[Remark.EFFECTS] = titles(notes[notes["is_effect"]])
    is_guessed = pitched_notes(notes)["is_guessed"]
    if is_guessed.any():
        remarks[Remark.NO_NOTE_OFF] = f"{is_guessed.sum():,} of {len(is_guessed):,} notes"
    return remarks


def _by_voice(notes: FileNotes) -> list[FileNotes]:
    """Split notes wherever their track, channel or program changes."""
    if not len(notes):
        return []
    voices = notes[["track", "channel", "program"]]
    return np.split(notes, np.flatnonzero(voices[1:] != voices[:-1]) + 1)


def timed_notes(track: Track, *, pedal: bool) -> tuple[Times, Times, Times]:
    """Starts, pitches and ends, in ticks.

    With `pedal`, a key that is let go under it sounds until the pedal rises or is struck again.
    """
    starts, pitches, ends = track.notes["start"], track.notes["pitch"], track.notes["end"]
    if not pedal or not len(track.pedal):
        return starts, pitches, ends
    times, is_down = track.pedal[:, 0], track.pedal[:, 1] > 0
    latest = np.searchsorted(times, ends) - 1
    rises = np.append(times[~is_down], ends.max())
    lifted = rises[np.searchsorted(rises[:-1], ends)]
    order = np.lexsort((starts, pitches))
    is_again = np.diff(pitches[order]) == 0
    earlier, later = order[:-1][is_again], order[1:][is_again]
    lifted[earlier] = np.minimum(lifted[earlier], starts[later])
    is_held = (latest >= 0) & is_down[latest]
    return starts, pitches, np.where(is_held, np.maximum(ends, lifted), ends)


def tempo_map(score: Score) -> tuple[Callable[[Times], Times], Callable[[Times], Times]]:
    """Two functions: from ticks to seconds, and back."""
    ticks, microseconds = np.array([(0, 500_000), *score.tempos], float).T
    paces = np.maximum(1, microseconds) / 1e6 / score.ticks_per_quarter
    ticks = np.append(ticks, ticks[-1] + score.ticks_per_quarter)
    seconds = np.append(0, np.cumsum(np.diff(ticks) * paces))
    return (lambda x: interpolate(x, ticks, seconds)), (lambda x: interpolate(x, seconds, ticks))


def length_and_onsets(content: bytes) -> tuple[float, list[tuple[float, int]]]:
    """The time of a file's last event, and each note's start with its key. Times are seconds."""
    score = parse(content)
    to_seconds, _ = tempo_map(score)
    onsets: list[tuple[float, int]] = []
    for track in score.tracks:
        starts = to_seconds(track.notes["start"]).tolist()
        onsets += zip(starts, track.notes["key"].tolist(), strict=True)
    ends = [table.ticks.max(initial=0) for table in read_tables(unwrapped(content))]
    return float(to_seconds(np.array([0, *ends])).max()), onsets


def interpolate(x: Times, known: Times, values: Times) -> Times:
    """Piecewise linear interpolation, which extrapolates beyond the first and the last point."""
    known, first = np.unique(known, return_index=True)
    slopes = np.diff(values[first]) / np.diff(known)
    line = np.clip(np.searchsorted(known, x, "right") - 1, 0, len(slopes) - 1)
    return values[first][line] + slopes[line] * (x - known[line])
