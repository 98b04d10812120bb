"""Reading a MIDI file into tracks of notes, with its tempos and time signatures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import listed
from impasto.core.extras import require
from impasto.data.midi.channels import Channel, Channels, State
from impasto.data.midi.events import EventTable, read_tables
from impasto.data.midi.notes import FileNotes, drum_hits, pitched_notes, read_notes
from impasto.data.midi.remarks import Remark, Remarks
from impasto.data.midi.track_names import spellings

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
    program: int = 0
    is_drums: bool = False
    place: tuple[int, Channel] = (0, 0)
    """The number of the file's track, and the channel."""
    has_own_name: bool = True
    """In a file of one track, that track's name is the song's title."""

    @property
    def name(self) -> str:
        return self.names[0]


@dataclass
class Score:
    """A MIDI file, with any drums as its last tracks. Tempos and signatures are symusic's."""

    tracks: list[Track]
    tempos: Any
    time_signatures: Any
    ticks_per_quarter: int
    channels: Channels
    remarks: Remarks = field(default_factory=dict)
    hit_ticks: Times = field(default_factory=lambda: np.zeros(0))
    """Those of all drum hits, whether or not the drums are among the tracks."""

    def end(self) -> int:
        """The tick of the last note's end, or of the last move of a pedal."""
        ends = [timed_notes(track, pedal=False)[2] for track in self.tracks]
        return int(np.concatenate([[0], *ends, *(t.pedal[:, 0] for t in self.tracks)]).max())


class Unusable(Exception):
    """A file that cannot be used. The message is the reason, in a few words."""


def symusic() -> Any:
    return require("symusic", extra="music", purpose="MIDI")


def unwrapped(content: bytes) -> bytes:
    """The MIDI file inside the RIFF chunk of a Windows .rmi file; any other file as it is."""
    if content.startswith(b"RIFF") and (start := content.find(b"MThd", 0, 64)) > 0:
        return content[start : start + int.from_bytes(content[start - 4 : start], "little")]
    return content


def parse(content: bytes, *, drums: bool = False) -> Score:
    """Read a MIDI file. A data byte over 127, which some programs write, is taken as 127."""
    if not content:
        raise Unusable("the file is empty")
    content = unwrapped(content)
    if not content.startswith(b"MThd") or len(content) < 14:
        raise Unusable("not a MIDI file, or damaged at its start")
    if content[9] == 2:
        raise Unusable("it is of type 2, which holds separate patterns; save it as type 0 or 1")
    if content[12] & 0x80 or content[12:14] == b"\0\0":
        raise Unusable("its time is not counted in beats (SMPTE); save it with a tempo")
    library = symusic()
    try:
        read = library.Score.from_midi(content, sanitize_data=True)
        tables = read_tables(content)
        if len(tables) < (promised := int.from_bytes(content[10:12])):
            raise ValueError(f"it holds {len(tables)} of its {promised} tracks")
        score = Score(
            [], read.tempos, read.time_signatures, read.ticks_per_quarter, Channels(tables)
        )
        _add_tracks(score, tables, drums)
    except (RuntimeError, ValueError, OverflowError, IndexError) as error:
        reason = str(error).partition(": iostream")[0] or "in the middle of an event"
        raise Unusable(f"damaged or cut off ({reason})") from error
    return score


def _add_tracks(score: Score, tables: Sequence[EventTable], drums: bool) -> None:
    """Take the notes from the events: symusic tells no channels, and drops unpaired notes."""
    notes = read_notes(tables, score.channels, score.ticks_per_quarter)
    names = [spellings(table.metas) for table in tables]
    kept, hits = pitched_notes(notes), drum_hits(notes)
    score.hit_ticks = hits["start"]

    def add(voice: FileNotes, *, is_drums: bool) -> None:
        number, channel, program = voice[0].item()[:3]
        pedal = score.channels.history(State.IS_PEDAL_DOWN, channel)[1:].astype(np.int64)
        about = program, is_drums, (number, channel), len(tables) > 1
        score.tracks.append(Track(names[number], voice, pedal[:0] if is_drums else pedal, *about))

    def titles(chosen: FileNotes) -> str:
        voices = np.unique(chosen[["track", "program"]]).tolist()
        found = (names[number][0] or f"program {program + 1}" for number, program in voices)
        return listed(list(dict.fromkeys(found)), 3)

    for voice in _by_voice(kept):
        add(voice, is_drums=False)
    if drums:
        for voice in _by_voice(hits):
            add(voice, is_drums=True)
    elif hits["is_on_kit"].any():
        score.remarks[Remark.DRUMS] = ""
    if len(named := hits[~hits["is_on_kit"]]):
        score.remarks[Remark.READ_AS_DRUMS if drums else Remark.DRUMS_BY_NAME] = titles(named)
    if notes["is_effect"].any():
        score.remarks[Remark.EFFECTS] = titles(notes[notes["is_effect"]])
    if guessed := kept["is_guessed"].sum():
        score.remarks[Remark.NO_NOTE_OFF] = f"{guessed:,} of {len(kept):,} notes"


def _by_voice(notes: FileNotes) -> Iterator[FileNotes]:
    """Split notes wherever their track, channel or program changes."""
    voices = notes[["track", "channel", "program"]]
    yield from np.split(notes, np.flatnonzero(voices[1:] != voices[:-1]) + 1) if len(notes) else ()


def pitched(score: Score) -> list[Track]:
    """The tracks that have notes, and are no drums."""
    return [track for track in score.tracks if not track.is_drums]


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
    tempos = score.tempos.numpy()
    ticks = np.append(0, tempos["time"]).astype(float)
    paces = np.append(500_000, np.maximum(1, tempos["mspq"])) / 1e6 / score.ticks_per_quarter
    ticks = np.append(ticks, ticks[-1] + score.ticks_per_quarter)
    seconds = np.append(0, np.cumsum(np.diff(ticks) * paces))
    return (lambda x: interpolate(x, ticks, seconds)), (lambda x: interpolate(x, seconds, ticks))


def interpolate(x: Times, known: Times, values: Times) -> Times:
    """Piecewise linear interpolation, which extrapolates beyond the first and the last point."""
    known, first = np.unique(known, return_index=True)
    slopes = np.diff(values[first]) / np.diff(known)
    line = np.clip(np.searchsorted(known, x, "right") - 1, 0, len(slopes) - 1)
    return values[first][line] + slopes[line] * (x - known[line])
