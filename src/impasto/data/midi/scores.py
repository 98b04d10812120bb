"""Reading MIDI files, through symusic."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError, listed, suggestion
from impasto.core.extras import require
from impasto.data.midi.channels import pedal_moves, pitch_offsets
from impasto.data.midi.drums import may_be_drums, on_their_channel
from impasto.data.midi.events import read_tables
from impasto.data.midi.notes import FileNotes, drum_hits, pitched_notes, read_notes
from impasto.data.midi.remarks import Remark, Remarks
from impasto.data.midi.track_names import spellings

SUFFIXES = (".mid", ".midi", ".kar", ".rmi")
INSTRUMENTS = {
    "piano": 1,
    "electric piano": 5,
    "harpsichord": 7,
    "celesta": 9,
    "glockenspiel": 10,
    "music box": 11,
    "vibraphone": 12,
    "marimba": 13,
    "organ": 20,
    "accordion": 22,
    "harmonica": 23,
    "guitar": 25,
    "steel guitar": 26,
    "electric guitar": 28,
    "overdriven guitar": 30,
    "distortion guitar": 31,
    "bass": 33,
    "electric bass": 34,
    "picked bass": 35,
    "synth bass": 39,
    "violin": 41,
    "viola": 42,
    "cello": 43,
    "harp": 47,
    "strings": 49,
    "choir": 53,
    "trumpet": 57,
    "trombone": 58,
    "horn": 61,
    "saxophone": 66,
    "oboe": 69,
    "bassoon": 71,
    "clarinet": 72,
    "flute": 74,
    "synth": 81,
    "pad": 89,
    "sitar": 105,
    "banjo": 106,
}
Times = NDArray[Any]

MAX_BYTES = 2**23
READER = 2
"""The version of reading. In 1, symusic pairs the notes, and a pedal acts on its own track."""
_PEDAL, _LAST_TICK = 64, 2**31 - 1
_MOST_BENT = 0.05  # share of a song's notes; fewer are ornaments


@dataclass
class Track:
    """The notes that one track of a file plays on one channel, with one program."""

    names: Sequence[str]
    """Its name in each encoding that it may be in, the likeliest first."""
    notes: Any
    """A list of symusic's."""
    pedal: Times
    """Rows of a tick, and whether the pedal is down from then on."""
    program: int = 0
    is_drums: bool = False
    place: tuple[int, int] = (0, 0)
    """The number of the file's track, and the channel."""
    has_own_name: bool = True
    """In a file of one track, that track's name is the song's title."""

    @property
    def name(self) -> str:
        return self.names[0]


@dataclass
class Score:
    """A MIDI file, with any drums as its last tracks. Its other lists are symusic's."""

    tracks: list[Track]
    tempos: Any
    time_signatures: Any
    ticks_per_quarter: int
    remarks: Remarks = field(default_factory=dict)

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


def parse(content: bytes, reader: int = READER, *, drums: bool = False) -> Score:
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
        read = library.Score.from_midi(
            on_their_channel(content) if reader == 1 else content, sanitize_data=True
        )
        score = Score([], read.tempos, read.time_signatures, read.ticks_per_quarter)
        if reader == 1:
            score.tracks = [_as_read(t) for t in read.tracks if len(t.notes) and not t.is_drum]
        else:
            _add_tracks(score, content, drums)
    except (RuntimeError, ValueError, OverflowError, IndexError) as error:
        reason = str(error).partition(": iostream")[0] or "in the middle of an event"
        raise Unusable(f"damaged or cut off ({reason})") from error
    return score


def _as_read(track: Any) -> Track:
    controls = track.controls.numpy()
    pedal = np.c_[controls["time"], controls["value"] >= 64][controls["number"] == _PEDAL]
    return Track([track.name], track.notes, pedal)


def _add_tracks(score: Score, content: bytes, drums: bool) -> None:
    """Take the notes from the events: symusic tells no channels, and drops unpaired notes."""
    tables = read_tables(content)
    if len(tables) < (promised := int.from_bytes(content[10:12])):
        raise ValueError(f"it holds {len(tables)} of its {promised} tracks")
    notes, moves = read_notes(tables, score.ticks_per_quarter), pedal_moves(tables)
    names, kept, doubtful = [spellings(t.setup) for t in tables], pitched_notes(notes), []
    for is_drums, chosen in enumerate([kept, drum_hits(notes)][: 1 + drums]):
        for own in _by_voice(chosen):
            number, channel, program = own[0].item()[:3]
            pedal = moves[(moves[:, 2] == channel) & (not is_drums), :2]
            about = program, bool(is_drums), (number, channel), len(tables) > 1
            score.tracks.append(Track(names[number], _note_list(own), pedal, *about))
            name = names[number][0] * (len(tables) > 1)
            if not is_drums and may_be_drums(name, program):
                doubtful.append(name or f"program {program + 1}")
    named = [names[n][0] for n in notes["track"][notes["is_on_drum_track"] & ~notes["is_on_kit"]]]
    offsets = pitch_offsets(tables, kept["channel"], (kept["start"] + kept["end"]) // 2)
    if notes["is_on_kit"].any() and not drums:
        score.remarks[Remark.DRUMS] = ""
    by_name = Remark.READ_AS_DRUMS if drums else Remark.DRUMS_BY_NAME
    for remark, tracks in {by_name: named, Remark.PERHAPS_DRUMS: doubtful}.items():
        if tracks:
            score.remarks[remark] = listed(list(dict.fromkeys(tracks)), 3)
    if guessed := kept["is_guessed"].sum():
        score.remarks[Remark.NO_NOTE_OFF] = f"{guessed:,} of {len(kept):,} notes"
    if (bent := (abs(offsets) >= 0.5).sum()) > _MOST_BENT * len(kept):
        score.remarks[Remark.BENT] = f"{bent:,} of {len(kept):,} notes"


def _by_voice(notes: FileNotes) -> Iterator[FileNotes]:
    """Split notes wherever their track, channel or program changes."""
    voices = notes[["track", "channel", "program"]]
    yield from np.split(notes, np.flatnonzero(voices[1:] != voices[:-1]) + 1) if len(notes) else ()


def _note_list(notes: FileNotes) -> Any:
    times = np.array([notes["start"], notes["end"] - notes["start"]]).clip(0, _LAST_TICK)
    keys = np.array([notes["pitch"], notes["velocity"]], np.int8)
    return symusic().Note.from_numpy(*times.astype(np.int32), *keys)


def pitched(score: Score) -> list[Track]:
    """The tracks that have notes, and are no drums."""
    return [track for track in score.tracks if not track.is_drums]


def timed_notes(track: Track, *, pedal: bool) -> tuple[Times, Times, Times]:
    """Starts, pitches and ends, in ticks.

    With `pedal`, a key that is let go under it sounds until the pedal rises or is struck again.
    """
    notes = track.notes.numpy()
    starts, pitches = notes["time"].astype(np.int64), notes["pitch"].astype(np.int64)
    ends = starts + notes["duration"]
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


def program_of(instrument: str | int) -> int:
    """The MIDI program, from 0, for an instrument's name or its General MIDI number from 1."""
    name = " ".join(re.split(r"[\s_-]+", str(instrument).strip().lower()))
    number = int(name) if re.fullmatch(r"[0-9]{1,3}", name) else INSTRUMENTS.get(name, 0)
    if not 1 <= number <= 128:
        raise UserError(
            f"There is no instrument {instrument!r}.{suggestion(name, INSTRUMENTS)} Give a General "
            f"MIDI number from 1 to 128, or one of: {', '.join(INSTRUMENTS)}."
        )
    return number - 1
